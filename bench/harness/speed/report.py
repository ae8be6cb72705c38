"""Prints results beside their targets."""

import textwrap
from collections.abc import Mapping

from ..output import print_table
from .result import Result


def print_row(result: Result) -> None:
    if not result.rounds:
        print("  nothing was measured")
        return
    columns = list(result.medians(next(iter(result.rounds))))
    baseline = result.baseline()
    table = [["", *columns, *([f"x {baseline}", "range"] if baseline else [])]]
    for name in result.rounds:
        medians, ratios = result.medians(name), result.ratios(name)
        line = [name, *(_number(medians[column]) for column in columns)]
        if baseline:
            line += [_number(result.figure(name)), f"{min(ratios):.2f}-{max(ratios):.2f}" if ratios else ""]
        table.append(line)
    print_table(table)
    for note in result.notes:
        print(textwrap.indent(note, "  "))


def print_summary(results: Mapping[str, Result], names: list[str]) -> None:
    table = [["row", "unit", *names, "target", ""]]
    for title, result in results.items():
        figures = (_number(result.figure(name)) for name in names)
        table.append([title, unit(result), *figures, _number(result.row.target), verdict(result)])
    print_table(table, text_columns=2)


def unit(result: Result) -> str:
    return f"x {result.row.baseline}" if result.row.baseline else result.row.metric


def verdict(result: Result) -> str:
    if result.problems:
        return "INVALID"
    figure, target = result.figure("shardgate"), result.row.target
    if figure is None or target is None:
        return ""
    return "met" if figure <= target else "MISSED"


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"

"""Prints each scenario's figures beside their targets."""

import math

from ..output import print_table, warn
from .plays import Play
from .stage import Figure

NOTABLE_LAG_MS = 5


def print_scenario(plays: list[Play], verbose: bool) -> None:
    measured = [play for play in plays if not play.problem]
    table = [["", *(play.column for play in measured), "target", ""]]
    for figures in zip(*(play.figures for play in measured), strict=True):
        ours = [figure for play, figure in zip(measured, figures, strict=True) if play.column == "shardgate"]
        cells = [_number(figure.value, figure.unit) for figure in figures]
        table.append([figures[0].name, *cells, _target(figures[0]), verdict(ours[0]) if ours else ""])
    if measured:
        print_table(table)
    for play in plays:
        if play.problem:
            warn(f"INVALID: {play.column}: {play.problem}")
        elif play.lag_ms > NOTABLE_LAG_MS:
            print(
                f"  {play.column}: 1% of requests left {play.lag_ms:.0f} ms late or more (a burst, or a busy machine)"
            )
        if verbose:
            print(f"  {play.column}: {play.outcomes}, generator's lag {play.lag_ms:.2f} ms at p99")


def verdict(figure: Figure) -> str:
    if figure.at_least is None and figure.at_most is None:
        return ""
    low = -math.inf if figure.at_least is None else figure.at_least
    high = math.inf if figure.at_most is None else figure.at_most
    return "met" if low <= figure.value <= high else "MISSED"


def record(play: Play) -> dict[str, object]:
    figures = {
        figure.name: {
            "value": figure.value if math.isfinite(figure.value) else None,
            "unit": figure.unit.strip(),
            "target": _target(figure),
        }
        for figure in play.figures
    }
    return {"figures": figures, "outcomes": play.outcomes, "lag_ms": play.lag_ms, "problem": play.problem}


def _target(figure: Figure) -> str:
    bounds = ((">=", figure.at_least), ("<=", figure.at_most))
    return ", ".join(f"{sign} {bound:.4g}{figure.unit}" for sign, bound in bounds if bound is not None)


def _number(value: float, unit: str) -> str:
    if math.isnan(value):
        return "none"
    if math.isinf(value):
        return "never"
    decimals = 0 if isinstance(value, int) else {"x": 3, " ms": 1}.get(unit, 2)
    return f"{value:,.{decimals}f}{unit}"

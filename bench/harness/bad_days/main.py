"""The command line of `bench/bad-days`."""

import argparse
import os
from dataclasses import asdict

from .. import options, output, tools
from . import report
from .plays import Play, perform_all
from .scenarios import SCENARIOS
from .stage import STANDARD_RATE, Settings

PLAYS_PER_CORE = 6


def main() -> bool:
    chosen = _parse()
    contenders = options.contenders(chosen)
    versions = {contender.name: contender.version() for contender in contenders}
    tools.kit()
    settings = Settings(chosen.seed, chosen.rate, chosen.size, chosen.shards)
    print(output.machine())
    print(", ".join(f"{name} {version}" for name, version in versions.items()))
    print(", ".join(f"{name} {value}" for name, value in asdict(settings).items()), flush=True)

    plays = {
        name: [
            Play(name, column, contender, script, SCENARIOS[name].weight)
            for contender in contenders
            for column, script in SCENARIOS[name].columns(contender).items()
        ]
        for name in chosen.names
    }
    unfinished = {name: len(group) for name, group in plays.items()}
    every_play = [play for group in plays.values() for play in group]
    if not every_play:
        raise tools.BenchError("none of these scenarios suits these contenders")
    room = chosen.jobs or max(1, PLAYS_PER_CORE * len(os.sched_getaffinity(0)) * STANDARD_RATE // chosen.rate)
    for play in perform_all(every_play, settings, room):
        unfinished[play.scenario] -= 1
        if unfinished[play.scenario] == 0:
            print(f"\n{play.scenario}: {SCENARIOS[play.scenario].title}", flush=True)
            report.print_scenario(plays[play.scenario], chosen.verbose)

    print()
    _print_misses([play for play in every_play if play.column == "shardgate"])
    scenarios = {name: {play.column: report.record(play) for play in group} for name, group in plays.items()}
    output.save(chosen.output / "bad-days.json", {"versions": versions, **asdict(settings), "scenarios": scenarios})
    return not any(play.problem for play in every_play)


def _print_misses(plays: list[Play]) -> None:
    for play in plays:
        if play.problem:
            print(f"INVALID {play.scenario}")
        for figure in play.figures:
            if report.verdict(figure) == "MISSED":
                print(f"MISSED  {play.scenario}: {figure.name}")


def _parse() -> argparse.Namespace:
    titles = {name: scenario.title for name, scenario in SCENARIOS.items()}
    purpose = "Plays failures and overloads to shardgate and its peers."
    parser = options.parser("bad-days", purpose, titles, [*options.PEERS, "shardgate"])
    for name, default, meaning in (
        ("--seed", 1, "of arrivals, keys and failures (default: 1)"),
        ("--rate", STANDARD_RATE, "requests per second; other rates and capacities follow it (default: 400)"),
        ("--size", 4, "backends in a cluster (default: 4)"),
        ("--shards", 2, "shards, or a peer's workers (default: 2)"),
        ("--jobs", None, f"light scenarios to play at once (default: {PLAYS_PER_CORE} per core)"),
    ):
        parser.add_argument(name, type=options.positive, default=default, metavar="N", help=meaning)
    parser.add_argument("-v", "--verbose", action="store_true", help="also count every kind of reply and error")
    return parser.parse_args()


if __name__ == "__main__":
    options.run(main)

"""The command line of `bench/speed`."""

import argparse
import os
import shlex

from .. import options, output, tools
from ..contenders.relay import Relay
from . import chart, report
from .measure import Method, measure
from .result import Result
from .rows import FEATURES, GOALS, ROWS


def main() -> bool:
    chosen = _parse()
    contenders = options.contenders(chosen) + chosen.extra
    versions = {contender.name: contender.version() for contender in contenders}
    tools.kit()
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise tools.BenchError("two cores are needed: one for the proxy, and one for the load and the origin")
    # Everything but the proxies inherits this.
    os.sched_setaffinity(0, {cores[1]})
    chosen.output.mkdir(parents=True, exist_ok=True)
    # A second worker shares the load's core only if there is no other.
    proxy_cores = [cores[0], *cores[2:], cores[1]]
    method = Method(chosen.rounds, chosen.seconds, proxy_cores, chosen.output if chosen.perf else None, chosen.rate)

    programs = ", ".join(f"{name} {version}" for name, version in versions.items() if version)
    print(f"{output.machine()}\n{programs}")
    results = {}
    for name in chosen.names:
        print(f"\n{name}: {ROWS[name].title}", flush=True)
        results[name] = measure(name, ROWS[name], contenders, method)
        report.print_row(results[name])
    print()
    report.print_summary(results, list(versions))

    rows = {name: _record(result) for name, result in results.items()}
    output.save(chosen.output / "speed.json", {"versions": versions, "rows": rows})
    (chosen.output / "speed.svg").write_text(chart.draw(list(results.values()), programs))
    print(f"Wrote {chosen.output / 'speed.svg'}")
    return not any(result.problems for result in results.values())


def _parse() -> argparse.Namespace:
    titles = {name: row.title for name, row in ROWS.items()}
    titles["features"] = f"every row from {next(iter(FEATURES))} on; those above it are the default"
    purpose = "Measures what a request costs in shardgate, its peers and a bare relay."
    parser = options.parser("speed", purpose, titles, ["floor", *options.PEERS, "shardgate"])
    parser.set_defaults(names=list(GOALS))
    add = parser.add_argument
    add("-r", "--rounds", type=options.positive, metavar="N", help="for each contender (default: 7; 3 with features)")
    add("--seconds", type=options.positive, metavar="N", help="in a round (default: 1 in most rows)")
    add("--rate", type=options.positive, metavar="N", help="for the latency row (default: half the best peer's top)")
    add("--perf", action="store_true", help="run `perf record` on shardgate during its rounds")
    add(
        "--extra",
        type=_relay,
        action="append",
        default=[],
        metavar="NAME=COMMAND",
        help="another relay to run beside the floor; COMMAND names {port} and {origin}, both ports on 127.0.0.1",
    )
    chosen = parser.parse_args()
    chosen.rounds = chosen.rounds or (3 if "features" in chosen.names else 7)
    chosen.names = [row for name in chosen.names for row in (FEATURES if name == "features" else [name])]
    return chosen


def _relay(text: str) -> Relay:
    name, _, command = text.partition("=")
    if not name.replace("-", "").isalnum() or "{port}" not in command or "{origin}" not in command:
        raise argparse.ArgumentTypeError("expected something like 'mine=/path/to/relay {port} {origin}'")
    return Relay(name, shlex.split(command))


def _record(result: Result) -> dict[str, object]:
    return {
        "title": result.row.title,
        "metric": result.row.metric,
        "baseline": result.baseline(),
        "target": result.row.target,
        "verdict": report.verdict(result),
        "figures": {name: result.figure(name) for name in result.rounds},
        "medians": {name: result.medians(name) for name in result.rounds},
        "rounds": result.rounds,
        "notes": result.notes,
        "problems": result.problems,
    }


if __name__ == "__main__":
    options.run(main)

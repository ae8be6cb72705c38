"""What the two commands' options have in common."""

import argparse
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from . import output, processes, tools
from .contenders.base import Contender
from .contenders.envoy import Envoy
from .contenders.haproxy import Haproxy
from .contenders.nginx import Nginx
from .contenders.relay import Relay
from .contenders.shardgate import Shardgate

PEERS: dict[str, Callable[[str, str], Contender]] = {"nginx": Nginx, "haproxy": Haproxy, "envoy": Envoy}


def parser(command: str, purpose: str, cases: Mapping[str, str], contenders: list[str]) -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:18}{title}" for name, title in cases.items())
    parser = argparse.ArgumentParser(
        prog=f"bench/{command}",
        description=purpose,
        epilog=f"names:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", type=_one_of(cases), default=list(cases), metavar="NAME", help="what to run; see below")
    add(
        "-c",
        "--contenders",
        type=lambda names: list(map(_one_of(contenders), names.split(","))),
        default=[name for name in contenders if name != "envoy" or tools.find(name)],
        metavar="A,B",
        help=f"from {','.join(contenders)} (default: all, and envoy only if it is installed)",
    )
    add("--shardgate", type=_program, metavar="PATH", help="the binary to measure (default: build it in release)")
    add("--compare", type=_program, metavar="PATH", help="also measure this other build of shardgate")
    add("--output", type=Path, default=tools.BENCH / "results", metavar="DIR", help="default: bench/results")
    return parser


def contenders(options: argparse.Namespace) -> list[Contender]:
    chosen: list[Contender] = []
    for name in dict.fromkeys(options.contenders):
        if name == "shardgate":
            chosen.append(Shardgate(name, options.shardgate or tools.build(tools.BENCH.parent, name)))
        elif name == "floor":
            chosen.append(Relay(name, [tools.kit(), "relay", "{port}", "{origin}"]))
        else:
            chosen.append(PEERS[name](name, tools.require(name)))
    if options.compare:
        chosen.append(Shardgate("other-build", options.compare))
    return chosen


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def run(main: Callable[[], bool]) -> None:
    """Exits with 0 if every measurement was made, whether or not it met its target."""
    processes.prepare()
    try:
        sys.exit(0 if main() else 1)
    except tools.BenchError as error:
        output.warn(str(error))
        sys.exit(1)


def _one_of(names: Collection[str]) -> Callable[[str], str]:
    def check(name: str) -> str:
        if name not in names:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(names)}")
        return name

    return check


def _program(path: str) -> str:
    if not Path(path).is_file():
        raise argparse.ArgumentTypeError(f"there is no file at {path}")
    return str(Path(path).absolute())

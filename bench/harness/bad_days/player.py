"""Python's side of `benchkit backends` and `benchkit load`. Times are in seconds."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass

from .. import tools
from ..percentile import percentile
from ..processes import Process, Workspace


@dataclass(frozen=True)
class Behaviour:
    latency: float = 0.010
    workers: int | None = None
    slow_share: float = 0
    slow_latency: float = 0
    failing_share: float = 0
    unready: bool = False

    @property
    def mean_latency(self) -> float:
        return self.latency + self.slow_share * (self.slow_latency - self.latency)


HEALTHY = Behaviour()


@dataclass(frozen=True)
class Tally:
    attempts: int
    peak_in_flight: int


class Backends:
    def __init__(self, workspace: Workspace, count: int, seed: int, behaviour: Behaviour) -> None:
        self._process = workspace.start("backends", [tools.kit(), "backends", count, seed], talks=True)
        self.ports: list[int] = json.loads(self._process.read_line())
        self.all_behave(behaviour)

    def behave(self, index: int, behaviour: Behaviour) -> None:
        self._ask({"behave": [index, asdict(behaviour)]})

    def all_behave(self, behaviour: Behaviour) -> None:
        for index in range(len(self.ports)):
            self.behave(index, behaviour)

    def stop(self, index: int) -> None:
        self._ask({"stop": index})

    def start(self, index: int) -> None:
        self._ask({"start": index})

    def tally(self) -> list[Tally]:
        """Each backend's counts since the last call."""
        return [Tally(**counts) for counts in json.loads(self._ask("tally"))]

    def attempts(self) -> int:
        """The sum over all backends since the last tally."""
        return sum(tally.attempts for tally in self.tally())

    def _ask(self, command: object) -> str:
        self._process.write_line(json.dumps(command))
        return self._process.read_line()


@dataclass(frozen=True, slots=True)
class Request:
    at: float
    lag: float
    latency: float
    outcome: str
    backend: int | None
    work: float

    @property
    def served(self) -> bool:
        return self.outcome == "200"


class Requests(list[Request]):
    def where(self, test: Callable[[Request], bool]) -> "Requests":
        return Requests(filter(test, self))

    def between(self, start: float, end: float) -> "Requests":
        """By planned arrival."""
        return self.where(lambda request: start <= request.at < end)

    def served(self) -> "Requests":
        return self.where(lambda request: request.served)

    def failures(self) -> int:
        return len(self) - len(self.served())

    def percent(self, test: Callable[[Request], bool]) -> float:
        return 100 * len(self.where(test)) / len(self) if self else math.nan

    def percent_served(self) -> float:
        return self.percent(lambda request: request.served)

    def p99_ms(self) -> float:
        """A failure counts as endless, so that refusing cannot shorten the tail."""
        return 1000 * percentile((request.latency if request.served else math.inf for request in self), 0.99)

    def outcomes(self) -> dict[str, int]:
        return dict(Counter(request.outcome for request in self))


class Traffic:
    """One stream of load, under way."""

    def __init__(self, process: Process, expected: int) -> None:
        self._process = process
        self._expected = expected
        self._requests = Requests()
        self.closed_connections = 0

    def finish(self) -> Requests:
        """Waits for the last request."""
        if not self._requests:
            self.closed_connections = int(self._process.read_line())
            self._requests.extend(Request(**json.loads(line)) for line in self._process.lines())
        if len(self._requests) != self._expected:
            raise self._process.failure("lost requests")
        return self._requests


def finish_all(streams: Iterable[Traffic]) -> Requests:
    return Requests(request for stream in streams for request in stream.finish())

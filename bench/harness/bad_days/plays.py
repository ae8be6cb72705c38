"""Plays scenarios, several at once, as far as the machine has room."""

from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from ..contenders.base import Contender
from ..percentile import percentile
from ..processes import Workspace
from ..tools import BenchError
from .player import finish_all
from .scenarios import Script
from .stage import Figure, Settings, Stage


@dataclass
class Play:
    """One script, played to one contender."""

    scenario: str
    column: str
    contender: Contender
    script: Script
    weight: int
    figures: list[Figure] = field(default_factory=list)
    outcomes: dict[str, int] = field(default_factory=dict)
    lag_ms: float = 0
    """The p99 of how late the generator sent requests."""
    problem: str | None = None

    def perform(self, settings: Settings) -> None:
        with Workspace() as workspace:
            stage = Stage(self.contender, settings, workspace)
            try:
                self.figures = list(self.script(stage))
                requests = finish_all(stage.streams)
            except (BenchError, OSError) as error:
                self.problem = str(error)
                return
        self.outcomes = requests.outcomes()
        self.lag_ms = 1000 * percentile((request.lag for request in requests), 0.99)


def perform_all(plays: list[Play], settings: Settings, room: int) -> Iterator[Play]:
    """Yields each play as it ends. Those that run together weigh `room` at most."""
    waiting = list(plays)
    running: dict[Future[None], Play] = {}
    with ThreadPoolExecutor(room) as threads:
        while waiting or running:
            for play in list(waiting):
                if not running or play.weight + sum(other.weight for other in running.values()) <= room:
                    waiting.remove(play)
                    running[threads.submit(play.perform, settings)] = play
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                future.result()
                yield running.pop(future)

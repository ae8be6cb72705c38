"""What a scenario is played on: backends, one contender, load and a clock."""

import json
import time
from dataclasses import dataclass, replace

from .. import tools
from ..contenders.base import Contender, Instance, Job
from ..processes import Workspace
from .player import HEALTHY, Backends, Behaviour, Traffic

# Lets first health checks finish, and the generators start, before the first request is due.
LEAD_SECONDS = 1.0
STANDARD_RATE = 400


@dataclass(frozen=True)
class Settings:
    seed: int
    rate: int
    size: int
    shards: int


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str = ""
    at_most: float | None = None
    at_least: float | None = None


class Stage:
    def __init__(self, contender: Contender, settings: Settings, workspace: Workspace) -> None:
        self.contender = contender
        self.settings = settings
        self.workspace = workspace
        self.rate = settings.rate
        self.streams: list[Traffic] = []
        self._epoch = 0.0

    def scaled(self, rate: float) -> float:
        """A scenario's own rate, moved in step with --rate."""
        return rate * self.rate / STANDARD_RATE

    def backends(self, behaviour: Behaviour = HEALTHY, count: int | None = None) -> Backends:
        return Backends(self.workspace, count or self.settings.size, self.settings.seed, behaviour)

    def proxy(self, job: Job) -> Instance:
        """Starts the contender, and sets the clock to reach zero shortly after."""
        instance = self.contender.start(replace(job, workers=self.settings.shards, resilient=True), self.workspace)
        self._epoch = time.time() + LEAD_SECONDS
        return instance

    def now(self) -> float:
        return time.time() - self._epoch

    def wait_until(self, seconds: float) -> None:
        time.sleep(max(0, seconds - self.now()))

    def offer(
        self,
        proxy: Instance,
        rate: float,
        seconds: float,
        *,
        start: float = 0,
        method: str = "GET",
        path: str = "/",
        patience: float = 5,
        keep_alive: bool = True,
        resets: bool = False,
        seed: int | None = None,
    ) -> Traffic:
        """Streams with the same `seed` have the same arrivals and keys. By default each has its own."""
        requests = max(1, round(rate * seconds))
        plan = {
            "epoch": self._epoch,
            "seed": 1000 * self.settings.seed + (len(self.streams) + 1 if seed is None else seed),
            "port": proxy.site.port,
            "method": method,
            "path": path,
            "rate": rate,
            "start": start,
            "requests": requests,
            "patience": patience,
            "keep_alive": keep_alive,
            "resets": resets,
        }
        process = self.workspace.start("load", [tools.kit(), "load", json.dumps(plan)], talks=True)
        self.streams.append(Traffic(process, requests))
        return self.streams[-1]

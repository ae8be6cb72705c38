"""Scenarios in which the operator changes the proxy under load."""

from collections.abc import Iterator
from dataclasses import replace

from ..contenders.base import Job
from ..tools import BenchError
from .player import finish_all
from .stage import Figure, Stage


def reloads(stage: Stage) -> Iterator[Figure]:
    proxy = stage.proxy(Job(stage.backends().ports))
    traffic = stage.offer(proxy, stage.scaled(1000), 12, method="POST")
    for number in range(40):
        stage.wait_until(1 + number / 4)
        stage.contender.configure(replace(proxy.job, revision=number + 1), proxy.site)
        stage.contender.reload(proxy)
    _require_still_loaded(stage, 12)
    yield Figure("failed", traffic.finish().failures(), at_most=0)
    yield Figure("connections closed", traffic.closed_connections, at_most=0)


def upgrades(stage: Stage) -> Iterator[Figure]:
    proxy = stage.proxy(Job(stage.backends().ports))
    streams = [stage.offer(proxy, stage.rate, 17, method="POST", keep_alive=kept) for kept in (True, False)]
    for number in range(10):
        stage.wait_until(1 + 1.5 * number)
        stage.contender.upgrade(proxy)
    _require_still_loaded(stage, 17)
    yield Figure("failed or refused", finish_all(streams).failures(), at_most=0)


def _require_still_loaded(stage: Stage, load_ends: float) -> None:
    if stage.now() > load_ends:
        raise BenchError(f"the changes took until {stage.now():.1f} s, and the load ended at {load_ends} s")

"""Scenarios in which a whole cluster fails."""

import math
from collections.abc import Iterator

from ..contenders.base import Job
from .player import HEALTHY, Behaviour, Requests
from .stage import Figure, Stage


def retry_storm(stage: Stage) -> Iterator[Figure]:
    attempts, requests = _fail(stage, share=1 / 3, start=10, end=20, until=21)
    during = requests.between(10, 20)
    yield Figure("attempts per request", attempts / len(during), "x", at_most=1.12)
    yield Figure("served", during.percent_served(), "%", at_least=72)


def outage(stage: Stage) -> Iterator[Figure]:
    attempts, requests = _fail(stage, share=1, start=4, end=12, until=18)
    yield Figure("attempts per request", attempts / len(requests.between(4, 12)), "x", at_most=0.2)
    last_failure = max((request.at for request in requests if not request.served), default=0)
    has_recovered = last_failure < requests[-1].at - 0.5
    yield Figure("time to recover", max(0, last_failure - 12) if has_recovered else math.inf, " s", at_most=1.5)


def bulkhead(stage: Stage) -> Iterator[Figure]:
    """The flood's clients wait long enough to need more descriptors than the proxy has."""
    healthy, hanging = stage.backends(), stage.backends(Behaviour(latency=3600))
    proxy = stage.proxy(Job(healthy.ports, second_cluster=hanging.ports))
    bystander = stage.offer(proxy, stage.rate, 16)
    stage.offer(proxy, stage.scaled(5000), 10, start=6, path="/second", patience=2, resets=True)
    before, during = bystander.finish().between(1, 6), bystander.finish().between(6, 16)
    yield Figure("the other cluster's failures", during.failures(), at_most=0)
    yield Figure("growth of its p99", 100 * (during.served().p99_ms() / before.p99_ms() - 1), "%", at_most=20)


def _fail(stage: Stage, share: float, start: float, end: float, until: float) -> tuple[int, Requests]:
    """Returns the attempts that reached a backend during the failure, and every request."""
    backends = stage.backends()
    traffic = stage.offer(stage.proxy(Job(backends.ports)), stage.rate, until)
    stage.wait_until(start)
    backends.all_behave(Behaviour(failing_share=share))
    backends.tally()
    stage.wait_until(end)
    attempts = backends.attempts()
    backends.all_behave(HEALTHY)
    return attempts, traffic.finish()

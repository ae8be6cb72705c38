"""Scenarios in which one backend differs from the rest."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from ..contenders.base import Job
from ..tools import BenchError
from .player import HEALTHY, Behaviour
from .stage import Figure, Stage

KEYS = 20_000


def slow_backend(stage: Stage) -> Iterator[Figure]:
    backends = stage.backends()
    traffic = stage.offer(stage.proxy(Job(backends.ports)), stage.rate, 50)
    stage.wait_until(5)
    backends.behave(0, Behaviour(latency=0.2))
    stage.wait_until(15)
    backends.behave(0, HEALTHY)
    requests = traffic.finish()
    slowed = requests.between(5, 15).percent(lambda request: request.latency >= 0.2 or not request.served)
    yield Figure("requests slowed", slowed, "%", at_most=0.25)
    share = requests.between(45, 49).percent(lambda request: request.backend == 0)
    yield Figure("its share 32 s after it recovers", share, "%", at_least=80 / len(backends.ports))


def flaky_backend(stage: Stage) -> Iterator[Figure]:
    backends = stage.backends()
    traffic = stage.offer(stage.proxy(Job(backends.ports)), stage.rate, 16, method="POST")
    stage.wait_until(4)
    backends.behave(0, Behaviour(failing_share=0.2))
    yield Figure("requests failed", 100 - traffic.finish().between(4, 16).percent_served(), "%", at_most=0.5)


def rolling_restart(stage: Stage) -> Iterator[Figure]:
    backends = stage.backends()
    turns = range(2, 2 + 4 * len(backends.ports), 4)
    proxy = stage.proxy(Job(backends.ports, health_check=True))
    traffic = stage.offer(proxy, stage.rate, turns.stop, method="POST")
    for index, start in enumerate(turns):
        stage.wait_until(start)
        backends.behave(index, Behaviour(unready=True))
        stage.wait_until(start + 1)
        backends.stop(index)
        stage.wait_until(start + 2)
        backends.behave(index, HEALTHY)
        backends.start(index)
    yield Figure("POSTs failed", traffic.finish().failures(), at_most=0)


def hash_ring(stage: Stage) -> Iterator[Figure]:
    backends = stage.backends(Behaviour(latency=0), count=10)

    def placement(ports: list[int]) -> list[int | None]:
        proxy = stage.proxy(Job(ports, balance="hash"))
        requests = stage.offer(proxy, 2500, KEYS / 2500, seed=0).finish()
        if requests.failures():
            raise BenchError(f"some keys were not served: {requests.outcomes()}")
        return [request.backend for request in requests]

    gone = 3
    before = placement(backends.ports)
    after = placement([port for port in reversed(backends.ports) if port != backends.ports[gone]])
    moved = sum(old not in (new, gone) for old, new in zip(before, after, strict=True))
    yield Figure("keys moved needlessly", 100 * moved / KEYS, "%", at_most=0)
    yield Figure("busiest over mean", max(Counter(before).values()) * len(backends.ports) / KEYS, "x", at_most=1.08)


def long_tail(stage: Stage) -> Iterator[Figure]:
    backends = stage.backends(Behaviour(slow_share=0.02, slow_latency=0.3))
    traffic = stage.offer(stage.proxy(Job(backends.ports, hedge=True)), stage.rate, 19)
    stage.wait_until(3)
    backends.tally()
    stage.wait_until(18)
    attempts = backends.attempts()
    requests = traffic.finish().between(3, 18)
    yield Figure("p99", requests.p99_ms(), " ms", at_most=25)
    yield Figure("extra load", 100 * (attempts / len(requests) - 1), "%", at_most=5)


def skewed_backend(stage: Stage, balance: str) -> Iterator[Figure]:
    """An even share would keep the slow backend nearly 90% busy. Ejection is off, to show the balancer alone."""
    usual = Behaviour(workers=max(1, round(stage.rate / stage.settings.size * 0.08)))
    backends = stage.backends(usual)
    backends.behave(0, replace(usual, latency=0.07))
    traffic = stage.offer(stage.proxy(Job(backends.ports, balance=balance, outlier_ejection=False)), stage.rate, 13)
    stage.wait_until(3)
    backends.tally()
    requests = traffic.finish().between(3, 13)
    yield Figure("p99", requests.p99_ms(), " ms")
    yield Figure("the slow backend's share", requests.percent(lambda request: request.backend == 0), "%")
    for index, tally in enumerate(backends.tally()):
        yield Figure(f"peak in flight, backend {index or '0 (slow)'}", tally.peak_in_flight)

"""Scenarios with too much load, and ones that only look like it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..contenders.base import Job
from ..percentile import percentile
from .player import Behaviour, Request, Requests, Traffic, finish_all
from .stage import Figure, Stage

MIXED_COST = Behaviour(latency=0.012, slow_share=0.1, slow_latency=3)
GRACE_SECONDS = 3


@dataclass(frozen=True)
class Surge:
    """Half of capacity for `calm` seconds, then three times capacity, a fifth of it critical."""

    cost: Behaviour
    workers: int
    calm: float
    seconds: float
    patience: float
    balancers: int = 1


@dataclass(frozen=True)
class Aftermath:
    goodput: float
    critical_served: float
    no_load_p99: float
    admitted_p99: float


def overload(stage: Stage) -> Iterator[Figure]:
    after = _play(stage, Surge(Behaviour(latency=0.04), workers=16, calm=5, seconds=15, patience=2))
    yield Figure("goodput", after.goodput, "%", at_least=90)
    yield Figure("p99 of those admitted", after.admitted_p99, " ms", at_most=120)
    yield Figure("critical requests served", after.critical_served, "%", at_least=99.9)


def mixed_cost_overload(stage: Stage) -> Iterator[Figure]:
    return _harder(_play(stage, Surge(MIXED_COST, workers=32, calm=10, seconds=30, patience=15)))


def shared_backends_overload(stage: Stage) -> Iterator[Figure]:
    return _harder(_play(stage, Surge(Behaviour(latency=0.04), 16, calm=5, seconds=20, patience=2, balancers=3)))


def mixed_latency(stage: Stage) -> Iterator[Figure]:
    proxy = stage.proxy(Job(stage.backends(MIXED_COST).ports, overload=True))
    yield _refused(stage.offer(proxy, stage.rate, 12).finish())


def burst(stage: Stage) -> Iterator[Figure]:
    proxy = stage.proxy(Job(stage.backends(Behaviour(workers=8)).ports, overload=True))
    steady = stage.offer(proxy, stage.rate, 8)
    bursts = [stage.offer(proxy, 200_000, 0.001, start=start) for start in (4, 6)]
    yield _refused(finish_all([steady, *bursts]))


def latency_step(stage: Stage) -> Iterator[Figure]:
    backends = stage.backends()
    traffic = stage.offer(stage.proxy(Job(backends.ports, overload=True)), stage.rate, 14)
    stage.wait_until(4)
    backends.all_behave(Behaviour(latency=0.1))
    yield _refused(traffic.finish().between(4, 14))


def _play(stage: Stage, surge: Surge) -> Aftermath:
    workers_each = max(1, round(stage.scaled(surge.workers) / stage.settings.size))
    workers = workers_each * stage.settings.size
    backends = stage.backends(replace(surge.cost, workers=workers_each))
    capacity = workers / surge.cost.mean_latency / surge.balancers
    calm: list[Traffic] = []
    normal: list[Traffic] = []
    critical: list[Traffic] = []
    for proxy in [stage.proxy(Job(backends.ports, overload=True)) for _ in range(surge.balancers)]:
        calm.append(stage.offer(proxy, capacity / 2, surge.calm, patience=surge.patience))
        for streams, path, share in ((normal, "/", 0.8), (critical, "/critical", 0.2)):
            rate = 3 * capacity * share
            streams.append(
                stage.offer(proxy, rate, surge.seconds, start=surge.calm, path=path, patience=surge.patience)
            )

    start, end = surge.calm + GRACE_SECONDS, surge.calm + surge.seconds - 1
    served = finish_all(calm + normal + critical).served()
    return Aftermath(
        goodput=100 * sum(_work_within(request, start, end) for request in served) / (workers * (end - start)),
        critical_served=finish_all(critical).between(start, end).percent_served(),
        no_load_p99=1000 * percentile((request.work for request in finish_all(calm)), 0.99),
        admitted_p99=served.between(start, end).p99_ms(),
    )


def _work_within(request: Request, start: float, end: float) -> float:
    finished = request.at + request.latency
    return max(0, min(finished, end) - max(finished - request.work, start))


def _harder(after: Aftermath) -> Iterator[Figure]:
    yield Figure("goodput", after.goodput, "%", at_least=85)
    yield Figure("p99 of those admitted, over no load", after.admitted_p99 / after.no_load_p99, "x", at_most=4)
    yield Figure("critical requests served", after.critical_served, "%", at_least=99)


def _refused(requests: Requests) -> Figure:
    return Figure("refused", 100 - requests.percent_served(), "%", at_most=0)

"""The list of scenarios."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from ..contenders.base import Contender
from . import balancing, changes, failure, overload, rate_limit
from .stage import Figure, Stage

Script = Callable[[Stage], Iterator[Figure]]


@dataclass(frozen=True)
class Scenario:
    title: str
    script: Script | Mapping[str, Script]
    """Several scripts each get a column, in place of the contenders."""
    weight: int = 1
    """How much of the machine it needs, in plain scenarios."""
    suits: Callable[[Contender], bool] = lambda contender: True

    def columns(self, contender: Contender) -> dict[str, Script]:
        if not self.suits(contender):
            return {}
        return dict(self.script) if isinstance(self.script, Mapping) else {contender.name: self.script}


ALONE = 1000
BALANCERS = ("p2c", "round_robin", "least_connections", "hash")

SCENARIOS = {
    "slow-backend": Scenario("One backend goes to 200 ms for 10 s", balancing.slow_backend),
    "flaky-backend": Scenario("One fails a fifth of its POSTs at once, for 12 s", balancing.flaky_backend),
    "rolling-restart": Scenario("Each fails its readiness check, leaves and returns", balancing.rolling_restart),
    "hash-ring": Scenario("20,000 keys; ten backends, then nine in another order", balancing.hash_ring, weight=3),
    "skewed-backend": Scenario(
        "One backend is 7x slower, under each of shardgate's balancers",
        {name: partial(balancing.skewed_backend, balance=name) for name in BALANCERS},
        suits=lambda contender: contender.name == "shardgate",
    ),
    "overload": Scenario("3x the capacity of 16 workers at 40 ms, a fifth critical", overload.overload, weight=3),
    "overload-mixed": Scenario("3x capacity, where a tenth take 3 s and the rest 12 ms", overload.mixed_cost_overload),
    "overload-shared": Scenario("3x capacity, through three balancers", overload.shared_backends_overload, weight=3),
    "no-overload-mixed": Scenario("12 ms and 3 s mixed, with workers to spare", overload.mixed_latency),
    "no-overload-burst": Scenario("Bursts of 200 at once", overload.burst),
    "no-overload-step": Scenario("Latency steps to 100 ms, with workers to spare", overload.latency_step),
    "retry-storm": Scenario("After a healthy spell, all fail a third of requests for 10 s", failure.retry_storm),
    "outage": Scenario("All fail everything for 8 s", failure.outage),
    "long-tail": Scenario("2% take 300 ms; hedging on", balancing.long_tail, weight=3),
    "reloads": Scenario(
        "40 reloads in 10 s under 1,000 POSTs/s", changes.reloads, 4, lambda contender: contender.can_reload
    ),
    "upgrades": Scenario(
        "Ten upgrades, with new and kept-alive connections",
        changes.upgrades,
        4,
        lambda contender: contender.can_upgrade,
    ),
    "shared-rate-limit": Scenario(
        "Three balancers, uneven load at 5x a limit of 1,000/s",
        rate_limit.shared_rate_limit,
        weight=8,
        suits=lambda contender: not contender.is_peer,
    ),
    "bulkhead": Scenario("Another cluster accepts 5,000 requests/s and never answers", failure.bulkhead, ALONE),
}

"""Runs every protocol at once, while backends, clients, Redis and DNS fail and the proxy is reloaded and upgraded."""

import asyncio
import collections
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass

from harness import options, output
from harness.processes import Workspace
from harness.speed.memory import small_pages

from .. import proxy
from .backend import LEDGER
from .clients import KINDS, OUTCOMES, Clients
from .stage import Stage

GAUGES = ["connections", "in_flight", "queued", "pending", "backend_in_flight"]
# Upgrades stop, then the last process warms up, and then its memory must hold still.
UPGRADES_UNTIL, WARM_UNTIL = 0.4, 0.6
SETTLE_SECONDS = 45
# A shard frees memory within two periods of five seconds, and control returns it a second later.
TIDY_SECONDS = 12
# Over the start, for what is made on first use; and over a warm process.
FIRST_USE_MIB, DRIFT_MIB = 6, 3


@dataclass(frozen=True)
class Rest:
    """The proxy with no client."""

    when: str
    memory_mib: float
    descriptors: int
    leftovers: dict[str, float]


def main() -> bool:
    parser = proxy.parser("soak", __doc__)
    parser.add_argument("--seconds", type=options.positive, default=1800, help="default: 1800")
    parser.add_argument("--rate", type=options.positive, default=50, help="exchanges a second (default: 50)")
    parser.add_argument("--seed", type=int, default=1, help="fixes the exchanges and faults, but not their races")
    chosen = parser.parse_args()
    with Workspace() as workspace, small_pages():
        stage = Stage(workspace, proxy.binary(chosen), random.Random(f"faults {chosen.seed}"))
        clients = Clients(stage, random.Random(f"clients {chosen.seed}"))
        rests = asyncio.run(soak(stage, clients, chosen.seconds, chosen.rate))
        ledger = (workspace.directory / LEDGER).read_text().splitlines()
        problems = [*clients.wrongs, *stage.proxy.panics(), *judge_ledger(ledger), *judge_rests(*rests)]
    problems += (f"no {kind} exchange was whole" for kind in KINDS if not clients.outcomes[kind, "whole"])

    rows = ([kind, *(f"{clients.outcomes[kind, outcome]:,}" for outcome in OUTCOMES)] for kind in KINDS)
    output.print_table([["client", *OUTCOMES], *rows])
    print(
        f"Seed {chosen.seed}: {clients.outcomes.total():,} exchanges; {clients.whole_bytes / 1e9:.2f} GB in whole ones",
        end="; ",
    )
    print(f"{sum(line.startswith('POST') for line in ledger):,} POSTs delivered")
    print("Faults:", ", ".join(f"{fault} {count}" for fault, count in sorted(stage.done.items())))
    rows = ([it.when, f"{it.memory_mib:.1f} MiB", str(it.descriptors), str(it.leftovers or 0)] for it in rests)
    output.print_table([["at rest", "memory", "descriptors", "in flight"], *rows])
    return proxy.verdict(problems)


async def soak(stage: Stage, clients: Clients, seconds: int, rate: int) -> list[Rest]:
    rests = [rest(stage.proxy, "at the start", None)]
    progress = asyncio.create_task(show_progress(stage, clients))
    for when, share, upgrading in ("warmed up", WARM_UNTIL, UPGRADES_UNTIL), ("at the end", 1 - WARM_UNTIL, 0):
        await asyncio.gather(
            clients.run(share * seconds, rate), stage.cause_faults(share * seconds, upgrading * seconds)
        )
        rests.append(rest(stage.proxy, when, rests[0].descriptors))
    progress.cancel()
    return rests


async def show_progress(stage: Stage, clients: Clients) -> None:
    while True:
        await asyncio.sleep(60)
        memory = (await asyncio.to_thread(stage.proxy.metrics))["resident_memory_bytes"] / 2**20
        last = f", the last: {clients.wrongs[-1]}" if clients.wrongs else ""
        print(f"{clients.outcomes.total():,} exchanges, {memory:.0f} MiB resident, {len(clients.wrongs)} wrong{last}")


def rest(running: proxy.Proxy, when: str, descriptors: int | None) -> Rest:
    """Waits until all has ended and no more than `descriptors` are open, or for as long as that may take."""
    deadline = time.monotonic() + SETTLE_SECONDS
    while True:
        metrics = running.metrics()
        leftovers = {name: metrics[name] for name in GAUGES} | {"old processes": running.processes() - 1}
        leftovers = {name: count for name, count in leftovers.items() if count}
        # Checks and lookups open a descriptor for a moment.
        counts = []
        for _ in range(5):
            time.sleep(0.07)
            counts.append(running.descriptors())
        is_quiet = not leftovers and metrics["store_up"] and min(counts) <= (descriptors or min(counts))
        if is_quiet or time.monotonic() > deadline:
            time.sleep(TIDY_SECONDS if descriptors else 0)
            return Rest(when, running.memory_mib(), min(counts), leftovers | ({} if metrics["store_up"] else NO_STORE))


def judge_ledger(lines: list[str]) -> Iterator[str]:
    for line, count in collections.Counter(lines).items():
        if not line.startswith("POST"):
            yield line
        elif count > 1:
            yield f"{line} was delivered {count} times"


def judge_rests(start: Rest, warm: Rest, end: Rest) -> Iterator[str]:
    for later in warm, end:
        if later.leftovers:
            yield f"{later.when}, with no client: {later.leftovers}"
        if later.descriptors > start.descriptors:
            yield f"{later.when}, {later.descriptors - start.descriptors} more descriptors were open than at the start"
        if (growth := later.memory_mib - start.memory_mib) > FIRST_USE_MIB:
            yield f"{later.when}, {growth:.1f} MiB more memory was in use than at the start"
    if (growth := end.memory_mib - warm.memory_mib) > DRIFT_MIB:
        yield f"memory grew by {growth:.1f} MiB in a warm process"


NO_STORE = {"stores down": 1.0}

if __name__ == "__main__":
    options.run(main)

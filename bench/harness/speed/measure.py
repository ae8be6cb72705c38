"""Measures one row: keeps every contender running, and gives each a round in turn."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median

from .. import output, tools
from ..contenders.base import Contender, Instance, Job
from ..contenders.relay import Relay
from ..contenders.shardgate import ACCESS_LOG, Shardgate
from ..processes import Workspace
from ..tools import BenchError
from . import generators, memory, unloaded
from .generators import Load, Served
from .result import Result, Sample
from .rows import GOALS, Baseline, Metric, Row

# Closing a round's connections is part of its cost.
CLOSING_SECONDS = 0.03
LOG_FLUSH_SECONDS = 2
TOP_RATE_ROUNDS = 3


@dataclass(frozen=True)
class Method:
    rounds: int
    seconds: int | None
    """The length of a round, in place of the row's own."""
    proxy_cores: list[int]
    """A proxy gets as many of these as it has workers."""
    profiles: Path | None
    """Where `perf record` writes, if it is to run."""
    rate: int | None
    """The latency row's rate, in place of half the best peer's."""

    def cores(self, job: Job) -> str:
        return ",".join(map(str, self.proxy_cores[: job.workers]))


def measure(name: str, row: Row, contenders: list[Contender], method: Method) -> Result:
    result = Result(row, [contender.name for contender in contenders if contender.is_peer])
    with Workspace() as workspace:
        instances = []
        for contender, job, backends in _entrants(row, contenders):
            with _reporting(result, contender.name):
                # One origin would run out of descriptors, with every contender's idle connections.
                origin = workspace.start("origin", [tools.kit(), "origin", backends, row.load.body_bytes], talks=True)
                job = replace(job, backends=json.loads(origin.read_line()))
                if row.metric is Metric.MEMORY:
                    sample = memory.measure(contender, job, row.load.connections, method.proxy_cores[0])
                    result.add(contender.name, 1, sample)
                elif row.metric is Metric.START_UP:
                    for number in range(1, method.rounds + 1):
                        result.add(contender.name, number, unloaded.start_up(contender, job, method.cores(job)))
                else:
                    instances.append(contender.start(job, workspace, method.cores(job)))
        if row.metric is Metric.IDLE:
            for instance, sample in zip(
                instances, unloaded.idle(instances, method.seconds or row.seconds), strict=True
            ):
                result.add(instance.contender.name, 1, sample)
        elif instances:
            with _reporting(result, name):
                _compete(name, instances, result, method, workspace)
    return result


def _entrants(row: Row, contenders: list[Contender]) -> Iterator[tuple[Contender, Job, int]]:
    """Who runs what, with how many backends."""
    for contender in contenders:
        if not contender.supports(row.job):
            continue
        if isinstance(contender, Relay):
            if row.baseline is Baseline.FLOOR or row.metric is Metric.P99:
                yield contender, row.job, 1
        elif not contender.is_peer or contender.name in row.peers:
            if row.variant and contender.name == "shardgate":
                yield Shardgate(Baseline.PLAIN, contender.program), row.job, row.backends
            yield contender, row.variant or row.job, row.variant_backends or row.backends


def _compete(name: str, instances: list[Instance], result: Result, method: Method, workspace: Workspace) -> None:
    seconds = method.seconds or result.row.seconds
    generate = partial(generators.flat_out, load=result.row.load, seconds=seconds)
    if result.row.metric is Metric.P99:
        rate = method.rate or _top_peer_rate(instances) // 2
        result.notes.append(f"{rate:,} requests/s from oha")
        generate = partial(generators.fixed_rate, load=result.row.load, seconds=seconds, rate=rate)

    for instance in instances:
        with _reporting(result, f"{instance.contender.name}, warming up"):
            _round(instance, generate, result.row.metric)
    ours = next((instance for instance in instances if instance.contender.name == "shardgate"), None)
    profiler = None
    if ours and method.profiles:
        profile = method.profiles.absolute() / f"{name}.perf"
        profiler = workspace.start(
            "perf", [tools.require("perf"), "record", "-g", "-p", ours.process.pid, "-o", profile]
        )
        result.notes.append(f"profiling adds to shardgate's cost; see `perf report -i {profile}`")

    for number in range(1, method.rounds + 1):
        # Going there and back evens out a steady drift.
        for instance in instances if number % 2 else reversed(instances):
            with _reporting(result, f"{instance.contender.name}, round {number}"):
                result.add(instance.contender.name, number, _round(instance, generate, result.row.metric))

    if profiler:
        if profiler.has_exited():
            raise profiler.failure("ended early")
        profiler.interrupt()
    if ours and isinstance(ours.contender, Shardgate) and not ours.job.tcp and name in GOALS:
        result.notes.append("shardgate histogram:\n" + ours.contender.ask("histogram", ours).rstrip())


def _round(instance: Instance, generate: Callable[[Instance], Served], metric: Metric) -> Sample:
    before, merged_before = instance.process.cpu_seconds(), instance.process.cpu_seconds("merge")
    served = generate(instance)
    time.sleep(CLOSING_SECONDS)
    if instance.job.access_log:
        _check_access_log(instance, served.requests)
    cpu = instance.process.cpu_seconds() - before
    merged = instance.process.cpu_seconds("merge") - merged_before
    return {
        "requests/s": served.requests / served.seconds,
        Metric.CPU: cpu / served.requests * 1e6,
        **dict(zip(("p50 µs", Metric.P99, "p99.9 µs"), served.latency_us, strict=False)),
        **({metric: merged / served.seconds * 100} if metric is Metric.MERGE else {}),
    }


def _check_access_log(instance: Instance, requests: int) -> None:
    """A log that dropped lines would look cheap. Waits for the round's lines, then empties the file."""
    log = instance.site.directory / ACCESS_LOG
    deadline = time.monotonic() + LOG_FLUSH_SECONDS
    while (lines := log.read_bytes().count(b"\n")) < requests:
        if time.monotonic() > deadline:
            raise BenchError(f"the access log has {lines} lines for {requests} requests")
        time.sleep(CLOSING_SECONDS)
    log.write_bytes(b"")


def _top_peer_rate(instances: list[Instance]) -> int:
    peers = [instance for instance in instances if instance.contender.is_peer]
    if not peers:
        raise BenchError("the rate comes from the best peer: add one to --contenders, or give --rate")
    rounds = [[generators.flat_out(peer, Load(), 1) for peer in peers] for _ in range(TOP_RATE_ROUNDS)]
    return int(median(max(served.requests / served.seconds for served in turn) for turn in rounds))


@contextlib.contextmanager
def _reporting(result: Result, what: str) -> Iterator[None]:
    try:
        yield
    except BenchError as error:
        result.problems.append(f"{what}: {error}")
        output.warn(f"INVALID: {result.problems[-1]}")

"""Runs one round of wrk, h2load or oha. Any error in it raises `BenchError`."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import tools
from ..contenders.base import Instance
from ..percentile import percentile
from ..tools import BenchError

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Load:
    connections: int = 256
    streams: int = 1
    fields: Sequence[str] = ()
    routes: int = 1
    body_bytes: int = 256


@dataclass(frozen=True)
class Served:
    requests: int
    seconds: float
    latency_us: Sequence[float]
    """p50, p99 and p99.9."""


def flat_out(instance: Instance, load: Load, seconds: int) -> Served:
    return (_h2load if instance.job.http2 else _wrk)(instance, load, seconds)


def fixed_rate(instance: Instance, load: Load, seconds: int, rate: int) -> Served:
    """Latency counts from when each request was due, which corrects for coordinated omission."""
    pace = f"-z {seconds}s -q {rate} -c {load.connections} --latency-correction --wait-ongoing-requests-after-deadline"
    printed = tools.run([tools.require("oha"), *pace.split(), "--no-tui", "--output-format", "json", instance.url])
    report = json.loads(printed)
    statuses, errors = report["statusCodeDistribution"], report["errorDistribution"]
    if errors or list(statuses) != ["200"]:
        raise BenchError(f"statuses {statuses}, errors {errors}")
    latency = [report["latencyPercentiles"][name] * 1e6 for name in ("p50", "p99", "p99.9")]
    return Served(statuses["200"], report["summary"]["total"], latency)


def _wrk(instance: Instance, load: Load, seconds: int) -> Served:
    script = instance.site.directory / "wrk.lua"
    parts = ["report.lua", "routes.lua"] if load.routes > 1 else ["report.lua"]
    script.write_text("".join((HERE / part).read_text() for part in parts))
    fields = [word for field in load.fields for word in ("-H", field)]
    shape = ["-t1", f"-c{load.connections}", f"-d{seconds}s", *fields]
    printed = tools.run([tools.require("wrk"), *shape, "-s", script, instance.url, load.routes], seconds + 30)
    report = json.loads(printed.splitlines()[-1])
    if errors := {kind: count for kind, count in report["errors"].items() if count}:
        raise BenchError(f"errors {errors} in {report['requests']} requests")
    _check_bodies(report["requests"], report["bytes"], load)
    return Served(report["requests"], report["microseconds"] / 1e6, report["latency"])


def _h2load(instance: Instance, load: Load, seconds: int) -> Served:
    log = instance.site.directory / "h2load.log"
    log.unlink(missing_ok=True)
    shape = ["-t1", f"-c{load.connections}", f"-m{load.streams}", f"-D{seconds}"]
    printed = tools.run([tools.require("h2load"), *shape, f"--log-file={log}", instance.url], seconds + 30)
    counts = {name: int(count) for count, name in re.findall(r"(\d+) (failed|errored|timeout|[345]xx)", printed)}
    if any(counts.values()):
        raise BenchError(f"errors {counts}")
    if not re.search(r"Application protocol: h2", printed):
        raise BenchError("HTTP/2 was not negotiated")
    latencies = [float(line.split()[2]) for line in log.read_text().splitlines()]
    _check_bodies(len(latencies), int(re.findall(r"\((\d+)\) data", printed)[0]), load)
    return Served(len(latencies), seconds, [percentile(latencies, share) for share in (0.5, 0.99, 0.999)])


def _check_bodies(requests: int, received_bytes: int, load: Load) -> None:
    if requests == 0 or received_bytes < requests * load.body_bytes:
        raise BenchError(f"{requests} responses held only {received_bytes} bytes")

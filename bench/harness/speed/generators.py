"""Runs one round of wrk, h2load, oha or a client of our own. Any error in it raises `BenchError`."""

import json
import re
import socket
import ssl
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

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
    distinct: int = 1
    """How many different requests take turns."""
    body_bytes: int = 256
    upload_bytes: int = 0
    chunk_bytes: int = 0
    """If set, the upload is chunked, and the origin answers in chunks."""
    handshake: Literal["full", "resumed"] | None = None
    """If set, each request has a TLS connection of its own."""


@dataclass(frozen=True)
class Served:
    requests: int
    seconds: float
    latency_us: Sequence[float] = ()
    """p50, p99 and p99.9, if the generator times requests."""


def flat_out(instance: Instance, load: Load, seconds: int) -> Served:
    if load.handshake:
        return _handshakes(instance, load, seconds)
    if instance.job.websocket:
        messages = tools.run([tools.kit(), "websocket", instance.site.port, load.connections, seconds])
        return Served(int(messages), seconds)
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
    parts, arguments = ["report.lua"], []
    if load.upload_bytes:
        parts, arguments = [*parts, "upload.lua"], [load.upload_bytes, load.chunk_bytes]
    elif load.distinct > 1:
        parts, arguments = [*parts, "routes.lua"], [load.distinct]
    script.write_text("".join((HERE / part).read_text() for part in parts))
    fields = [word for field in load.fields for word in ("-H", field)]
    shape = ["-t1", f"-c{load.connections}", f"-d{seconds}s", *fields]
    if instance.job.all_busy:
        shape.append("--timeout=10s")
    printed = tools.run([tools.require("wrk"), *shape, "-s", script, instance.url, *arguments], seconds + 30)
    report = json.loads(printed.splitlines()[-1])
    if errors := {kind: count for kind, count in report["errors"].items() if count}:
        raise BenchError(f"errors {errors} in {report['requests']} requests")
    _check_bodies(report["requests"], report["bytes"], load)
    return Served(report["requests"], report["microseconds"] / 1e6, report["latency"])


def _h2load(instance: Instance, load: Load, seconds: int) -> Served:
    log = instance.site.directory / "h2load.log"
    log.unlink(missing_ok=True)
    shape = ["-t1", f"-c{load.connections}", f"-m{load.streams}", f"-D{seconds}"]
    if instance.job.grpc:
        message = instance.site.directory / "message"
        message.write_bytes(b"\0" + load.upload_bytes.to_bytes(4) + bytes(load.upload_bytes))
        shape += [f"--data={message}", "-H", "content-type: application/grpc", "-H", "te: trailers"]
    printed = tools.run([tools.require("h2load"), *shape, f"--log-file={log}", instance.url], seconds + 30)
    counts = {name: int(count) for count, name in re.findall(r"(\d+) (failed|errored|timeout|[345]xx)", printed)}
    if any(counts.values()):
        raise BenchError(f"errors {counts}")
    if not re.search(r"Application protocol: h2", printed):
        raise BenchError("HTTP/2 was not negotiated")
    latencies = [float(line.split()[2]) for line in log.read_text().splitlines()]
    _check_bodies(len(latencies), int(re.findall(r"\((\d+)\) data", printed)[0]), load)
    return Served(len(latencies), seconds, [percentile(latencies, share) for share in (0.5, 0.99, 0.999)])


def _handshakes(instance: Instance, load: Load, seconds: int) -> Served:
    """Unlike wrk and h2load, this can choose whether to resume, and see whether it did."""
    context = ssl.create_default_context(cafile=instance.site.directory / "cert.pem")
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.set_ecdh_curve("X25519")
    deadline = time.monotonic() + seconds

    def client(_: int) -> int:
        count, session = 0, None
        while time.monotonic() < deadline:
            plain = socket.create_connection(("127.0.0.1", instance.site.port), timeout=5)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            with context.wrap_socket(plain, server_hostname="localhost", session=session) as tls:
                tls.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
                response = b"".join(iter(tls.recv, b""))
                if not response.startswith(b"HTTP/1.1 200") or tls.session_reused != (session is not None):
                    raise BenchError(f"resumed: {tls.session_reused}, answered: {response[:40]!r}")
                if load.handshake == "resumed":
                    session = tls.session
            count += 1
        return count

    try:
        with ThreadPoolExecutor(load.connections) as pool:
            return Served(sum(pool.map(client, range(load.connections))), seconds)
    except OSError as error:
        raise BenchError(f"a connection failed: {error}") from error


def _check_bodies(requests: int, received_bytes: int, load: Load) -> None:
    if requests == 0 or received_bytes < requests * load.body_bytes:
        raise BenchError(f"{requests} responses held only {received_bytes} bytes")

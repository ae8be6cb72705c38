"""One rate limit, shared by three balancers through a real Redis."""

import socket
import time
from collections.abc import Iterator

from .. import tools
from ..contenders.base import START_SECONDS, Job
from ..processes import Process, free_port
from .player import Behaviour, finish_all
from .stage import Figure, Stage


def shared_rate_limit(stage: Stage) -> Iterator[Figure]:
    limit, port = round(stage.scaled(1000)), free_port()
    redis = stage.workspace.start("redis", [tools.require("redis-server"), "--bind", "127.0.0.1", "--port", port])
    with _connect(redis, port) as monitor, _connect(redis, port) as marker:
        job = Job(stage.backends(Behaviour(latency=0)).ports, shared_limit=(limit, port))
        proxies = [stage.proxy(job) for _ in range(3)]
        shares = zip(proxies, (0.7, 0.2, 0.1), strict=True)
        streams = [stage.offer(proxy, 5 * limit * share, 13) for proxy, share in shares]
        # The first two seconds spend the burst that the limit allows after a rest.
        stage.wait_until(2)
        monitor.sendall(b"MONITOR\r\n")
        stage.wait_until(12)
        marker.sendall(b"ECHO end-of-scenario\r\n")
        calls = _count_calls(monitor)
    requests = finish_all(streams).between(2, 12)
    yield Figure("admitted, of the limit", 100 * len(requests.served()) / (10 * limit), "%", at_least=95, at_most=105)
    yield Figure("Redis calls per 100 requests", 100 * calls / len(requests), at_most=5)


def _connect(redis: Process, port: int) -> socket.socket:
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline and not redis.has_exited():
        try:
            return socket.create_connection(("127.0.0.1", port), timeout=START_SECONDS)
        except ConnectionRefusedError:
            time.sleep(0.02)
    raise redis.failure("did not start")


def _count_calls(monitor: socket.socket) -> int:
    """Counts commands from clients, and not those that a script runs inside Redis."""
    calls = 0
    with monitor.makefile("rb") as lines:
        for line in lines:
            if b"end-of-scenario" in line:
                break
            calls += b" 127.0.0.1:" in line.partition(b"]")[0]
    return calls

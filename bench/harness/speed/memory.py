"""Memory per idle connection, counting what a proxy reserves for connections when it starts."""

import contextlib
import ctypes
import http.client
import select
import time
from collections.abc import Iterator
from dataclasses import replace

from ..contenders.base import Contender, Instance, Job
from ..processes import Workspace, descriptor_limit
from ..tools import BenchError
from .result import Sample
from .rows import Metric

FEW_CONNECTIONS = 64
SETTLE_SECONDS = 1.0
PR_SET_THP_DISABLE = 41


def measure(contender: Contender, job: Job, connections: int, core: int) -> Sample:
    """Compares a full instance with an empty one that is configured, and limited, to hold only a few."""
    if descriptor_limit() < 2 * job.connections + 1000:
        raise BenchError(f"`ulimit -Hn` must be at least {2 * job.connections + 1000}")
    with small_pages(), Workspace() as workspace, contextlib.ExitStack() as clients:
        small = contender.start(replace(job, connections=FEW_CONNECTIONS), workspace, core)
        full = contender.start(job, workspace, core)
        closes = select.poll()
        for _ in range(connections):
            closes.register(_use_once(full, clients), select.POLLIN)
        time.sleep(SETTLE_SECONDS)
        empty, total = small.process.memory_kib(), full.process.memory_kib()
        if closed := closes.poll(0):
            raise BenchError(f"{len(closed)} idle connections were closed")
    return {Metric.MEMORY: (total - empty) / connections, "empty KiB": empty, "full KiB": total}


@contextlib.contextmanager
def small_pages() -> Iterator[None]:
    """Processes started meanwhile get no huge pages, whose unused parts would hide megabytes of growth."""
    prctl = ctypes.CDLL(None).prctl
    prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)
    try:
        yield
    finally:
        prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0)


def _use_once(instance: Instance, clients: contextlib.ExitStack) -> int:
    connection = clients.enter_context(contextlib.closing(instance.connect()))
    try:
        connection.request("GET", "/")
        response = connection.getresponse()
        response.read()
    except (OSError, http.client.HTTPException) as error:
        raise BenchError(f"a request failed: {error}") from error
    if response.status != 200 or response.will_close:
        raise BenchError(f"a request got status {response.status}, or its connection was not kept alive")
    return connection.sock.fileno()

"""The workloads, and shardgate's target for each."""

from dataclasses import dataclass, field
from enum import StrEnum

from ..contenders.base import Job
from .generators import Load


class Metric(StrEnum):
    CPU = "CPU µs/request"
    P99 = "p99 µs"
    MEMORY = "KiB/connection"


class Baseline(StrEnum):
    FLOOR = "floor"
    BEST_PEER = "best peer"
    PLAIN = "plain"
    """shardgate without the row's variant."""


@dataclass(frozen=True)
class Row:
    title: str
    baseline: Baseline | None
    target: float | None
    """The most that the metric may be: as a multiple of the baseline's, if there is one."""
    job: Job = field(default_factory=Job)
    load: Load = field(default_factory=Load)
    metric: Metric = Metric.CPU
    variant: Job | None = None
    """If set, shardgate runs this, beside its plain self and no peer."""
    variant_backends: int = 1
    seconds: int = 1
    """The length of a round."""


BROWSER_FIELDS = (
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/131.0 Safari/537.36",
    "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    "Accept-Encoding: gzip, deflate, br, zstd",
    "Accept-Language: en-GB,en;q=0.9",
    "Cache-Control: max-age=0",
    "Cookie: session=6f1d0c9a4b7e42d58c3a91f07be2d645; theme=dark; consent=yes",
    "Referer: https://shop.example/catalogue/shoes?page=2",
    'Sec-Ch-Ua: "Chromium";v="131", "Not_A Brand";v="24"',
    "Sec-Ch-Ua-Mobile: ?0",
    'Sec-Ch-Ua-Platform: "Linux"',
    "Sec-Fetch-Dest: document",
    "Sec-Fetch-Mode: navigate",
    "Sec-Fetch-Site: same-origin",
    "Upgrade-Insecure-Requests: 1",
)
STREAMS = Load(connections=16, streams=16)
FLOOR, BEST_PEER, PLAIN = Baseline

ROWS = {
    "http1": Row("HTTP/1.1, 256 kept-alive connections", FLOOR, 1.15),
    "fields": Row("HTTP/1.1, 14 more request fields", FLOOR, 1.17, load=Load(fields=BROWSER_FIELDS)),
    "one-connection": Row("HTTP/1.1, one connection", FLOOR, 1.05, load=Load(connections=1)),
    "large": Row(
        "HTTP/1.1, 256 KiB bodies, 32 connections",
        FLOOR,
        1.10,
        Job(large_bodies=True),
        Load(connections=32, body_bytes=256 * 1024),
    ),
    "new-connections": Row(
        "HTTP/1.1, a new connection per request", BEST_PEER, 0.85, load=Load(fields=["Connection: close"])
    ),
    # In a shorter round, 256 handshakes would be a large part of the cost.
    "tls": Row("TLS, HTTP/1.1, 256 connections", BEST_PEER, 0.80, Job(tls=True), seconds=3),
    "http2": Row("HTTP/2 over TLS, 16 x 16 streams", BEST_PEER, 0.65, Job(tls=True, http2=True), STREAMS),
    "http2-both": Row("HTTP/2 on both sides", BEST_PEER, 0.50, Job(http2=True, backend_http2=True), STREAMS),
    "tcp": Row("TCP, 256 connections", FLOOR, 1.05, Job(tcp=True)),
    "memory": Row("Idle memory, 8,000 connections", None, 0.6, load=Load(connections=8000), metric=Metric.MEMORY),
    "latency": Row(
        "p99 at half the best peer's top rate", BEST_PEER, 1.0, load=Load(connections=64), metric=Metric.P99, seconds=3
    ),
    "routes": Row("1,000 routes, all in use", PLAIN, 1.10, load=Load(routes=1000), variant=Job(routes=1000)),
    "backends": Row("1,000 backends", PLAIN, 1.10, variant=Job(), variant_backends=1000),
    "access-log": Row("The access log on", PLAIN, 1.15, variant=Job(access_log=True)),
    "kernel-5.8": Row(
        "Only Linux 5.8's features", FLOOR, None, variant=Job(environment={"SHARDGATE_KERNEL_FEATURES": "5.8"})
    ),
}

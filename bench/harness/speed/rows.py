"""The workloads, and shardgate's target for each."""

from collections.abc import Collection
from dataclasses import dataclass, field
from enum import StrEnum

from ..contenders.base import Job
from ..options import PEERS
from .generators import Load


class Metric(StrEnum):
    CPU = "CPU µs/request"
    P99 = "p99 µs"
    MEMORY = "KiB/connection"
    START_UP = "ms to first response"
    IDLE = "idle CPU µs/s"
    MERGE = "merge thread, % of a core"


class Baseline(StrEnum):
    FLOOR = "floor"
    BEST_PEER = "best peer"
    PLAIN = "plain"
    """shardgate without the row's variant."""


@dataclass(frozen=True)
class Row:
    title: str
    baseline: Baseline | None
    target: float | None = None
    """The most that the metric may be: as a multiple of the baseline's, if there is one."""
    job: Job = field(default_factory=Job)
    load: Load = field(default_factory=Load)
    metric: Metric = Metric.CPU
    variant: Job | None = None
    """If set, the contenders run this, beside shardgate with the plain job."""
    backends: int = 1
    variant_backends: int | None = None
    peers: Collection[str] = tuple(PEERS)
    """Those that take part."""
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
KEYS = Load(distinct=10_000)
LARGE = Job(large_bodies=True)
FLOOR, BEST_PEER, PLAIN = Baseline

GOALS = {
    "http1": Row("HTTP/1.1, 256 kept-alive connections", FLOOR, 1.15),
    "fields": Row("HTTP/1.1, 14 more request fields", FLOOR, 1.17, load=Load(fields=BROWSER_FIELDS)),
    "one-connection": Row("HTTP/1.1, one connection", FLOOR, 1.05, load=Load(connections=1)),
    "large": Row(
        "HTTP/1.1, 256 KiB bodies, 32 connections",
        FLOOR,
        1.10,
        LARGE,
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
    "routes": Row(
        "1,000 routes, all in use", PLAIN, 1.10, load=Load(distinct=1000), variant=Job(routes=1000), peers=()
    ),
    "backends": Row("1,000 backends", PLAIN, 1.10, variant=Job(), variant_backends=1000, peers=()),
    "access-log": Row("The access log on", PLAIN, 1.15, variant=Job(access_log=True), peers=()),
    "kernel-5.8": Row(
        "Only Linux 5.8's features",
        FLOOR,
        None,
        variant=Job(environment={"SHARDGATE_KERNEL_FEATURES": "5.8"}),
        peers=(),
    ),
}

# No feature should cost more than it does in a peer, or 15% more than a request without it.
FEATURES = {
    "upload": Row("POSTs of 1 KiB", BEST_PEER, 1.0, load=Load(upload_bytes=1024)),
    "upload-large": Row("POSTs of 1 MiB, 8 connections", BEST_PEER, 1.0, LARGE, Load(8, upload_bytes=1 << 20)),
    "chunked": Row(
        "16 chunks of 1 KiB each way",
        BEST_PEER,
        1.0,
        LARGE,
        Load(32, body_bytes=16384, upload_bytes=16384, chunk_bytes=1024),
    ),
    "download": Row("100 MB responses, one connection", BEST_PEER, 1.0, LARGE, Load(1, body_bytes=100_000_000)),
    "busy-10": Row("10 busy connections", BEST_PEER, 1.0, load=Load(10)),
    "busy-9000": Row(
        "9,000 busy connections", BEST_PEER, 1.0, Job(connections=9500, all_busy=True), Load(9000), seconds=4
    ),
    "handshake": Row("A full TLS handshake per request", BEST_PEER, 1.0, Job(tls=True), Load(8, handshake="full")),
    "resumption": Row(
        "A resumed TLS handshake per request", BEST_PEER, 1.0, Job(tls=True), Load(8, handshake="resumed")
    ),
    "websocket": Row("WebSocket messages and their answers", BEST_PEER, 1.0, Job(websocket=True), Load(64)),
    "grpc": Row(
        "gRPC unary calls, 16 x 16 streams",
        BEST_PEER,
        0.50,
        Job(http2=True, backend_http2=True, grpc=True),
        Load(16, 16, upload_bytes=128),
    ),
    "hash": Row("10,000 keys hashed to 10 backends", PLAIN, 1.15, load=KEYS, variant=Job(balance="hash"), backends=10),
    "regex": Row("100 regex routes, all in use", PLAIN, 1.15, load=Load(distinct=100), variant=Job(regex_routes=100)),
    "rate-limit": Row("A rate limit on 10,000 keys", PLAIN, 1.15, load=KEYS, variant=Job(keyed_limit=1000)),
    "hedge": Row("Hedging on", PLAIN, 1.15, variant=Job(hedge=True), backends=4, peers=["envoy"]),
    "two-shards": Row("Two shards against one", PLAIN, 1.05, variant=Job(workers=2), peers=()),
    "merge": Row(
        "Merging 64 shards and 1,000 clusters, all in use",
        None,
        None,
        Job(workers=64, clusters=1000),
        Load(512, distinct=1000),
        Metric.MERGE,
        backends=1000,
        peers=(),
        seconds=2,
    ),
    "start-up": Row("Start-up", BEST_PEER, metric=Metric.START_UP),
    "start-up-clusters": Row("Start-up with 1,000 clusters", BEST_PEER, job=Job(clusters=1000), metric=Metric.START_UP),
    "idle": Row("Idle", None, metric=Metric.IDLE, seconds=5),
    "idle-clusters": Row("Idle with 1,000 clusters", None, job=Job(clusters=1000), metric=Metric.IDLE, seconds=5),
    "idle-checks": Row(
        "Idle but for 500 health checks a second",
        None,
        job=Job(health_check=True),
        metric=Metric.IDLE,
        backends=100,
        peers=["haproxy", "envoy"],
        seconds=5,
    ),
}
ROWS = GOALS | FEATURES

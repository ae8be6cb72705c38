"""Holds thousands of stalled and trickling clients open, and times a well-behaved one meanwhile."""

import argparse
import collections
import concurrent.futures
import contextlib
import http.client
import mmap
import socket
import ssl
import statistics
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from h2.connection import H2Connection
from harness import options, output, tools
from harness.processes import Workspace, descriptor_limit, free_port
from harness.scale import timed_get

from . import proxy
from .wire import trust

SHARDS, BUFFER_MEMORY_MIB, CLIENT_KIB = 2, 64, 12
LARGE = 1 << 30
TRICKLE_SECONDS = 5
LONGEST_WAIT_SECONDS = 1


@dataclass(frozen=True)
class Kind:
    name: str
    share: int
    """Of 150. Each client that reaches a backend costs the proxy two descriptors."""
    crowd_share: int
    """Of 150, where the proxy has no room for all."""
    opening: bytes
    protocol: str | None = None
    """For TLS."""
    drip: bytes = b""


def http2_request(method: str, path: str) -> bytes:
    codec = H2Connection()
    codec.initiate_connection()
    head = {":method": method, ":scheme": "https", ":authority": "a", ":path": path}
    codec.send_headers(1, list(head.items()), end_stream=method == "GET")
    return codec.data_to_send()


PART_OF_HEAD = b"GET / HTTP/1.1\r\nHost: a\r\nX-Slow: "
UPLOAD = b"POST /upload HTTP/1.1\r\nHost: a\r\nContent-Length: 1000000\r\n\r\n"
DOWNLOAD = b"GET /large HTTP/1.1\r\nHost: a\r\n\r\n"
KINDS = [
    Kind("silent", 50, 5, b""),
    Kind("trickling a head", 50, 5, PART_OF_HEAD, drip=b"x"),
    Kind("trickling a body", 14, 120, UPLOAD, drip=b"x"),
    Kind("not reading a response", 6, 8, DOWNLOAD),
    Kind("TLS, trickling a head", 15, 2, PART_OF_HEAD, "http/1.1", b"x"),
    Kind("TLS, not reading a response", 2, 2, DOWNLOAD, "http/1.1"),
    Kind("HTTP/2, part of a head", 8, 2, http2_request("GET", "/")[:-1], "h2"),
    Kind("HTTP/2, trickling a body", 3, 4, http2_request("POST", "/upload"), "h2", b"\0\0\1\0\0\0\0\0\1x"),
    Kind("HTTP/2, not reading a response", 2, 2, http2_request("GET", "/large"), "h2"),
]


def main() -> bool:
    parser = proxy.parser("stalled-clients", __doc__)
    parser.add_argument("--clients", type=options.positive, default=15_000, help="default: 15000")
    parser.add_argument("--seconds", type=options.positive, default=20, help="how long all are held (default: 20)")
    chosen = parser.parse_args()
    if descriptor_limit() < (needed := chosen.clients * 4 // 3):
        raise tools.BenchError(f"{chosen.clients} clients need `ulimit -Hn` of {needed}")
    print("With room for all:")
    problems = hold(chosen, is_crowd=False)
    print("With nearly all at a backend, so that some must give way:")
    return proxy.verdict(problems + hold(chosen, is_crowd=True))


def hold(chosen: argparse.Namespace, is_crowd: bool) -> list[str]:
    kinds = [kind for kind in KINDS for _ in range(kind.crowd_share if is_crowd else kind.share)]
    # A second cluster leaves the first a third of the descriptors.
    other_cluster = 'clusters.other.backends = ["127.0.0.1:1"]' if is_crowd else ""
    plain, tls, backend = free_port(), free_port(), free_port()
    with Workspace() as workspace, contextlib.ExitStack() as stack:
        start_backend(workspace, backend)
        # With the default head_timeout, most would be gone in 10 s. Here all stay.
        configuration = f"""
            shards = {SHARDS}
            runtime.buffer_memory = "{BUFFER_MEMORY_MIB}MiB"
            routes = [{{ cluster = "app" }}]
            clusters.app.backends = ["127.0.0.1:{backend}"]
            {other_cluster}
            [[listeners]]
            address = "127.0.0.1:{plain}"
            head_timeout = "10m"
            [[listeners]]
            address = "127.0.0.1:{tls}"
            head_timeout = "10m"
            tls.certificates = [{{ cert = "cert.pem", key = "key.pem" }}]"""
        running = proxy.Proxy(workspace, proxy.binary(chosen), configuration)
        contexts = {protocol: trust(workspace.directory, protocol) for protocol in ("http/1.1", "h2")}
        clients: list[tuple[Kind, socket.socket]] = []

        def arrive() -> None:
            for index in range(chosen.clients):
                kind = kinds[index * 7 % len(kinds)]
                context = contexts.get(kind.protocol or "")
                clients.append((kind, stack.enter_context(connect(kind, tls if context else plain, context))))
                if index % 10 == 0:
                    time.sleep(0.005)

        def trickle() -> None:
            for _ in range(max(1, chosen.seconds // TRICKLE_SECONDS)):
                for start in range(0, len(clients), 100):
                    for kind, client in clients[start : start + 100]:
                        with contextlib.suppress(*[OSError] if is_crowd else []):
                            if kind.drip:
                                client.send(kind.drip)
                    time.sleep(TRICKLE_SECONDS * 100 / len(clients))

        phases = {"before": watch(running, plain, lambda: time.sleep(2))}
        phases |= {"as they arrive": watch(running, plain, arrive), "with all held": watch(running, plain, trickle)}
        held, kernel_mib = running.metrics(), tcp_memory_mib()
        stack.close()
        phases["after they leave"] = watch(running, plain, lambda: time.sleep(3))
        problems = running.panics()

    counts = collections.Counter(kind.name for kind, _ in clients)
    output.print_table([[kind.name, f"{counts[kind.name]:,}"] for kind in KINDS])
    print(f"The proxy held {held['connections']:,.0f} connections, {held['backend_in_flight']:,.0f} with a backend.")
    print(f"The kernel held {kernel_mib:,.0f} MiB for all of this machine's TCP sockets.")
    output.print_table(
        [["well-behaved client", "requests", "failed", "median", "slowest", "proxy's most memory"]]
        + [[name, *phase.row()] for name, phase in phases.items()]
    )
    reaching = sum(count for name, count in counts.items() if name.endswith(("body", "response")))
    if not is_crowd and (held["connections"] < chosen.clients or held["backend_in_flight"] < reaching):
        problems.append(f"{chosen.clients:,} should have been held, {reaching:,} of them with a backend")
    cap = phases["before"].memory_mib + SHARDS * BUFFER_MEMORY_MIB + chosen.clients * CLIENT_KIB / 1024
    print(f"The cap is {cap:.0f} MiB: memory at rest, each shard's buffer_memory, and {CLIENT_KIB} KiB a client.")
    for name, phase in phases.items():
        problems += (f"{name}: {failure}" for failure in phase.failures[:3])
        if max(phase.seconds, default=0) > LONGEST_WAIT_SECONDS:
            problems.append(f"{name}: a request took more than {LONGEST_WAIT_SECONDS} s")
        if phase.memory_mib > cap:
            problems.append(f"{name}: memory passed the cap")
    return problems


@dataclass
class Phase:
    seconds: list[float]
    failures: list[str]
    memory_mib: float

    def row(self) -> list[str]:
        times = [f"{pick(self.seconds or [0]) * 1e3:.1f} ms" for pick in (statistics.median, max)]
        return [str(len(self.seconds)), str(len(self.failures)), *times, f"{self.memory_mib:.0f} MiB"]


def watch(running: proxy.Proxy, port: int, work: Callable[[], None]) -> Phase:
    """Makes requests, each on a new connection, for as long as `work` takes."""
    phase, is_over = Phase([], [], 0), threading.Event()

    def ask() -> None:
        while not is_over.wait(0.02):
            try:
                with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as client:
                    phase.seconds.append(timed_get(client, "/small")[0])
            except (OSError, http.client.HTTPException, tools.BenchError) as error:
                phase.failures.append(repr(error))

    def weigh() -> None:
        while not is_over.wait(0.5):
            phase.memory_mib = max(phase.memory_mib, running.memory_mib())

    with concurrent.futures.ThreadPoolExecutor() as threads:
        watchers = [threads.submit(ask), threads.submit(weigh)]
        try:
            work()
        except OSError as error:
            raise running.process.failure(f"dropped a stalled client: {error!r}") from error
        finally:
            is_over.set()
    for watcher in watchers:
        watcher.result()
    return phase


def connect(kind: Kind, port: int, context: ssl.SSLContext | None) -> socket.socket:
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    # With loopback's huge segments, the kernel would give each of them megabytes to send from.
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1460)
    client.settimeout(10)
    client.connect(("127.0.0.1", port))
    if context:
        client = context.wrap_socket(client, server_hostname="localhost")
    client.sendall(kind.opening)
    return client


def tcp_memory_mib() -> float:
    line = next(line for line in Path("/proc/net/sockstat").read_text().splitlines() if line.startswith("TCP:"))
    return int(line.split()[-1]) * mmap.PAGESIZE / 2**20


def start_backend(workspace: Workspace, port: int) -> None:
    directory: Path = workspace.directory
    with (directory / "large").open("wb") as sparse:
        sparse.truncate(LARGE)
    (directory / "small").write_text("hello\n")
    temporary = "".join(f"{kind}_temp_path .; " for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (directory / "nginx.conf").write_text(f"""
        daemon off; master_process off; user root root; pid nginx.pid;
        events {{ worker_connections {descriptor_limit() // 2}; }}
        http {{
            access_log off; {temporary} client_body_timeout 10m; send_timeout 10m;
            server {{
                listen 127.0.0.1:{port} backlog=4096 sndbuf=64k; root .;
                # nginx answers an upload early unless it has somewhere to pass it.
                location /upload {{ proxy_pass http://127.0.0.1:{port}/small; }}
            }}
        }}""")
    workspace.start("nginx", [tools.require("nginx"), "-e", "stderr", "-p", directory, "-c", "nginx.conf"])


if __name__ == "__main__":
    options.run(main)

"""Reloads and scrapes a configuration of 10,000 routes and 10,000 backends."""

import argparse
import contextlib
import http.client
import statistics
import subprocess
import time
from pathlib import Path

from . import options, output, tools
from .processes import Process, Workspace, free_port

SIZE = 10_000
RELOADS = 5
HEADINGS = ["clusters", "reload", "slowest", "shard CPU", "longest wait", "/metrics", "size", "/status"]


def main() -> bool:
    parser = argparse.ArgumentParser(prog="bench/scale", description=__doc__)
    parser.add_argument("--shardgate", type=Path, metavar="PATH", help="the binary (default: build it in release)")
    parser.add_argument("--clusters", type=options.positive, nargs="+", default=[1, 1_000, 10_000], metavar="N")
    chosen = parser.parse_args()
    binary = Path(chosen.shardgate or tools.build(tools.BENCH.parent, "shardgate")).absolute()
    output.print_table([HEADINGS, *(measure(binary, clusters) for clusters in chosen.clusters)], text_columns=0)
    print("Targets: a reload takes under 1 s, and stalls no shard for more than 10 ms.")
    return True


def measure(binary: Path, clusters: int) -> list[str]:
    port, admin = free_port(), free_port()
    with Workspace() as workspace:
        file = workspace.directory / "shardgate.toml"
        file.write_text(configuration(port, admin, clusters, 0))
        proxy = workspace.start("shardgate", [binary, "run", "--config", file])
        wait_until_ready(proxy, admin)
        reload: list[str | Path] = [binary, "reload", "--admin", f"127.0.0.1:{admin}"]

        seconds, shard_seconds, waits = [], [], []
        for turn in range(RELOADS):
            # With no client, all of a shard's CPU time goes to the reload and its aftermath.
            file.write_text(configuration(port, admin, clusters, 2 * turn + 1))
            before, began = proxy.cpu_seconds("shard-"), time.perf_counter()
            subprocess.run(reload, check=True, stdout=subprocess.DEVNULL)
            seconds.append(time.perf_counter() - began)
            time.sleep(0.2)
            shard_seconds.append(proxy.cpu_seconds("shard-") - before)

            file.write_text(configuration(port, admin, clusters, 2 * turn + 2))
            waits.append(longest_wait(port, reload))

        (scrape, size), (status, _) = fetch(admin, "/metrics"), fetch(admin, "/status")
    times = [statistics.median(seconds), max(seconds), max(shard_seconds), max(waits), scrape]
    return [f"{clusters:,}", *map(milliseconds, times), f"{size / 1e6:.1f} MB", milliseconds(status)]


def configuration(port: int, admin: int, clusters: int, turn: int) -> str:
    """Each turn replaces a tenth of the routes and of the backends. No backend is ever dialled."""
    lines = [f'shards = 1\nadmin.address = "127.0.0.1:{admin}"\n[[listeners]]\naddress = "127.0.0.1:{port}"']
    lines.append('[[routes]]\npath = "/ping"\nreply.body = "pong"')
    backends: list[list[str]] = [[] for _ in range(clusters)]
    for index in range(SIZE):
        age, cluster = (turn if index % 10 == 0 else 0), index % clusters
        lines.append(f'[[routes]]\nhost = "h{index % 1000}.test"\npath_prefix = "/{index}/{age}"')
        lines.append(f'cluster = "c{cluster}"')
        backends[cluster].append(f"127.{age + 1}.{index // 250}.{index % 250 + 1}:9")
    lines += (f"[clusters.c{cluster}]\nbackends = {addresses}" for cluster, addresses in enumerate(backends))
    return "\n".join(lines)


def longest_wait(port: int, command: list[str | Path]) -> float:
    """The slowest answer to a client that asks every millisecond while the command runs."""
    longest = 0.0
    with (
        contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as client,
        subprocess.Popen(command, stdout=subprocess.DEVNULL) as running,
    ):
        while running.poll() is None:
            longest = max(longest, timed_get(client, "/ping")[0])
            time.sleep(0.001)
    if running.returncode != 0:
        raise tools.BenchError("a reload failed")
    return longest


def fetch(port: int, path: str) -> tuple[float, int]:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as client:
        return timed_get(client, path)


def timed_get(client: http.client.HTTPConnection, path: str) -> tuple[float, int]:
    """Seconds taken, and bytes received."""
    began = time.perf_counter()
    client.request("GET", path)
    response = client.getresponse()
    size = len(response.read())
    if response.status != http.HTTPStatus.OK:
        raise tools.BenchError(f"{path} answered {response.status}")
    return time.perf_counter() - began, size


def wait_until_ready(proxy: Process, admin: int) -> None:
    for _ in range(600):
        with contextlib.suppress(ConnectionError, tools.BenchError):
            fetch(admin, "/ready")
            return
        if proxy.has_exited():
            break
        time.sleep(0.05)
    raise proxy.failure("did not become ready")


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.1f} ms"


if __name__ == "__main__":
    options.run(main)

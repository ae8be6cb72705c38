"""Relays a huge body in each direction, to a reader that is slower than the sender."""

import concurrent.futures
import random
import socket
import time
import zlib
from collections.abc import Callable, Iterator

from harness import options, output, tools
from harness.processes import Workspace, free_port

from . import proxy

MEGABYTE = 1_000_000
# Every timeout is far shorter than the transfer, so each must count from the last progress.
TIMEOUT_SECONDS = 5
PAUSE_SECONDS, PAUSE_EVERY_MB = 1, 1000
MEMORY_SLACK_MIB = 8


def main() -> bool:
    parser = proxy.parser("slow-reader", __doc__)
    parser.add_argument("--megabytes", type=options.positive, default=10_000, help="each way (default: 10000)")
    parser.add_argument("--rate", type=options.positive, default=200, help="the reader's MB/s (default: 200)")
    chosen = parser.parse_args()
    port, timeout = free_port(), f'"{TIMEOUT_SECONDS}s"'
    with Workspace() as workspace, socket.create_server(("127.0.0.1", 0)) as listener:
        configuration = f"""
            listeners = [{{ address = "127.0.0.1:{port}", head_timeout = {timeout}, body_timeout = {timeout} }}]
            routes = [{{ cluster = "app" }}]
            [clusters.app]
            backends = ["127.0.0.1:{listener.getsockname()[1]}"]
            timeout = {timeout}
            body_timeout = {timeout}"""
        running = proxy.Proxy(workspace, proxy.binary(chosen), configuration)
        at_rest = running.memory_mib()
        length = f"Content-Length: {chosen.megabytes * MEGABYTE}\r\n\r\n"
        socket.setdefaulttimeout(4 * TIMEOUT_SECONDS)
        listener.settimeout(4 * TIMEOUT_SECONDS)
        rows, growths = [["", "checked", "seconds", "sender waited", "first memory", "most", "last"]], []
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.sendall(f"POST / HTTP/1.1\r\nHost: a\r\n{length}".encode())
            with listener.accept()[0] as backend:
                for name, sender, reader in ("upload", client, backend), ("download", backend, client):
                    if sender is backend:
                        backend.sendall(f"HTTP/1.1 200 OK\r\n{length}".encode())
                    began = time.monotonic()
                    waited, memory = relay(sender, reader, chosen.megabytes, chosen.rate, running.memory_mib)
                    seconds = time.monotonic() - began
                    shown = (f"{value:.1f} MiB" for value in (memory[0], max(memory), memory[-1]))
                    rows.append([name, f"{chosen.megabytes:,} MB", f"{seconds:.0f}", f"{waited / seconds:.0%}", *shown])
                    growths.append(max(memory) - at_rest)
        problems = running.panics()
    output.print_table(rows)
    print(
        f"Every timeout was {TIMEOUT_SECONDS} s. Memory was {at_rest:.1f} MiB at rest, and grew by {max(growths):.1f}."
    )
    if max(growths) > MEMORY_SLACK_MIB:
        problems.append(f"memory grew by more than {MEMORY_SLACK_MIB} MiB")
    return proxy.verdict(problems)


def relay(
    sender: socket.socket, reader: socket.socket, megabytes: int, rate: int, memory_mib: Callable[[], float]
) -> tuple[float, list[float]]:
    """How long the sender was held back, and samples of memory."""
    with concurrent.futures.ThreadPoolExecutor() as threads:
        sending, reading = threads.submit(send, sender, megabytes), threads.submit(read, reader, megabytes, rate)
        memory = []
        while concurrent.futures.wait([reading], timeout=0.5).not_done:
            memory.append(memory_mib())
        try:
            received, (sent, waited) = reading.result(), sending.result()
        except OSError as error:
            raise tools.BenchError(f"the relay broke off: {error!r}") from error
    if sent != received:
        raise tools.BenchError("the checksums differ")
    return waited, [*memory, memory_mib()]


def send(sender: socket.socket, megabytes: int) -> tuple[int, float]:
    checksum, waited = 0, 0.0
    for block in blocks(megabytes):
        checksum = zlib.crc32(block, checksum)
        began = time.monotonic() - time.thread_time()
        sender.sendall(block)
        waited += time.monotonic() - time.thread_time() - began
    return checksum, waited


def read(reader: socket.socket, megabytes: int, rate: int) -> int:
    checksum, block = 0, bytearray(MEGABYTE)
    with reader.makefile("rb") as stream:
        if b" HTTP/1.1\r" not in (line := stream.readline()) and not line.startswith(b"HTTP/1.1 200"):
            raise tools.BenchError(f"the head began with {line!r}")
        while stream.readline().strip():
            pass
        for count in range(1, megabytes + 1):
            due = time.monotonic() + 1 / rate + (PAUSE_SECONDS if count % PAUSE_EVERY_MB == 0 else 0)
            if stream.readinto(block) < MEGABYTE:
                raise tools.BenchError(f"the body was cut in megabyte {count}")
            checksum = zlib.crc32(block, checksum)
            time.sleep(max(0, due - time.monotonic()))
    return checksum


def blocks(megabytes: int) -> Iterator[memoryview]:
    rng = random.Random(1)
    noise = memoryview(rng.randbytes(2 * MEGABYTE))
    for _ in range(megabytes):
        yield noise[rng.randrange(MEGABYTE) :][:MEGABYTE]


if __name__ == "__main__":
    options.run(main)

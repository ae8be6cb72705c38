"""A backend for every protocol, as a process that can be killed and frozen.

It writes each POST, and anything wrong, to a ledger before acting on it. SIGUSR1 resets all of its
connections, and SIGUSR2 sends GOAWAY on those of HTTP/2.
"""

import asyncio
import contextlib
import functools
import random
import signal
import ssl
import sys
from collections.abc import Awaitable, Callable, Iterator

from ..http2 import Http2, Http2Stream
from ..wire import CutError, Head, Http1, Link, Stream, Tunnel, WrongError
from .order import Order, check_body, send_in_pieces

LEDGER = "ledger"
links: set[Link] = set()
sessions: set[Http2] = set()


async def main(http1: int, tls: int, http2: int, tcp: int) -> None:
    identity = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    identity.load_cert_chain("cert.pem", "key.pem")
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, reset_all)
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR2, go_away)
    for port, serve in {http1: serve_http1, tls: serve_http1, http2: serve_http2, tcp: serve_tcp}.items():
        handler = functools.partial(accept, serve)
        await asyncio.start_server(handler, "127.0.0.1", port, ssl=identity if port == tls else None, backlog=1024)
    print("ready", flush=True)
    await asyncio.Event().wait()


def reset_all() -> None:
    for link in links:
        link.reset()


def go_away() -> None:
    for session in sessions:
        with contextlib.suppress(CutError):
            session.go_away()


async def accept(
    serve: Callable[[Link], Awaitable[None]], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    links.add(link := Link(reader, writer))
    with judged():
        await serve(link)
    links.remove(link)
    writer.close()


async def serve_http1(link: Link) -> None:
    stream = Http1(link, is_client=False)
    while "upgrade" not in (head := await stream.read_head()):
        await answer(stream, head)
        if not stream.recycle():
            return
    await stream.read()
    stream.send_head({":status": "101", "connection": "upgrade", "upgrade": "websocket"}, ends=True)
    await answer(stream.tunnel(len(Order.parse(head[":path"]).body(is_upload=True))), head)


async def serve_http2(link: Link) -> None:
    async def serve(stream: Http2Stream) -> None:
        with judged(), contextlib.closing(stream):
            await answer(stream, await stream.read_head())

    async with asyncio.TaskGroup() as tasks:
        sessions.add(session := Http2(link, lambda stream: tasks.create_task(serve(stream))))
        with judged():
            await session.run()
        sessions.remove(session)


async def serve_tcp(link: Link) -> None:
    stream = Tunnel(link)
    await answer(stream, await stream.read_head())


async def answer(stream: Stream, head: Head) -> None:
    if head[":path"] == "/ready":
        await stream.read()
        return stream.send_head({":status": "204"}, ends=True)
    order = Order.parse(head[":path"])
    if head[":method"] == "POST":
        record(f"POST {order.name}")
    if head.get("x-order", order.name) != order.name:
        raise WrongError(f"{order.path} came with the fields of {head['x-order']}")
    upload, body = order.body(is_upload=True), order.body(is_upload=False)

    async def receive() -> None:
        try:
            await check_body(stream, upload)
        except WrongError as error:
            raise WrongError(f"{order.path}: {error}") from error

    if isinstance(stream, Http2Stream) and not body:
        await receive()
        return stream.send_head({":status": "200"} | order.fields(body), ends=True)

    async def respond() -> None:
        await asyncio.sleep(order.delay_ms / 1000)
        if not isinstance(stream, Tunnel):
            stream.send_head({":status": "200"} | order.fields(body))
        await send_in_pieces(stream, body[:-1], random.Random(order.name))

    # The last byte waits for the upload, so a whole response proves a whole request.
    async with asyncio.TaskGroup() as tasks:
        receiving = tasks.create_task(receive())
        if not (order.is_duplex and body):
            await receiving
        await respond()
    if body:
        await stream.send(body[-1:])
    stream.end({"grpc-status": "0"} if order.kind == "grpc" else {})


@contextlib.contextmanager
def judged() -> Iterator[None]:
    try:
        yield
    except* (CutError, OSError):
        pass
    except* Exception as errors:
        record(f"WRONG at a backend: {errors.exceptions!r}")


def record(line: str) -> None:
    with open(LEDGER, "a") as ledger:
        ledger.write(f"{line}\n")


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))

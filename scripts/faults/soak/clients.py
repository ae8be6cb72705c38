"""Open-loop clients of every kind, some of which stall or vanish, and the verdict on each exchange."""

import asyncio
import collections
import contextlib
import random
from collections.abc import AsyncIterator
from dataclasses import dataclass

from ..http2 import PREFACE, Http2
from ..wire import CutError, Head, Http1, Link, Stream, Tunnel, WrongError, trust
from .order import Order, check_body, send_in_pieces
from .stage import STALL_SECONDS, Stage

KINDS = ["HTTP/1.1", "HTTP/1.1 TLS", "HTTP/2", "HTTP/2 TLS", "gRPC", "gRPC TLS", "WebSocket", "WebSocket TLS", "TCP"]
OUTCOMES = ["whole", "refused", "cut", "abandoned"]
MANNERS = {"prompt": 84, "slow": 5, "leaves sending": 4, "leaves reading": 5, "leaves early": 2}
MAX_IN_FLIGHT = 1000
MAX_POOLED = 4
LARGEST_BODY_BITS = 21
HUNG_SECONDS = 60


@dataclass(frozen=True)
class Visit:
    kind: str
    manner: str
    method: str
    order: Order
    rng: random.Random

    @property
    def is_tls(self) -> bool:
        return self.kind.endswith("TLS")

    @property
    def leaves(self) -> bool:
        return self.manner.startswith("leaves")


class RefusedError(Exception):
    """shardgate answered for itself, and said why."""


class Clients:
    def __init__(self, stage: Stage, rng: random.Random) -> None:
        self.outcomes: collections.Counter[tuple[str, str]] = collections.Counter()
        self.wrongs: list[str] = []
        self.whole_bytes = 0
        self._ports, self._rng, self._count = stage.ports, rng, 0
        self._trust = {name: trust(stage.proxy.directory, name) for name in ("http/1.1", "h2")}
        self._idle: dict[bool, collections.deque[Http1]] = collections.defaultdict(collections.deque)
        self._shared: dict[bool, Http2] = {}
        self._sessions: dict[Http2, asyncio.Task[None]] = {}
        self._room = asyncio.Semaphore(MAX_IN_FLIGHT)

    async def run(self, seconds: float, rate: int) -> None:
        """Ends with every connection closed."""
        clock = asyncio.get_running_loop().time
        start, elapsed = clock(), 0.0
        async with asyncio.TaskGroup() as tasks:
            while (elapsed := elapsed + self._rng.expovariate(rate)) < seconds:
                await asyncio.sleep(start + elapsed - clock())
                await self._room.acquire()
                tasks.create_task(self._judge(self._plan())).add_done_callback(lambda _: self._room.release())
        for pool in self._idle.values():
            while pool:
                pool.pop().link.drop()
        for session in self._sessions:
            session.link.drop()
        await asyncio.gather(*self._sessions.values())

    def _plan(self) -> Visit:
        self._count += 1
        rng = random.Random(self._rng.random())
        kind = rng.choice([*KINDS, *KINDS[:4]])
        content, protocols = {
            "gRPC": ("grpc", ["http2"]),
            "WebSocket": ("websocket", ["http1", "tls"]),
            "TCP": ("tcp", ["tcp"]),
        }.get(kind.split()[0], ("http", ["http1", "tls", "http2"]))
        method = {"http": rng.choice(["GET", "POST", "PUT"]), "websocket": "GET"}.get(content, "POST")
        order = Order(
            cluster=f"{rng.choice(['steady', 'stormy', 'stormy'])}-{rng.choice(protocols)}",
            name=str(self._count),
            kind=content,
            up=0 if (content, method) == ("http", "GET") else _size(rng),
            down=_size(rng),
            is_counted=rng.randint(0, 1),
            is_duplex=rng.randint(0, 1),
            delay_ms=rng.choice([0, 0, 0, 5, 50, 300]),
        )
        return Visit(kind, rng.choices(list(MANNERS), list(MANNERS.values()))[0], method, order, rng)

    async def _judge(self, visit: Visit) -> None:
        problem: BaseException | None = None
        try:
            async with asyncio.timeout(HUNG_SECONDS):
                await (self._leave_early(visit) if visit.manner == "leaves early" else self._exchange(visit))
        except Exception as error:
            problem = error
        match problem:
            case None:
                outcome = "abandoned" if visit.leaves else "whole"
            case RefusedError():
                outcome = "refused"
            case CutError() | OSError() if not isinstance(problem, TimeoutError):
                outcome = "cut"
            case _:
                outcome = "wrong"
        is_excused = visit.leaves or visit.order.cluster.startswith("stormy")
        if outcome == "wrong" or (problem and not is_excused):
            self.wrongs.append(f"{visit.kind}, {visit.manner}, {visit.method} {visit.order.path}: {problem!r}")
        self.outcomes[visit.kind, outcome] += 1
        self.whole_bytes += visit.order.up + visit.order.down if outcome == "whole" else 0

    async def _leave_early(self, visit: Visit) -> None:
        """Says nothing, or part of a head, a preface or a handshake."""
        link = await Link.open(self._ports["tls" if visit.is_tls else "plain"])
        start = b"\x16\x03\x01\x02\x00\x01" if visit.is_tls else visit.rng.choice([PREFACE, b"GET / HTTP/1.1\r\nHo"])
        with contextlib.closing(link.writer):
            link.write(start[: visit.rng.randint(0, len(start))])
            await _linger(visit.rng)

    async def _exchange(self, visit: Visit) -> None:
        order, rng = visit.order, visit.rng
        upload, download = order.body(is_upload=True), order.body(is_upload=False)

        async def send(stream: Stream) -> None:
            # If sending fails, reading tells how.
            with contextlib.suppress(CutError, OSError):
                if visit.manner == "leaves sending":
                    return await send_in_pieces(stream, upload[: rng.randint(0, len(upload))], rng)
                await send_in_pieces(stream, upload, rng)
                if visit.method != "GET":
                    stream.end({})

        async with self._open(visit, upload) as stream:
            sending = asyncio.create_task(send(stream))
            try:
                if visit.manner == "leaves sending":
                    return await _linger(rng)
                if not isinstance(stream, Tunnel):
                    _check_head(await stream.read_head(), order, "200")
                if visit.manner == "leaves reading":
                    await check_body(stream, download, stop_at=rng.randint(0, len(download)))
                    return await _linger(rng)
                await check_body(stream, download, pause=1 if visit.manner == "slow" else 0)
                if order.kind == "grpc" and (status := stream.trailers.get("grpc-status")) != "0":
                    raise (CutError if status else WrongError)(f"the trailers were {stream.trailers}")
                await sending
            finally:
                sending.cancel()

    @contextlib.asynccontextmanager
    async def _open(self, visit: Visit, upload: bytes) -> AsyncIterator[Stream]:
        """A stream whose request head has been sent."""
        order, head = visit.order, {":method": visit.method, ":path": visit.order.path}
        head |= {"x-order": order.name} if visit.method == "GET" else order.fields(upload)
        if visit.kind.startswith(("HTTP/2", "gRPC")):
            # Some take their whole connection with them when they leave.
            is_private = visit.rng.random() < (0.5 if visit.leaves else 0.05)
            session = await self._session(visit, is_private)
            with contextlib.closing(multiplexed := session.open_stream()), contextlib.ExitStack() as at_end:
                if is_private:
                    at_end.callback(visit.rng.choice([session.link.reset, session.link.drop]))
                multiplexed.send_head(head | {"te": "trailers"}, ends=visit.method == "GET")
                yield multiplexed
            return
        pool = self._idle[visit.is_tls]
        if order.kind == "tcp":
            stream = Http1(await Link.open(self._ports[order.cluster]), is_client=True)
        else:
            stream = pool.popleft() if pool else Http1(await self._connect(visit, "http/1.1"), is_client=True)
        try:
            if order.kind == "tcp":
                (tunnel := stream.tunnel()).send_head(head)
                yield tunnel
            elif order.kind == "websocket":
                stream.send_head(head | {"connection": "upgrade", "upgrade": "websocket"}, ends=True)
                _check_head({"x-order": order.name} | await stream.read_head(), order, "101")
                yield stream.tunnel()
            else:
                stream.send_head(head, ends=visit.method == "GET")
                yield stream
        finally:
            if not visit.leaves and len(pool) < MAX_POOLED and stream.recycle():
                pool.append(stream)
            else:
                visit.rng.choice([stream.link.reset, stream.link.drop])()

    async def _connect(self, visit: Visit, protocol: str) -> Link:
        if visit.is_tls:
            return await Link.open(self._ports["tls"], self._trust[protocol])
        return await Link.open(self._ports["plain"])

    async def _session(self, visit: Visit, is_private: bool) -> Http2:
        shared = self._shared.get(visit.is_tls)
        if shared and shared.is_open and len(shared.streams) < 100 and not is_private:
            return shared
        session = Http2(await self._connect(visit, "h2"))
        self._sessions[session] = asyncio.create_task(self._run_session(session))
        if not is_private:
            self._shared[visit.is_tls] = session
        return session

    async def _run_session(self, session: Http2) -> None:
        try:
            await session.run()
        except WrongError as error:
            self.wrongs.append(str(error))
        del self._sessions[session]


def _check_head(head: Head, order: Order, status: str) -> None:
    is_failure = head[":status"] in ("502", "503", "504") or head.get("grpc-status") in ("4", "14")
    if is_failure and ("proxy-status" in head or "grpc-message" in head):
        raise RefusedError(head.get("proxy-status") or head["grpc-message"])
    if head[":status"] != status or head.get("x-order") != order.name:
        raise WrongError(f"the head was {head}")


def _size(rng: random.Random) -> int:
    """Of any magnitude, and often within a few bytes of a power of two, where buffers and windows end."""
    if rng.random() < 0.3:
        return max(0, (1 << rng.randint(0, 18)) + rng.randint(-2, 2))
    return int(2 ** rng.uniform(0, LARGEST_BODY_BITS))


async def _linger(rng: random.Random) -> None:
    """Not at all, briefly, or until after the proxy's timeout."""
    await asyncio.sleep(rng.choice([0, rng.uniform(0, 0.1), rng.uniform(0, 0.1), STALL_SECONDS + 0.5]))

"""What one exchange is to carry. It travels as the path, so both ends know every byte of both bodies."""

import asyncio
import hashlib
import itertools
import random
from collections.abc import Iterator
from dataclasses import astuple, dataclass

from ..wire import CutError, Head, Stream, Tunnel, WrongError


@dataclass(frozen=True)
class Order:
    cluster: str
    name: str
    kind: str
    """`http`, `grpc`, `websocket` or `tcp`."""
    up: int
    down: int
    is_counted: int
    is_duplex: int
    """Whether the response starts before the upload has ended."""
    delay_ms: int

    @classmethod
    def parse(cls, path: str) -> "Order":
        _, cluster, name, kind, *numbers = path.split("/")
        return cls(cluster, name, kind, *map(int, numbers))

    @property
    def path(self) -> str:
        return "".join(f"/{part}" for part in astuple(self))

    def body(self, is_upload: bool) -> bytes:
        """A hash of the order, as long as the body, so that no two bodies have a piece in common."""
        size = self.up if is_upload else self.down
        payload = hashlib.shake_128(f"{self.path} {is_upload}".encode()).digest(size)
        if self.kind == "grpc":
            return b"\0" + size.to_bytes(4) + payload
        if self.kind == "websocket":
            return b"".join(_websocket_frames(payload, is_upload))
        return payload

    def fields(self, body: bytes) -> Head:
        if self.kind == "grpc":
            return {"x-order": self.name, "content-type": "application/grpc"}
        return {"x-order": self.name} | ({"content-length": str(len(body))} if self.is_counted else {})


async def send_in_pieces(stream: Stream, body: bytes, rng: random.Random) -> None:
    """A few pieces of any size, some after a pause."""
    cuts = sorted({0, len(body), *(rng.randint(0, len(body)) for _ in range(rng.choice([0, 0, 1, 3, 8])))})
    for start, end in itertools.pairwise(cuts):
        await stream.send(body[start:end])
        await asyncio.sleep(rng.choice([0, 0, 0.001, 0.03]))


async def check_body(stream: Stream, expected: bytes, stop_at: int | None = None, pause: float = 0) -> None:
    """Compares each piece as it comes, so that a body is checked even if it is then cut."""
    count = 0
    while (stop_at is None or count < stop_at) and (piece := await stream.read()):
        if not expected.startswith(piece, count):
            raise WrongError(f"wrong bytes between {count} and {count + len(piece)} of {len(expected)}")
        count += len(piece)
        await asyncio.sleep(pause * len(piece) / len(expected))
    if count < (len(expected) if stop_at is None else stop_at):
        # A killed peer's kernel sends a FIN, which a tunnel has to pass on. gRPC tells of a cut in trailers.
        is_told = isinstance(stream, Tunnel) or stream.trailers.get("grpc-status", "0") != "0"
        raise (CutError if is_told else WrongError)(f"the body ended after {count} of {len(expected)} bytes")


def _websocket_frames(payload: bytes, is_masked: bool) -> Iterator[bytes]:
    """Binary messages and a close. The mask is zero."""
    flag, mask = (0x80, bytes(4)) if is_masked else (0, b"")
    for start in range(0, len(payload), 0xFFFF):
        message = payload[start : start + 0xFFFF]
        size = bytes([flag | len(message)]) if len(message) < 126 else bytes([flag | 126]) + len(message).to_bytes(2)
        yield b"\x82" + size + mask + message
    yield bytes([0x88, flag]) + mask

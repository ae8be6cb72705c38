"""One exchange over HTTP/1.1 or a tunnel, as either end sees it."""

import asyncio
import contextlib
import socket
import ssl
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import h11

# Pseudo-fields stand for the start line in every version.
Head = dict[str, str]


class CutError(Exception):
    """The exchange ended early, in a way that its reader could tell."""


class WrongError(Exception):
    """Something arrived that no fault excuses."""


class Stream(Protocol):
    trailers: Head

    def send_head(self, head: Head, ends: bool = False) -> None: ...

    async def send(self, data: bytes) -> None: ...

    def end(self, trailers: Head) -> None: ...

    async def read_head(self) -> Head: ...

    async def read(self) -> bytes:
        """The next piece of the body, or nothing at its proper end."""


@dataclass(frozen=True)
class Link:
    """A connection."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @classmethod
    async def open(cls, port: int, tls: ssl.SSLContext | None = None) -> "Link":
        return cls(*await asyncio.open_connection("127.0.0.1", port, ssl=tls))

    def write(self, data: bytes) -> None:
        if self.writer.is_closing():
            raise CutError("the connection is closed")
        self.writer.write(data)

    async def send(self, data: bytes) -> None:
        self.write(data)
        await self.writer.drain()

    def reset(self) -> None:
        with contextlib.suppress(OSError, AttributeError):
            linger = struct.pack("ii", 1, 0)
            self.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        self.drop()

    def drop(self) -> None:
        """Closes as a dying process does, with no word to TLS."""
        self.writer.transport.abort()


def trust(directory: Path, protocol: str) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=directory / "cert.pem")
    context.set_alpn_protocols([protocol])
    return context


class Http1:
    """h11 reads and writes the messages, and is strict about both."""

    def __init__(self, link: Link, is_client: bool) -> None:
        self.link = link
        self.trailers: Head = {}
        self._codec = h11.Connection(h11.CLIENT if is_client else h11.SERVER)

    def send_head(self, head: Head, ends: bool = False) -> None:
        fields = [(name, value) for name, value in head.items() if not name.startswith(":")]
        if not ends and "content-length" not in head:
            fields.append(("transfer-encoding", "chunked"))
        if ":method" in head:
            self._write(h11.Request(method=head[":method"], target=head[":path"], headers=[("host", "soak"), *fields]))
        elif head[":status"] == "101":
            return self._write(h11.InformationalResponse(status_code=101, headers=fields))
        else:
            self._write(h11.Response(status_code=int(head[":status"]), headers=fields))
        if ends:
            self.end({})

    async def send(self, data: bytes) -> None:
        self._write(h11.Data(data=data))
        await self.link.writer.drain()

    def end(self, trailers: Head) -> None:
        self._write(h11.EndOfMessage(headers=list(trailers.items())))

    async def read_head(self) -> Head:
        match event := await self._next():
            case h11.Request():
                start = {":method": event.method.decode(), ":path": event.target.decode()}
            case h11.Response() | h11.InformationalResponse():
                start = {":status": str(event.status_code)}
            case _:
                raise CutError("closed before a head")
        return start | {name.decode(): value.decode() for name, value in event.headers}

    async def read(self) -> bytes:
        event = await self._next()
        if isinstance(event, h11.Data):
            return bytes(event.data)
        assert isinstance(event, h11.EndOfMessage), event
        self.trailers = {name.decode(): value.decode() for name, value in event.headers}
        return b""

    def recycle(self) -> bool:
        """Gets ready for another exchange, if the connection can carry one."""
        if is_reusable := self._codec.our_state is h11.DONE and self._codec.their_state is h11.DONE:
            self._codec.start_next_cycle()
        return is_reusable

    def tunnel(self, length: int | None = None) -> "Tunnel":
        return Tunnel(self.link, self._codec.trailing_data[0], length)

    def _write(self, event: h11.Event) -> None:
        self.link.write(self._codec.send(event) or b"")

    async def _next(self) -> object:
        is_at_end = self._codec.trailing_data[1]
        try:
            while (event := self._codec.next_event()) is h11.NEED_DATA:
                self._codec.receive_data(data := await self.link.reader.read(READ_SIZE))
                is_at_end = not data
        except h11.RemoteProtocolError as error:
            raise (CutError if is_at_end else WrongError)(str(error)) from error
        return event


class Tunnel:
    """Bytes up to a FIN, or up to `length`. Its head, if it needs one, is a line with the path."""

    def __init__(self, link: Link, early: bytes = b"", length: int | None = None) -> None:
        self.trailers: Head = {}
        self._link, self._early, self._left = link, early, length

    def send_head(self, head: Head, ends: bool = False) -> None:
        self._link.write(f"{head[':path']}\n".encode())

    async def send(self, data: bytes) -> None:
        await self._link.send(data)

    def end(self, trailers: Head) -> None:
        if self._link.writer.can_write_eof():
            self._link.writer.write_eof()

    async def read_head(self) -> Head:
        if not (line := await self._link.reader.readline()).endswith(b"\n"):
            raise CutError("closed before a head")
        return {":method": "POST", ":path": line.decode().strip()}

    async def read(self) -> bytes:
        if self._left == 0:
            return b""
        data, self._early = self._early or await self._link.reader.read(READ_SIZE), b""
        if self._left is not None:
            self._left -= len(data)
        return data


READ_SIZE = 256 << 10

"""Either end of an HTTP/2 connection, on the h2 library."""

import asyncio
import contextlib
import struct
from collections.abc import Callable, Iterator

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError, StreamClosedError

from .wire import CutError, Head, Link, WrongError

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
GOAWAY = 7


class Http2:
    """A server passes `accept`, which is given each new stream. `run` must be running."""

    def __init__(self, link: Link, accept: "Callable[[Http2Stream], object] | None" = None) -> None:
        self.link = link
        self.is_open = True
        self.streams: dict[int, Http2Stream] = {}
        self.codec = H2Connection(H2Configuration(client_side=accept is None, header_encoding="ascii"))
        self._accept = accept
        self.codec.initiate_connection()
        self.flush()

    def open_stream(self) -> "Http2Stream":
        """Its head must be sent before the next is opened."""
        return Http2Stream(self, self.codec.get_next_available_stream_id())

    def go_away(self) -> None:
        """h2 would drop the streams in flight, so GOAWAY bypasses it, here and in `run`."""
        if self.is_open:
            self.is_open = False
            self.link.write(struct.pack(">3sBBIII", b"\0\0\x08", GOAWAY, 0, 0, self.codec.highest_inbound_stream_id, 0))

    def flush(self) -> None:
        if (data := self.codec.data_to_send()) and not self.link.writer.is_closing():
            self.link.write(data)

    async def run(self) -> None:
        ending: Exception = CutError("the connection ended")
        try:
            if self._accept:
                self.codec.receive_data(await self.link.reader.readexactly(len(PREFACE)))
            while True:
                header = await self.link.reader.readexactly(9)
                payload = await self.link.reader.readexactly(int.from_bytes(header[:3]))
                if header[3] == GOAWAY:
                    self._cut_streams(int.from_bytes(payload[:4]), CutError(f"GOAWAY {payload[4:].hex()}"))
                    continue
                for event in self.codec.receive_data(header + payload):
                    self._dispatch(event)
                self.flush()
        except (OSError, asyncio.IncompleteReadError):
            pass
        except ProtocolError as error:
            raise (ending := WrongError(f"HTTP/2: {error!r}")) from error
        finally:
            self._cut_streams(0, ending)
            self.link.drop()

    def _cut_streams(self, above: int, error: Exception) -> None:
        self.is_open = False
        for number, stream in self.streams.items():
            if number > above:
                stream.cut(error)

    def _dispatch(self, event: events.Event) -> None:
        if isinstance(event, events.RequestReceived) and self._accept:
            if not self.is_open:
                return self.codec.reset_stream(event.stream_id, ErrorCodes.REFUSED_STREAM)
            self._accept(Http2Stream(self, event.stream_id))
        if isinstance(event, events.DataReceived) and event.flow_controlled_length:
            self.codec.increment_flow_control_window(event.flow_controlled_length)
        if isinstance(event, events.WindowUpdated | events.RemoteSettingsChanged):
            for waiting in self.streams.values():
                waiting.may_send.set()
        if stream := self.streams.get(getattr(event, "stream_id", 0)):
            stream.take(event)


class Http2Stream:
    """Its window opens only as it is read."""

    def __init__(self, connection: Http2, number: int) -> None:
        self.trailers: Head = {}
        self.may_send = asyncio.Event()
        self._connection, self._codec, self._number = connection, connection.codec, number
        self._inbox: asyncio.Queue[Head | bytes | Exception] = asyncio.Queue()
        self._error: Exception | None = None
        connection.streams[number] = self

    def send_head(self, head: Head, ends: bool = False) -> None:
        start = {":scheme": "http", ":authority": "soak"} if ":method" in head else {}
        with self._writing():
            self._codec.send_headers(self._number, list((start | head).items()), end_stream=ends)

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            with self._writing():
                room = min(self._codec.local_flow_control_window(self._number), self._codec.max_outbound_frame_size)
                if room > 0:
                    self._codec.send_data(self._number, rest[:room].tobytes())
                    rest = rest[room:]
                    continue
            self.may_send.clear()
            await self.may_send.wait()

    def end(self, trailers: Head) -> None:
        if trailers:
            return self.send_head(trailers, ends=True)
        with self._writing():
            self._codec.end_stream(self._number)

    async def read_head(self) -> Head:
        head = await self._next()
        assert isinstance(head, dict)
        return head

    async def read(self) -> bytes:
        data = await self._next()
        assert isinstance(data, bytes)
        if data:
            with contextlib.suppress(CutError), self._writing():
                self._codec.increment_flow_control_window(len(data), self._number)
        return data

    def close(self) -> None:
        """Resets it, unless it is over."""
        with contextlib.suppress(CutError), self._writing():
            self._codec.reset_stream(self._number, ErrorCodes.CANCEL)
        del self._connection.streams[self._number]

    def take(self, event: events.Event) -> None:
        match event:
            case events.RequestReceived() | events.ResponseReceived():
                self._inbox.put_nowait({str(name): str(value) for name, value in event.headers})
            case events.TrailersReceived():
                self.trailers = {str(name): str(value) for name, value in event.headers}
            case events.DataReceived() if event.data:
                self._inbox.put_nowait(event.data)
            case events.StreamEnded():
                self._inbox.put_nowait(b"")
            case events.StreamReset():
                self.cut(CutError(f"reset with {event.error_code!r}"))

    def cut(self, error: Exception) -> None:
        self._error = error
        self._inbox.put_nowait(error)
        self.may_send.set()

    async def _next(self) -> Head | bytes:
        if isinstance(item := await self._inbox.get(), Exception):
            raise item
        return item

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        if self._error:
            raise self._error
        try:
            yield
        except (StreamClosedError, KeyError) as error:
            raise CutError("the stream is closed") from error
        self._connection.flush()

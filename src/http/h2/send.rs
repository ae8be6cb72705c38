//! Writing messages, under flow control and a bound on the output.

use super::frame::{self, MAX_ID, MAX_PAYLOAD};
use super::stream::Phase;
use super::{Broken, Bytes, Code, Connection, Key, Role};
use crate::http::{BodySize, Fields, Request, Response};
use crate::time::Time;

impl<B: Bytes> Connection<B> {
    /// A client's key for a request that it is about to send.
    #[inline]
    pub fn reserve(&mut self) -> Key {
        self.streams.allocate()
    }

    /// Whether a head is within the peer's limit. Over it, some close the whole connection.
    #[inline]
    pub fn peer_takes(&self, request: &Request) -> bool {
        const PER_FIELD: usize = 32;
        let names = ":method:scheme:path".len() + ":authority".len() - "host".len();
        let pseudo = 3 * PER_FIELD
            + names
            + request.method_name().len()
            + "https".len()
            + request.target.len();
        let room =
            (self.peer_max_head as usize).saturating_sub(pseudo + PER_FIELD * request.fields.len());
        request.fields.capacity() < room
            || request
                .fields
                .iter()
                .map(|field| field.name.len() + field.value.len())
                .sum::<usize>()
                < room
    }

    /// Opens the stream of a reserved key. With no [`room`](Self::room), it stays unprocessed.
    #[inline]
    pub fn send_request(&mut self, key: Key, request: &Request, now: Time) {
        if self.room() == 0 {
            return;
        }
        let id = (self.last_id + 1) | 1;
        self.last_id = id;
        self.begin_stream(key, id, now);
        let end = request.body == BodySize::None;
        let block = self.writer.request(request, self.role == Role::Client { is_tls: true });
        frame::write_block(&mut self.output, id, end, block);
        self.flood.earn();
        let stream = &mut self.streams[key];
        stream.method = request.method();
        stream.outbound = if end { Phase::Ended } else { Phase::Body };
        if id == MAX_ID {
            self.drain();
        }
    }

    /// Sends an interim or final response head. One with no body ends the stream in the same
    /// frame, as a gRPC error must.
    #[inline]
    pub fn send_response(&mut self, key: Key, response: &Response) -> Result<(), Broken> {
        let id = self.sendable(key, Phase::Head)?;
        let next = match response.body {
            _ if response.is_interim() => Phase::Head,
            BodySize::None => Phase::Ended,
            _ => Phase::Body,
        };
        let block = self.writer.response(response);
        frame::write_block(&mut self.output, id, next == Phase::Ended, block);
        self.flood.earn();
        self.streams[key].outbound = next;
        self.streams.settle(key);
        Ok(())
    }

    /// Sends as much as may be sent, and says how much that was. If it was not all, the stream is
    /// woken when more may go.
    #[inline]
    pub fn send_data(&mut self, key: Key, data: &[u8]) -> Result<usize, Broken> {
        let id = self.sendable(key, Phase::Body)?;
        // A short message need not queue behind downloads.
        let limit = if data.len() <= SHORT_DATA { 2 * DATA_BACKLOG } else { DATA_BACKLOG };
        let room = match limit.saturating_sub(self.backlog + self.output.len()) {
            0 => 0,
            room => room.next_multiple_of(MAX_PAYLOAD).min(self.send_window.available()),
        };
        let stream = &mut self.streams[key];
        let wanted = data.len().min(stream.send_window.available());
        if room < wanted && !std::mem::replace(&mut stream.is_blocked, true) {
            self.blocked.push_back(key);
        }
        let count = wanted.min(room);
        stream.send_window.spend(count);
        self.send_window.spend(count);
        self.output.reserve(count + count.div_ceil(MAX_PAYLOAD) * frame::HEADER);
        for piece in data[..count].chunks(MAX_PAYLOAD) {
            self.last_data = Some((id, self.output.len()));
            frame::write(&mut self.output, frame::DATA, 0, id, piece);
            self.flood.earn();
        }
        Ok(count)
    }

    /// Ends a body, unless its head has done so.
    #[inline]
    pub fn send_end(&mut self, key: Key, trailers: Option<&Fields>) -> Result<(), Broken> {
        if self.streams[key].outbound == Phase::Ended {
            return Ok(());
        }
        let id = self.sendable(key, Phase::Body)?;
        match (trailers.filter(|fields| !fields.is_empty()), self.last_data) {
            (Some(trailers), _) => {
                frame::write_block(&mut self.output, id, true, self.writer.trailers(trailers));
            }
            (None, Some((last, offset))) if last == id => {
                self.output[offset + frame::FLAGS_OFFSET] |= frame::END_STREAM;
            }
            (None, _) => frame::write(&mut self.output, frame::DATA, frame::END_STREAM, id, &[]),
        }
        self.streams[key].outbound = Phase::Ended;
        self.streams.settle(key);
        Ok(())
    }

    #[inline]
    pub fn output_len(&self) -> usize {
        self.output.len()
    }

    /// The bytes to send. They count as backlog until [`set_backlog`](Self::set_backlog).
    #[inline]
    pub fn take_output(&mut self) -> B {
        self.last_data = None;
        self.backlog += self.output.len();
        std::mem::take(&mut self.output)
    }

    /// Says how much of the output that was taken is still unsent.
    #[inline]
    pub fn set_backlog(&mut self, bytes: usize) {
        if std::mem::replace(&mut self.backlog, bytes) > bytes && bytes < Self::RESUME_BELOW {
            self.unblock();
        }
    }

    /// Whether to read from the peer. One that does not read its answers gets no more of them.
    #[inline]
    pub fn wants_input(&self) -> bool {
        self.backlog + self.output.len() < MAX_BACKLOG
    }

    /// Whoever stopped at a large backlog goes on when it is below this.
    pub const RESUME_BELOW: usize = DATA_BACKLOG / 2;

    /// Wakes the blocked streams, a different one first each time, since the first may take all.
    pub(super) fn unblock(&mut self) {
        if !self.blocked.is_empty() {
            self.blocked.rotate_left(1);
        }
        for key in self.blocked.drain(..) {
            self.streams[key].is_blocked = false;
            self.streams[key].wake();
        }
    }

    #[inline]
    fn sendable(&mut self, key: Key, phase: Phase) -> Result<u32, Broken> {
        let stream = &self.streams[key];
        match stream.broken {
            Some(cause) => Err(cause),
            None if stream.outbound == phase => Ok(stream.id),
            None => Err(Broken::Reset(Code::STREAM_CLOSED)),
        }
    }
}

/// Data waits while this much output is unsent.
const DATA_BACKLOG: usize = 240 << 10;
const SHORT_DATA: usize = 4096;
/// Well above what data can fill, so that two peers that both send never both stop reading.
const MAX_BACKLOG: usize = 1 << 20;

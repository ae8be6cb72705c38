//! What each frame from the peer does (RFC 9113 §5 and §6).

use std::time::Duration;

use super::connection::{Closing, Opening, PartialBlock, SHUTDOWN_PING};
use super::flood::Waste;
use super::frame::{self, Frame, MAX_PAYLOAD};
use super::head::Fault;
use super::stream::Phase;
use super::window::{CONNECTION_WINDOW, MAX_WINDOW};
use super::{Broken, Bytes, Code, Connection, Key, PREFACE, Role, Violation};
use crate::http::BodySize;
use crate::time::Time;

type Outcome = Result<(), Violation>;

impl<B: Bytes> Connection<B> {
    /// Acts on the peer's next bytes. A violation has ended the connection, and the output tells
    /// the peer why.
    pub fn receive(&mut self, input: &[u8], now: Time) -> Outcome {
        if self.closing == Closing::Ended {
            return Ok(());
        }
        self.on_input(input, now).inspect_err(|&violation| self.end(Some(violation)))
    }

    /// Copies only the frames that straddle two reads.
    fn on_input(&mut self, mut input: &[u8], now: Time) -> Outcome {
        while !self.partial_frame.is_empty() && !input.is_empty() {
            let mut partial = std::mem::take(&mut self.partial_frame);
            let size = match self.opening {
                Opening::Preface => PREFACE.len(),
                _ => frame::size(&partial),
            };
            let (missing, rest) = input.split_at(input.len().min(size - partial.len()));
            partial.put(missing);
            input = rest;
            if !self.on_frames(&partial, now)?.is_empty() {
                self.partial_frame = partial;
            }
        }
        let rest = self.on_frames(input, now)?;
        self.partial_frame.put(rest);
        if self.partial_block.is_some() || frame::begins_headers(&self.partial_frame) {
            self.block_began = self.block_began.min(now);
        }
        Ok(())
    }

    /// Gives what is left after the whole frames.
    fn on_frames<'a>(&mut self, mut input: &'a [u8], now: Time) -> Result<&'a [u8], Violation> {
        if self.opening == Opening::Preface {
            match input.strip_prefix(PREFACE) {
                Some(rest) => input = rest,
                None if PREFACE.starts_with(input) => return Ok(input),
                None => return Err(Violation::protocol("the connection preface is wrong")),
            }
            self.opening = Opening::Settings;
        }
        if self.opening == Opening::Settings && !frame::may_begin_with_settings(input) {
            return Err(Violation::protocol("the first frame is not SETTINGS"));
        }
        while let Some((frame, rest)) = Frame::parse(input)? {
            input = rest;
            match self.partial_block.take() {
                Some(partial) => self.on_continuation(partial, frame, now)?,
                None => self.on_frame(frame, rest.len(), now)?,
            }
        }
        Ok(input)
    }

    #[inline]
    fn on_frame(&mut self, frame: Frame<'_>, unread: usize, now: Time) -> Outcome {
        match frame {
            Frame::Data { id, data, size, end } => self.on_data(id, data, size, end, unread, now),
            Frame::Headers { id, fragment, end, last: true } => {
                self.on_block(id, fragment, end, now)
            }
            Frame::Headers { id, fragment, end, last: false } => {
                self.partial_block = Some(PartialBlock { id, end, bytes: fragment.to_vec() });
                Ok(())
            }
            Frame::Continuation { .. } => {
                Err(Violation::protocol("CONTINUATION follows no HEADERS"))
            }
            Frame::Reset { id, code } => self.on_reset(id, code, now),
            Frame::Settings(settings) => self.on_settings(settings, now),
            Frame::WindowUpdate { id, increment } => self.on_window_update(id, increment, now),
            Frame::GoAway { last, .. } => self.on_go_away(last, now),
            Frame::Ping { payload, ack: false } => {
                self.flood.spend(Waste::Frame, now)?;
                frame::write(&mut self.output, frame::PING, frame::ACK, 0, &payload);
                Ok(())
            }
            Frame::Ping { payload: SHUTDOWN_PING, .. } if self.closing == Closing::Announced => {
                self.drain();
                Ok(())
            }
            Frame::Ping { .. } | Frame::SettingsAck | Frame::Ignored => {
                self.flood.spend(Waste::Frame, now)
            }
        }
    }

    fn on_continuation(&mut self, mut block: PartialBlock, frame: Frame<'_>, now: Time) -> Outcome {
        let (fragment, last) = match frame {
            Frame::Continuation { id, fragment, last } if id == block.id => (fragment, last),
            _ => return Err(Violation::protocol("another frame interrupts a field block")),
        };
        if block.bytes.len() + fragment.len() > self.reader.hopeless_size() {
            return Err(Violation::excess("a field block is far over the limit"));
        }
        block.bytes.extend_from_slice(fragment);
        if last {
            return self.on_block(block.id, &block.bytes, block.end, now);
        }
        self.partial_block = Some(block);
        if fragment.len() < TINY { self.flood.spend(Waste::Frame, now) } else { Ok(()) }
    }

    #[inline]
    fn on_block(&mut self, id: u32, block: &[u8], end: bool, now: Time) -> Outcome {
        self.block_began = Time::NEVER;
        if self.role == Role::Server && id > self.last_id && id % 2 == 1 {
            return self.on_request(id, block, end, now);
        }
        let Some(key) = self.find(id)? else {
            self.reader.discard(block)?;
            return self.on_closed_stream(id, now);
        };
        let stream = &mut self.streams[key];
        let read = match stream.inbound {
            Phase::Head => {
                let read = self.reader.response(block, end, stream.method, &mut stream.response)?;
                if read.is_ok() && stream.response.is_interim() {
                    if stream.interim.len() < MAX_INTERIM {
                        stream.interim.push_back(std::mem::take(&mut stream.response));
                        stream.wake();
                    }
                    return self.flood.spend(Waste::Frame, now);
                }
                read.map(|length| (stream.has_head, stream.expected) = (true, length))
            }
            Phase::Body => match self.reader.trailers(block, &mut stream.trailers)? {
                Ok(()) if !end || stream.expected > Some(0) => Err(Fault::Malformed),
                read => read,
            },
            Phase::Ended => {
                self.reader.discard(block)?;
                return self.reject(key, Code::STREAM_CLOSED, now);
            }
        };
        match read {
            Ok(()) => self.advance(key, end),
            Err(Fault::Malformed) => self.reject(key, Code::PROTOCOL_ERROR, now)?,
            Err(Fault::TooLarge) => {
                self.reset_because(key, Code::CANCEL, Broken::TooLarge);
                self.flood.spend(Waste::Stream, now)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn on_request(&mut self, id: u32, block: &[u8], end: bool, now: Time) -> Outcome {
        if id > self.last_id + 2 {
            self.skipped_ids = self.last_id + 1..id;
        }
        self.last_id = id;
        // A stream that the client has reset is held until its owner has noticed.
        let limit = self.limits.streams as usize;
        let is_full = self.streams.open() >= limit || self.streams.held() >= 2 * limit;
        if is_full || matches!(self.closing, Closing::Draining { .. }) {
            self.reader.discard(block)?;
            self.write_reset(id, Code::REFUSED_STREAM);
            return self.flood.spend(Waste::Stream, now);
        }
        let key = self.streams.allocate();
        self.begin_stream(key, id, now);
        self.unaccepted.push_back(key);
        let stream = &mut self.streams[key];
        match self.reader.request(block, end, &mut stream.request)? {
            Ok(length) => stream.expected = length,
            Err(Fault::Malformed) => return self.reject(key, Code::PROTOCOL_ERROR, now),
            Err(Fault::TooLarge) => {
                stream.is_too_large = true;
                stream.request.body = if end { BodySize::None } else { BodySize::Unknown };
            }
        }
        stream.inbound = if end { Phase::Ended } else { Phase::Body };
        Ok(())
    }

    #[inline]
    fn on_data(
        &mut self,
        id: u32,
        data: &[u8],
        size: u32,
        end: bool,
        unread: usize,
        now: Time,
    ) -> Outcome {
        self.unrefilled += size;
        if self.unrefilled >= CONNECTION_WINDOW / 2 {
            frame::write_window_update(&mut self.output, 0, std::mem::take(&mut self.unrefilled));
        }
        if data.is_empty() && !end {
            self.flood.spend(Waste::Frame, now)?;
        }
        let Some(key) = self.find(id)? else {
            // A large window may have been on its way when we reset the stream.
            return if id <= self.last_reset_id { Ok(()) } else { self.on_closed_stream(id, now) };
        };
        let stream = &mut self.streams[key];
        match stream.inbound {
            Phase::Body => {}
            Phase::Head => return self.reject(key, Code::PROTOCOL_ERROR, now),
            Phase::Ended => return self.reject(key, Code::STREAM_CLOSED, now),
        }
        if !stream.receive_window.spend(size) {
            return self.reject(key, Code::FLOW_CONTROL_ERROR, now);
        }
        if let Some(expected) = &mut stream.expected {
            match expected.checked_sub(data.len() as u64) {
                Some(left) if left == 0 || !end => *expected = left,
                _ => return self.reject(key, Code::PROTOCOL_ERROR, now),
            }
        }
        if stream.data.is_empty() && data.len() >= MAX_PAYLOAD / 4 && !end {
            // More of the same is likely to follow in this read.
            let promised = stream.expected.map_or(usize::MAX, |left| left as usize);
            let more = unread.min(promised).min(stream.receive_window.credit());
            stream.data.reserve(data.len() + more);
        }
        stream.data.put(data);
        let holds_nothing = stream.data.is_empty();
        self.advance(key, end);
        if holds_nothing {
            // Padding has used the window, and no reader will come for it.
            self.refill(key, now);
        }
        Ok(())
    }

    fn on_reset(&mut self, id: u32, code: Code, now: Time) -> Outcome {
        let Some(key) = self.find(id)? else { return self.flood.spend(Waste::Frame, now) };
        let stream = &self.streams[key];
        let is_rapid = self.role == Role::Server && now - stream.opened_at < RAPID_RESET;
        let cause = match (code, stream.inbound) {
            (Code::REFUSED_STREAM, Phase::Head) => Broken::Unprocessed,
            _ => Broken::Reset(code),
        };
        self.streams.break_off(key, cause);
        if is_rapid { self.flood.spend(Waste::Stream, now) } else { Ok(()) }
    }

    fn on_settings(&mut self, settings: &[[u8; 6]], now: Time) -> Outcome {
        self.flood.spend(Waste::Frame, now)?;
        let mut window = self.peer_stream_window;
        for &[high, low, value @ ..] in settings {
            match (u16::from_be_bytes([high, low]), u32::from_be_bytes(value)) {
                (frame::HEADER_TABLE_SIZE, size) => self.writer.limit_table(size),
                (frame::MAX_CONCURRENT_STREAMS, streams) => self.peer_max_streams = streams,
                (frame::MAX_HEADER_LIST_SIZE, size) => self.peer_max_head = size,
                (frame::INITIAL_WINDOW_SIZE, size @ ..=MAX_WINDOW) => window = size,
                (frame::INITIAL_WINDOW_SIZE, _) => return Err(WINDOW_OVERFLOW),
                (frame::ENABLE_PUSH, push) if push > u32::from(self.role == Role::Server) => {
                    return Err(Violation::protocol("SETTINGS_ENABLE_PUSH is out of range"));
                }
                (frame::MAX_FRAME_SIZE, ..0x4000 | 0x100_0000..) => {
                    return Err(Violation::protocol("SETTINGS_MAX_FRAME_SIZE is out of range"));
                }
                _ => {}
            }
        }
        let change = i64::from(window) - i64::from(self.peer_stream_window);
        self.peer_stream_window = window;
        if change != 0 {
            for key in self.streams.open_keys() {
                if !self.streams[key].send_window.adjust(change) {
                    return Err(WINDOW_OVERFLOW);
                }
                self.streams[key].wake();
            }
        }
        self.opening = Opening::Done;
        frame::write(&mut self.output, frame::SETTINGS, frame::ACK, 0, &[]);
        Ok(())
    }

    fn on_window_update(&mut self, id: u32, increment: u32, now: Time) -> Outcome {
        if (increment as usize) < TINY {
            self.flood.spend(Waste::Frame, now)?;
        }
        if id == 0 {
            if increment == 0 {
                return Err(Violation::protocol("a window update of zero"));
            }
            if !self.send_window.adjust(increment.into()) {
                return Err(WINDOW_OVERFLOW);
            }
            self.unblock();
        } else if let Some(key) = self.find(id)? {
            if increment == 0 {
                return self.reject(key, Code::PROTOCOL_ERROR, now);
            }
            if !self.streams[key].send_window.adjust(increment.into()) {
                return self.reject(key, Code::FLOW_CONTROL_ERROR, now);
            }
            self.streams[key].wake();
        }
        Ok(())
    }

    /// A client's GOAWAY is about streams that a server would push, so it changes nothing.
    fn on_go_away(&mut self, last: u32, now: Time) -> Outcome {
        if self.role != Role::Server {
            self.drain();
            self.last_reset_id = self.last_id;
            for key in self.streams.open_keys() {
                match &self.streams[key] {
                    stream if stream.id <= last => {}
                    stream if stream.inbound == Phase::Head => {
                        self.streams.break_off(key, Broken::Unprocessed);
                    }
                    _ => self.streams.break_off(key, Broken::Disconnected),
                }
            }
        }
        self.flood.spend(Waste::Frame, now)
    }

    /// The stream with this id, or `None` if it is closed.
    #[inline]
    fn find(&self, id: u32) -> Result<Option<Key>, Violation> {
        if id > self.last_id || id.is_multiple_of(2) {
            return Err(Violation::protocol("a frame came on a stream that was never opened"));
        }
        Ok(self.streams.find(id))
    }

    /// HEADERS or DATA has come for a stream that is closed.
    fn on_closed_stream(&mut self, id: u32, now: Time) -> Outcome {
        if self.skipped_ids.contains(&id) {
            return Err(Violation::protocol("a stream id is lower than an earlier one"));
        }
        if id > self.last_reset_id {
            let reason = "a frame came on a closed stream";
            return Err(Violation { code: Code::STREAM_CLOSED, reason });
        }
        self.flood.spend(Waste::Frame, now)
    }

    /// A stream has received a head or a part of a body.
    #[inline]
    fn advance(&mut self, key: Key, end: bool) {
        let stream = &mut self.streams[key];
        stream.inbound = if end { Phase::Ended } else { Phase::Body };
        stream.wake();
        self.streams.settle(key);
    }

    /// Resets a stream on which the peer broke the rules. A client that provokes resets pays as
    /// if it had sent them.
    #[cold]
    fn reject(&mut self, key: Key, code: Code, now: Time) -> Outcome {
        self.reset_because(key, code, Broken::Malformed);
        self.flood.spend(Waste::Stream, now)
    }
}

const WINDOW_OVERFLOW: Violation = Violation::flow("a window is larger than 2^31-1");
/// A window update or a piece of a field block below this size is mostly overhead.
const TINY: usize = 256;
/// Slower resets are bounded by the limit on streams.
const RAPID_RESET: Duration = Duration::from_millis(100);
/// Interim responses past this many that wait to be taken are dropped.
const MAX_INTERIM: usize = 8;

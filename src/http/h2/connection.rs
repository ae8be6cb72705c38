//! One connection: its settings, its streams and how it ends.

use std::collections::VecDeque;
use std::ops::Range;
use std::task::Waker;

use super::flood::FloodBudget;
use super::frame::{self, MAX_ID};
use super::head::{Reader, Writer};
use super::stream::{Phase, Streams};
use super::window::{CONNECTION_WINDOW, DEFAULT_WINDOW, Reserve, SendWindow};
use super::{Broken, Bytes, Code, Key, PREFACE, Violation};
use crate::http::HeadLimits;
use crate::time::Time;

/// Feed it with [`receive`](Self::receive), and send what [`take_output`](Self::take_output)
/// gives. A stream that has to wait is woken through [`waker`](Self::waker).
pub struct Connection<B> {
    pub(super) role: Role,
    pub(super) limits: Limits,
    pub(super) opening: Opening,
    pub(super) closing: Closing,
    pub(super) streams: Streams<B>,
    /// The highest stream id so far. Without push, all are the client's.
    pub(super) last_id: u32,
    /// The ids that the client last jumped over.
    pub(super) skipped_ids: Range<u32>,
    /// Up to this id, a frame on a closed stream may have crossed our reset, and is ignored.
    pub(super) last_reset_id: u32,
    pub(super) unaccepted: VecDeque<Key>,
    pub(super) flood: FloodBudget,

    pub(super) reader: Reader,
    pub(super) partial_frame: B,
    pub(super) partial_block: Option<PartialBlock>,
    /// When the field block that has not come in full began.
    pub(super) block_began: Time,
    /// DATA received since the connection's window was last refilled.
    pub(super) unrefilled: u32,
    pub(super) reserve: Reserve,

    pub(super) writer: Writer,
    pub(super) output: B,
    /// Output that was taken and has not yet been sent.
    pub(super) backlog: usize,
    /// The stream and offset of the latest DATA frame in `output`, which can still be made its last.
    pub(super) last_data: Option<(u32, usize)>,
    pub(super) send_window: SendWindow,
    /// Streams that wait for the connection's window, or for the backlog to shrink.
    pub(super) blocked: VecDeque<Key>,
    pub(super) peer_stream_window: u32,
    pub(super) peer_max_streams: u32,
    pub(super) peer_max_head: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Server,
    Client { is_tls: bool },
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub head: HeadLimits,
    /// How many streams may be open at once.
    pub streams: u32,
}

impl<B: Bytes> Connection<B> {
    pub fn new(role: Role, limits: Limits, now: Time) -> Self {
        let mut output = B::default();
        let list_size = limits.head.bytes.saturating_add(limits.head.fields.saturating_mul(32));
        let list_size = (frame::MAX_HEADER_LIST_SIZE, list_size.try_into().unwrap_or(u32::MAX));
        if role == Role::Server {
            let streams = (frame::MAX_CONCURRENT_STREAMS, limits.streams);
            frame::write_settings(&mut output, &[streams, list_size]);
        } else {
            output.put(PREFACE);
            let window = (frame::INITIAL_WINDOW_SIZE, RESPONSE_WINDOW);
            frame::write_settings(&mut output, &[(frame::ENABLE_PUSH, 0), window, list_size]);
        }
        frame::write_window_update(&mut output, 0, CONNECTION_WINDOW - DEFAULT_WINDOW);
        Self {
            role,
            limits,
            opening: if role == Role::Server { Opening::Preface } else { Opening::Settings },
            closing: Closing::No,
            streams: Streams::default(),
            last_id: 0,
            skipped_ids: 0..0,
            last_reset_id: 0,
            unaccepted: VecDeque::new(),
            flood: FloodBudget::new(now),
            reader: Reader::new(limits.head),
            partial_frame: B::default(),
            partial_block: None,
            block_began: Time::NEVER,
            unrefilled: 0,
            reserve: Reserve::default(),
            writer: Writer::new(),
            output,
            backlog: 0,
            last_data: None,
            send_window: SendWindow::new(DEFAULT_WINDOW),
            blocked: VecDeque::new(),
            peer_stream_window: DEFAULT_WINDOW,
            peer_max_streams: u32::MAX,
            peer_max_head: u32::MAX,
        }
    }

    /// Whether the peer's settings have come.
    #[inline]
    pub fn is_established(&self) -> bool {
        self.opening == Opening::Done
    }

    /// Since when a part of a head or of trailers has been waiting for the rest; never, if none is.
    #[inline]
    pub fn block_began(&self) -> Time {
        self.block_began
    }

    /// Whether it takes no more streams, or is about to take none.
    #[inline]
    pub fn is_closing(&self) -> bool {
        self.closing != Closing::No
    }

    /// Whether nothing is left to do but to send the output and close.
    #[inline]
    pub fn is_finished(&self) -> bool {
        match self.closing {
            Closing::No | Closing::Announced => false,
            Closing::Draining { .. } => self.streams.open() == 0,
            Closing::Ended => true,
        }
    }

    /// The streams that are open by the protocol's count.
    #[inline]
    pub fn open_streams(&self) -> usize {
        self.streams.open()
    }

    /// The streams that have not been released.
    #[inline]
    pub fn held_streams(&self) -> usize {
        self.streams.held()
    }

    /// How many more streams a client may open now.
    #[inline]
    pub fn room(&self) -> usize {
        if !self.is_established() || self.is_closing() {
            return 0;
        }
        (self.peer_max_streams.min(self.limits.streams) as usize)
            .saturating_sub(self.streams.open())
    }

    /// Where to leave the waker that wants news of this stream.
    #[inline]
    pub fn waker(&mut self, key: Key) -> &mut Option<Waker> {
        &mut self.streams[key].waker
    }

    #[inline]
    pub fn broken(&self, key: Key) -> Option<Broken> {
        self.streams[key].broken
    }

    /// Resets the stream, unless it is closed.
    #[inline]
    pub fn abort(&mut self, key: Key) {
        let code = match (self.role, self.streams[key].outbound) {
            // The response is complete, and the rest of the request is of no use.
            (Role::Server, Phase::Ended) => Code::NO_ERROR,
            (Role::Server, _) => Code::INTERNAL_ERROR,
            (Role::Client { .. }, _) => Code::CANCEL,
        };
        self.reset_because(key, code, Broken::Reset(code));
    }

    /// Ends the use of a key, and resets its stream if that is still open.
    #[inline]
    pub fn release(&mut self, key: Key) {
        self.streams[key].waker = None;
        self.streams[key].receive_window.close(&mut self.reserve);
        self.abort(key);
        self.streams.release(key);
    }

    /// Asks a client to open no more streams, and still takes those that are on their way. Its
    /// answer to the ping that goes with this calls [`drain`](Self::drain).
    pub fn announce_shutdown(&mut self) {
        if self.closing == Closing::No {
            self.closing = Closing::Announced;
            frame::write_go_away(&mut self.output, MAX_ID, Code::NO_ERROR, "");
            frame::write(&mut self.output, frame::PING, 0, 0, &SHUTDOWN_PING);
        }
    }

    /// Takes no more streams, and lets the open ones finish.
    pub fn drain(&mut self) {
        if matches!(self.closing, Closing::No | Closing::Announced) {
            let last = self.last_taken_id();
            self.closing = Closing::Draining { last };
            // Some servers close as soon as a client says this, so a client says it last.
            if self.role == Role::Server {
                frame::write_go_away(&mut self.output, last, Code::NO_ERROR, "");
            }
        }
    }

    /// Ends the connection and breaks its open streams. What they have received can still be read.
    pub fn end(&mut self, violation: Option<Violation>) {
        let last = self.last_taken_id();
        match (std::mem::replace(&mut self.closing, Closing::Ended), violation) {
            (Closing::Ended, _) => return,
            (Closing::Draining { .. }, None) if self.role == Role::Server => {}
            (_, None) => frame::write_go_away(&mut self.output, last, Code::NO_ERROR, ""),
            (_, Some(it)) => frame::write_go_away(&mut self.output, last, it.code, it.reason),
        }
        for key in self.streams.open_keys() {
            self.streams.break_off(key, Broken::Disconnected);
        }
    }

    /// Frees the memory of a connection that holds no stream.
    pub fn shrink(&mut self) {
        if self.streams.held() == 0 {
            self.streams = Streams::default();
            self.unaccepted = VecDeque::new();
            self.blocked = VecDeque::new();
            self.reader.shrink();
            self.writer.shrink();
        }
    }

    #[inline]
    pub(super) fn begin_stream(&mut self, key: Key, id: u32, now: Time) {
        let receive = if self.role == Role::Server { DEFAULT_WINDOW } else { RESPONSE_WINDOW };
        self.streams.begin(key, id, SendWindow::new(self.peer_stream_window), receive, now);
    }

    #[inline]
    pub(super) fn reset_because(&mut self, key: Key, code: Code, cause: Broken) {
        if !self.streams[key].is_closed() {
            self.write_reset(self.streams[key].id, code);
            self.streams.break_off(key, cause);
        }
    }

    pub(super) fn write_reset(&mut self, id: u32, code: Code) {
        self.last_reset_id = self.last_reset_id.max(id);
        frame::write_reset(&mut self.output, id, code);
    }

    /// The last of the peer's streams that we may have acted on.
    fn last_taken_id(&self) -> u32 {
        match (self.role, self.closing) {
            (Role::Client { .. }, _) => 0,
            (Role::Server, Closing::Draining { last }) => last,
            (Role::Server, _) => self.last_id,
        }
    }
}

/// What the peer has to send first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Opening {
    Preface,
    Settings,
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Closing {
    No,
    Announced,
    Draining { last: u32 },
    Ended,
}

/// A field block that waits for CONTINUATION.
pub(super) struct PartialBlock {
    pub id: u32,
    pub end: bool,
    pub bytes: Vec<u8>,
}

pub(super) const SHUTDOWN_PING: [u8; 8] = *b"shutdown";
/// Lets most responses arrive with no wait for a window update.
pub(super) const RESPONSE_WINDOW: u32 = 256 << 10;

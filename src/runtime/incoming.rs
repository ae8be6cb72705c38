//! One socket's receive, and the bytes that it has brought.

use std::io;
use std::task::Poll;

use io_uring::{cqueue, opcode, squeue, types::Fd};

use super::buffer::{Buffer, largest_read};
use super::provided::Provided;
use super::ring::{Kind, Ring};
use crate::http::Sink;

/// Its owner keeps it, and the descriptor, until it [`is_idle`](Self::is_idle).
pub(super) struct Incoming {
    /// Received and not yet taken. The kernel writes to its room during [`State::Filling`].
    bytes: Buffer,
    state: State,
    expectation: Expect,
    /// Which of [`Buffer::SIZES`] has suited recent reads.
    size_class: u8,
    /// How many reads in a row have been small, and how many it takes to start streaming.
    small_reads: u8,
    small_reads_to_stream: u8,
    pub(super) is_frugal: bool,
    /// Its reader splices large bodies, so they are left in the kernel for it.
    is_spliced: bool,
    /// 0 for a clean end, or the error.
    end: Option<u16>,
}

/// What it takes to start a receive on one socket.
pub(super) struct Receiver<'a> {
    pub(super) ring: &'a mut Ring,
    pub(super) provided: Option<&'a mut Provided>,
    pub(super) fd: Fd,
    pub(super) index: u32,
}

impl Incoming {
    pub(super) fn new(bytes_are_likely: bool) -> Self {
        Self {
            bytes: Buffer::default(),
            state: State::Idle,
            expectation: if bytes_are_likely { Expect::Greeting } else { Expect::Nothing },
            size_class: 0,
            small_reads: 0,
            small_reads_to_stream: 4,
            is_frugal: false,
            is_spliced: false,
            end: None,
        }
    }

    /// Whether the kernel has nothing of it in hand.
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.state == State::Idle
    }

    #[inline]
    pub(super) fn has_news(&self) -> bool {
        self.state == State::Filling || !self.bytes.is_empty() || self.end.is_some()
    }

    /// Bytes, or an empty buffer at the end of input. Otherwise a receive is now in flight.
    #[inline]
    pub(super) fn poll(&mut self, receiver: Receiver<'_>) -> Poll<io::Result<Buffer>> {
        match (self.state, self.end) {
            (State::Filling, _) => {}
            _ if !self.bytes.is_empty() => return Poll::Ready(Ok(std::mem::take(&mut self.bytes))),
            (_, Some(0)) => return Poll::Ready(Ok(Buffer::default())),
            (_, Some(code)) => return Poll::Ready(Err(io::Error::from_raw_os_error(code.into()))),
            (State::Idle, None) => self.start(receiver),
            _ => {}
        }
        Poll::Pending
    }

    /// How many of the next `wanted` bytes to splice now, if any are likely to be there.
    #[inline]
    pub(super) fn offer_splice(&mut self, wanted: u64) -> Option<usize> {
        let is_likely = self.is_spliced && self.expectation == Expect::More;
        (is_likely && self.is_idle() && !self.has_news() && !self.is_frugal)
            .then(|| wanted.min(largest_read() as u64) as usize)
    }

    /// Stops reading ahead of a reader that would rather splice, or starts again.
    pub(super) fn set_spliced(&mut self, is_spliced: bool) {
        self.is_spliced = is_spliced && !self.is_frugal && largest_read() >= Buffer::SIZES[2];
        if self.is_spliced {
            self.size_class = 0;
        }
    }

    /// A splice took `count` bytes of the `wanted`.
    pub(super) fn spliced(&mut self, count: usize, wanted: u64) {
        let is_all = count as u64 == wanted;
        self.is_spliced = is_all || count >= Buffer::SIZES[1];
        self.expectation = if self.is_spliced && !is_all { Expect::Pause } else { Expect::Nothing };
    }

    pub(super) fn fail(&mut self, code: u16) {
        self.end = Some(code);
    }

    /// Takes a completion, and says whether the reader has news. Unless `is_wanted`, nothing more
    /// is asked of the kernel.
    #[inline]
    pub(super) fn complete(
        &mut self,
        result: i32,
        flags: u32,
        is_wanted: bool,
        mut receiver: Receiver<'_>,
    ) -> bool {
        let was = self.state;
        if !cqueue::more(flags) {
            self.state = State::Idle;
        }
        let count = result.max(0) as usize;
        if let (Some(id), Some(provided)) = (cqueue::buffer_select(flags), &mut receiver.provided) {
            let mut buffer = provided.take(id);
            buffer.advance(count);
            self.bytes.append(buffer);
        } else if was == State::Filling {
            self.bytes.advance(count);
        }
        if self.bytes.is_empty() {
            self.bytes = Buffer::default();
        }
        if !is_wanted {
            return false;
        }
        match -result {
            ..0 if was == State::Polling => self.start_filling(receiver),
            ..0 if was == State::Peeking => {
                self.expectation = Expect::More;
                return true;
            }
            ..0 if matches!(was, State::Streaming | State::Stopping) => {
                if self.bytes.len() >= Buffer::SIZES[0] {
                    self.stop_streaming(receiver);
                }
            }
            ..0 => {
                self.adapt();
                // A large message costs less in one piece than with its start sent ahead.
                let is_part = self.bytes.room() == 0 && cqueue::sock_nonempty(flags);
                if is_part && !self.is_spliced && self.bytes.capacity() < self.wanted_capacity() {
                    self.start_filling(receiver);
                }
            }
            libc::ENOBUFS | libc::EAGAIN | libc::EINTR | libc::ECANCELED
                if !self.bytes.is_empty() => {}
            libc::ENOBUFS => self.start_filling(receiver),
            libc::EAGAIN | libc::EINTR | libc::ECANCELED => self.start(receiver),
            code => self.end = Some(code as u16),
        }
        self.state != State::Filling && self.has_news()
    }

    /// Waits for bytes while holding no buffer, unless they are probably there already.
    #[inline]
    fn start(&mut self, Receiver { ring, provided, fd, index }: Receiver<'_>) {
        let expectation = std::mem::replace(&mut self.expectation, Expect::Nothing);
        let readable = || opcode::PollAdd::new(fd, libc::POLLIN as u32).build();
        let entry;
        (self.state, entry) = match (expectation, &provided) {
            (Expect::More, _) | (Expect::Greeting, None) => {
                self.is_spliced = false;
                return self.start_filling(Receiver { ring, provided, fd, index });
            }
            (Expect::Pause, _) => (State::Peeking, readable()),
            (_, None) => (State::Polling, readable()),
            _ if ring.can_stream() && self.small_reads >= self.small_reads_to_stream => {
                (State::Streaming, opcode::RecvMulti::new(fd, Provided::GROUP).build())
            }
            _ => {
                // Linux 5.19 takes a length of 0 literally, where later ones fill the buffer.
                let receive = opcode::Recv::new(fd, std::ptr::null_mut(), Buffer::SIZES[0] as u32)
                    .buf_group(Provided::GROUP)
                    .ioprio(if expectation == Expect::Nothing { POLL_FIRST } else { 0 });
                (State::Selecting, receive.build().flags(squeue::Flags::BUFFER_SELECT))
            }
        };
        // SAFETY: the owner keeps the descriptor, and the entry points to nothing.
        unsafe { ring.push(entry, Kind::Receive, index) };
    }

    /// Reads what is there now, after the bytes already here.
    fn start_filling(&mut self, Receiver { ring, fd, index, .. }: Receiver<'_>) {
        let mut larger = Buffer::with_capacity(self.wanted_capacity().max(self.bytes.len() + 1));
        larger.put(&self.bytes);
        (self.bytes, self.state, self.expectation) = (larger, State::Filling, Expect::Nothing);
        let (room, len) = (self.bytes.room_ptr(), self.bytes.room() as u32);
        let entry = opcode::Recv::new(fd, room, len).flags(libc::MSG_DONTWAIT).build();
        // SAFETY: the owner keeps the descriptor, and `bytes` is left alone until the completion.
        unsafe { ring.push(entry, Kind::Receive, index) };
    }

    /// Brings back large reads and back-pressure, and waits longer before giving them up again.
    fn stop_streaming(&mut self, receiver: Receiver<'_>) {
        if self.state == State::Streaming {
            self.state = State::Stopping;
            receiver.ring.cancel(Kind::Receive, receiver.index);
        }
        if std::mem::take(&mut self.small_reads) > 0 {
            self.small_reads_to_stream = self.small_reads_to_stream.saturating_mul(4);
        }
    }

    fn wanted_capacity(&self) -> usize {
        let suited = Buffer::SIZES[if self.is_frugal { 0 } else { usize::from(self.size_class) }];
        suited.min(largest_read())
    }

    #[inline]
    fn adapt(&mut self) {
        let is_small = self.bytes.len() < Buffer::SIZES[0];
        self.small_reads = if is_small { self.small_reads.saturating_add(1) } else { 0 };
        if self.bytes.room() == 0 {
            self.size_class = (self.size_class + 1).min(Buffer::SIZES.len() as u8 - 1);
            self.expectation = Expect::More;
        } else if self.bytes.len() < Buffer::SIZES[usize::from(self.size_class)] / 4 {
            self.size_class = self.size_class.saturating_sub(1);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Idle,
    /// The kernel will pick one of the provided buffers.
    Selecting,
    /// As `Selecting`, but it stays armed, which saves arming it for each small message.
    Streaming,
    /// `Streaming`, with its cancellation on the way.
    Stopping,
    /// Waiting to hear that there are bytes, on a kernel with no provided buffers.
    Polling,
    /// As `Polling`, but the bytes are left for a splice.
    Peeking,
    /// Reading into `bytes`, without waiting.
    Filling,
}

/// What the next receive is likely to find.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Expect {
    Nothing,
    /// A new client's first bytes.
    Greeting,
    /// The rest of what filled the last buffer, or what a peek saw.
    More,
    /// Nothing yet, in a body that is being spliced.
    Pause,
}

/// `IORING_RECVSEND_POLL_FIRST`, as old as provided buffers: skips a try that would find nothing.
const POLL_FIRST: u16 = 1;

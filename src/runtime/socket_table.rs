//! What the kernel is doing for each socket: at most one receive and one send.
//!
//! The table, not a future, owns the descriptor and the buffers, and frees them only after the
//! last completion. Dropping a future cancels nothing.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use io_uring::{cqueue, opcode, squeue, types::Fd};
use slab::Slab;

use super::driver::now;
use super::outgoing::Outgoing;
use super::provided::Provided;
use super::ring::{Kind, Ring};
use super::{Buffer, buffer_memory_is_short};
use crate::time::Time;

pub(super) struct SocketTable {
    slots: Slab<Slot>,
    /// Sockets with bytes to send at the end of this turn.
    unsent: Vec<u32>,
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    spare_queues: Vec<Box<Outgoing>>,
    provided: Option<Provided>,
}

impl SocketTable {
    pub(super) fn new(provided: Option<Provided>) -> Self {
        Self { slots: Slab::new(), unsent: Vec::new(), spare_queues: Vec::new(), provided }
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn add(&mut self, fd: OwnedFd, bytes_are_likely: bool) -> u32 {
        self.slots.insert(Slot {
            fd,
            input: Buffer::default(),
            receive: Receive::Idle,
            size_class: 0,
            small_reads: 0,
            small_reads_to_stream: 4,
            expectation: if bytes_are_likely { Expect::Greeting } else { Expect::Nothing },
            end_of_input: None,
            send_error: None,
            outgoing: None,
            is_frugal: false,
            is_closing: false,
            is_dropped: false,
            wake_below: 0,
            last_progress: now(),
            reader: None,
            writer: None,
        }) as u32
    }

    #[inline]
    pub(super) fn slot(&mut self, index: u32) -> &mut Slot {
        &mut self.slots[index as usize]
    }

    /// Bytes, or an empty buffer at the end of input.
    #[inline]
    pub(super) fn poll_receive(
        &mut self,
        index: u32,
        waker: Option<&Waker>,
        ring: &mut Ring,
    ) -> Poll<io::Result<Buffer>> {
        let slot = &mut self.slots[index as usize];
        if matches!(slot.receive, Receive::Streaming | Receive::Stopping) && !slot.input.is_empty()
        {
            return Poll::Ready(Ok(std::mem::take(&mut slot.input)));
        }
        if slot.receive == Receive::Idle {
            match slot.end_of_input {
                _ if !slot.input.is_empty() => {
                    return Poll::Ready(Ok(std::mem::take(&mut slot.input)));
                }
                Some(0) => return Poll::Ready(Ok(Buffer::default())),
                Some(code) => return Poll::Ready(Err(io::Error::from_raw_os_error(code.into()))),
                None => slot.start_receive(index, self.provided.is_some(), ring),
            }
        }
        match waker {
            Some(waker) => super::remember(&mut slot.reader, waker),
            None => slot.reader = None,
        }
        Poll::Pending
    }

    #[inline]
    pub(super) fn received(&mut self, index: u32, result: i32, flags: u32, ring: &mut Ring) {
        let slot = &mut self.slots[index as usize];
        let was = slot.receive;
        if !cqueue::more(flags) {
            slot.receive = Receive::Idle;
        }
        let count = result.max(0) as usize;
        if let (Some(id), Some(provided)) = (cqueue::buffer_select(flags), &mut self.provided) {
            let mut buffer = provided.take(id);
            buffer.advance(count);
            slot.input.append(buffer);
        } else if was == Receive::Filling {
            slot.input.advance(count);
        }
        if slot.is_dropped {
            return self.close_if_quiet(index, ring);
        }
        match -result {
            libc::ENOBUFS if slot.input.is_empty() => return slot.start_filling(index, ring),
            ..0 if matches!(was, Receive::Streaming | Receive::Stopping) => {
                if slot.input.len() >= Buffer::SIZES[0] {
                    slot.stop_streaming(index, ring);
                }
            }
            ..0 if was == Receive::Polling => return slot.start_filling(index, ring),
            ..0 => {
                slot.adapt_size();
                // A large message costs less in one piece than with its start sent ahead.
                let can_grow = slot.input.capacity() < slot.wanted_capacity();
                if slot.input.room() == 0 && cqueue::sock_nonempty(flags) && can_grow {
                    return slot.start_filling(index, ring);
                }
            }
            libc::EAGAIN | libc::EINTR | libc::ECANCELED if slot.input.is_empty() => {
                slot.input = Buffer::default();
                return slot.start_receive(index, self.provided.is_some(), ring);
            }
            libc::EAGAIN | libc::EINTR | libc::ECANCELED | libc::ENOBUFS => {}
            code => {
                slot.end_of_input = Some(code as u16);
                slot.input.consume(0);
            }
        }
        slot.last_progress = now();
        super::wake(&slot.reader);
    }

    #[inline]
    pub(super) fn take_open_end(&mut self, index: u32) -> Buffer {
        self.slot(index).outgoing.as_mut().map(|queue| queue.take_open_end()).unwrap_or_default()
    }

    /// Bytes for a socket that has failed are dropped; waiting for room reports the error.
    #[inline]
    pub(super) fn send(&mut self, index: u32, buffer: Buffer) {
        let slot = &mut self.slots[index as usize];
        if buffer.is_empty() || slot.send_error.is_some() {
            return;
        }
        let outgoing = slot.outgoing.get_or_insert_with(|| {
            slot.last_progress = now();
            self.unsent.push(index);
            self.spare_queues.pop().unwrap_or_else(Outgoing::new)
        });
        outgoing.push(buffer);
    }

    #[inline]
    pub(super) fn start_sends(&mut self, ring: &mut Ring) {
        for index in self.unsent.drain(..) {
            // The socket may have been dropped since, and its slot taken by another.
            let Some(slot) = self.slots.get_mut(index as usize) else { continue };
            if let Some(outgoing) = slot.outgoing.as_mut().filter(|queue| !queue.is_sending()) {
                let send = outgoing.start(Fd(slot.fd.as_raw_fd()), slot.is_closing);
                // SAFETY: the slot keeps the descriptor and the queue until `sent`.
                unsafe { ring.push(send, Kind::Send, index) };
            }
        }
    }

    #[inline]
    pub(super) fn sent(&mut self, index: u32, result: i32, ring: &mut Ring) {
        let slot = &mut self.slots[index as usize];
        let Some(mut outgoing) = slot.outgoing.take() else { return };
        match -result {
            ..=0 => {
                outgoing.finish(result as usize);
                slot.last_progress = now();
            }
            libc::EAGAIN | libc::EINTR => outgoing.finish(0),
            code => {
                slot.send_error = Some(code as u16);
                outgoing.finish(outgoing.len());
            }
        }
        if outgoing.len() < slot.wake_below as usize {
            slot.wake_below = 0;
            slot.writer.take().into_iter().for_each(Waker::wake);
        }
        if outgoing.len() > 0 && !slot.is_dropped {
            slot.outgoing = Some(outgoing);
            return self.unsent.push(index);
        }
        if outgoing.len() == 0 && self.spare_queues.len() < MAX_SPARE_QUEUES {
            self.spare_queues.push(outgoing);
        }
        if slot.is_dropped {
            self.close_if_quiet(index, ring);
        }
    }

    /// Gives up the descriptor, if the kernel is doing nothing with it and nothing is unread.
    pub(super) fn detach(&mut self, index: u32) -> Option<OwnedFd> {
        let slot = self.slot(index);
        let is_quiet = slot.receive == Receive::Idle && slot.outgoing.is_none();
        (is_quiet && slot.input.is_empty()).then(|| self.slots.remove(index as usize).fd)
    }

    pub(super) fn close(&mut self, index: u32, ring: &mut Ring) {
        let slot = &mut self.slots[index as usize];
        slot.is_dropped = true;
        (slot.reader, slot.writer) = (None, None);
        if slot.receive != Receive::Idle {
            ring.cancel(Kind::Receive, index);
        }
        if let Some(outgoing) = &slot.outgoing {
            // The peer must not take what it got for all that there was.
            slot.reset_on_close();
            if outgoing.is_sending() {
                ring.cancel(Kind::Send, index);
            } else {
                slot.outgoing = None;
            }
        }
        self.close_if_quiet(index, ring);
    }

    fn close_if_quiet(&mut self, index: u32, ring: &mut Ring) {
        let slot = self.slot(index);
        if slot.receive == Receive::Idle && slot.outgoing.is_none() {
            let fd = self.slots.remove(index as usize).fd.into_raw_fd();
            // SAFETY: the ring now owns the descriptor, on which nothing else is in flight.
            unsafe { ring.push(opcode::Close::new(Fd(fd)).build(), Kind::Ignored, 0) };
        }
    }
}

pub(super) struct Slot {
    fd: OwnedFd,
    /// Received and not yet taken. The kernel writes to its room during [`Receive::Filling`].
    input: Buffer,
    receive: Receive,
    /// Which of [`Buffer::SIZES`] has suited recent reads.
    size_class: u8,
    /// How many reads in a row have been small, and how many it takes to start streaming.
    small_reads: u8,
    small_reads_to_stream: u8,
    expectation: Expect,
    /// 0 for a clean end, or the error.
    end_of_input: Option<u16>,
    send_error: Option<u16>,
    /// Present only while there is something to send, and then in flight or listed in `unsent`.
    outgoing: Option<Box<Outgoing>>,
    pub(super) is_frugal: bool,
    pub(super) is_closing: bool,
    is_dropped: bool,
    /// The writer waits for the queue to be shorter than this.
    wake_below: u32,
    pub(super) last_progress: Time,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Slot {
    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    #[inline]
    pub(super) fn queued(&self) -> usize {
        self.outgoing.as_ref().map_or(0, |outgoing| outgoing.len())
    }

    /// Whether a receive would be ready at once.
    #[inline]
    pub(super) fn has_news(&self) -> bool {
        self.receive == Receive::Filling || !self.input.is_empty() || self.end_of_input.is_some()
    }

    #[inline]
    pub(super) fn poll_queued_below(
        &mut self,
        limit: usize,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some(code) = self.send_error {
            return Poll::Ready(Err(io::Error::from_raw_os_error(code.into())));
        }
        if self.queued() < limit {
            return Poll::Ready(Ok(()));
        }
        self.wake_below = self.wake_below.max(u32::try_from(limit).unwrap_or(u32::MAX));
        super::remember(&mut self.writer, cx.waker());
        Poll::Pending
    }

    pub(super) fn reset_on_close(&self) {
        // Failing leaves an ordinary close, and nothing better to try.
        let _ = rustix::net::sockopt::set_socket_linger(&self.fd, Some(Duration::ZERO));
    }

    /// Waits for bytes while holding no buffer, unless they are probably there already.
    #[inline]
    fn start_receive(&mut self, index: u32, can_select: bool, ring: &mut Ring) {
        let fd = Fd(self.fd.as_raw_fd());
        let entry = match std::mem::replace(&mut self.expectation, Expect::Nothing) {
            Expect::More => return self.start_filling(index, ring),
            Expect::Greeting if !can_select => return self.start_filling(index, ring),
            _ if can_select
                && ring.can_stream()
                && self.small_reads >= self.small_reads_to_stream =>
            {
                self.receive = Receive::Streaming;
                opcode::RecvMulti::new(fd, Provided::GROUP).build()
            }
            expectation if can_select => {
                self.receive = Receive::Selecting;
                opcode::Recv::new(fd, std::ptr::null_mut(), 0)
                    .buf_group(Provided::GROUP)
                    .ioprio(if expectation == Expect::Nothing { POLL_FIRST } else { 0 })
                    .build()
                    .flags(squeue::Flags::BUFFER_SELECT)
            }
            _ => {
                self.receive = Receive::Polling;
                opcode::PollAdd::new(fd, libc::POLLIN as u32).build()
            }
        };
        // SAFETY: the slot keeps the descriptor until `received`, and the entry points to nothing.
        unsafe { ring.push(entry, Kind::Receive, index) };
    }

    /// Brings back large reads and back-pressure, and waits longer before giving them up again.
    fn stop_streaming(&mut self, index: u32, ring: &mut Ring) {
        if self.receive == Receive::Streaming {
            self.receive = Receive::Stopping;
            ring.cancel(Kind::Receive, index);
        }
        if std::mem::take(&mut self.small_reads) > 0 {
            self.small_reads_to_stream = self.small_reads_to_stream.saturating_mul(4);
        }
    }

    /// Reads what is there now, after any bytes in `input`.
    fn start_filling(&mut self, index: u32, ring: &mut Ring) {
        let mut larger = Buffer::with_capacity(self.wanted_capacity().max(self.input.len() + 1));
        crate::http::Sink::put(&mut larger, &self.input);
        self.input = larger;
        self.receive = Receive::Filling;
        self.expectation = Expect::Nothing;
        let (room, len) = (self.input.room_ptr(), self.input.room() as u32);
        let entry = opcode::Recv::new(Fd(self.fd.as_raw_fd()), room, len).flags(libc::MSG_DONTWAIT);
        // SAFETY: the slot keeps the descriptor, and leaves `input` alone, until `received`.
        unsafe { ring.push(entry.build(), Kind::Receive, index) };
    }

    fn wanted_capacity(&self) -> usize {
        let stays_small = self.is_frugal || buffer_memory_is_short();
        Buffer::SIZES[if stays_small { 0 } else { usize::from(self.size_class) }]
    }

    #[inline]
    fn adapt_size(&mut self) {
        let is_small = self.input.len() < Buffer::SIZES[0];
        self.small_reads = if is_small { self.small_reads.saturating_add(1) } else { 0 };
        if self.input.room() == 0 {
            self.size_class = (self.size_class + 1).min(Buffer::SIZES.len() as u8 - 1);
            self.expectation = Expect::More;
        } else if self.input.len() < Buffer::SIZES[usize::from(self.size_class)] / 4 {
            self.size_class = self.size_class.saturating_sub(1);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Receive {
    Idle,
    /// The kernel will pick one of the provided buffers.
    Selecting,
    /// As `Selecting`, but it stays armed, which saves arming it for each small message.
    Streaming,
    /// `Streaming`, with its cancellation on the way.
    Stopping,
    /// Waiting to hear that there are bytes, on a kernel with no provided buffers.
    Polling,
    /// Reading into `input`, without waiting.
    Filling,
}

/// What the next receive is likely to find.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Expect {
    Nothing,
    /// A new client's first bytes.
    Greeting,
    /// The rest of what filled the last buffer.
    More,
}

/// `IORING_RECVSEND_POLL_FIRST`, as old as provided buffers: skips a try that would find nothing.
const POLL_FIRST: u16 = 1;
const MAX_SPARE_QUEUES: usize = 1024;

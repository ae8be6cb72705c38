//! What the kernel is doing for each socket: at most one receive and one send.
//!
//! The table, not a future, owns the descriptor and the buffers, and frees them only after the
//! last completion. Dropping a future cancels nothing.

mod gauge;
mod pipe;
mod splice;

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use io_uring::{opcode, types::Fd};
use slab::Slab;

use self::pipe::Pipe;
use super::driver::now;
use super::incoming::{Incoming, Receiver};
use super::outgoing::Outgoing;
use super::provided::Provided;
use super::ring::{Kind, Ring};
use super::{Buffer, Spares};
use crate::time::Time;

pub(super) struct SocketTable {
    slots: Slab<Slot>,
    /// Sockets with bytes to send at the end of this turn.
    unsent: Vec<u32>,
    spare_queues: Spares<Box<Outgoing>>,
    provided: Option<Provided>,
    can_splice: bool,
    /// Not kept for good, since all of a user's pipes share a small allowance.
    spare_pipe: Spares<Pipe>,
    /// When to try again, after the kernel has refused one.
    no_pipe_until: Time,
}

impl SocketTable {
    pub(super) fn new(provided: Option<Provided>, can_splice: bool) -> Self {
        Self {
            slots: Slab::new(),
            unsent: Vec::new(),
            spare_queues: Spares::new(),
            provided,
            can_splice,
            spare_pipe: Spares::new(),
            no_pipe_until: Time::ZERO,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn trim_spares(&mut self) {
        super::shrink(&mut self.slots);
        self.spare_queues.trim(drop);
        self.spare_pipe.trim(drop);
    }

    pub(super) fn add(&mut self, fd: OwnedFd, bytes_are_likely: bool) -> u32 {
        self.slots.insert(Slot {
            fd,
            incoming: Incoming::new(bytes_are_likely),
            send_error: None,
            outgoing: None,
            is_closing: false,
            is_dropped: false,
            is_blocking: true,
            is_paced: None,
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
        let (provided, fd) = (self.provided.as_mut(), Fd(slot.fd.as_raw_fd()));
        let received = slot.incoming.poll(Receiver { ring, provided, fd, index });
        match (&received, waker) {
            (Poll::Ready(Ok(bytes)), _) if bytes.is_empty() => {
                // The kernel reports a reset once. If a send heard of it, input only seems to end
                // cleanly. After a real FIN, sends fail with EPIPE.
                if let Some(code) = slot.send_error.filter(|&code| i32::from(code) != libc::EPIPE) {
                    return Poll::Ready(Err(io::Error::from_raw_os_error(code.into())));
                }
            }
            (Poll::Ready(_), _) => {}
            (Poll::Pending, Some(waker)) => super::remember(&mut slot.reader, waker),
            (Poll::Pending, None) => slot.reader = None,
        }
        received
    }

    #[inline]
    pub(super) fn received(&mut self, index: u32, result: i32, flags: u32, ring: &mut Ring) {
        let slot = &mut self.slots[index as usize];
        let (provided, fd) = (self.provided.as_mut(), Fd(slot.fd.as_raw_fd()));
        let receiver = Receiver { ring, provided, fd, index };
        if slot.incoming.complete(result, flags, !slot.is_dropped, receiver) {
            slot.last_progress = now();
            super::wake(&slot.reader);
        } else if slot.is_dropped {
            self.close_if_quiet(index, ring);
        }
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
            self.spare_queues.take().unwrap_or_else(Outgoing::new)
        });
        outgoing.push(buffer);
    }

    #[inline]
    pub(super) fn start_sends(&mut self, ring: &mut Ring) {
        for index in self.unsent.drain(..) {
            // The socket may have been dropped since, and its slot taken by another.
            if let Some(slot) = self.slots.get_mut(index as usize) {
                slot.start_send(index, ring);
            }
        }
    }

    /// Makes the close a reset. What is queued gets one try, even if the close comes in this turn.
    pub(super) fn abort(&mut self, index: u32, ring: &mut Ring) {
        let slot = self.slot(index);
        slot.reset_on_close();
        slot.is_closing = false;
        slot.start_send(index, ring);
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
        if outgoing.len() == 0 {
            self.spare_queues.give(outgoing, MAX_SPARE_QUEUES);
        }
        if slot.is_dropped {
            self.close_if_quiet(index, ring);
        }
    }

    /// Gives up the descriptor, if the kernel is doing nothing with it and nothing is unread.
    pub(super) fn detach(&mut self, index: u32) -> Option<OwnedFd> {
        let slot = self.slot(index);
        let is_quiet = slot.incoming.is_idle() && slot.outgoing.is_none();
        (is_quiet && !slot.incoming.has_news()).then(|| self.slots.remove(index as usize).fd)
    }

    pub(super) fn close(&mut self, index: u32, ring: &mut Ring) {
        let slot = &mut self.slots[index as usize];
        slot.is_dropped = true;
        (slot.reader, slot.writer) = (None, None);
        if !slot.incoming.is_idle() {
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
        if slot.incoming.is_idle() && slot.outgoing.is_none() {
            let fd = self.slots.remove(index as usize).fd.into_raw_fd();
            // SAFETY: the ring now owns the descriptor, on which nothing else is in flight.
            unsafe { ring.push(opcode::Close::new(Fd(fd)).build(), Kind::Ignored, 0) };
        }
    }
}

pub(super) struct Slot {
    fd: OwnedFd,
    pub(super) incoming: Incoming,
    send_error: Option<u16>,
    /// Present only while there is something to send, and then in flight or listed in `unsent`.
    outgoing: Option<Box<Outgoing>>,
    pub(super) is_closing: bool,
    is_dropped: bool,
    is_blocking: bool,
    is_paced: Option<bool>,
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

    #[inline]
    fn start_send(&mut self, index: u32, ring: &mut Ring) {
        if let Some(outgoing) = self.outgoing.as_mut().filter(|queue| !queue.is_sending()) {
            let send = outgoing.start(Fd(self.fd.as_raw_fd()), self.is_closing);
            // SAFETY: the table keeps the descriptor and the queue until `sent`.
            unsafe { ring.push(send, Kind::Send, index) };
        }
    }

    fn reset_on_close(&self) {
        // Failing leaves an ordinary close, and nothing better to try.
        let _ = rustix::net::sockopt::set_socket_linger(&self.fd, Some(Duration::ZERO));
    }
}

const MAX_SPARE_QUEUES: usize = 1024;

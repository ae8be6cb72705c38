//! The bytes queued on one socket, and the send that is taking the first of them.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;

use arrayvec::ArrayVec;
use io_uring::{opcode, squeue, types::Fd};
use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};

use super::Buffer;
use crate::http::Sink;

/// Lives in a box, since the kernel reads `message` and `pieces`.
pub(super) struct Outgoing {
    queue: VecDeque<Buffer>,
    /// How many buffers at the front the kernel is reading. Those must not change.
    in_flight: usize,
    bytes: usize,
    message: libc::msghdr,
    pieces: [libc::iovec; MAX_PIECES],
}

impl Outgoing {
    pub(super) fn new() -> Box<Self> {
        Box::new(Self {
            queue: VecDeque::new(),
            in_flight: 0,
            bytes: 0,
            // SAFETY: all zeros is the empty message.
            message: unsafe { std::mem::zeroed() },
            pieces: [libc::iovec { iov_base: null_mut(), iov_len: 0 }; MAX_PIECES],
        })
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub(super) fn is_sending(&self) -> bool {
        self.in_flight > 0
    }

    /// Short data joins the last buffer, so that the queue's memory stays near its length.
    #[inline]
    pub(super) fn push(&mut self, buffer: Buffer) {
        self.bytes += buffer.len();
        let is_open = self.queue.len() > self.in_flight;
        match self.queue.back_mut() {
            Some(last) if is_open && buffer.len() <= last.room().min(MAX_COPY) => last.put(&buffer),
            _ if buffer.len() < buffer.capacity() / 16 && buffer.capacity() > Buffer::SIZES[1] => {
                self.queue.push_back(Buffer::copy_of(&buffer));
            }
            _ => self.queue.push_back(buffer),
        }
    }

    /// The buffer to add a few bytes to, which goes back through [`push`](Self::push).
    #[inline]
    pub(super) fn take_open_end(&mut self) -> Buffer {
        let is_open = self.queue.len() > self.in_flight;
        let end = self.queue.pop_back_if(|last| is_open && last.room() >= MIN_ROOM);
        let end = end.unwrap_or_default();
        self.bytes -= end.len();
        end
    }

    /// The send for the front of the queue. With `closes`, the FIN can share the last packet.
    #[inline]
    pub(super) fn start(&mut self, fd: Fd, closes: bool) -> squeue::Entry {
        self.in_flight = self.queue.len().min(MAX_PIECES);
        let flags = libc::MSG_NOSIGNAL | if closes { libc::MSG_MORE } else { 0 };
        if self.in_flight == 1 {
            let only = &self.queue[0];
            return opcode::Send::new(fd, only.as_ptr(), only.len() as u32).flags(flags).build();
        }
        for (piece, buffer) in self.pieces.iter_mut().zip(&self.queue) {
            *piece =
                libc::iovec { iov_base: buffer.as_ptr().cast_mut().cast(), iov_len: buffer.len() };
        }
        self.message.msg_iov = self.pieces.as_mut_ptr();
        self.message.msg_iovlen = self.in_flight as _;
        opcode::SendMsg::new(fd, &self.message).flags(flags as u32).build()
    }

    /// Sends what the socket has room for now, to share packets with the bytes that follow.
    pub(super) fn send_ahead(&mut self, fd: BorrowedFd<'_>) -> rustix::io::Result<()> {
        let pieces = self.queue.iter().take(MAX_PIECES).map(|buffer| IoSlice::new(buffer));
        let pieces: ArrayVec<_, MAX_PIECES> = pieces.collect();
        let flags = SendFlags::MORE | SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let count = sendmsg(fd, &pieces, &mut SendAncillaryBuffer::default(), flags)?;
        drop(pieces);
        self.finish(count);
        Ok(())
    }

    /// The send has ended, having taken `count` bytes.
    #[inline]
    pub(super) fn finish(&mut self, mut count: usize) {
        self.in_flight = 0;
        self.bytes -= count;
        while let Some(first) = self.queue.front_mut() {
            if count < first.len() {
                return first.consume(count);
            }
            count -= first.len();
            self.queue.pop_front();
        }
    }
}

const MAX_PIECES: usize = 16;
const MAX_COPY: usize = 4096;
const MIN_ROOM: usize = 512;

//! The pipe through which large bodies cross from socket to socket without being copied.

use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result};
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};

use crate::runtime::Buffer;

/// One serves a whole shard, since whoever fills it empties it at once. The calls are direct:
/// io_uring would hand each splice to a worker thread.
pub(super) struct Pipe {
    exit: OwnedFd,
    entrance: OwnedFd,
    held: usize,
}

impl Pipe {
    /// Fails where the user's pipes may not be this large. A small one would save nothing.
    pub(super) fn new() -> Result<Self> {
        let (exit, entrance) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        fcntl_setpipe_size(&entrance, CAPACITY)?;
        Ok(Self { exit, entrance, held: 0 })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held == 0
    }

    /// Takes what a non-blocking socket has now.
    pub(super) fn fill(&mut self, socket: BorrowedFd<'_>, most: usize) -> Result<usize> {
        self.held = splice(socket, None, &self.entrance, None, most, SpliceFlags::NONBLOCK)?;
        Ok(self.held)
    }

    /// Gives a non-blocking socket what it has room for.
    pub(super) fn pour(&mut self, socket: BorrowedFd<'_>) -> Result<()> {
        let all = self.held;
        while self.held > 0 {
            match splice(&self.exit, None, socket, None, self.held, SpliceFlags::NONBLOCK) {
                Ok(0) => break,
                Ok(count) => self.held -= count,
                // A splice that meets a reset halfway gives its count, and swallows the error.
                Err(Errno::PIPE) if self.held < all => return Err(Errno::CONNRESET),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Copies out what is left.
    pub(super) fn empty(&mut self) -> Result<Buffer> {
        let mut rest = Buffer::default();
        if self.held > 0 {
            rest.reserve(self.held);
            rest.advance(self.held);
            let count = rustix::io::read(&self.exit, &mut *rest)?;
            if count < self.held {
                return Err(Errno::IO);
            }
            self.held = 0;
        }
        Ok(rest)
    }
}

/// The most that an unprivileged process may ask for by default.
const CAPACITY: usize = 1 << 20;

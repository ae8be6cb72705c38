//! Accepts connections on the ring.

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::task::{Context, Poll};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Socket;
use super::operation::Operation;

pub struct Listener {
    fd: Arc<OwnedFd>,
    /// Several are in flight while connections come faster than one per turn.
    accepts: VecDeque<Operation>,
    accepted_this_turn: usize,
    /// Each has used up the wake-up for a connection that still waits, so only a new accept finds it.
    failed: usize,
    is_stopping: bool,
    last_accepts_left: usize,
}

impl Listener {
    /// `fd` listens, and is in blocking mode: older kernels fail a ring's accept otherwise.
    pub fn new(fd: Arc<OwnedFd>) -> Self {
        Self {
            fd,
            accepts: VecDeque::new(),
            accepted_this_turn: 0,
            failed: 0,
            is_stopping: false,
            last_accepts_left: MAX_LAST_ACCEPTS,
        }
    }

    /// Where clients speak first, has the kernel hold a connection for up to a second until it has
    /// bytes to read, which saves a wake-up. Failing leaves things as they were.
    pub fn await_first_bytes(fd: &OwnedFd, waits: bool) {
        let seconds = libc::c_int::from(waits);
        let (value, len) = ((&raw const seconds).cast(), size_of_val(&seconds) as libc::socklen_t);
        // SAFETY: the descriptor is open, and the value outlives the call.
        unsafe {
            libc::setsockopt(fd.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_DEFER_ACCEPT, value, len)
        };
    }

    /// The next connection, or `None` once stopped.
    pub fn poll_accept(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<(Socket, SocketAddr)>>> {
        while let Some(result) = self.take_finished(cx) {
            match result {
                Ok(accepted) => {
                    self.accepted_this_turn += 1;
                    return Poll::Ready(Some(Ok(accepted)));
                }
                Err(error) if error.raw_os_error().is_some_and(|code| PASSING.contains(&code)) => {}
                Err(error) => {
                    self.failed += 1;
                    return Poll::Ready(Some(Err(error)));
                }
            }
        }
        if self.is_stopping {
            // The kernel wakes one accept for each connection. If that was one that we cancelled,
            // whoever else accepts on this socket has not been told, so we have to take it.
            if self.accepts.is_empty() && self.last_accepts_left > 0 && self.has_queue() {
                self.last_accepts_left -= 1;
                self.start_accept(cx);
                self.accepts.iter().for_each(Operation::cancel);
            }
            return if self.accepts.is_empty() { Poll::Ready(None) } else { Poll::Pending };
        }
        let wanted = (2 * std::mem::take(&mut self.accepted_this_turn)).clamp(1, MAX_ACCEPTS);
        let wanted = wanted.max(self.accepts.len() + std::mem::take(&mut self.failed));
        while self.accepts.len() < wanted {
            self.start_accept(cx);
        }
        Poll::Pending
    }

    /// Asks for no more. Connections that are already waiting still come out.
    pub fn stop(&mut self) {
        if !std::mem::replace(&mut self.is_stopping, true) {
            self.accepts.iter().for_each(Operation::cancel);
        }
    }

    fn start_accept(&mut self, cx: &mut Context<'_>) {
        let mut accept = Operation::accept(Arc::clone(&self.fd));
        // It cannot be ready before the turn ends; this only leaves the waker.
        let _ = accept.poll(cx);
        self.accepts.push_back(accept);
    }

    fn has_queue(&self) -> bool {
        let mut fds = [PollFd::new(&self.fd, PollFlags::IN)];
        poll(&mut fds, Some(&Timespec::default())) == Ok(1)
    }

    fn take_finished(&mut self, cx: &mut Context<'_>) -> Option<io::Result<(Socket, SocketAddr)>> {
        let (index, result) = self.accepts.iter_mut().enumerate().find_map(|(index, accept)| {
            match accept.poll(cx) {
                Poll::Ready(result) => Some((index, result)),
                Poll::Pending => None,
            }
        })?;
        self.accepts.remove(index);
        let accepted = result.transpose()?;
        Some(accepted.map(|(fd, peer)| {
            let peer = peer.as_socket().unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
            (Socket::accepted(fd), SocketAddr::new(peer.ip().to_canonical(), peer.port()))
        }))
    }
}

/// Errors that say nothing about the listener.
const PASSING: [i32; 4] = [libc::ECANCELED, libc::EINTR, libc::EAGAIN, libc::ECONNABORTED];
const MAX_ACCEPTS: usize = 32;
/// A queue that outlasts this is being fed, and new arrivals wake the others.
const MAX_LAST_ACCEPTS: usize = 256;

//! Passes bytes from one socket to another without copying them.

use std::os::fd::AsFd;
use std::time::Duration;

use rustix::io::Errno;

use super::pipe::Pipe;
use super::{MAX_SPARE_QUEUES, Slot, SocketTable};
use crate::runtime::now;
use crate::runtime::outgoing::Outgoing;

impl SocketTable {
    /// As [`Socket::plan_splice`](crate::runtime::Socket::plan_splice).
    pub(in crate::runtime) fn plan_splice(&mut self, from: u32, to: u32, size: u64) {
        let pays = self.can_splice
            && now() >= self.no_pipe_until
            && size >= LEAST_SPLICE
            && (size >= LEAST_PACED_SPLICE || !self.slot(to).is_paced());
        self.slot(from).incoming.set_spliced(pays);
    }

    /// As [`Socket::splice`](crate::runtime::Socket::splice).
    #[inline]
    pub(in crate::runtime) fn splice(&mut self, from: u32, to: u32, wanted: u64) -> usize {
        if let Some(most) = self.slot(from).incoming.offer_splice(wanted)
            && self.slot(to).takes_splice()
            && let Some(mut pipe) = self.take_pipe()
        {
            let count = self.cross(&mut pipe, from, to, most);
            // One connection's bytes must never reach another.
            if pipe.is_empty() {
                self.spare_pipe.give(pipe, 1);
            }
            if let Some(count) = count {
                self.slot(from).incoming.spliced(count, wanted);
                return count;
            }
        }
        0
    }

    fn take_pipe(&mut self) -> Option<Pipe> {
        let refused = |_: &_| self.no_pipe_until = now() + PIPE_RETRY;
        self.spare_pipe.take().or_else(|| Pipe::new().inspect_err(refused).ok())
    }

    /// `None` leaves an ordinary receive to find out why nothing came.
    fn cross(&mut self, pipe: &mut Pipe, from: u32, to: u32, most: usize) -> Option<usize> {
        let (source, sink) = self.slots.get2_mut(from as usize, to as usize)?;
        source.unblock().and_then(|()| sink.unblock()).ok()?;
        let filled = pipe.fill(source.fd(), most);
        if let Some(code) = filled.err().and_then(socket_error) {
            source.incoming.fail(code);
        }
        let count = filled.ok().filter(|&count| count > 0)?;
        (source.last_progress, sink.last_progress) = (now(), now());

        let mut sent = sink.outgoing.as_mut().map_or(Ok(()), |it| it.send_ahead(sink.fd.as_fd()));
        if sent.is_ok() && sink.queued() == 0 {
            if let Some(emptied) = sink.outgoing.take() {
                self.spare_queues.give(emptied, MAX_SPARE_QUEUES);
            }
            sent = pipe.pour(sink.fd());
        }
        let rest = pipe.empty();
        let lost = rest.as_ref().err().map(|error| error.raw_os_error() as u16);
        if let Some(code) = sent.err().and_then(socket_error).or(lost) {
            (sink.send_error, sink.outgoing) = (Some(code), None);
        }
        self.send(to, rest.unwrap_or_default());
        Some(count)
    }
}

impl Slot {
    fn takes_splice(&self) -> bool {
        let is_behind = |queue: &Outgoing| queue.is_sending() || queue.len() > MAX_SENT_AHEAD;
        self.send_error.is_none() && !self.outgoing.as_deref().is_some_and(is_behind)
    }

    fn is_paced(&mut self) -> bool {
        *self.is_paced.get_or_insert_with(|| {
            rustix::net::sockopt::tcp_congestion(&self.fd).is_ok_and(|name| name.starts_with("bbr"))
        })
    }

    /// A splice has no flag that keeps it from waiting for a socket.
    fn unblock(&mut self) -> rustix::io::Result<()> {
        if self.is_blocking {
            rustix::io::ioctl_fionbio(&self.fd, true)?;
            self.is_blocking = false;
        }
        Ok(())
    }
}

/// The kernel tells of a connection's failure only once. Other errors are the call's own.
fn socket_error(error: Errno) -> Option<u16> {
    let own = [Errno::AGAIN, Errno::INTR, Errno::INVAL, Errno::NOMEM, Errno::NOSYS, Errno::PERM];
    (!own.contains(&error)).then_some(error.raw_os_error() as u16)
}

const PIPE_RETRY: Duration = Duration::from_secs(5);
/// Below this, a copy costs no more.
const LEAST_SPLICE: u64 = 64 << 10;
/// A splice outruns BBR's pacing, whose timers then cost more than the copies of a shorter body.
const LEAST_PACED_SPLICE: u64 = 4 << 20;
/// A head and the start of its body. A longer queue shows a reader that has no room.
const MAX_SENT_AHEAD: usize = 32 << 10;

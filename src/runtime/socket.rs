//! A connected socket on the ring.

use std::future::poll_fn;
use std::io;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use socket2::{SockAddr, SockRef, TcpKeepalive, Type};

use super::Buffer;
use super::driver::with_driver;
use super::operation::Operation;
use super::socket_table::Slot;
use crate::time::Time;

/// Receives only when asked to, which is what pushes back on a fast sender. Writes never wait:
/// they queue, and all that one turn queued leaves in one send. Dropping it closes it, with a
/// reset if anything is still queued.
pub struct Socket {
    index: u32,
    not_send: PhantomData<*const ()>,
}

impl Socket {
    pub async fn connect(address: SockAddr) -> io::Result<Self> {
        let socket = socket2::Socket::new(address.domain(), Type::STREAM, None)?;
        if !address.is_unix() {
            Self::tune(&socket)?;
        }
        let fd = Arc::new(OwnedFd::from(socket));
        let mut connect = Operation::connect(Arc::clone(&fd), address);
        poll_fn(|cx| connect.poll(cx)).await?;
        Arc::into_inner(fd).map(Self::adopt).ok_or_else(|| io::ErrorKind::ResourceBusy.into())
    }

    /// Sets our options on a TCP socket. Accepted sockets inherit them from their listener.
    pub fn tune(socket: &socket2::Socket) -> io::Result<()> {
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_TIME))
    }

    /// Takes over a connected socket in blocking mode.
    pub fn adopt(fd: OwnedFd) -> Self {
        Self::new(fd, false)
    }

    pub(super) fn accepted(fd: OwnedFd) -> Self {
        Self::new(fd, true)
    }

    /// Gives up the descriptor, for another shard to adopt. Fails unless nothing is queued, and
    /// the last receive was ready.
    pub fn detach(self) -> Result<OwnedFd, Self> {
        let socket = ManuallyDrop::new(self);
        with_driver(|driver| driver.sockets.detach(socket.index))
            .ok_or_else(|| ManuallyDrop::into_inner(socket))
    }

    /// The next bytes; an empty buffer at the end of input.
    #[inline]
    pub fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Buffer>> {
        with_driver(|it| it.sockets.poll_receive(self.index, Some(cx.waker()), &mut it.ring))
    }

    /// Keeps a receive in flight that wakes nobody. False if there is news already.
    #[inline]
    pub fn watch(&mut self) -> bool {
        with_driver(|it| it.sockets.poll_receive(self.index, None, &mut it.ring).is_pending())
    }

    /// Whether bytes, the end of input or an error are waiting to be taken.
    #[inline]
    pub fn has_news(&self) -> bool {
        self.with_slot(|slot| slot.incoming.has_news())
    }

    /// When bytes last came, went or began to wait for sending, or input ended.
    #[inline]
    pub fn last_progress(&self) -> Time {
        self.with_slot(|slot| slot.last_progress)
    }

    #[inline]
    pub fn gauge(&self) -> Gauge {
        Gauge { index: self.index, not_send: PhantomData }
    }

    #[inline]
    pub fn send(&mut self, buffer: Buffer) {
        with_driver(|driver| driver.sockets.send(self.index, buffer));
    }

    /// Queues what `write` adds to the buffer, which may hold earlier bytes that it must leave.
    #[inline]
    pub fn write<T>(&mut self, write: impl FnOnce(&mut Buffer) -> T) -> T {
        let mut buffer = with_driver(|driver| driver.sockets.take_open_end(self.index));
        let result = write(&mut buffer);
        self.send(buffer);
        result
    }

    /// Says that about `size` bytes are bound for `sink`. If splicing pays for those, all but the
    /// start of a large message is left in the kernel, until one is read in the ordinary way.
    pub fn plan_splice(&mut self, sink: &Self, size: u64) {
        with_driver(|driver| driver.sockets.plan_splice(self.index, sink.index, size));
    }

    /// Passes up to `wanted` of the next bytes to `sink` without copying them, if that was planned
    /// and some are there, and says how many. They follow what `sink` has queued; any that it has
    /// no room for join the queue. Whatever the count, a receive comes next, and waits for more.
    #[inline]
    pub fn splice(&mut self, sink: &mut Self, wanted: u64) -> usize {
        with_driver(|driver| driver.sockets.splice(self.index, sink.index, wanted))
    }

    /// The bytes that the kernel has not yet taken.
    #[inline]
    pub fn queued(&self) -> usize {
        self.with_slot(|slot| slot.queued())
    }

    /// Ready when fewer than `limit` bytes are queued, or sending has failed.
    #[inline]
    pub fn poll_queued_below(
        &mut self,
        limit: usize,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        self.with_slot(|slot| slot.poll_queued_below(limit, cx))
    }

    /// Keeps reads in the smallest buffers, or lets them grow again.
    pub fn set_frugal(&mut self, is_frugal: bool) {
        self.with_slot(|slot| slot.incoming.is_frugal = is_frugal);
    }

    /// Promises a close or a shutdown as soon as the queue is empty, so that the FIN can share a
    /// packet with the last bytes.
    pub fn expect_close(&mut self) {
        self.with_slot(|slot| slot.is_closing = true);
    }

    /// Sends a FIN now. The caller has waited for the queue to empty.
    pub fn shutdown(&mut self) -> io::Result<()> {
        self.with_slot(|slot| SockRef::from(&slot.fd()).shutdown(std::net::Shutdown::Write))
    }

    /// Makes the close a reset, by which the peer can tell that something is missing.
    pub fn reset_on_close(&mut self) {
        with_driver(|driver| driver.sockets.abort(self.index, &mut driver.ring));
    }

    pub fn local_address(&self) -> Option<SocketAddr> {
        self.with_slot(|slot| SockRef::from(&slot.fd()).local_addr().ok()?.as_socket())
    }

    fn new(fd: OwnedFd, bytes_are_likely: bool) -> Self {
        let index = with_driver(|driver| driver.sockets.add(fd, bytes_are_likely));
        Self { index, not_send: PhantomData }
    }

    #[inline]
    fn with_slot<T>(&self, action: impl FnOnce(&mut Slot) -> T) -> T {
        with_driver(|driver| action(driver.sockets.slot(self.index)))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        with_driver(|driver| driver.sockets.close(self.index, &mut driver.ring));
    }
}

/// A look at a socket that another task may own. It means nothing once that is dropped.
#[derive(Clone, Copy)]
pub struct Gauge {
    index: u32,
    not_send: PhantomData<*const ()>,
}

impl Gauge {
    /// When the peer last took bytes, if more wait in our queue. The kernel has to be asked, as it
    /// takes nothing from the queue until a third of its own megabytes has gone.
    pub fn last_drained(self) -> Option<Time> {
        with_driver(|driver| driver.sockets.last_drained(self.index))
    }

    /// The bytes that the kernel has taken and the peer has not.
    pub fn undelivered(self) -> usize {
        with_driver(|driver| driver.sockets.undelivered(self.index))
    }
}

/// Finds a peer that vanished, and keeps a NAT from forgetting a quiet tunnel.
const KEEPALIVE_TIME: Duration = Duration::from_secs(60);

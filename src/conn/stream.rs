//! A byte stream over a socket, with or without TLS.

use std::future::poll_fn;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll, ready};

use super::Fault;
use super::tls::Session;
use crate::runtime::{self, Buffer, Line, Socket};

pub struct Stream {
    socket: Socket,
    /// Received, and not yet consumed by whoever reads the stream.
    pub input: Buffer,
    tls: Option<Box<Session>>,
}

impl Stream {
    pub fn new(socket: Socket) -> Self {
        Self { socket, input: Buffer::default(), tls: None }
    }

    /// Speaks TLS from here on; any `input` is the start of the handshake.
    pub async fn handshake(&mut self, connection: rustls::Connection) -> Result<(), Fault> {
        let line = match connection {
            rustls::Connection::Server(_) => Line::Clients,
            rustls::Connection::Client(_) => Line::Backends,
        };
        let tls = self.tls.insert(Box::new(Session::new(connection)));
        let mut received = std::mem::take(&mut self.input);
        let mut has_spoken = false;
        loop {
            // The hello is the costly step, and after it only a flight that holds certificates.
            if received.len() > if has_spoken { LIGHT_FLIGHT } else { 0 } {
                runtime::yield_to_others(line).await;
            }
            let result = tls.decrypt(&received, &mut self.input, &mut self.socket);
            has_spoken |= !received.is_empty() && self.socket.queued() > 0;
            if result.is_err() {
                // The alert says why.
                poll_fn(|cx| self.socket.poll_queued_below(1, cx)).await?;
            }
            result?;
            if !tls.connection().is_handshaking() {
                return Ok(());
            }
            drop(received);
            received = poll_fn(|cx| self.socket.poll_receive(cx)).await?;
            if received.is_empty() {
                return Err(Fault::Closed);
            }
        }
    }

    pub fn tls(&self) -> Option<&rustls::Connection> {
        self.tls.as_ref().map(|tls| tls.connection())
    }

    #[inline]
    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    #[inline]
    pub fn socket_mut(&mut self) -> &mut Socket {
        &mut self.socket
    }

    /// The socket, if what crosses it is the stream's own bytes.
    #[inline]
    pub fn plain_socket(&mut self) -> Option<&mut Socket> {
        self.tls.is_none().then_some(&mut self.socket)
    }

    /// Adds at least a byte to `input`, or gives `false` at a clean end. TLS that ends with no
    /// close_notify is [`Fault::Closed`].
    #[inline]
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, Fault>> {
        if let Some(tls) = &mut self.tls {
            return tls.poll_fill(&mut self.input, &mut self.socket, cx);
        }
        let received = ready!(self.socket.poll_receive(cx))?;
        let has_more = !received.is_empty();
        self.input.append(received);
        Poll::Ready(Ok(has_more))
    }

    /// Keeps a receive in flight that wakes nobody. False if there is news already.
    #[inline]
    pub fn watch(&mut self) -> bool {
        !self.tls.as_ref().is_some_and(|tls| tls.has_ended()) && self.socket.watch()
    }

    /// Queues what `write` adds to the buffer, which may hold earlier bytes that it must leave.
    #[inline]
    pub fn write<T>(&mut self, write: impl FnOnce(&mut Buffer) -> T) -> T {
        match &mut self.tls {
            None => self.socket.write(write),
            Some(tls) => write(&mut tls.plaintext),
        }
    }

    /// Queues a buffer, with no copy if it is large and there is no TLS.
    #[inline]
    pub fn send(&mut self, buffer: Buffer) {
        match &mut self.tls {
            None => self.socket.send(buffer),
            Some(tls) => tls.send(buffer, &mut self.socket),
        }
    }

    /// Ends the TLS record that is being gathered, so that it leaves with this turn.
    #[inline]
    pub fn flush(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.flush(&mut self.socket);
        }
    }

    /// Ready when little enough is queued to take on more.
    #[inline]
    pub fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        self.socket.poll_queued_below(Buffer::SIZES[0], cx).map_err(Fault::from)
    }

    /// Sends all that is queued, to be followed at once by a drop or by
    /// [`poll_shutdown`](Self::poll_shutdown).
    pub fn poll_drain(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        if let Some(tls) = &mut self.tls {
            tls.close(&mut self.socket);
        }
        self.socket.expect_close();
        self.socket.poll_queued_below(1, cx).map_err(Fault::from)
    }

    /// Ends our direction once all is sent, and leaves the other open.
    pub fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        ready!(self.poll_drain(cx))?;
        Poll::Ready(Ok(self.socket.shutdown()?))
    }

    /// Packs it up for another shard, which works only while the kernel has nothing of it in hand.
    pub fn into_parcel(self) -> Result<Parcel, Self> {
        let Self { socket, input, tls } = self;
        match socket.detach() {
            Ok(fd) => Ok(Parcel {
                fd,
                input: input.to_vec(),
                tls: tls.map(|tls| Box::new(tls.into_connection())),
            }),
            Err(socket) => Err(Self { socket, input, tls }),
        }
    }
}

/// A stream on its way between shards.
pub struct Parcel {
    fd: OwnedFd,
    input: Vec<u8>,
    tls: Option<Box<rustls::Connection>>,
}

impl Parcel {
    pub fn open(self) -> Stream {
        let tls = self.tls.map(|connection| Box::new(Session::new(*connection)));
        Stream { socket: Socket::adopt(self.fd), input: Buffer::copy_of(&self.input), tls }
    }
}

const LIGHT_FLIGHT: usize = 512;

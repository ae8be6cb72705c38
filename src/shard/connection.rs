//! A client's connection up to its first request: the cap, the PROXY header and TLS.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use rustls::{HandshakeKind, ServerConnection};

use super::http1;
use super::spread::Spread;
use crate::config::ListenerProtocol;
use crate::conn::proxy_header::{self, Addresses};
use crate::conn::tls::ALPN_HTTP2;
use crate::conn::{Fault, Stream};
use crate::metrics::{Close, Counter};
use crate::proxy::room::{self, unless_displaced};
use crate::proxy::{self, Client, Entrance, ShardContext};
use crate::runtime::{self, Recycled, Socket, now, until};

pub(super) fn start(
    socket: Socket,
    peer: SocketAddr,
    bound: SocketAddr,
    entrance: Rc<Entrance>,
    spread: &'static Spread,
) {
    let (routing, index) = entrance.routing();
    let (plan, listener) = (&routing.plan, &routing.plan.config.listeners[index]);
    let seat =
        listener.max_connections.map(|cap| Seat::take(&plan.listeners[index].open, cap.get()));
    let is_capped = matches!(seat, Some(None));
    let mut tally = Tally::new(entrance.context, Counter::ConnectionsAccepted, seat.flatten());
    if is_capped || !room::admits_socket(plan.max_sockets()) {
        return tally.end(Close::ConnectionLimit);
    }

    let asks_kernel = plan.sends_proxy_headers && bound.ip().is_unspecified();
    let destination = asks_kernel.then(|| socket.local_address()).flatten().unwrap_or(bound);
    let has_opening = listener.proxy_protocol || listener.tls.is_some();
    let protocol = listener.protocol;
    let addresses = Addresses { source: peer, destination };
    let connection = Connection {
        stream: Stream::new(socket),
        client: Client { entrance, addresses, is_tls: false, server_name: None },
        tally,
    };
    // Each stage is a task of its own, so that an idle connection is only as large as its stage.
    if !has_opening {
        return connection.serve(protocol, spread);
    }
    runtime::spawn(async move {
        let mut connection = connection;
        let opened = unless_displaced(Recycled::new(connection.open())).await;
        match opened.unwrap_or(Err(Close::ConnectionLimit)) {
            Ok(Opened::Ready) => connection.serve(protocol, spread),
            Ok(Opened::NotTls) => Recycled::new(connection.refuse_plain_text()).await,
            Err(reason) => connection.tally.end(reason),
        }
    });
}

pub(super) struct Connection {
    pub(super) stream: Stream,
    pub(super) client: Client,
    pub(super) tally: Tally,
}

impl Connection {
    fn serve(mut self, protocol: ListenerProtocol, spread: &'static Spread) {
        let alpn = self.stream.tls().and_then(|tls| tls.alpn_protocol());
        match protocol {
            ListenerProtocol::Http if alpn == Some(ALPN_HTTP2) => {
                runtime::spawn(spread.place(self))
            }
            ListenerProtocol::Http => runtime::spawn(http1::serve(self, spread)),
            ListenerProtocol::Tcp => runtime::spawn(async move {
                let reason = proxy::serve_tcp(&self.client, &mut self.stream).await;
                self.tally.end(reason);
            }),
        }
    }

    async fn open(&mut self) -> Result<Opened, Close> {
        let (routing, index) = self.client.entrance.routing();
        let listener = &routing.plan.config.listeners[index];
        let deadline = now().after(listener.head_timeout.get());
        let explain = |fault, otherwise| match fault {
            Fault::Closed | Fault::Reset => Close::ClientClosed,
            _ => otherwise,
        };
        if listener.proxy_protocol {
            let header = until(deadline, proxy_header::read(&mut self.stream))
                .await
                .ok_or(Close::ProxyHeaderTimeout)?
                .map_err(|fault| explain(fault, Close::ProxyHeaderInvalid))?;
            self.client.addresses = header.unwrap_or(self.client.addresses);
        }
        let Some(tls) = &routing.plan.listeners[index].tls else { return Ok(Opened::Ready) };
        if listener.protocol == ListenerProtocol::Http {
            if self.stream.input.is_empty() {
                until(deadline, poll_fn(|cx| self.stream.poll_fill(cx)))
                    .await
                    .ok_or(Close::TlsTimeout)?
                    .or(Err(Close::ClientClosed))?;
            }
            // A method begins with a capital, and no TLS record does.
            if self.stream.input.first().is_some_and(u8::is_ascii_uppercase) {
                return Ok(Opened::NotTls);
            }
        }
        let session =
            ServerConnection::new(Arc::clone(&tls.config)).or(Err(Close::TlsFailed))?.into();
        until(deadline, Recycled::new(self.stream.handshake(session)))
            .await
            .ok_or(Close::TlsTimeout)?
            .map_err(|fault| explain(fault, Close::TlsFailed))?;
        if let Some(rustls::Connection::Server(session)) = self.stream.tls() {
            let context = self.client.entrance.context;
            let is_resumed = session.handshake_kind() == Some(HandshakeKind::Resumed);
            context.count(Counter::TlsHandshakes, 1);
            context.count(Counter::TlsResumptions, is_resumed.into());
            self.client.is_tls = true;
            self.client.server_name = session.server_name().map(Box::from);
        }
        Ok(Opened::Ready)
    }
}

enum Opened {
    Ready,
    NotTls,
}

/// Counts a connection as open, and its reason once it ends, even if that is a panic.
pub(super) struct Tally {
    context: &'static ShardContext,
    seat: Option<Seat>,
    /// `None` if another shard takes the connection over.
    reason: Option<Close>,
}

impl Tally {
    pub(super) fn take_over(context: &'static ShardContext, seat: Option<Seat>) -> Self {
        Self::new(context, Counter::ConnectionsTakenOver, seat)
    }

    pub(super) fn hand_over(mut self) -> Option<Seat> {
        self.reason = None;
        self.seat.take()
    }

    pub(super) fn end(&mut self, reason: Close) {
        self.reason = Some(reason);
    }

    fn new(context: &'static ShardContext, origin: Counter, seat: Option<Seat>) -> Self {
        context.count(origin, 1);
        context.open_connections.update(|open| open + 1);
        Self { context, seat, reason: Some(Close::Panic) }
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        match self.reason {
            Some(reason) => self.context.recorder.borrow_mut().closed(reason),
            None => self.context.count(Counter::ConnectionsHandedOver, 1),
        }
        self.context.open_connections.update(|open| open - 1);
    }
}

/// A place under a listener's `max_connections`.
pub(super) struct Seat(Arc<AtomicU32>);

impl Seat {
    fn take(open: &Arc<AtomicU32>, cap: u32) -> Option<Self> {
        let one_more = |open: u32| (open < cap).then_some(open + 1);
        open.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).ok()?;
        Some(Self(Arc::clone(open)))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

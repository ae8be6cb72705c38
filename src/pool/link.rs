//! The backend's end of one exchange, whatever the backend speaks.

use std::rc::Rc;
use std::task::{Context, Poll};

use super::Host;
use super::capacity::Permit;
use crate::conn::{Fault, Piece, Side, Spliced, h1, h2};
use crate::http::{Request, Response};
use crate::runtime::Socket;
use crate::time::Time;

/// Dropping it closes the connection, or cancels the stream.
pub struct Link(Kind);

enum Kind {
    Http1 { client: h1::Client, permit: Permit, host: Rc<Host> },
    Http2(h2::Client),
}

macro_rules! on_client {
    ($kind:expr, $client:ident => $action:expr) => {
        match $kind {
            Kind::Http1 { client: $client, .. } => $action,
            Kind::Http2($client) => $action,
        }
    };
}

impl Link {
    #[inline]
    pub(super) fn http1(client: h1::Client, permit: Permit, host: Rc<Host>) -> Self {
        Self(Kind::Http1 { client, permit, host })
    }

    #[inline]
    pub(super) fn http2(client: h2::Client) -> Self {
        Self(Kind::Http2(client))
    }

    #[inline]
    pub fn send_head(&mut self, request: &Request) {
        on_client!(&mut self.0, client => client.send_head(request));
    }

    /// Reads the next head, interim or final.
    #[inline]
    pub fn poll_head(
        &mut self,
        response: &mut Response,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Fault>> {
        on_client!(&mut self.0, client => client.poll_head(response, cx))
    }

    /// Ready once dropping it would lose nothing that was queued.
    #[inline]
    pub fn poll_sent(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match &mut self.0 {
            Kind::Http1 { client, .. } => client.poll_sent(cx),
            Kind::Http2(_) => Poll::Ready(()),
        }
    }

    /// Gives the connection back to the pool, if the exchange has left it fit for another.
    #[inline]
    pub fn release(self) {
        match self.0 {
            Kind::Http1 { client, permit, host } => {
                if let Some((stream, stated_timeout)) = client.into_reusable() {
                    host.park(stream, permit, stated_timeout);
                }
            }
            Kind::Http2(_) => {}
        }
    }
}

impl Side for Link {
    #[inline]
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece, Fault>> {
        on_client!(&mut self.0, client => client.poll_piece(cx))
    }

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        on_client!(&mut self.0, client => client.poll_ready(cx))
    }

    #[inline]
    fn send(&mut self, piece: Piece) {
        on_client!(&mut self.0, client => client.send(piece));
    }

    #[inline]
    fn splice_sink(&mut self) -> Option<&mut Socket> {
        on_client!(&mut self.0, client => client.splice_sink())
    }

    #[inline]
    fn splice(&mut self, sink: &mut Socket, most: u64) -> Option<Spliced> {
        on_client!(&mut self.0, client => client.splice(sink, most))
    }

    #[inline]
    fn flush(&mut self) {
        on_client!(&mut self.0, client => client.flush());
    }

    #[inline]
    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        on_client!(&mut self.0, client => client.poll_end(cx))
    }

    fn buffered(&self) -> usize {
        on_client!(&self.0, client => client.buffered())
    }

    #[inline]
    fn last_progress(&self) -> Time {
        on_client!(&self.0, client => client.last_progress())
    }

    fn set_frugal(&mut self, is_frugal: bool) {
        on_client!(&mut self.0, client => client.set_frugal(is_frugal));
    }

    fn abort(&mut self) {
        on_client!(&mut self.0, client => client.abort());
    }
}

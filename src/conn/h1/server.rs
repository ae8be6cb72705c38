//! One HTTP/1.1 exchange with a client.

use std::cell::Cell;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::wire::{Output, Wire};
use crate::conn::side::side_by_field;
use crate::conn::{Downstream, Fault, Side, Stream};
use crate::http::h1::{BodyDecoder, HeadParser, Persistence, write_response};
use crate::http::{BodySize, HeadLimits, Method, Name, Request, Response, Version};
use crate::runtime::{Buffer, Gauge, Timer, now};
use crate::time::Time;

pub struct Server<'a> {
    wire: Wire<&'a mut Stream>,
    parser: HeadParser,
    settings: ServerSettings<'a>,
    method: Method,
    is_http10: bool,
    /// The client sent `Expect`, and has had no 100, so its body may never come.
    is_holding_body: bool,
    /// The client has said that this request is its last.
    is_last_request: bool,
    /// False until a head has been read, too.
    may_persist: bool,
    /// When to start watching for a close, if not at once.
    watch_from: Option<(Time, Timer)>,
    response: Option<Sent>,
}

#[derive(Clone, Copy)]
pub struct ServerSettings<'a> {
    pub limits: HeadLimits,
    /// Whether a client that has sent its FIN may still be waiting for the response.
    pub allows_half_close: bool,
    /// Read when the response head is written.
    pub is_closing: &'a Cell<bool>,
}

/// What becomes of the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum After {
    /// Skip what is left of the request's body, and read the next request.
    Continue,
    /// Send what is queued, and close.
    Close,
    /// As `Close`, but read on for a while: unread bytes would turn the close into a reset, which
    /// can wipe the response.
    Linger,
    /// Send what is queued and reset, since a close would pass for the end of the body.
    Reset,
}

impl<'a> Server<'a> {
    #[inline]
    pub fn new(stream: &'a mut Stream, settings: ServerSettings<'a>) -> Self {
        Self {
            wire: Wire::new(stream, settings.limits),
            parser: HeadParser::default(),
            settings,
            method: Method::default(),
            is_http10: false,
            is_holding_body: false,
            is_last_request: false,
            may_persist: false,
            watch_from: None,
            response: None,
        }
    }

    #[inline]
    pub fn poll_request(
        &mut self,
        request: &mut Request,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Fault>> {
        let stream = self.wire.stream();
        let head = loop {
            if let Some(head) = self.parser.request(&stream.input, self.settings.limits, request)? {
                break head;
            }
            if !ready!(stream.poll_fill(cx))? {
                return Poll::Ready(Err(Fault::Closed));
            }
        };
        stream.input.consume(head.len);
        self.is_holding_body = request.fields.contains(Name::Expect) && stream.input.is_empty();
        self.method = request.method();
        self.is_http10 = request.version == Version::Http10;
        self.is_last_request = !head.keep_alive;
        self.wire.decoder = BodyDecoder::new(request.body, head.chunked);
        if self.is_last_request {
            self.watch_from = Some((now() + UNWATCHED, Timer::new()));
        }
        // What a client sends ahead for a tunnel that does not open must not be read as a request.
        self.may_persist = request.method() != Method::Connect
            && (!request.upgrade || self.wire.stream().input.is_empty());
        Poll::Ready(Ok(()))
    }

    #[inline]
    pub fn after(&mut self) -> After {
        let is_whole = self.wire.output == Output::Idle;
        let is_read = self.wire.decoder.is_done();
        match self.response {
            Some(Sent::Tunnel) if self.wire.output == Output::Aborted => After::Reset,
            None | Some(Sent::Tunnel) => After::Close,
            Some(Sent::EndingAtClose) if !is_whole => After::Reset,
            Some(Sent::Persisting) if is_whole && self.can_skip_body() => After::Continue,
            _ if self.is_last_request && is_read && self.wire.stream().input.is_empty() => {
                After::Close
            }
            _ => After::Linger,
        }
    }

    /// Reads and drops the rest of the request's body.
    #[inline]
    pub fn poll_skip_body(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        while !self.wire.decoder.is_done() {
            ready!(self.wire.poll_piece(cx))?;
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn can_skip_body(&self) -> bool {
        self.wire.decoder.remaining().is_some_and(|left| left <= MAX_SKIPPED_BYTES)
    }

    #[inline]
    fn persists(&self, response: &Response) -> bool {
        // A success may come early in a duplex exchange, whose upload then runs to its end.
        let request_will_end = self.wire.decoder.is_done()
            || !self.is_holding_body && (response.status < 300 || self.can_skip_body());
        request_will_end
            && self.may_persist
            && !self.is_last_request
            && !self.settings.is_closing.get()
    }
}

impl Downstream for Server<'_> {
    #[inline]
    fn send_head(&mut self, response: &Response) {
        if response.is_interim() {
            self.is_holding_body &= response.status != 100;
            if !self.is_http10 {
                self.wire.stream().write(|out| {
                    write_response(response, self.method, false, Persistence::Implied, out)
                });
            }
            return;
        }
        let (sent, output) = match response.body {
            _ if response.status == 101 => (Sent::Tunnel, Output::Tunnel),
            BodySize::Unknown if self.is_http10 => (Sent::EndingAtClose, Output::Plain),
            body => (
                if self.persists(response) { Sent::Persisting } else { Sent::Closing },
                match body {
                    BodySize::None => Output::Idle,
                    BodySize::Known(_) => Output::Plain,
                    BodySize::Unknown => Output::Chunked,
                },
            ),
        };
        let persistence = match sent {
            Sent::Persisting if self.is_http10 => Persistence::KeepAlive,
            Sent::Persisting => Persistence::Implied,
            _ => Persistence::Close,
        };
        let chunked = output == Output::Chunked;
        self.wire
            .stream()
            .write(|out| write_response(response, self.method, chunked, persistence, out));
        self.response = Some(sent);
        self.wire.output = output;
        if sent == Sent::Tunnel {
            self.wire.become_tunnel();
        }
    }

    /// The receive that watches for a close is also the one that reads the next request.
    #[inline]
    fn poll_gone(&mut self, cx: &mut Context<'_>) -> Poll<Fault> {
        if let Some((start, timer)) = &mut self.watch_from {
            ready!(timer.poll_until(*start, cx));
        }
        let stream = self.wire.stream();
        while stream.input.len() < Buffer::SIZES[0] {
            match ready!(stream.poll_fill(cx)) {
                Ok(true) => {}
                Ok(false) | Err(Fault::Closed) if self.settings.allows_half_close => break,
                Ok(false) => return Poll::Ready(Fault::Closed),
                Err(fault) => return Poll::Ready(fault),
            }
        }
        Poll::Pending
    }

    fn gauge(&mut self) -> Gauge {
        self.wire.stream().socket().gauge()
    }
}

side_by_field!(Server<'_>, wire);

/// What the response head told the client about the connection.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sent {
    Persisting,
    Closing,
    EndingAtClose,
    Tunnel,
}

/// Reading this much of an unwanted body costs less than a new connection.
const MAX_SKIPPED_BYTES: u64 = 64 << 10;
/// After a connection's last request, a receive would only have to be cancelled; so a quick
/// exchange goes without one.
const UNWATCHED: Duration = Duration::from_millis(20);

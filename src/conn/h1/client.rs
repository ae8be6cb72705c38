//! One HTTP/1.1 exchange with a backend.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::wire::{Output, Wire};
use crate::conn::side::side_by_field;
use crate::conn::{Fault, Stream};
use crate::http::h1::{BodyDecoder, HeadParser, write_request};
use crate::http::{BodySize, HeadLimits, Method, Request, Response};

pub struct Client {
    wire: Wire<Stream>,
    parser: HeadParser,
    method: Method,
    /// The stream served before, and has brought nothing since.
    may_be_stale: bool,
    /// Set by the final head.
    keep_alive: bool,
    idle_timeout: Option<Duration>,
}

impl Client {
    #[inline]
    pub fn new(stream: Stream, limits: HeadLimits, is_reused: bool) -> Self {
        Self {
            wire: Wire::new(stream, limits),
            parser: HeadParser::default(),
            method: Method::Get,
            may_be_stale: is_reused,
            keep_alive: false,
            idle_timeout: None,
        }
    }

    /// A connection that carries no HTTP at all.
    pub fn tunnel(stream: Stream) -> Self {
        let mut client = Self::new(stream, HeadLimits::default(), false);
        client.wire.become_tunnel();
        client
    }

    #[inline]
    pub fn send_head(&mut self, request: &Request) {
        self.wire.stream().write(|out| write_request(request, out));
        self.method = request.method();
        self.wire.output = match request.body {
            BodySize::None => Output::Idle,
            BodySize::Known(_) => Output::Plain,
            BodySize::Unknown => Output::Chunked,
        };
    }

    /// Reads the next head, interim or final. After a 101, pieces are the bytes of a tunnel.
    #[inline]
    pub fn poll_head(
        &mut self,
        response: &mut Response,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Fault>> {
        let limits = self.wire.limits;
        let stream = self.wire.stream();
        let head = loop {
            if !stream.input.is_empty() {
                self.may_be_stale = false;
                if let Some(head) =
                    self.parser.response(&stream.input, limits, self.method, response)?
                {
                    break head;
                }
            }
            match ready!(stream.poll_fill(cx)) {
                Ok(true) => {}
                _ if self.may_be_stale => return Poll::Ready(Err(Fault::Stale)),
                Ok(false) => return Poll::Ready(Err(Fault::Closed)),
                Err(fault) => return Poll::Ready(Err(fault)),
            }
        };
        stream.input.consume(head.len);
        match response.status {
            101 => self.wire.become_tunnel(),
            ..200 => {}
            _ => {
                self.wire.decoder = BodyDecoder::new(response.body, head.chunked);
                (self.keep_alive, self.idle_timeout) = (head.keep_alive, head.idle_timeout);
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Ready once the kernel has all that was queued, or will take no more.
    #[inline]
    pub fn poll_sent(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.wire.stream().socket_mut().poll_queued_below(1, cx).map(drop)
    }

    /// The stream if it can serve again, with how long the backend says that it will keep it.
    #[inline]
    pub fn into_reusable(mut self) -> Option<(Stream, Option<Duration>)> {
        // A response that nobody wanted, before a retry, is usually here in full.
        if self.keep_alive && !self.wire.decoder.is_done() {
            self.wire.take_piece().ok()?;
        }
        let has_ended = self.wire.decoder.is_done() && self.wire.output == Output::Idle;
        let stream = self.wire.into_stream();
        (self.keep_alive && has_ended && stream.input.is_empty())
            .then_some((stream, self.idle_timeout))
    }
}

side_by_field!(Client, wire);

//! Bodies on a stream. Both roles use it, and a tunnel is a body that ends with the connection.

use std::borrow::BorrowMut;
use std::task::{Context, Poll, ready};

use crate::conn::{Fault, Piece, Side, Spliced, Stream};
use crate::http::h1::{BodyDecoder, write_chunk_size, write_last_chunk};
use crate::http::{BodySize, HeadLimits, Sink};
use crate::runtime::{Buffer, Socket};
use crate::time::Time;

/// Owns or borrows its stream.
pub struct Wire<S> {
    stream: S,
    pub(super) decoder: BodyDecoder,
    pub(super) output: Output,
    pub(super) limits: HeadLimits,
    /// The size of a read that no [`splice`](Side::splice) has weighed yet.
    last_read: usize,
}

/// How pieces are written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Output {
    /// Before the head, and after the last piece.
    Idle,
    Plain,
    Chunked,
    Tunnel,
    /// The tunnel's FIN has been sent.
    Shut,
    Aborted,
}

impl<S: BorrowMut<Stream>> Wire<S> {
    /// Bytes as they are, in both directions.
    pub fn tunnel(stream: S) -> Self {
        let mut wire = Self::new(stream, HeadLimits::default());
        wire.become_tunnel();
        wire
    }

    #[inline]
    pub(super) fn new(stream: S, limits: HeadLimits) -> Self {
        Self { stream, decoder: BodyDecoder::default(), output: Output::Idle, limits, last_read: 0 }
    }

    #[inline]
    pub(super) fn stream(&mut self) -> &mut Stream {
        self.stream.borrow_mut()
    }

    pub(super) fn into_stream(self) -> S {
        self.stream
    }

    pub(super) fn become_tunnel(&mut self) {
        self.decoder = BodyDecoder::new(BodySize::Unknown, false);
        self.output = Output::Tunnel;
    }

    #[inline]
    pub(super) fn is_tunnel(&self) -> bool {
        matches!(self.output, Output::Tunnel | Output::Shut)
    }

    /// The next piece, if the stream's input already holds one.
    #[inline]
    pub(super) fn take_piece(&mut self) -> Result<Option<Piece>, Fault> {
        let input = &mut self.stream.borrow_mut().input;
        let decoded = self.decoder.decode(input, self.limits)?;
        let is_last = self.decoder.is_done();
        if decoded.data.is_empty() && !is_last {
            input.consume(decoded.used);
            return Ok(None);
        }
        let mut data = input.split_to(decoded.used);
        data.truncate(decoded.data.end);
        data.consume(decoded.data.start);
        let trailers = if is_last { self.decoder.take_trailers(self.limits)? } else { None };
        Ok(Some(Piece { data, is_last, trailers: trailers.map(Into::into) }))
    }
}

impl<S: BorrowMut<Stream>> Side for Wire<S> {
    #[inline]
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece, Fault>> {
        loop {
            if let Some(piece) = self.take_piece()? {
                return Poll::Ready(Ok(piece));
            }
            let has_more = match ready!(self.stream().poll_fill(cx)) {
                // Many TLS peers end a tunnel with no close_notify.
                Err(Fault::Closed) if self.is_tunnel() => false,
                filled => filled?,
            };
            self.last_read = self.stream().input.len();
            if !has_more && !self.decoder.close() {
                return Poll::Ready(Err(Fault::Closed));
            }
        }
    }

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        self.stream().poll_ready(cx)
    }

    #[inline]
    fn send(&mut self, Piece { data, is_last, trailers }: Piece) {
        let stream = self.stream.borrow_mut();
        match self.output {
            Output::Plain | Output::Tunnel => stream.send(data),
            Output::Chunked => {
                if !data.is_empty() {
                    stream.write(|out| write_chunk_size(data.len(), out));
                    stream.send(data);
                    stream.write(|out| out.put(b"\r\n"));
                }
                if is_last {
                    stream.write(|out| write_last_chunk(trailers.as_deref(), out));
                }
            }
            Output::Idle | Output::Shut | Output::Aborted => return,
        }
        if is_last && self.output != Output::Tunnel {
            self.output = Output::Idle;
        }
    }

    #[inline]
    fn splice_sink(&mut self) -> Option<&mut Socket> {
        let is_bare = matches!(self.output, Output::Plain | Output::Tunnel);
        self.stream().plain_socket().filter(|_| is_bare)
    }

    #[inline]
    fn splice(&mut self, sink: &mut Socket, most: u64) -> Option<Spliced> {
        let left = self.decoder.remaining();
        let wanted = left.or(self.is_tunnel().then_some(u64::MAX))?.min(most);
        let in_hand = self.stream().input.len();
        let read = in_hand.max(std::mem::take(&mut self.last_read));
        let socket = self.stream().plain_socket()?;
        // A tunnel's messages have no stated size, so the size of a read stands in for it.
        let size = left.unwrap_or(read as u64 * READS_IN_A_MESSAGE);
        if read > 0 && size > Buffer::SIZES[0] as u64 {
            socket.plan_splice(sink, size);
        }
        if wanted == 0 || in_hand > 0 {
            return None;
        }
        let bytes = socket.splice(sink, wanted) as u64;
        if let Some(left) = left.filter(|_| bytes > 0) {
            self.decoder = BodyDecoder::new(BodySize::Known(left - bytes), false);
        }
        (bytes > 0).then_some(Spliced { bytes, is_all: left == Some(bytes) })
    }

    #[inline]
    fn flush(&mut self) {
        self.stream().flush();
    }

    #[inline]
    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        if self.output == Output::Tunnel {
            ready!(self.stream().poll_shutdown(cx))?;
            self.output = Output::Shut;
        }
        Poll::Ready(Ok(()))
    }

    fn buffered(&self) -> usize {
        let stream = self.stream.borrow();
        stream.input.len() + stream.socket().queued()
    }

    #[inline]
    fn last_progress(&self) -> Time {
        self.stream.borrow().socket().last_progress()
    }

    fn set_frugal(&mut self, is_frugal: bool) {
        self.stream().socket_mut().set_frugal(is_frugal);
    }

    fn abort(&mut self) {
        if self.is_tunnel() {
            self.stream().socket_mut().reset_on_close();
        }
        self.output = Output::Aborted;
    }
}

const READS_IN_A_MESSAGE: u64 = 4;

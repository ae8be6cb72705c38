//! The two ends of an exchange, as the one request path sees them whatever they speak.

use std::task::{Context, Poll};

use super::{Fault, Trailers};
use crate::http::Response;
use crate::runtime::{Buffer, Gauge, Socket};
use crate::time::Time;

/// A source of one body and a sink for the other. A message whose `body` is `BodySize::None` ends
/// with its head: no piece is asked for or sent. Dropping a side before both bodies have ended
/// tells its peer that the exchange failed.
pub trait Side {
    /// The next of what the peer sends. Asking is what lets the peer send more.
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece, Fault>>;

    /// Ready when little enough is queued that another piece may be sent.
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>>;

    /// Queues a piece of any size.
    fn send(&mut self, piece: Piece);

    /// The socket, if the body that is being sent crosses it with no framing or encryption.
    fn splice_sink(&mut self) -> Option<&mut Socket> {
        None
    }

    /// Passes up to `most` of what the peer sends straight to `sink`, where that saves a copy.
    fn splice(&mut self, _sink: &mut Socket, _most: u64) -> Option<Spliced> {
        None
    }

    /// Lets all that was queued leave at the end of this turn.
    fn flush(&mut self);

    /// Follows the last piece, until the end is certain to reach the peer with no more calls.
    fn poll_end(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        Poll::Ready(Ok(()))
    }

    /// The bytes held for this exchange, in both directions.
    fn buffered(&self) -> usize;

    /// When bytes of this exchange last came or went.
    fn last_progress(&self) -> Time;

    /// Asks it to hold as few bytes as it can.
    fn set_frugal(&mut self, _: bool) {}

    /// Makes sure that the peer cannot take what it has got for a whole message.
    fn abort(&mut self);
}

/// The client's end.
pub trait Downstream: Side {
    /// Queues an interim or the final head. After a 101, pieces are the bytes of a tunnel.
    fn send_head(&mut self, response: &Response);

    /// Ready once the client has given up on the exchange.
    fn poll_gone(&mut self, cx: &mut Context<'_>) -> Poll<Fault>;

    /// Of the client's connection.
    fn gauge(&mut self) -> Gauge;
}

/// Part of a body. Only the last may be empty.
#[derive(Debug, Default)]
pub struct Piece {
    pub data: Buffer,
    pub is_last: bool,
    /// Only with the last.
    pub trailers: Option<Trailers>,
}

impl Piece {
    pub fn last(data: Buffer) -> Self {
        Self { data, is_last: true, trailers: None }
    }
}

/// Part of a body that never left the kernel.
#[derive(Clone, Copy, Debug)]
pub struct Spliced {
    pub bytes: u64,
    /// Only an empty last [`Piece`] is left.
    pub is_all: bool,
}

/// Implements [`Side`] for a type by way of one of its fields.
macro_rules! side_by_field {
    ($type:ty, $field:ident) => {
        impl $crate::conn::Side for $type {
            #[inline]
            fn poll_piece(
                &mut self,
                cx: &mut Context<'_>,
            ) -> Poll<Result<$crate::conn::Piece, Fault>> {
                self.$field.poll_piece(cx)
            }

            #[inline]
            fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
                self.$field.poll_ready(cx)
            }

            #[inline]
            fn send(&mut self, piece: $crate::conn::Piece) {
                self.$field.send(piece);
            }

            #[inline]
            fn splice_sink(&mut self) -> Option<&mut $crate::runtime::Socket> {
                self.$field.splice_sink()
            }

            #[inline]
            fn splice(
                &mut self,
                sink: &mut $crate::runtime::Socket,
                most: u64,
            ) -> Option<$crate::conn::Spliced> {
                self.$field.splice(sink, most)
            }

            #[inline]
            fn flush(&mut self) {
                self.$field.flush();
            }

            #[inline]
            fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
                self.$field.poll_end(cx)
            }

            fn buffered(&self) -> usize {
                self.$field.buffered()
            }

            #[inline]
            fn last_progress(&self) -> $crate::time::Time {
                self.$field.last_progress()
            }

            fn set_frugal(&mut self, is_frugal: bool) {
                self.$field.set_frugal(is_frugal);
            }

            fn abort(&mut self) {
                self.$field.abort();
            }
        }
    };
}
pub(super) use side_by_field;

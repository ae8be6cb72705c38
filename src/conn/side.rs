//! The two ends of an exchange, as the one request path sees them whatever they speak.

use std::task::{Context, Poll};

use super::Fault;
use crate::http::{Fields, Response};
use crate::runtime::Buffer;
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
}

/// Part of a body. Only the last may be empty.
#[derive(Debug, Default)]
pub struct Piece {
    pub data: Buffer,
    pub is_last: bool,
    /// Only with the last.
    pub trailers: Option<Box<Fields>>,
}

impl Piece {
    pub fn last(data: Buffer) -> Self {
        Self { data, is_last: true, trailers: None }
    }
}

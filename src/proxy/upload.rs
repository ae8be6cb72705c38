//! The request's body, kept up to a cap while it streams so that another attempt can send it too.

use std::task::{Context, Poll, ready};

use super::Failure;
use super::relay::Source;
use crate::conn::{Piece, Side, Spliced};
use crate::http::{BodySize, Name, Request};
use crate::runtime::{Buffer, Socket};

pub(super) struct Upload {
    /// All that has come so far, until `is_lost`.
    kept: Piece,
    /// What came after `kept`, was too much to keep, and has not been sent.
    held: Option<Piece>,
    /// Some of the body is gone, so no other attempt can be made.
    is_lost: bool,
    is_whole: bool,
    /// The client has been sent a 100.
    pub(super) is_invited: bool,
    keep_up_to: usize,
    max_bytes: u64,
    pub(super) bytes: u64,
}

impl Upload {
    #[inline]
    pub(super) fn new(size: BodySize, keep_up_to: usize, max_bytes: u64) -> Self {
        let keep_up_to = match size {
            BodySize::Known(bytes) if bytes > keep_up_to as u64 => 0,
            _ => keep_up_to,
        };
        let is_whole = size == BodySize::None;
        Self {
            kept: Piece::default(),
            held: None,
            is_lost: false,
            is_whole,
            is_invited: false,
            keep_up_to,
            max_bytes,
            bytes: 0,
        }
    }

    /// The client's half of a tunnel.
    pub(super) fn endless() -> Self {
        Self { is_lost: true, ..Self::new(BodySize::Unknown, 0, u64::MAX) }
    }

    #[inline]
    pub(super) fn is_replayable(&self) -> bool {
        !self.is_lost
    }

    /// Whether the client has sent all of it.
    #[inline]
    pub(super) fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// Whether the client is still waiting to be asked for it.
    pub(super) fn is_held_back(&self, request: &Request) -> bool {
        self.bytes == 0 && !self.is_invited && request.fields.contains(Name::Expect)
    }

    /// Whether two attempts can send it at once.
    pub(super) fn is_kept_whole(&self) -> bool {
        self.is_whole && !self.is_lost && self.held.is_none()
    }

    pub(super) fn buffered(&self) -> usize {
        self.kept.data.len() + self.held.as_ref().map_or(0, |piece| piece.data.len())
    }

    /// Takes in what came with the head, so that a fault in it reaches no backend.
    #[inline]
    pub(super) fn prefetch(
        &mut self,
        client: &mut impl Side,
        cx: &mut Context<'_>,
    ) -> Result<(), Failure> {
        if !self.is_whole
            && let Poll::Ready(result) = self.poll_more(client, cx)
        {
            return result;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn from<'a>(&'a mut self, client: &'a mut impl Side) -> impl Source {
        Uploading { upload: self, client }
    }

    /// The piece for an attempt that has sent `offset` bytes.
    fn poll_piece(
        &mut self,
        offset: u64,
        client: &mut impl Side,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Piece, Failure>> {
        loop {
            let unsent = self.kept.data.get(offset as usize..).unwrap_or_default();
            let is_last = self.is_whole && self.held.is_none();
            if !unsent.is_empty() || is_last {
                let trailers = self.kept.trailers.clone().filter(|_| is_last);
                return Poll::Ready(Ok(Piece { data: Buffer::copy_of(unsent), is_last, trailers }));
            }
            if let Some(piece) = self.held.take() {
                self.is_lost = true;
                self.keep_up_to = 0;
                self.kept = Piece::default();
                return Poll::Ready(Ok(piece));
            }
            ready!(self.poll_more(client, cx))?;
        }
    }

    /// There will be no other attempt after the one that has sent `offset` bytes.
    #[inline]
    pub(super) fn stop_keeping(&mut self, offset: u64) {
        self.keep_up_to = 0;
        if offset >= self.kept.data.len() as u64 {
            self.kept.data = Buffer::default();
        }
    }

    fn poll_more(
        &mut self,
        client: &mut impl Side,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Failure>> {
        let piece = ready!(client.poll_piece(cx)).map_err(Failure::Client)?;
        self.bytes += piece.data.len() as u64;
        if self.bytes > self.max_bytes {
            return Poll::Ready(Err(Failure::BodyTooLarge));
        }
        self.is_whole = piece.is_last;
        if self.bytes <= self.keep_up_to as u64 {
            self.kept.data.append(piece.data);
            self.kept.trailers = piece.trailers;
        } else {
            self.held = Some(piece);
        }
        Poll::Ready(Ok(()))
    }
}

struct Uploading<'a, C> {
    upload: &'a mut Upload,
    client: &'a mut C,
}

impl<C: Side> Source for Uploading<'_, C> {
    #[inline]
    fn poll_piece(&mut self, given: u64, cx: &mut Context<'_>) -> Poll<Result<Piece, Failure>> {
        self.upload.poll_piece(given, self.client, cx)
    }

    /// Only once nothing is being kept. The byte that passes `max_bytes` comes as a piece.
    #[inline]
    fn splice(&mut self, sink: &mut Socket) -> Option<Spliced> {
        let Upload { is_lost, held, max_bytes, bytes, .. } = self.upload;
        if !*is_lost || held.is_some() {
            return None;
        }
        let spliced = self.client.splice(sink, max_bytes.saturating_sub(*bytes))?;
        *bytes += spliced.bytes;
        Some(spliced)
    }
}

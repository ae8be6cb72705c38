//! The two bodies of one HTTP/2 stream. Both roles use it.

use std::cell::RefMut;
use std::task::{Context, Poll, ready};

use super::shared::{Handle, Shared};
use crate::conn::{Fault, Piece, Side, Trailers};
use crate::http::h1::Malformed;
use crate::http::h2::{Broken, Key, Received};
use crate::runtime::{Buffer, now, remember};
use crate::time::Time;

/// Dropping it resets a stream that has not ended.
pub(super) struct Channel {
    shared: Handle,
    pub key: Key,
    /// What flow control has not yet let through.
    held: Option<Piece>,
    last_progress: Time,
}

impl Channel {
    #[inline]
    pub fn new(shared: Handle, key: Key) -> Self {
        Self { shared, key, held: None, last_progress: now() }
    }

    #[inline]
    pub fn shared(&self) -> RefMut<'_, Shared> {
        self.shared.borrow_mut()
    }

    /// Has the calling task woken by the stream's next news.
    #[inline]
    pub fn pending<T>(&self, cx: &Context<'_>) -> Poll<T> {
        remember(self.shared().connection.waker(self.key), cx.waker());
        Poll::Pending
    }

    #[inline]
    pub fn note_progress(&mut self) {
        self.last_progress = now();
    }

    /// Sends what may be sent of the held piece.
    #[inline]
    fn push(&mut self) -> Result<(), Broken> {
        let Some(piece) = &mut self.held else { return Ok(()) };
        let connection = &mut self.shared.borrow_mut().connection;
        if !piece.data.is_empty() {
            let sent = connection.send_data(self.key, &piece.data)?;
            if sent > 0 {
                self.last_progress = now();
            }
            piece.data.consume(sent);
        }
        if piece.data.is_empty() {
            if piece.is_last {
                connection.send_end(self.key, piece.trailers.as_deref())?;
            }
            self.held = None;
        }
        Ok(())
    }
}

impl Side for Channel {
    #[inline]
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece, Fault>> {
        let mut shared = self.shared.borrow_mut();
        let data = match shared.connection.take_body(self.key, now())? {
            Received::Data(data) => data,
            Received::End => Buffer::default(),
            Received::Nothing => {
                drop(shared);
                return self.pending(cx);
            }
        };
        self.last_progress = now();
        if !shared.connection.has_ended(self.key) {
            // Taking data may have written a window update.
            shared.flush();
            return Poll::Ready(Ok(Piece { data, is_last: false, trailers: None }));
        }
        let trailers = Trailers::take_from(shared.connection.trailers(self.key));
        Poll::Ready(Ok(Piece { data, is_last: true, trailers }))
    }

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        ready!(self.poll_end(cx))?;
        let broken = self.shared().connection.broken(self.key);
        Poll::Ready(broken.map_or(Ok(()), |broken| Err(broken.into())))
    }

    #[inline]
    fn send(&mut self, mut piece: Piece) {
        if let Some(mut earlier) = self.held.take() {
            earlier.data.append(piece.data);
            piece.data = earlier.data;
        }
        self.held = Some(piece);
        // The piece stays held, so the next poll reports the error.
        self.push().ok();
    }

    #[inline]
    fn flush(&mut self) {
        self.shared().flush();
    }

    #[inline]
    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        if self.held.is_some() {
            self.push()?;
            self.flush();
        }
        if self.held.is_some() { self.pending(cx) } else { Poll::Ready(Ok(())) }
    }

    fn buffered(&self) -> usize {
        let held = self.held.as_ref().map_or(0, |piece| piece.data.len());
        held + self.shared().connection.buffered(self.key)
    }

    #[inline]
    fn last_progress(&self) -> Time {
        self.last_progress
    }

    fn set_frugal(&mut self, is_frugal: bool) {
        self.shared().connection.set_frugal(self.key, is_frugal);
    }

    fn abort(&mut self) {
        self.held = None;
        let mut shared = self.shared();
        shared.connection.abort(self.key);
        shared.flush();
    }
}

impl Drop for Channel {
    #[inline]
    fn drop(&mut self) {
        let mut shared = self.shared();
        shared.connection.release(self.key);
        shared.used_at = now();
        shared.flush();
        if shared.connection.held_streams() == 0 {
            shared.wake_task();
        }
    }
}

impl From<Broken> for Fault {
    fn from(broken: Broken) -> Self {
        match broken {
            Broken::Unprocessed => Self::Unprocessed,
            Broken::Reset(_) => Self::StreamReset,
            Broken::Malformed => Self::Protocol,
            Broken::TooLarge => Self::Malformed(Malformed::HeadTooLarge),
            Broken::Disconnected => Self::Closed,
        }
    }
}

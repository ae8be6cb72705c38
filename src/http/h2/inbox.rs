//! Taking what a stream has received.

use std::mem;

use super::stream::Phase;
use super::{Broken, Bytes, Connection, Key, frame};
use crate::http::{Fields, Request, Response};
use crate::time::Time;

/// The next part of a body.
#[derive(Debug, PartialEq, Eq)]
pub enum Received<B> {
    Data(B),
    /// The body is complete, and its [`trailers`](Connection::trailers) are there.
    End,
    /// The stream will be woken when there is more.
    Nothing,
}

impl<B: Bytes> Connection<B> {
    /// The next stream that a client has opened, and not already given up.
    #[inline]
    pub fn accept(&mut self) -> Option<Key> {
        loop {
            let key = self.unaccepted.pop_front()?;
            if self.streams[key].broken.is_none() {
                return Some(key);
            }
            self.release(key);
        }
    }

    /// Exchanges an accepted stream's head for `request`, whose memory the next stream uses.
    /// A head over the limits is incomplete, but can be answered.
    #[inline]
    pub fn take_request(&mut self, key: Key, request: &mut Request) -> Result<(), Broken> {
        let stream = &mut self.streams[key];
        mem::swap(request, &mut stream.request);
        if stream.is_too_large { Err(Broken::TooLarge) } else { Ok(()) }
    }

    /// Exchanges the next interim or final head for `response`. False if none has come yet.
    #[inline]
    pub fn take_response(&mut self, key: Key, response: &mut Response) -> Result<bool, Broken> {
        let stream = &mut self.streams[key];
        if let Some(interim) = stream.interim.pop_front() {
            *response = interim;
        } else if mem::take(&mut stream.has_head) {
            mem::swap(response, &mut stream.response);
        } else {
            return stream.broken.map_or(Ok(false), Err);
        }
        Ok(true)
    }

    /// Takes all the data that has come, which lets the peer send more. Whatever came before a
    /// reset is given first, and a body that was complete stays so.
    #[inline]
    pub fn take_body(&mut self, key: Key, now: Time) -> Result<Received<B>, Broken> {
        let stream = &mut self.streams[key];
        if !stream.data.is_empty() {
            let data = mem::take(&mut stream.data);
            self.refill(key, now);
            return Ok(Received::Data(data));
        }
        match stream.broken {
            _ if stream.inbound == Phase::Ended => Ok(Received::End),
            Some(cause) => Err(cause),
            None => {
                stream.receive_window.was_starved = true;
                Ok(Received::Nothing)
            }
        }
    }

    /// Whether the peer's message has come in full.
    #[inline]
    pub fn has_ended(&self, key: Key) -> bool {
        self.streams[key].inbound == Phase::Ended
    }

    /// The data that has come and has not been taken.
    pub fn buffered(&self, key: Key) -> usize {
        self.streams[key].data.len()
    }

    /// Has the stream's window return to its first size, and stay there.
    pub fn set_frugal(&mut self, key: Key, is_frugal: bool) {
        self.streams[key].receive_window.is_frugal = is_frugal;
    }

    /// Empty unless the body has ended with some.
    #[inline]
    pub fn trailers(&mut self, key: Key) -> &mut Fields {
        &mut self.streams[key].trailers
    }

    /// Returns credit for a stream that holds no data.
    #[inline]
    pub(super) fn refill(&mut self, key: Key, now: Time) {
        let stream = &mut self.streams[key];
        if stream.inbound == Phase::Body
            && stream.broken.is_none()
            && let Some(increment) = stream.receive_window.refill(&mut self.reserve, now)
        {
            frame::write_window_update(&mut self.output, stream.id, increment);
        }
    }
}

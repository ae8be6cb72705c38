//! An HTTP/2 connection to a backend, and one exchange on it.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::channel::Channel;
use super::shared::{Failure, Handle, Owner, Shared};
use crate::conn::side::side_by_field;
use crate::conn::{Fault, Stream};
use crate::http::h2::{Limits, Role};
use crate::http::{HeadLimits, Request, Response};
use crate::runtime::{self, now, until};
use crate::time::Time;

/// The right to open streams on a connection. Once it is dropped, the connection closes with the
/// last of them.
pub struct Session(Handle);

/// What a connection's task reports after each of its turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Busy,
    Idle,
    Ended,
}

impl Session {
    /// Waits for the backend's settings, which prove that it speaks HTTP/2 and give its limit on
    /// streams. A task then runs the connection, and calls `report`.
    pub async fn start(
        mut stream: Stream,
        head: HeadLimits,
        timeout: Option<Duration>,
        report: impl Fn(Usage) + 'static,
    ) -> Result<Self, Fault> {
        let role = Role::Client { is_tls: stream.tls().is_some() };
        let shared = Shared::new(role, Limits { head, streams: Self::MAX_STREAMS });
        let established = poll_fn(|cx| {
            let mut shared = shared.borrow_mut();
            match shared.pump(&mut stream, cx) {
                Ok(()) if shared.connection.room() > 0 => Poll::Ready(Ok(())),
                Ok(()) if shared.connection.is_closing() => Poll::Ready(Err(Fault::Unprocessed)),
                Ok(()) => Poll::Pending,
                Err(Failure::Violation(_)) => Poll::Ready(Err(Fault::NotHttp2)),
                Err(Failure::Lost(fault)) => Poll::Ready(Err(fault)),
            }
        });
        until(now().after(timeout), established).await.ok_or(Fault::HandshakeTimeout)??;
        runtime::spawn(run(Owner(Rc::clone(&shared)), stream, report));
        Ok(Self(shared))
    }

    /// How many more streams may be opened now.
    #[inline]
    pub fn room(&self) -> usize {
        let connection = &self.0.borrow().connection;
        if connection.wants_input() { connection.room() } else { 0 }
    }

    /// A stream to be, if there is room. If that is gone when its head is sent, it is unprocessed.
    #[inline]
    pub fn client(&self) -> Option<Client> {
        let key = (self.room() > 0).then(|| self.0.borrow_mut().connection.reserve())?;
        let channel = Channel::new(Rc::clone(&self.0), key);
        Some(Client { channel, is_answered: false, is_oversized: false, may_be_stale: false })
    }

    /// Since when it has had no stream.
    pub fn idle_since(&self) -> Option<Time> {
        let shared = self.0.borrow();
        (shared.connection.held_streams() == 0).then_some(shared.used_at)
    }

    pub fn has_ended(&self) -> bool {
        self.0.borrow().connection.is_finished()
    }

    /// Past this many streams another connection is opened, whatever the backend allows.
    pub const MAX_STREAMS: u32 = 256;
}

impl Drop for Session {
    fn drop(&mut self) {
        let mut shared = self.0.borrow_mut();
        shared.connection.drain();
        shared.wake_task();
    }
}

async fn run(owner: Owner, mut stream: Stream, report: impl Fn(Usage)) {
    poll_fn(|cx| {
        let mut shared = owner.0.borrow_mut();
        if shared.pump(&mut stream, cx).is_err() || shared.connection.is_finished() {
            shared.end(&mut stream);
            return Poll::Ready(());
        }
        let usage = if shared.connection.held_streams() == 0 { Usage::Idle } else { Usage::Busy };
        drop(shared);
        report(usage);
        Poll::Pending
    })
    .await;
    report(Usage::Ended);
    until(now() + FAREWELL, poll_fn(|cx| stream.poll_drain(cx))).await;
}

/// One request to a backend.
pub struct Client {
    channel: Channel,
    is_answered: bool,
    is_oversized: bool,
    /// The connection had served before, and was idle.
    may_be_stale: bool,
}

impl Client {
    #[inline]
    pub fn send_head(&mut self, request: &Request) {
        let mut shared = self.channel.shared();
        self.is_oversized = !shared.connection.peer_takes(request);
        if self.is_oversized {
            return;
        }
        self.may_be_stale =
            shared.connection.open_streams() == 0 && shared.used_at > shared.made_at;
        shared.unanswered_since = shared.unanswered_since.min(now());
        shared.connection.send_request(self.channel.key, request, now());
    }

    /// Reads the next head, interim or final.
    #[inline]
    pub fn poll_head(
        &mut self,
        response: &mut Response,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Fault>> {
        if self.is_oversized {
            return Poll::Ready(Err(Fault::Oversized));
        }
        let mut shared = self.channel.shared();
        match shared.connection.take_response(self.channel.key, response).map_err(Fault::from) {
            Ok(has_head) => {
                drop(shared);
                if !has_head {
                    return self.channel.pending(cx);
                }
                self.is_answered = true;
                self.channel.note_progress();
                Poll::Ready(Ok(()))
            }
            Err(Fault::Closed) if self.may_be_stale && shared.unanswered_since != Time::NEVER => {
                Poll::Ready(Err(Fault::Stale))
            }
            Err(fault) => Poll::Ready(Err(fault)),
        }
    }
}

/// A connection that died unnoticed would swallow every request until TCP gave up. Pinging it
/// would get us thrown out by gRPC servers, so one that stays silent is given no more instead.
impl Drop for Client {
    #[inline]
    fn drop(&mut self) {
        let mut shared = self.channel.shared();
        if !self.is_answered && now() - shared.unanswered_since >= SUSPICIOUS_SILENCE {
            shared.connection.drain();
            shared.wake_task();
        }
    }
}

side_by_field!(Client, channel);

const SUSPICIOUS_SILENCE: Duration = Duration::from_secs(2);
/// For the last resets and the GOAWAY to leave.
const FAREWELL: Duration = Duration::from_secs(5);

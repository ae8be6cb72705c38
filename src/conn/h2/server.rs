//! A client's HTTP/2 connection, and one exchange on it.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::channel::Channel;
use super::shared::{Failure, Handle, Owner, Shared};
use crate::conn::side::side_by_field;
use crate::conn::{Downstream, Fault, Stream};
use crate::http::h2::{Code, Limits, Role};
use crate::http::{Request, Response};
use crate::metrics::Close;
use crate::runtime::{Gauge, Timer, now};
use crate::time::Time;

/// Read anew at each turn, so that a reload or a shutdown reaches open connections.
#[derive(Clone, Copy)]
pub struct ServerSettings {
    /// For the client's preface and settings, and for each field block.
    pub head_timeout: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    /// For a client that reads nothing.
    pub body_timeout: Option<Duration>,
    /// The connection is to end once it has had a request, or at `last_call`.
    pub is_closing: bool,
    pub last_call: Time,
    /// It has to give way to another, and ends now.
    pub is_displaced: bool,
}

/// Hands each request to `start` until the connection ends, and says why it did. Our last words
/// are then queued on the stream.
pub async fn serve(
    stream: &mut Stream,
    timer: &mut Timer,
    limits: Limits,
    settings: impl Fn() -> ServerSettings,
    mut start: impl FnMut(Server),
) -> Close {
    let owner = Owner(Shared::new(Role::Server, limits));
    let mut lifetime = Lifetime { has_served: false, leaving: None };
    let close = poll_fn(|cx| {
        loop {
            let pumped = owner.0.borrow_mut().pump(stream, cx);
            if let Err(failure) = pumped {
                return Poll::Ready(reason(failure, owner.0.borrow().connection.open_streams()));
            }
            while let Some(server) = Server::accept(&owner.0, stream.socket().gauge()) {
                lifetime.has_served = true;
                start(server);
            }
            let mut shared = owner.0.borrow_mut();
            match lifetime.check(&mut shared, stream, settings()) {
                Err(close) => return Poll::Ready(close),
                Ok(_) if shared.connection.output_len() > 0 => {}
                Ok(next) if timer.poll_until(next, cx).is_ready() => {}
                Ok(_) => return Poll::Pending,
            }
        }
    })
    .await;
    owner.0.borrow_mut().end(stream);
    close
}

/// One request, from its head on.
pub struct Server {
    channel: Channel,
    gauge: Gauge,
}

impl Server {
    /// Exchanges the head for `request`. After an error it is incomplete, but can be answered.
    #[inline]
    pub fn take_request(&mut self, request: &mut Request) -> Result<(), Fault> {
        Ok(self.channel.shared().connection.take_request(self.channel.key, request)?)
    }

    #[inline]
    fn accept(shared: &Handle, gauge: Gauge) -> Option<Self> {
        let key = shared.borrow_mut().connection.accept()?;
        Some(Self { channel: Channel::new(Rc::clone(shared), key), gauge })
    }
}

impl Downstream for Server {
    #[inline]
    fn send_head(&mut self, response: &Response) {
        self.channel.note_progress();
        // A stream that has broken says so at the next poll.
        self.channel.shared().connection.send_response(self.channel.key, response).ok();
    }

    #[inline]
    fn poll_gone(&mut self, cx: &mut Context<'_>) -> Poll<Fault> {
        let broken = self.channel.shared().connection.broken(self.channel.key);
        broken.map_or_else(|| self.channel.pending(cx), |broken| Poll::Ready(broken.into()))
    }

    fn gauge(&mut self) -> Gauge {
        self.gauge
    }
}

side_by_field!(Server, channel);

/// The timeouts of a connection, and the two steps by which we leave it.
struct Lifetime {
    has_served: bool,
    /// Why we have announced the end, and when we stop waiting for streams that crossed that.
    leaving: Option<(Close, Time)>,
}

impl Lifetime {
    /// Acts on what is due. Gives the time to look again, or the reason to close now.
    fn check(
        &mut self,
        shared: &mut Shared,
        stream: &Stream,
        settings: ServerSettings,
    ) -> Result<Time, Close> {
        if settings.is_displaced {
            return Err(Close::ConnectionLimit);
        }
        let connection = &mut shared.connection;
        let mut next = Time::NEVER;
        let mut is_due = |deadline: Time| {
            next = if deadline > now() { next.min(deadline) } else { next };
            deadline <= now()
        };
        let began =
            if connection.is_established() { connection.block_began() } else { shared.made_at };
        if connection.wants_input() && is_due(began.after(settings.head_timeout)) {
            return Err(Close::HeadTimeout);
        }
        let socket = stream.socket();
        let is_backed_up = socket.queued() > 0;
        if is_backed_up && is_due(socket.last_progress().after(settings.body_timeout)) {
            return Err(Close::BodyTimeout);
        }
        let is_idle = connection.held_streams() == 0;
        if is_idle && is_due(shared.used_at + SHRINK_AFTER) {
            connection.shrink();
        }
        let must_close = settings.is_closing && (self.has_served || is_due(settings.last_call));
        if self.leaving.is_none()
            && (must_close || is_idle && is_due(shared.used_at.after(settings.idle_timeout)))
        {
            let close = if must_close { Close::Shutdown } else { Close::IdleTimeout };
            self.leaving = Some((close, now() + ROUND_TRIP));
            connection.announce_shutdown();
        }
        if let Some((close, last_call)) = self.leaving {
            if is_due(last_call) {
                connection.drain();
            }
            if is_idle && connection.is_finished() {
                return Err(close);
            }
        }
        Ok(next)
    }
}

fn reason(failure: Failure, open_streams: usize) -> Close {
    match failure {
        Failure::Violation(it) if it.code == Code::ENHANCE_YOUR_CALM => Close::Http2Flood,
        Failure::Violation(_) => Close::Http2Error,
        Failure::Lost(Fault::Tls) => Close::TlsFailed,
        Failure::Lost(_) if open_streams > 0 => Close::ClientAborted,
        Failure::Lost(_) => Close::ClientClosed,
    }
}

/// How long we wait for the answer to the ping that follows our first GOAWAY.
const ROUND_TRIP: Duration = Duration::from_secs(2);
/// A connection that is idle for this long gives up the memory of its past streams.
const SHRINK_AFTER: Duration = Duration::from_secs(2);

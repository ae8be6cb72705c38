//! The life of an HTTP/1.1 connection: one exchange after another, then a close that loses nothing.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::connection::Connection;
use super::spread::Spread;
use crate::config::HalfClose;
use crate::conn::h1::{After, Server, ServerSettings};
use crate::conn::{Fault, Stream};
use crate::http::HeadLimits;
use crate::metrics::Close;
use crate::proxy::room::{Room, Wait};
use crate::proxy::{self, Exchange, Failure};
use crate::runtime::{self, Recycled, Timer, now};
use crate::time::Time;

/// Not an `async fn`, which would keep two copies of its argument.
pub(super) fn serve(
    mut connection: Connection,
    spread: &'static Spread,
) -> impl Future<Output = ()> {
    let mut timer = Timer::new();
    async move {
        let mut silence = Close::HeadTimeout;
        loop {
            let begun = {
                let mut idle = Idle { since: Time::NEVER, wait: Wait::default() };
                let (connection, timer) = (&mut connection, &mut timer);
                poll_fn(move |cx| connection.poll_idle(silence, &mut idle, timer, cx)).await
            };
            let ending = match begun {
                Ok(()) if silence == Close::HeadTimeout && connection.has_prior_knowledge() => {
                    return runtime::spawn(spread.place(connection));
                }
                Ok(()) => Recycled::new(connection.exchange(&mut timer)).await,
                Err(reason) => Err((reason, After::Close)),
            };
            if let Err((reason, after)) = ending {
                return Recycled::new(connection.close(reason, after, &mut timer)).await;
            }
            silence = Close::IdleTimeout;
        }
    }
}

/// The time between two requests.
struct Idle {
    /// Bytes that begin no request, such as those of a TLS record that never ends, do not move it.
    since: Time,
    wait: Wait,
}

impl Connection {
    /// Ready when a request has begun to arrive, and earlier responses have mostly left.
    #[inline]
    fn poll_idle(
        &mut self,
        silence: Close,
        idle: &mut Idle,
        timer: &mut Timer,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Close>> {
        let (stream, entrance) = (&mut self.stream, &self.client.entrance);
        let has_room = stream.poll_ready(cx).map_err(|_| Close::ClientAborted)?.is_ready();
        let since = if has_room {
            while !has_begun(&stream.input) {
                match stream.poll_fill(cx) {
                    Poll::Ready(Ok(true)) => {}
                    Poll::Ready(_) => return Poll::Ready(Err(Close::ClientClosed)),
                    Poll::Pending => break,
                }
            }
            if has_begun(&stream.input) {
                return Poll::Ready(Ok(()));
            }
            idle.since = idle.since.min(now());
            idle.since
        } else {
            stream.socket().last_progress()
        };
        if idle.wait.poll(Room::Socket, since, cx).is_ready() {
            return Poll::Ready(Err(Close::ConnectionLimit));
        }
        if !has_room {
            ready!(timer.poll_until(since.after(entrance.setting(|it| it.body_timeout.get())), cx));
            return Poll::Ready(Err(Close::BodyTimeout));
        }
        let is_new = silence == Close::HeadTimeout;
        let patience =
            entrance.setting(|it| if is_new { it.head_timeout } else { it.idle_timeout });
        let (deadline, last_call) = (since.after(patience.get()), entrance.last_call.get());
        ready!(timer.poll_until(deadline.min(last_call), cx));
        Poll::Ready(Err(if last_call < deadline { Close::Shutdown } else { silence }))
    }

    /// Whether the client speaks HTTP/2 unasked. With TLS, only ALPN may say so.
    fn has_prior_knowledge(&self) -> bool {
        !self.client.is_tls && self.stream.input.starts_with(HTTP2_METHOD)
    }

    async fn exchange(&mut self, timer: &mut Timer) -> Result<(), (Close, After)> {
        let (client, entrance) = (&self.client, &*self.client.entrance);
        let (routing, index) = entrance.routing();
        let listener = &routing.plan.config.listeners[index];
        let settings = ServerSettings {
            limits: routing.plan.limits,
            allows_half_close: listener.half_close == HalfClose::Wait,
            is_closing: &entrance.is_closing,
        };
        let head_timeout = listener.head_timeout.get();
        drop(routing);
        let mut server = Server::new(&mut self.stream, settings);
        let mut exchange = entrance.context.take_exchange();

        let head =
            read_within(head_timeout, timer, |cx| server.poll_request(&mut exchange.request, cx));
        let result = match head.await {
            Ok(()) => proxy::serve(client, &mut exchange, &mut server, timer).await,
            Err(failure) => {
                exchange.request.clear();
                proxy::refuse(client, &mut exchange, &mut server, failure);
                Err(failure)
            }
        };
        entrance.context.give_exchange(exchange);

        let reason = match result {
            Ok(()) if entrance.is_closing.get() => Close::Shutdown,
            Ok(()) => Close::Completed,
            Err(failure) => failure.close(),
        };
        match server.after() {
            After::Continue if reason != Close::ConnectionLimit => {
                let skipped = read_within(head_timeout, timer, |cx| server.poll_skip_body(cx));
                skipped.await.map_err(|failure| match failure {
                    Failure::HeadTimeout => (Close::BodyTimeout, After::Linger),
                    Failure::Displaced => (Close::ConnectionLimit, After::Close),
                    _ => (Close::ClientAborted, After::Close),
                })
            }
            after => Err((reason, after)),
        }
    }

    /// Tells a client that should have begun with TLS.
    pub(super) async fn refuse_plain_text(&mut self) {
        let entrance = &*self.client.entrance;
        let settings = ServerSettings {
            limits: HeadLimits::default(),
            allows_half_close: false,
            is_closing: &entrance.is_closing,
        };
        let failure = Failure::NotTls;
        proxy::refuse(
            &self.client,
            &mut Exchange::default(),
            &mut Server::new(&mut self.stream, settings),
            failure,
        );
        self.close(failure.close(), After::Linger, &mut Timer::new()).await;
    }

    pub(super) async fn close(&mut self, reason: Close, after: After, timer: &mut Timer) {
        self.tally.end(reason);
        // One that gives way has its last words sent, and is not waited for.
        let is_displaced = reason == Close::ConnectionLimit;
        let latest = now().after(is_displaced.then_some(LAST_WORDS));
        let after = if is_displaced && after == After::Linger { After::Close } else { after };
        let mut wait = Wait::default();
        let (stream, entrance) = (&mut self.stream, &self.client.entrance);
        let patience = entrance.setting(|listener| listener.body_timeout.get());
        let is_sent = poll_fn(|cx| {
            // A client that is still uploading may not read until it has finished.
            if after == After::Linger {
                let _ = discard(stream, cx);
            }
            let sent = match after {
                After::Linger => stream.poll_shutdown(cx),
                After::Reset => stream.socket_mut().poll_queued_below(1, cx).map_err(Fault::from),
                After::Close | After::Continue => stream.poll_drain(cx),
            };
            if let Poll::Ready(sent) = sent {
                return Poll::Ready(sent.is_ok());
            }
            let since = stream.socket().last_progress();
            if wait.poll(Room::Socket, since, cx).is_ready() {
                return Poll::Ready(false);
            }
            timer.poll_until(since.after(patience).min(latest), cx).map(|()| false)
        })
        .await;
        if after == After::Reset {
            stream.socket_mut().reset_on_close();
        } else if after == After::Linger && is_sent {
            let (began, latest) = (now(), now() + MAX_LINGER);
            poll_fn(|cx| match discard(stream, cx) {
                Poll::Ready(()) => Poll::Ready(()),
                Poll::Pending if wait.poll(Room::Socket, began, cx).is_ready() => Poll::Ready(()),
                Poll::Pending => {
                    let quiet = stream.socket().last_progress().max(began) + LINGER_QUIET;
                    timer.poll_until(quiet.min(latest), cx)
                }
            })
            .await;
        }
    }
}

/// Polls for what a client has to send within `timeout`.
#[inline]
fn read_within(
    timeout: Option<Duration>,
    timer: &mut Timer,
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<Result<(), Fault>>,
) -> impl Future<Output = Result<(), Failure>> {
    let (since, mut wait) = (now(), Wait::default());
    poll_fn(move |cx| match poll(cx) {
        Poll::Ready(read) => Poll::Ready(read.map_err(Failure::Client)),
        _ if wait.poll(Room::Socket, since, cx).is_ready() => Poll::Ready(Err(Failure::Displaced)),
        _ => timer.poll_until(since.after(timeout), cx).map(|()| Err(Failure::HeadTimeout)),
    })
}

/// Whether there is enough of a request to tell its version of HTTP.
#[inline]
fn has_begun(input: &[u8]) -> bool {
    match input {
        [] | [b'P'] | [b'P', b'R'] | [b'P', b'R', b'I'] => false,
        _ => input.len() >= MAX_BLANK_BYTES || !input.trim_ascii_start().is_empty(),
    }
}

/// Ready at the end of input.
fn discard(stream: &mut Stream, cx: &mut Context<'_>) -> Poll<()> {
    stream.input = Default::default();
    while ready!(stream.socket_mut().poll_receive(cx)).is_ok_and(|bytes| !bytes.is_empty()) {}
    Poll::Ready(())
}

/// How HTTP/2's preface begins.
const HTTP2_METHOD: &[u8] = b"PRI ";
/// Some clients end a body with an empty line, which does not begin a request.
const MAX_BLANK_BYTES: usize = 8;
const LAST_WORDS: Duration = Duration::from_millis(10);
const LINGER_QUIET: Duration = Duration::from_secs(2);
const MAX_LINGER: Duration = Duration::from_secs(30);

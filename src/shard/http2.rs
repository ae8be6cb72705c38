//! The life of an HTTP/2 connection: a task for each exchange, then a close that loses nothing.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::connection::Connection;
use crate::conn::Side;
use crate::conn::h1::After;
use crate::conn::h2::{self, Server, ServerSettings};
use crate::http::h2::Limits;
use crate::http::{BodySize, grpc};
use crate::metrics::Close;
use crate::proxy::room::{Room, Wait};
use crate::proxy::{self, Client, Exchange, Failure};
use crate::runtime::{self, Timer, now};
use crate::time::Time;

pub(super) async fn serve(mut connection: Connection) {
    let client = Rc::new(connection.client.clone());
    let entrance = &client.entrance;
    let limits = Limits {
        head: entrance.routing().0.plan.limits,
        streams: entrance.setting(|listener| listener.max_streams.get()),
    };
    let is_displaced = Cell::new(false);
    let settings = || {
        entrance.setting(|listener| ServerSettings {
            head_timeout: listener.head_timeout.get(),
            idle_timeout: listener.idle_timeout.get(),
            body_timeout: listener.body_timeout.get(),
            is_closing: entrance.is_closing.get(),
            last_call: entrance.last_call.get(),
            is_displaced: is_displaced.get(),
        })
    };
    let idle_since = Cell::new(Time::NEVER);
    let start = |server| {
        idle_since.set(Time::NEVER);
        runtime::spawn(exchange(Rc::clone(&client), server));
    };
    let mut timer = Timer::new();
    let reason = {
        let mut serving =
            pin!(h2::serve(&mut connection.stream, &mut timer, limits, settings, start));
        let mut wait = Wait::default();
        poll_fn(|cx| {
            let served = serving.as_mut().poll(cx);
            // Each exchange holds the client, and the last to end wakes this task.
            if served.is_ready() || Rc::strong_count(&client) > 1 {
                wait = Wait::default();
                return served;
            }
            idle_since.update(|since| since.min(now()));
            ready!(wait.poll(Room::Socket, idle_since.get(), cx));
            // Its GOAWAY tells the client that a request now on its way may be sent again.
            is_displaced.set(true);
            serving.as_mut().poll(cx)
        })
        .await
    };
    // A client that is still there answers what it receives, which must not meet a closed socket.
    let has_left = matches!(reason, Close::ClientClosed | Close::ClientAborted);
    connection.close(reason, if has_left { After::Close } else { After::Linger }, &mut timer).await;
}

async fn exchange(client: Rc<Client>, mut server: Server) {
    let context = client.entrance.context;
    let (mut exchange, mut timer) = (context.take_exchange(), Timer::new());
    match server.take_request(&mut exchange.request) {
        // A failure has been dealt with, and costs only this stream.
        Ok(()) => drop(proxy::serve(&client, &mut exchange, &mut server, &mut timer).await),
        Err(fault) => proxy::refuse(&client, &mut exchange, &mut server, Failure::Client(fault)),
    }
    let lingers = lingers(&exchange);
    context.give_exchange(exchange);
    // Flow control may be holding back a reply of our own, which a drop would reset.
    let (since, mut wait) = (now(), Wait::default());
    poll_fn(|cx| {
        if server.poll_end(cx).is_ready() || wait.poll(Room::Socket, since, cx).is_ready() {
            return Poll::Ready(());
        }
        let patience = client.entrance.setting(|listener| listener.body_timeout.get());
        timer.poll_until(server.last_progress().after(patience), cx)
    })
    .await;
    if lingers {
        timer.within(now() + LINGER, |cx| discard(&mut server, cx)).await;
    }
}

/// Whether to put off the reset that stops an upload. curl 7.88 drops a response that comes with
/// one. But after a success it uploads on without reading, and would wait for a window for ever.
#[inline]
fn lingers(Exchange { request, response, .. }: &Exchange) -> bool {
    let fits_window = matches!(request.body, BodySize::Known(..=0xffff));
    request.body != BodySize::None
        && (fits_window || response.status >= 300)
        && !grpc::is_grpc(request)
}

/// Ready at the end of the request's body.
fn discard(server: &mut Server, cx: &mut Context<'_>) -> Poll<()> {
    while ready!(server.poll_piece(cx)).is_ok_and(|piece| !piece.is_last) {}
    Poll::Ready(())
}

const LINGER: Duration = Duration::from_secs(1);

//! The life of an HTTP/2 connection: a task for each exchange, then a close that loses nothing.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use super::connection::Connection;
use crate::conn::Side;
use crate::conn::h1::After;
use crate::conn::h2::{self, Server, ServerSettings};
use crate::http::h2::Limits;
use crate::metrics::Close;
use crate::proxy::{self, Client, Failure};
use crate::runtime::{self, Timer};

pub(super) async fn serve(mut connection: Connection) {
    let client = Rc::new(connection.client.clone());
    let entrance = &client.entrance;
    let limits = Limits {
        head: entrance.routing().0.plan.limits,
        streams: entrance.setting(|listener| listener.max_streams.get()),
    };
    let settings = || {
        entrance.setting(|listener| ServerSettings {
            head_timeout: listener.head_timeout.get(),
            idle_timeout: listener.idle_timeout.get(),
            body_timeout: listener.body_timeout.get(),
            is_closing: entrance.is_closing.get(),
            last_call: entrance.last_call.get(),
        })
    };
    let start = |server| runtime::spawn(exchange(Rc::clone(&client), server));
    let mut timer = Timer::new();
    let reason = h2::serve(&mut connection.stream, &mut timer, limits, settings, start).await;
    connection.tally.end(reason);
    // A client that is still there answers what it receives, which must not meet a closed socket.
    let has_left = matches!(reason, Close::ClientClosed | Close::ClientAborted);
    connection.close(if has_left { After::Close } else { After::Linger }, &mut timer).await;
}

async fn exchange(client: Rc<Client>, mut server: Server) {
    let context = client.entrance.context;
    let (mut exchange, mut timer) = (context.take_exchange(), Timer::new());
    match server.take_request(&mut exchange.request) {
        // A failure has been dealt with, and costs only this stream.
        Ok(()) => drop(proxy::serve(&client, &mut exchange, &mut server, &mut timer).await),
        Err(fault) => proxy::refuse(&client, &mut exchange, &mut server, Failure::Client(fault)),
    }
    context.give_exchange(exchange);
    // Flow control may be holding back a reply of our own, which a drop would reset.
    poll_fn(|cx| {
        if server.poll_end(cx).is_ready() {
            return Poll::Ready(());
        }
        let patience = client.entrance.setting(|listener| listener.body_timeout.get());
        timer.poll_until(server.last_progress().after(patience), cx)
    })
    .await;
}

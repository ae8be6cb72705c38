//! Connections to backends: how they are shared, and what happens when they end.

use std::time::Duration;

use super::peer::*;
use super::to_http2;
use crate::support::*;

fn post(client: &mut Peer, id: u32, body: &str) {
    client.request(id, "POST", "/", &[], false);
    client.data(id, body.as_bytes(), true);
}

/// Answers the request on a stream with its own body.
#[track_caller]
fn echo(backend: &mut Peer, id: u32) {
    backend.next(id);
    let body = backend.body(id).0;
    backend.respond(id, str::from_utf8(&body).unwrap());
}

#[test]
fn requests_that_arrive_together_share_one_connection() {
    let listener = Listener::start();
    let proxy = to_http2(&listener, "");
    let mut clients: Vec<_> = (0..10).map(|_| Peer::client(&proxy)).collect();
    clients.iter_mut().for_each(|client| post(client, 1, "body"));
    let mut backend = Peer::backend(&listener);
    (1..20).step_by(2).for_each(|id| echo(&mut backend, id));
    clients.iter_mut().for_each(|client| assert_eq!(client.text(1), "body"));
    assert!(listener.accept_within(Duration::from_millis(1)).is_none());
}

#[test]
fn a_post_above_a_go_away_is_sent_again_and_the_rest_finish() {
    let listener = Listener::start();
    let proxy = to_http2(&listener, "");
    let mut client = Peer::client(&proxy);
    client.get(1, "/");
    let mut old = Peer::backend(&listener);
    old.next(1);
    post(&mut client, 3, "again");
    old.next(3);
    old.go_away(1);

    echo(&mut Peer::backend(&listener), 1);
    assert_eq!(client.text(3), "again");
    old.respond(1, "finished");
    assert_eq!(client.text(1), "finished");
    assert_eq!(old.next(0), Frame::GoAway { last: 0, code: NO_ERROR });
    old.expect_closed();
    assert_eq!(proxy.state("app", &listener).unwrap(), "healthy");
}

#[test]
fn a_post_is_sent_again_only_if_it_was_refused() {
    let listener = Listener::start();
    let proxy = to_http2(&listener, "");
    let mut client = Peer::client(&proxy);
    post(&mut client, 1, "again");
    let mut backend = Peer::backend(&listener);
    backend.next(1);
    backend.reset(1, REFUSED_STREAM);
    echo(&mut backend, 3);
    assert_eq!(client.text(1), "again");

    post(&mut client, 3, "once");
    backend.next(5);
    backend.reset(5, INTERNAL_ERROR);
    assert_eq!(client.next(3).field(":status"), Some("502"));
}

#[test]
fn a_get_is_sent_again_when_an_idle_connection_turns_out_closed() {
    let listener = Listener::start();
    let proxy = to_http2(&listener, "retry = false");
    let mut client = Peer::client(&proxy);
    post(&mut client, 1, "first");
    let mut old = Peer::backend(&listener);
    echo(&mut old, 1);
    assert_eq!(client.text(1), "first");
    old.ping();
    client.get(3, "/");
    old.next(3);
    drop(old);
    let mut new = Peer::backend(&listener);
    new.next(1);
    new.respond(1, "second");
    assert_eq!(client.text(3), "second");
}

#[test]
fn a_head_over_the_backends_limit_gets_431_and_never_reaches_the_shared_connection() {
    const MAX_HEADER_LIST_SIZE: u16 = 6;
    let listener = Listener::start();
    let proxy = to_http2(&listener, "");
    let mut client = Peer::client(&proxy);
    post(&mut client, 1, "small");
    let mut backend = Peer::backend_with(&listener, &[(MAX_HEADER_LIST_SIZE, 2000)]);
    echo(&mut backend, 1);
    assert_eq!(client.text(1), "small");

    client.request(3, "GET", "/", &[("cookie", &"c".repeat(2000))], true);
    assert_eq!(client.next(3).field(":status"), Some("431"));
    client.body(3);
    post(&mut client, 5, "next");
    echo(&mut backend, 3);
    assert_eq!(client.text(5), "next");
}

#[test]
fn past_the_backends_limit_another_connection_opens_and_then_calls_queue() {
    let listener = Listener::start();
    let proxy = to_http2(&listener, "max_connections = 2\nconnect_timeout = '30s'");
    let mut client = Peer::client(&proxy);
    let mut backends = [1, 3].map(|id| {
        client.get(id, "/long");
        let mut backend = Peer::backend_with(&listener, &[(MAX_CONCURRENT_STREAMS, 1)]);
        backend.next(1);
        backend
    });
    post(&mut client, 5, "queued");
    wait_until("the wait is counted", || {
        proxy.metrics().sum("shardgate_backend_connection_waits_total", &[]) == 1.0
    });
    backends[1].respond(1, "done");
    echo(&mut backends[1], 3);
    assert_eq!(client.text(5), "queued");
}

#[test]
fn a_queued_call_has_a_deadline() {
    let listener = Listener::start();
    let proxy = to_http2(&listener, "max_connections = 1\nconnect_timeout = '500ms'");
    let mut client = Peer::client(&proxy);
    client.get(1, "/long");
    let mut backend = Peer::backend_with(&listener, &[(MAX_CONCURRENT_STREAMS, 1)]);
    backend.next(1);
    client.get(3, "/");
    let head = client.next(3);
    assert_eq!(head.field(":status"), Some("503"));
    assert!(head.field("proxy-status").unwrap().contains("connection_limit_reached"));
}

#[test]
fn an_idle_connection_is_closed_politely() {
    let listener = Listener::start();
    let proxy = to_http2(&listener, "idle_timeout = '100ms'");
    let mut client = Peer::client(&proxy);
    post(&mut client, 1, "body");
    let mut backend = Peer::backend(&listener);
    echo(&mut backend, 1);
    assert_eq!(backend.next(0), Frame::GoAway { last: 0, code: NO_ERROR });
    backend.expect_closed();
}

#[test]
fn a_connection_that_has_gone_silent_gets_no_more_requests() {
    let listener = Listener::start();
    let proxy = to_http2(&listener, "timeout = '2200ms'");
    let mut client = Peer::client(&proxy);
    post(&mut client, 1, "first");
    let mut silent = Peer::backend(&listener);
    echo(&mut silent, 1);
    client.text(1);
    silent.ping();
    post(&mut client, 3, "lost");
    assert_eq!(client.next(3).field(":status"), Some("504"));
    post(&mut client, 5, "found");
    echo(&mut Peer::backend(&listener), 1);
    assert_eq!(client.text(5), "found");
}

#[test]
fn a_backend_that_speaks_only_http1_is_named_as_the_cause() {
    let backend = Backend::raw(|mut connection| {
        connection.send("HTTP/1.1 400 Bad Request\r\n\r\n").read_until_closed();
    });
    let response = to_http2(&backend, "").get("/").expect(502);
    assert_eq!(response.text(), "the backend does not speak HTTP/2\n");
}

//! Connections from clients: their limits, and how they end.

use std::io::Write;

use super::peer::*;
use super::wait_for_close;
use crate::support::*;

fn with_listener(backend: &dyn std::fmt::Display, settings: &str) -> Proxy {
    Proxy::start(&format!(
        "clusters.app.backends = ['{backend}']\n[[listeners]]\naddress = '127.0.0.1:0'\n{settings}"
    ))
}

#[test]
fn a_reply_of_our_own_waits_for_flow_control() {
    let text = "x".repeat(100_000);
    let proxy = Proxy::start(&format!("[[routes]]\nreply.body = '{text}'"));
    let mut client = Peer::client(&proxy);
    client.get(1, "/");
    assert!(client.text(1) == text);
}

#[test]
fn a_stream_that_crosses_the_shutdown_is_served() {
    let listener = Listener::start();
    let proxy = Proxy::to(&[&listener]);
    let mut client = Peer::client(&proxy);
    client.ping();
    proxy.signal(Signal::INT);
    assert_eq!(client.next(0), Frame::GoAway { last: 0x7fff_ffff, code: NO_ERROR });
    client.get(1, "/");
    let Frame::Ping { payload, ack: false } = client.next(0) else { panic!("no ping") };
    client.send(PING, ACK, 0, &payload);
    assert_eq!(client.next(0), Frame::GoAway { last: 1, code: NO_ERROR });

    let mut backend = listener.accept();
    backend.read_message();
    backend.send("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nlate");
    assert_eq!(client.text(1), "late");
    client.expect_closed();
    drop(client);
    proxy.finish().success();
}

#[test]
fn an_idle_connection_is_told_to_go_away() {
    let backend = Backend::named("a");
    let proxy = with_listener(&backend, "idle_timeout = '100ms'");
    let mut client = Peer::client(&proxy);
    assert!(matches!(client.next(0), Frame::GoAway { code: NO_ERROR, .. }));
    assert!(matches!(client.next(0), Frame::Ping { .. }));
    assert_eq!(client.next(0), Frame::GoAway { last: 0, code: NO_ERROR });
    client.expect_closed();
    drop(client);
    wait_for_close(&proxy, "idle_timeout");
}

#[test]
fn a_preface_may_come_in_pieces_but_must_be_followed_by_settings() {
    let backend = Backend::named("a");
    let proxy = with_listener(&backend, "head_timeout = '1s'");
    let mut connection = proxy.connect();
    for piece in PREFACE.chunks(5) {
        connection.send(piece);
        proxy.get("/").expect(200);
    }
    assert_eq!(connection.read_until_closed()[3], 4, "not SETTINGS");
    drop(connection);
    wait_for_close(&proxy, "head_timeout");
}

#[test]
fn a_head_that_stalls_ends_its_connection() {
    let backend = Backend::named("a");
    let proxy = with_listener(&backend, "head_timeout = '1s'");
    let mut client = Peer::client(&proxy);
    client.ping();
    client.send(HEADERS, 0, 1, b"\x82");
    assert_eq!(client.next(0), Frame::GoAway { last: 0, code: NO_ERROR });
    drop(client);
    wait_for_close(&proxy, "head_timeout");
}

#[test]
fn a_bad_frame_ends_its_connection_alone() {
    let backend = Backend::named("a");
    let proxy = Proxy::to(&[&backend]);
    let (mut good, mut bad) = (Peer::client(&proxy), Peer::client(&proxy));
    bad.data(0, b"on the connection", false);
    assert_eq!(bad.next(0), Frame::GoAway { last: 0, code: PROTOCOL_ERROR });
    bad.expect_closed();
    drop(bad);
    wait_for_close(&proxy, "http2_error");
    good.get(1, "/");
    assert_eq!(good.text(1), "a");
}

#[test]
fn a_flood_of_pings_is_cut_off() {
    let backend = Backend::named("a");
    let proxy = Proxy::to(&[&backend]);
    let mut client = Peer::client(&proxy);
    client.ping();
    client.connection.write_all(&frame(PING, ACK, 0, &[0; 8]).repeat(20_000)).unwrap();
    let (_, go_away) = client.find(|_, frame| matches!(frame, Frame::GoAway { .. }));
    assert_eq!(go_away, Frame::GoAway { last: 0, code: ENHANCE_YOUR_CALM });
    drop(client);
    wait_for_close(&proxy, "http2_flood");
}

#[test]
fn requests_that_are_refused_reach_no_backend_and_spare_the_connection() {
    let backend = Backend::named("a");
    let proxy = Proxy::to(&[&backend]);
    let mut client = Peer::client(&proxy);
    client.request(1, "GET", "/", &[("a", "1\r\n\r\nGET /smuggled HTTP/1.1")], true);
    assert_eq!(client.next(1), Frame::Reset(PROTOCOL_ERROR));
    client.request(3, "GET", "/", &[("a", &"v".repeat(70_000))], true);
    assert_eq!(client.next(3).field(":status"), Some("431"));
    client.request(5, "GET", "/", &[("a", &"v".repeat(32_000))], true);
    assert_eq!(client.text(5), "a");
    let call = [("content-type", "application/grpc"), ("a", &"v".repeat(70_000))];
    client.request(7, "POST", "/", &call, true);
    assert_eq!(client.next(7).field("grpc-status"), Some("8"));
    assert_eq!(backend.hits(), 1);
}

#[test]
fn streams_past_max_streams_are_refused() {
    let listener = Listener::start();
    let proxy = with_listener(&listener, "max_streams = 2");
    let mut client = Peer::client(&proxy);
    [1, 3, 5].into_iter().for_each(|id| client.get(id, "/"));
    assert_eq!(client.next(5), Frame::Reset(REFUSED_STREAM));
}

#[test]
fn a_stream_whose_window_stays_shut_is_reset() {
    let backend = Backend::start(|_| Reply::ok(pattern(100_000)));
    let proxy = with_listener(&backend, "body_timeout = '500ms'");
    let mut client = Peer::client(&proxy);
    client.get(1, "/");
    let reset = client.find(|_, frame| matches!(frame, Frame::Reset(_)));
    assert_eq!(reset, (1, Frame::Reset(INTERNAL_ERROR)));
}

#[test]
fn each_request_is_routed_by_its_authority_if_the_certificate_covers_it() {
    let (dir, authority) = (Dir::new(), Authority::new("root"));
    authority.issue(&["a.example", "b.example"]).write(&dir, "ab");
    authority.issue(&["c.example"]).write(&dir, "c");
    let (a, b) = (Backend::named("a"), Backend::named("b"));
    let config = format!(
        "clusters = {{ a.backends = ['{a}'], b.backends = ['{b}'] }}
         routes = [{{ host = 'a.example', cluster = 'a' }}, {{ cluster = 'b' }}]
         [[listeners]]
         address = '127.0.0.1:0'
         tls.certificates = [{{ cert = 'ab.pem', key = 'ab.key' }}, {{ cert = 'c.pem', key = 'c.key' }}]"
    );
    let proxy = Proxy::start_in(&dir, &config);
    let mut tls = authority.client();
    tls.alpn_protocols = vec![b"h2".to_vec()];
    let mut client = Peer::client_on(proxy.connect().tls_client(tls, "a.example"));
    for (id, host) in [(1, "a.example"), (3, "b.example"), (5, "c.example")] {
        let head = [(":method", "GET"), (":scheme", "https"), (":authority", host), (":path", "/")];
        client.headers(id, &head, true);
    }
    assert_eq!([client.text(1), client.text(3)], ["a", "b"]);
    assert_eq!(client.next(5).field(":status"), Some("421"));
}

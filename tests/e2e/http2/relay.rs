//! Messages across each pairing of versions.

use super::peer::*;
use super::to_http2;
use crate::support::*;

#[test]
fn an_http2_request_reaches_an_http1_backend_in_its_form() {
    let listener = Listener::start();
    let proxy = Proxy::to(&[&listener]);
    let mut client = Peer::client(&proxy);
    client.request(1, "POST", "/a%2Fb?c", &[("cookie", "a=1"), ("cookie", "b=2")], false);
    client.data(1, b"upload", false);
    client.headers(1, &[("x-sum", "1")], true);

    let mut backend = listener.accept();
    let request = backend.read_message();
    assert_eq!(request.start, "POST /a%2Fb?c HTTP/1.1");
    assert_eq!(
        (request.field("host"), request.field("cookie")),
        (Some("a.example"), Some("a=1; b=2"))
    );
    assert_eq!(
        (request.text(), request.trailers),
        ("upload".into(), vec![("x-sum".into(), "1".into())])
    );

    backend.send("HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n");
    assert_eq!(client.next(1).field("link"), Some("</a.css>"));
    backend.send(
        "HTTP/1.1 200 OK\r\nConnection: keep-alive, X-Hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\n\
         Set-Cookie: a=1\r\nSet-Cookie: b=2\r\nTransfer-Encoding: chunked\r\n\r\n\
         2\r\nok\r\n0\r\nX-Sum: 2\r\n\r\n",
    );
    let head = client.next(1);
    assert_eq!(head.values("set-cookie"), ["a=1", "b=2"]);
    for name in ["connection", "x-hop", "keep-alive", "transfer-encoding"] {
        assert_eq!(head.field(name), None, "{name}");
    }
    assert_eq!(client.body(1), (b"ok".to_vec(), Some(Frame::trailers("x-sum", "2"))));
}

#[test]
fn an_http1_request_reaches_an_http2_backend_in_its_form() {
    let listener = Listener::start();
    let proxy = to_http2(&listener, "");
    let mut client = proxy.connect();
    client.send(
        "PUT http://a.example/x HTTP/1.1\r\nHost: b.example\r\nExpect: 100-continue\r\n\
         Connection: keep-alive, TE\r\nTE: gzip, trailers\r\nTransfer-Encoding: chunked\r\n\r\n",
    );
    let mut backend = Peer::backend(&listener);
    let head = backend.next(1);
    let sent = [":method", ":authority", ":path", "te", "host", "connection", "transfer-encoding"];
    let expected = [Some("PUT"), Some("a.example"), Some("/x"), Some("trailers"), None, None, None];
    assert_eq!(sent.map(|name| head.field(name)), expected);

    backend.headers(1, &[(":status", "100")], false);
    assert_eq!(client.read_head().status(), 100);
    client.send("2\r\nup\r\n0\r\nX-Sum: 1\r\n\r\n");
    assert_eq!(backend.body(1), (b"up".to_vec(), Some(Frame::trailers("x-sum", "1"))));

    backend.headers(1, &[(":status", "200")], false);
    backend.data(1, b"down", false);
    backend.headers(1, &[("x-sum", "2")], true);
    let response = client.read_message().expect(200);
    assert_eq!(
        (response.text(), response.trailers),
        ("down".into(), vec![("x-sum".into(), "2".into())])
    );
}

#[test]
fn a_head_that_ends_its_stream_stays_one_frame() {
    let listener = Listener::start();
    let proxy = to_http2(&listener, "");
    let mut client = Peer::client(&proxy);
    client.request(1, "POST", "/s/m", &[("content-type", "application/grpc")], true);
    let mut backend = Peer::backend(&listener);
    assert!(backend.next(1).ends_stream());
    backend.headers(1, &[(":status", "200"), ("grpc-status", "5")], true);
    let head = client.next(1);
    assert_eq!((head.field("grpc-status"), head.ends_stream()), (Some("5"), true));
}

#[test]
fn a_whole_response_is_delivered_before_the_upload_is_stopped() {
    let listener = Listener::start();
    let proxy = to_http2(&listener, "");
    let mut client = Peer::client(&proxy);
    client.request(1, "POST", "/", &[], false);
    let mut backend = Peer::backend(&listener);
    backend.next(1);
    // More than the client's window, so that the reset finds some of it still in the proxy.
    let body = pattern(6 * MAX_FRAME);
    backend.headers(1, &[(":status", "200")], false);
    body.chunks(MAX_FRAME).for_each(|piece| backend.data(1, piece, false));
    backend.headers(1, &[("x-sum", "1")], true);
    backend.reset(1, NO_ERROR);
    backend.ping();

    assert_eq!(client.next(1).field(":status"), Some("200"));
    assert!(client.body(1) == (body, Some(Frame::trailers("x-sum", "1"))));
    assert_eq!(client.next(1), Frame::Reset(NO_ERROR));
    wait_until("a success is counted", || {
        proxy.metrics().sum("shardgate_requests_total", &[("code", "200")]) == 1.0
    });
}

#[test]
fn a_body_cut_short_resets_only_its_stream() {
    let backend = Backend::start(|request| match request.target() {
        "/cut" => Reply::raw("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npart").then_close(),
        _ => Reply::ok("whole"),
    });
    let proxy = Proxy::to(&[&backend]);
    let mut client = Peer::client(&proxy);
    client.get(1, "/cut");
    client.next(1);
    assert_eq!(client.body(1), (b"part".to_vec(), Some(Frame::Reset(INTERNAL_ERROR))));
    client.get(3, "/");
    assert_eq!(client.text(3), "whole");
}

#[test]
fn a_cancelled_stream_is_cancelled_at_the_backend() {
    let listener = Listener::start();
    let proxy = to_http2(&listener, "");
    let mut client = Peer::client(&proxy);
    client.get(1, "/");
    let mut backend = Peer::backend(&listener);
    backend.next(1);
    client.get(3, "/");
    backend.next(3);
    client.reset(1, CANCEL);
    assert_eq!(backend.next(1), Frame::Reset(CANCEL));
    drop(client);
    assert_eq!(backend.next(3), Frame::Reset(CANCEL));
}

#[test]
fn a_client_that_stops_reading_holds_back_only_its_own_stream() {
    let listener = Listener::start();
    let proxy = to_http2(&listener, "");
    let mut client = Peer::client(&proxy);
    client.get(1, "/stalled");
    let mut backend = Peer::backend(&listener);
    backend.next(1);
    backend.headers(1, &[(":status", "200")], false);

    let (mut window, mut sent) = (256 << 10, 0);
    while window >= MAX_FRAME {
        assert!(sent < 8 << 20, "nothing holds the backend back");
        backend.data(1, &[7; MAX_FRAME], false);
        (window, sent) = (window - MAX_FRAME, sent + MAX_FRAME);
        if window < MAX_FRAME {
            (0..2).for_each(|_| backend.ping());
            window += backend.take_granted(1);
        }
    }

    client.get(3, "/other");
    backend.next(3);
    backend.respond(3, "not held up");
    assert_eq!(client.text(3), "not held up");

    backend.data(1, b"", true);
    client.next(1);
    assert_eq!(client.body(1).0.len(), sent);
}

#[test]
fn a_stream_that_keeps_moving_outlives_the_timeouts() {
    let listener = Listener::start();
    let proxy = to_http2(&listener, "timeout = '1s'");
    let mut client = Peer::client(&proxy);
    client.get(1, "/events");
    let mut backend = Peer::backend(&listener);
    backend.next(1);
    backend.headers(1, &[(":status", "200")], false);
    client.next(1);

    // The timeout of a later request shows that the first one's has passed.
    client.get(3, "/silent");
    assert_eq!(client.next(3).field(":status"), Some("504"));
    backend.data(1, b"event", false);
    assert_eq!(client.next(1), Frame::Data { bytes: b"event".to_vec(), end: false });
}

#[test]
fn the_streams_of_one_connection_are_balanced_one_by_one() {
    let (a, b) = (Backend::named("a"), Backend::named("b"));
    let proxy = Proxy::start(&format!(
        "clusters.app = {{ backends = ['{a}', '{b}'], balance = 'round_robin' }}"
    ));
    let mut client = Peer::client(&proxy);
    let ids = || (1..40).step_by(2);
    ids().for_each(|id| client.get(id, "/"));
    assert_eq!(ids().filter(|&id| client.text(id) == "a").count(), 10);
}

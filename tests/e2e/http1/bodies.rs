//! Where a body ends: lengths, chunks, closes, trailers and interim responses.

use std::io::Write;
use std::thread;

use super::*;

#[test]
fn bodies_of_every_size_arrive_intact_in_both_framings() {
    let backend = Backend::start(|request| match request.target() {
        "/length" => Reply::ok(&request.body),
        _ => Reply::raw([CHUNKED_OK.as_bytes(), &chunked(&request.body)].concat()),
    });
    let proxy = Proxy::to(&[&backend]);
    let mut client = proxy.connect();
    let around_powers_of_two = (11..=18).flat_map(|power| [-1, 0, 1].map(|off| (1 << power) + off));
    for size in [0, 1, 3_000_000].into_iter().chain(around_powers_of_two) {
        let body = pattern(size as usize);
        for target in ["/length", "/chunked"] {
            assert!(client.request("POST", target, &[], &body).body == body, "{size} to {target}");
            let head = CHUNKED_POST.replacen('/', target, 1);
            let reply = client.send(head).send(chunked(&body)).read_message();
            assert!(reply.body == body, "{size} in chunks to {target}");
        }
    }
    assert_eq!(backend.connections(), 1);
}

#[test]
fn a_request_has_the_framing_it_came_with() {
    let backend = Backend::echo();
    let proxy = Proxy::to(&[&backend]);
    for (method, body, length) in [
        ("GET", "", None),
        ("POST", "", Some("0")),
        ("GET", "query", Some("5")),
        ("DELETE", "", None),
    ] {
        assert_eq!(proxy.connect().request(method, "/", &[], body).text(), body);
        let seen = backend.last_request();
        assert_eq!((seen.field("content-length"), seen.field("transfer-encoding")), (length, None));
    }
}

#[test]
fn a_response_with_no_body_ends_at_its_head() {
    let stage = Stage::new();
    let (mut client, mut server, _) = stage.open(GET);
    server.send(OK);
    client.read_message();
    for (method, status, framing, length) in [
        ("HEAD", 200, "Content-Length: 500\r\n", Some("500")),
        ("HEAD", 200, "", None),
        ("HEAD", 404, "Transfer-Encoding: chunked\r\n", None),
        ("GET", 304, "Content-Length: 500\r\n", Some("500")),
        ("GET", 304, "", None),
        ("GET", 304, "Transfer-Encoding: chunked\r\n", None),
        ("GET", 204, "Content-Length: 0\r\n", None),
        ("GET", 204, "Content-Length: 500\r\n", None),
        ("GET", 204, "", None),
    ] {
        client.send(GET.replace("GET", method));
        server.read_head();
        server.send(format!("HTTP/1.1 {status} X\r\n{framing}\r\n"));
        let head = client.read_head().expect(status);
        assert_eq!(head.field("content-length"), length, "{head:?}");
        assert!(
            head.field("transfer-encoding").is_none() || framing.contains("chunked"),
            "{head:?}"
        );
        assert_reusable(&mut client, &mut server);
    }
}

#[test]
fn the_proxys_own_reply_to_head_has_no_body() {
    let proxy = forgiving(&Port::reserve(), "", "retry = false");
    let mut client = proxy.connect();
    client.request("HEAD", "/", &[], "").expect(502);
    client.get("/").expect(502);
}

#[test]
fn a_body_that_ends_with_the_connection_reaches_a_slow_client_whole_in_chunks() {
    let body = pattern(5_000_000);
    let response = [b"HTTP/1.1 200 OK\r\n\r\n", &body[..]].concat();
    let backend = Backend::start(move |_| Reply::raw(&response).then_close());
    let proxy = Proxy::to(&[&backend]);
    let mut client = proxy.connect();
    for connections in [1, 2] {
        let head = client.send(GET).read_head();
        assert_eq!((head.field("transfer-encoding"), head.closes()), (Some("chunked"), false));
        thread::sleep(A_MOMENT);
        assert!(client.read_body(head).body == body);
        assert_eq!(backend.connections(), connections);
    }
}

#[test]
fn a_response_cut_short_never_looks_complete_and_is_not_retried() {
    let stage = Stage::new();
    for (start, is_reset) in [
        (format!("{CHUNKED_OK}5\r\nhello\r\n"), false),
        (format!("{CHUNKED_OK}5\r\nhello\r\n"), true),
        ("HTTP/1.1 200 OK\r\n\r\nhello".into(), true),
    ] {
        let (mut client, mut server, _) = stage.open(GET);
        server.send(&start);
        client.read_head().expect(200);
        assert_eq!(client.read_chunked(5), b"hello");
        if is_reset {
            server.reset()
        } else {
            drop(server)
        }
        client.expect_closed();
    }

    let (mut client, mut server, _) = stage.open(GET);
    server.send("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhello");
    assert_eq!(client.read_head().field("content-length"), Some("9"));
    drop(server);
    assert_eq!(client.read_until_closed(), b"hello");
    assert!(stage.backend.accept_within(A_MOMENT).is_none());
    wait_until_nothing_is_in_flight(&stage.proxy);
}

#[test]
fn a_head_cut_short_becomes_502() {
    let stage = Stage::with("", "retry = false");
    for start in ["", "HTTP/1.1 2", "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n"] {
        let (mut client, mut server, _) = stage.open(GET);
        server.send(start);
        drop(server);
        assert_own_reply(&client.read_message(), 502, "");
    }
}

#[test]
fn trailers_stay_trailers_in_both_directions() {
    let stage = Stage::new();
    let body = "2\r\nok\r\n0\r\nX-Checksum: abc\r\nX-Count: 1\r\n\r\n";
    let (mut client, mut server, head) = stage.open(format!("{CHUNKED_POST}{body}"));
    let request = server.read_body(head);
    server.send(format!("{CHUNKED_OK}{body}"));
    for message in [request, client.read_message()] {
        let trailers = format!("{:?}", message.trailers).to_lowercase();
        assert_eq!(trailers, r#"[("x-checksum", "abc"), ("x-count", "1")]"#);
        assert_eq!((message.field("x-checksum"), &*message.text()), (None, "ok"));
    }
    assert_reusable(&mut client, &mut server);
}

#[test]
fn trailers_cannot_bring_in_what_the_head_may_not() {
    let backend = Backend::echo();
    let proxy = Proxy::to(&[&backend]);
    for trailer in
        ["Content-Length: 9", "Transfer-Encoding: chunked", "Host: b", "X-Forwarded-For: 192.0.2.1"]
    {
        let reply =
            proxy.connect().send(format!("{CHUNKED_POST}0\r\n{trailer}\r\n\r\n")).read_message();
        assert!(reply.status() == 400 || backend.last_request().trailers.is_empty(), "{trailer}");
    }
}

#[test]
fn a_held_back_body_follows_the_backends_100() {
    let stage = Stage::new();
    let (mut client, mut server, head) = stage.open(EXPECTING);
    assert_eq!(head.field("expect"), Some("100-continue"));
    assert!(client.is_silent_for(A_MOMENT), "the 100 is the backend's to give");
    server.send("HTTP/1.1 100 Continue\r\n\r\n");
    client.read_head().expect(100);
    client.send("hello");
    assert_eq!(server.read_body(head).text(), "hello");
    server.send(OK);
    client.read_message().expect(200);
    assert_reusable(&mut client, &mut server);
}

#[test]
fn a_held_back_body_may_come_with_no_100() {
    let stage = Stage::new();
    let (mut client, mut server, head) = stage.open(EXPECTING);
    client.send("hello");
    assert_eq!(server.read_body(head).text(), "hello");
    server.send(OK);
    client.read_message().expect(200);
}

#[test]
fn a_refusal_of_a_held_back_body_is_relayed_and_neither_connection_is_reused() {
    let stage = Stage::new();
    let (mut client, mut server, _) = stage.open(EXPECTING);
    server.send("HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n");
    assert!(client.read_message().expect(401).closes());
    client.expect_closed();
    server.expect_closed();
}

#[test]
fn interim_responses_are_relayed_in_order_but_not_to_http_1_0() {
    let stage = Stage::new();
    let interim =
        "HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n";
    let (mut client, mut server, _) = stage.open(GET);
    server.send(interim);
    client.read_head().expect(102);
    assert_eq!(client.read_head().expect(103).field("link"), Some("</a.css>"));
    server.send(OK);
    assert_eq!(client.read_message().expect(200).field("link"), None);

    client.send("GET / HTTP/1.0\r\n\r\n");
    server.read_head();
    server.send(format!("{interim}{OK}"));
    client.read_message().expect(200);
}

#[test]
fn an_answer_in_the_middle_of_an_upload_is_relayed_though_the_backend_closes() {
    const SIZE: usize = 30_000_000;
    let stage = Stage::new();
    for _ in 0..5 {
        let head = format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {SIZE}\r\n\r\n");
        let (mut client, mut server, _) = stage.open(head);
        let mut upload = client.socket().try_clone().unwrap();
        // Many clients read nothing until they have sent everything.
        let uploading = thread::spawn(move || upload.write_all(&vec![b'x'; SIZE]));
        server.read_bytes(100_000);
        server.send(
            "HTTP/1.1 413 Too Large\r\nConnection: close\r\nContent-Length: 7\r\n\r\ntoo big",
        );
        drop(server);
        uploading.join().unwrap().expect("the rest of the upload is drained");
        assert_eq!(client.read_message().expect(413).text(), "too big");
    }
}

#[test]
fn a_backend_that_accepts_an_upload_early_still_gets_all_of_it() {
    let stage = Stage::new();
    let (mut client, mut server, head) = stage.open(CHUNKED_POST);
    server.send("HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n");
    client.read_message().expect(202);
    client.send(chunked(&pattern(100_000)));
    assert!(server.read_body(head).body == pattern(100_000));
    assert_reusable(&mut client, &mut server);
}

/// In chunks of uneven sizes.
#[test]
fn an_upload_accepted_early_keeps_its_end_though_the_connection_is_not_kept() {
    let stage = Stage::new();
    let (mut client, mut server, _) = stage.open(super::streaming::post_of(10) + "start");
    server.send("HTTP/1.1 202 Accepted\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
    client.read_message().expect(202);
    client.send("-rest");
    assert_eq!(server.read_until_closed(), b"start-rest");
}

#[test]
fn a_body_that_ends_with_a_reset_is_incomplete_also_when_a_write_meets_the_reset_first() {
    let stage = Stage::new();
    let (mut client, mut server, _) = stage.open(CHUNKED_POST);
    server.send("HTTP/1.1 200 OK\r\n\r\n");
    super::streaming::reset_unnoticed(server, || _ = client.send(chunk("more")));
    assert!(!client.read_until_closed().ends_with(b"\r\n0\r\n\r\n"));
}

fn chunked(body: &[u8]) -> Vec<u8> {
    let (small, large) = body.split_at(body.len().min(1000));
    let pieces = small.chunks(7).chain(large.chunks(70_001));
    pieces.map(chunk).chain([LAST_CHUNK.into()]).collect::<Vec<_>>().concat()
}

const EXPECTING: &str =
    "PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n";

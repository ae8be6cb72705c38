//! Messages that two parsers could read in two ways.

use std::io::Write;

use super::*;

#[test]
fn an_ambiguous_request_gets_400_and_a_close_and_reaches_no_backend() {
    let Stage { proxy, backend } = Stage::new();
    for fields in [
        "Content-Length: 5\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: chunked\r\nContent-Length: 5",
        "Transfer-Encoding: chunked\r\nContent-Length: 0",
        "Content-Length: 5\r\nContent-Length: 6",
        "Content-Length: 5, 6",
        "Content-Length: +5",
        "Content-Length: -5",
        "Content-Length: 0x5",
        "Content-Length: 5.0",
        "Content-Length: 5 5",
        "Content-Length: 5\x0b",
        "Content-Length:",
        "Content-Length: 18446744073709551621",
        "Content-Length : 5",
        "Content-Length\t: 5",
        "Content-Length:\r\n 5",
        "Transfer-Encoding : chunked",
        "Transfer-Encoding:\r\n chunked",
        "Transfer-Encoding:",
        "Transfer-Encoding: \x0bchunked",
        "Transfer-Encoding: chunked, chunked",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: chunked, gzip",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: identity",
        "X: a\rContent-Length: 5",
        "X: a\0b",
        "X\0: a",
        ": no name",
        "no colon",
        "Host: b",
    ] {
        let mut client = proxy.connect();
        client.send(format!("POST / HTTP/1.1\r\nHost: a\r\n{fields}\r\n\r\n{LAST_CHUNK}{GET}"));
        let reply = client.read_message();
        assert!(reply.status() == 400 && reply.closes(), "{fields:?} got {reply:?}");
        assert_own_reply(&reply, 400, "http_request_error");
        client.expect_closed();
    }
    assert!(backend.accept_within(A_MOMENT).is_none());
    wait_for_close_reason(&proxy, "bad_request");
}

#[test]
fn a_malformed_request_is_refused_and_reaches_no_backend() {
    let Stage { proxy, backend } = Stage::new();
    for (head, statuses) in [
        ("GET / HTTP/1.1", &[400][..]),
        ("GET / HTTP/1.1\r\nHost: a b", &[400]),
        ("GET / HTTP/1.1\r\nHost: a/b", &[400]),
        ("GET / HTTP/1.1\r\nHost: user@a", &[400]),
        ("GET / HTTP/1.1\r\nHost: a:port", &[400]),
        ("GET / HTTP/1.1\r\n Host: a", &[400]),
        ("GET /a b HTTP/1.1\r\nHost: a", &[400]),
        ("GET /a\x7fb HTTP/1.1\r\nHost: a", &[400]),
        ("GET /a\0b HTTP/1.1\r\nHost: a", &[400]),
        ("GET a/b HTTP/1.1\r\nHost: a", &[400]),
        ("GET * HTTP/1.1\r\nHost: a", &[400]),
        ("GET http:///x HTTP/1.1\r\nHost: a", &[400]),
        ("GET http://user@a/ HTTP/1.1\r\nHost: a", &[400]),
        ("G(T / HTTP/1.1\r\nHost: a", &[400]),
        ("GET / http/1.1\r\nHost: a", &[400, 505]),
        ("GET / HTTP/3.0\r\nHost: a", &[400, 505]),
        ("GET /", &[400, 505]),
        ("\x16\x03\x01\x02\0\x01", &[400]),
        ("CONNECT a:443 HTTP/1.1\r\nHost: a:443", &[400, 405, 501]),
        ("POST / HTTP/1.0\r\nHost: a\r\nTransfer-Encoding: chunked", &[400]),
        ("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: identity", &[400, 501]),
        ("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: xchunked", &[400, 501]),
        ("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: \"chunked\"", &[400, 501]),
        ("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: gzip, chunked", &[400, 501]),
    ] {
        let mut client = proxy.connect();
        let reply = client.send(format!("{head}\r\n\r\n")).read_message();
        assert!(statuses.contains(&reply.status()) && reply.closes(), "{head:?} got {reply:?}");
        client.expect_closed();
    }
    assert!(backend.accept_within(A_MOMENT).is_none());
}

#[test]
fn an_unusual_request_is_refused_or_reaches_the_backend_in_the_one_strict_form() {
    let backend = Backend::echo();
    let proxy = forgiving(&backend, "", "");
    for rest in [
        "Content-Length: 5\r\nContent-Length: 5\r\n\r\nhello",
        "Content-Length: 5, 5\r\n\r\nhello",
        "Content-Length: 5\n\nhello",
        "X: a\nContent-Length: 5\r\n\r\nhello",
        "Content-Length: 5\r\nConnection: content-length\r\n\r\nhello",
        "Transfer-Encoding: chunked\r\nConnection: transfer-encoding\r\n\r\n5\r\nhello\r\n0\r\n\r\n",
        "Transfer-Encoding: ,chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n",
    ] {
        let reply =
            proxy.connect().send(format!("POST / HTTP/1.1\r\nHost: a\r\n{rest}")).read_message();
        assert!(reply.status() == 400 || reply.text() == "hello", "{rest:?} got {reply:?}");
    }
}

#[test]
fn valid_spellings_of_framing_are_accepted() {
    let backend = Backend::echo();
    let proxy = Proxy::to(&[&backend]);
    let mut client = proxy.connect();
    for rest in [
        "content-length:005\r\n\r\nhello",
        "CONTENT-LENGTH: \t5 \t\r\n\r\nhello",
        "Content-Length: 5\r\n\r\nhello\r\n",
        "transfer-encoding:\tChunked \r\n\r\n005\r\nhello\r\n000\r\n\r\n",
        "Transfer-Encoding: chunked\r\n\r\n2;a=b;c=\"d;e\"\r\nhe\r\n3 ;f\r\nllo\r\n0;g\r\n\r\n",
    ] {
        let reply = client.send(format!("POST / HTTP/1.1\r\nHost: a\r\n{rest}")).read_message();
        assert_eq!(reply.text(), "hello", "{rest:?}");
    }
}

#[test]
fn a_request_with_a_bad_chunk_never_completes_at_the_backend() {
    let backend = Backend::echo();
    let proxy = forgiving(&backend, "", "");
    for body in BAD_CHUNKS {
        for before in ["", "1\r\na\r\n"] {
            let mut client = proxy.connect();
            let reply = client.send(format!("{CHUNKED_POST}{before}{body}{GET}")).read_message();
            assert!(reply.status() == 400 && reply.closes(), "{body:?} got {reply:?}");
            client.expect_closed();
        }
    }
    assert_eq!(proxy.get("/after").status(), 200);
    assert_eq!(backend.hits(), 1, "{:?}", backend.requests());
}

#[test]
fn a_request_cut_short_never_looks_complete_to_the_backend() {
    let stage = Stage::new();
    for request in [
        "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nhello".to_owned(),
        format!("{CHUNKED_POST}5\r\nhello\r\n"),
    ] {
        let (client, mut server, _) = stage.open(&request);
        drop(client);
        let rest = String::from_utf8(server.read_until_closed()).unwrap();
        assert!(rest.trim_end().ends_with("hello") || rest.is_empty(), "{rest:?}");
    }
}

#[test]
fn an_ambiguous_or_malformed_response_becomes_502_and_its_connection_is_dropped() {
    let stage = Stage::with("", "retry = false");
    for response in [
        "HTTP/1.1 200 OK\r\nContent-Length: 5\r\nContent-Length: 6\r\n\r\nhello!",
        "HTTP/1.1 200 OK\r\nContent-Length: -5\r\n\r\nhello",
        "HTTP/1.1 200 OK\r\nContent-Length: five\r\n\r\nhello",
        "HTTP/1.1 200 OK\r\nContent-Length: 3\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked, chunked\r\n\r\n0\r\n\r\n",
        "HTTP/1.1 200 OK\r\nX: a\rSet-Cookie: b\r\nContent-Length: 0\r\n\r\n",
        "HTTP/1.1 200 OK\r\nX: a\0\r\nContent-Length: 0\r\n\r\n",
        "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
        "HTTP/1.1 20 OK\r\n\r\n",
        "HTTP/1.1 099 Low\r\n\r\n",
        "HTTP/2.0 200 OK\r\n\r\n",
        "-ERR unknown command\r\n",
    ] {
        let (mut client, mut server, _) = stage.open(GET);
        server.send(response);
        let reply = client.read_message();
        assert_eq!(reply.status(), 502, "{response:?} became {reply:?}");
        assert_own_reply(&reply, 502, "http_");
        server.expect_closed();
    }
}

#[test]
fn an_unusual_response_reaches_the_client_in_the_one_strict_form() {
    let stage = Stage::with("", "retry = false");
    for (response, may_refuse) in [
        ("HTTP/1.1 200\r\nContent-Length: 2\r\n\r\nok", false),
        ("HTTP/1.1 200 \r\nContent-Length: 2\r\n\r\nok", false),
        ("HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok", false),
        ("HTTP/1.1 200 OK\nContent-Length: 2\n\nok", true),
        ("HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nok", true),
        ("HTTP/1.1 200 OK\r\nX : a\r\nContent-Length: 2\r\n\r\nok", true),
        ("HTTP/1.1 200 OK\r\nX: a\r\n b\r\nContent-Length: 2\r\n\r\nok", true),
        ("HTTP/1.1 200 OK\r\nConnection: content-length\r\nContent-Length: 2\r\n\r\nok", true),
    ] {
        let (mut client, mut server, _) = stage.open(GET);
        server.send(response).finish_sending();
        let reply = client.read_message();
        let is_relayed = reply.start.starts_with("HTTP/1.1 200 ") && reply.text() == "ok";
        assert!(is_relayed || may_refuse && reply.status() == 502, "{response:?} became {reply:?}");
        server.expect_closed();
    }
}

#[test]
fn a_response_with_a_bad_chunk_never_looks_complete() {
    let stage = Stage::new();
    for body in BAD_CHUNKS {
        let (mut client, mut server, _) = stage.open(GET);
        server.send(format!("{CHUNKED_OK}1\r\na\r\n"));
        client.read_head().expect(200);
        assert_eq!(client.read_chunked(1), b"a");
        server.send(body);
        let rest = String::from_utf8(client.read_until_closed()).unwrap();
        assert!(!rest.ends_with("\r\n\r\n"), "{body:?} became {rest:?}");
        server.expect_closed();
    }
}

#[test]
fn bytes_beyond_a_response_reach_no_client() {
    let stage = Stage::new();
    let surplus = "HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nsurplus";
    for response in [OK, "HTTP/1.1 204 No Content\r\n\r\n", &format!("{CHUNKED_OK}{LAST_CHUNK}")] {
        let (mut client, mut server, _) = stage.open(GET);
        server.send(format!("{response}{surplus}"));
        client.read_message();
        server.expect_closed();

        client.send(GET);
        let mut fresh = stage.backend.accept();
        fresh.read_head();
        fresh.send("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 4\r\n\r\nreal");
        assert_eq!(client.read_message().text(), "real");
    }
}

#[test]
fn messages_may_arrive_a_byte_at_a_time() {
    let stage = Stage::new();
    let trickle = |connection: &mut Connection, text: &str| {
        for byte in text.bytes() {
            connection.write_all(&[byte]).unwrap();
            std::thread::sleep(Duration::from_millis(1));
        }
    };
    let body = "A;x=y\r\n0123456789\r\n1\r\n!\r\n0\r\nX-Sum: 1\r\n\r\n";
    let mut client = stage.proxy.connect();
    trickle(&mut client, &format!("{CHUNKED_POST}{body}"));
    let mut server = stage.backend.accept();
    assert_eq!(server.read_message().text(), "0123456789!");
    trickle(&mut server, &format!("{CHUNKED_OK}{body}"));
    assert_eq!(client.read_message().text(), "0123456789!");
    assert_reusable(&mut client, &mut server);
}

const BAD_CHUNKS: [&str; 14] = [
    "+5\r\nhello\r\n0\r\n\r\n",
    "-5\r\nhello\r\n0\r\n\r\n",
    "0x5\r\nhello\r\n0\r\n\r\n",
    " 5\r\nhello\r\n0\r\n\r\n",
    "5 5\r\nhello\r\n0\r\n\r\n",
    "\r\nhello\r\n0\r\n\r\n",
    "10000000000000005\r\nhello\r\n0\r\n\r\n",
    "5\nhello\r\n0\r\n\r\n",
    "5\rhello\r\n0\r\n\r\n",
    "5;a\nb\r\nhello\r\n0\r\n\r\n",
    "5\r\nhello\n0\r\n\r\n",
    "5\r\nhelloXX0\r\n\r\n",
    "4\r\nhello\r\n0\r\n\r\n",
    "0\r\nGET / HTTP/1.1\r\n\r\n",
];

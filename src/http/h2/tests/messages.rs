//! What is a valid message, and how it reads.

use super::*;

fn accepted(server: &mut Connection) -> Request {
    let (key, mut request) = (server.accept().unwrap(), Request::default());
    server.take_request(key, &mut request).unwrap();
    request
}

fn assert_malformed(bytes: &[u8]) {
    let mut server = server();
    feed(&mut server, bytes).unwrap();
    let expected = Frame::Reset { id: 1, code: Code::PROTOCOL_ERROR };
    assert_eq!(frames(&output(&mut server)), [expected], "{}", bytes.escape_ascii());
    assert_eq!(server.accept(), None);
    feed(&mut server, &post(3, true, &[])).unwrap();
    assert!(server.accept().is_some());
}

/// The first head that a client makes of this answer to a GET.
fn answered(bytes: &[u8]) -> Result<Response, Broken> {
    let (mut client, mut response) = (pair().0, Response::default());
    let key = client.open(&request(BodySize::None), NOW);
    feed(&mut client, bytes).unwrap();
    assert!(client.take_response(key, &mut response)?);
    Ok(response)
}

#[test]
fn a_request_takes_the_form_that_http1_needs() {
    let mut server = server();
    let more = [
        ("cookie", "a=1"),
        ("te", "trailers"),
        ("host", "A.example"),
        ("content-length", "2"),
        ("content-length", "2"),
        ("proxy-authorization", "secret"),
        ("cookie", "b=2"),
    ];
    feed(&mut server, &post(1, false, &more)).unwrap();
    let request = accepted(&mut server);
    let expected = "Host: a.example\r\ncontent-length: 2\r\nCookie: a=1; b=2\r\n";
    assert_eq!(lines(&request.fields), expected);
    assert_eq!((request.body, request.accepts_trailers), (BodySize::Known(2), true));
}

#[test]
fn fields_that_could_smuggle_a_request_are_refused() {
    for field in [
        ("a", "1\r\nb: 2"),
        ("a", "1\n"),
        ("a", "\0"),
        ("a", " 1"),
        ("a", "1\t"),
        ("a b", "1"),
        ("a:b", "1"),
        ("a\r\nb", "1"),
        ("", "1"),
        ("Upper", "1"),
        ("transfer-encoding", "chunked"),
        ("connection", "close"),
        ("keep-alive", "1"),
        ("proxy-connection", "close"),
        ("upgrade", "h2c"),
        ("te", "gzip"),
        ("host", "b.example"),
        ("content-length", "+1"),
        ("content-length", "1, 1"),
        (":path", "/twice"),
        (":status", "200"),
        (":protocol", "websocket"),
    ] {
        assert_malformed(&post(1, false, &[field]));
    }
    assert_malformed(&post(1, false, &[("content-length", "1"), ("content-length", "2")]));
}

#[test]
fn pseudo_fields_are_checked() {
    for (position, value) in [
        (0, "GET /x"),
        (0, ""),
        (0, "CONNECT"),
        (1, "http://b.example/?"),
        (2, "user@a.example"),
        (2, "a.example/x"),
        (2, ""),
        (3, ""),
        (3, "*"),
        (3, "x"),
        (3, "http://b.example/"),
        (3, "/ HTTP/1.1"),
        (3, "/#a"),
    ] {
        let mut lines = POST.to_vec();
        lines[position].1 = value;
        assert_malformed(&headers(1, true, &lines));
    }
    for position in 0..POST.len() {
        let mut lines = POST.to_vec();
        let missing = lines.remove(position);
        assert_malformed(&headers(1, true, &lines));
        lines.extend([("a", "1"), missing]);
        assert_malformed(&headers(1, true, &lines));
    }
}

#[test]
fn a_body_must_have_its_declared_length() {
    let head = post(1, false, &[("content-length", "2")]);
    assert_malformed(&post(1, true, &[("content-length", "2")]));
    assert_malformed(&[head.clone(), data(1, true, b"a")].concat());
    assert_malformed(&[head.clone(), data(1, false, b"abc")].concat());
    assert_malformed(&[head, data(1, false, b"a"), headers(1, true, &[("t", "1")])].concat());
}

#[test]
fn trailers_end_a_stream_and_carry_nothing_of_a_head() {
    assert_malformed(&[post(1, false, &[]), headers(1, false, &[("t", "1")])].concat());
    assert_malformed(&[post(1, false, &[]), headers(1, true, &[(":path", "/")])].concat());

    let mut server = server();
    let trailers = [("content-length", "9"), ("x-forwarded-for", "::1"), ("t", "1")];
    feed(&mut server, &[post(1, false, &[]), headers(1, true, &trailers)].concat()).unwrap();
    let key = server.accept().unwrap();
    assert_eq!(server.take_body(key, NOW), Ok(Received::End));
    assert_eq!(lines(server.trailers(key)), "t: 1\r\n");
}

#[test]
fn a_head_over_the_limits_can_be_answered() {
    let long = "v".repeat(70_000);
    for more in [vec![("a", &long[..])], vec![("a", "1"); 257]] {
        let mut server = server();
        feed(&mut server, &post(1, true, &more)).unwrap();
        let key = server.accept().unwrap();
        assert_eq!(server.take_request(key, &mut Request::default()), Err(Broken::TooLarge));
        assert_eq!(server.send_response(key, &response(431, BodySize::None)), Ok(()));
    }
}

#[test]
fn a_large_head_crosses_in_several_frames() {
    let (mut client, mut server) = pair();
    let mut sent = request(BodySize::None);
    sent.fields.append(b"a", "v".repeat(50_000).as_bytes());
    client.open(&sent, NOW);
    exchange(&mut client, &mut server);
    assert_eq!(lines(&accepted(&mut server).fields), lines(&sent.fields));
}

#[test]
fn credentials_and_marked_fields_stay_never_indexed() {
    let (mut client, mut server) = pair();
    let mut sent = request(BodySize::None);
    sent.fields.append(b"x-private", b"1");
    sent.fields.mark_last_sensitive();
    sent.fields.add(Name::Authorization, b"2");
    sent.fields.add(Name::Cookie, b"3");
    sent.fields.append(b"x-public", b"4");
    for _ in 0..3 {
        client.open(&sent, NOW);
        exchange(&mut client, &mut server);
        let marks: Vec<_> = accepted(&mut server).fields.iter().map(|it| it.sensitive).collect();
        assert_eq!(marks, [false, true, true, true, false]);
    }
}

#[test]
fn bad_responses_break_their_stream() {
    for lines in [
        &[("a", "1")][..],
        &[(":status", "20")],
        &[(":status", "101")],
        &[(":status", "100")],
        &[(":status", "200"), (":path", "/")],
        &[(":status", "200"), ("a", "1\r\n\r\n")],
        &[(":status", "200"), ("transfer-encoding", "chunked")],
        &[(":status", "200"), ("content-length", "1")],
    ] {
        assert_eq!(answered(&headers(1, true, lines)).err(), Some(Broken::Malformed), "{lines:?}");
    }
    assert_eq!(answered(&data(1, true, b"early")).err(), Some(Broken::Malformed));
}

#[test]
fn a_response_that_may_have_no_body_keeps_its_length() {
    let head = [(":status", "304"), ("content-length", "500"), ("a", " 1 ")];
    let response = answered(&headers(1, true, &head)).unwrap();
    assert_eq!(response.body, BodySize::None);
    assert_eq!(lines(&response.fields), "content-length: 500\r\na: 1\r\n");
}

#[test]
fn interim_responses_come_before_the_final_one() {
    let (mut client, mut server) = pair();
    let asked = client.open(&request(BodySize::None), NOW);
    exchange(&mut client, &mut server);
    let key = server.accept().unwrap();
    for status in [100, 103, 204] {
        server.send_response(key, &response(status, BodySize::None)).unwrap();
    }
    exchange(&mut client, &mut server);
    let mut head = Response::default();
    for status in [100, 103, 204] {
        assert_eq!((client.take_response(asked, &mut head), head.status), (Ok(true), status));
    }
    assert_eq!((client.open_streams(), server.open_streams()), (0, 0));
}

#[test]
fn the_end_of_a_body_rides_on_its_last_frame() {
    let (mut client, mut server) = pair();
    let (_, key) = download(&mut client, &mut server);
    output(&mut server);
    server.send_data(key, b"all").unwrap();
    server.send_end(key, None).unwrap();
    assert_eq!(output(&mut server), data(1, true, b"all"));
}

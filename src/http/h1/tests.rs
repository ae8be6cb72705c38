use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::http::{BodySize, HeadLimits, Method, Request, Response};

const LIMITS: HeadLimits = HeadLimits { bytes: 600, fields: 12 };

/// What a backend would be sent for input that arrives in pieces of `step` bytes, with the body
/// as one chunk; `None` if the message is not whole.
fn relay(input: &[u8], step: usize) -> Result<Option<String>, Malformed> {
    let mut pieces = input.chunks(step);
    let (mut parser, mut request, mut unread) = (HeadParser::default(), Request::default(), vec![]);
    let head = loop {
        let Some(piece) = pieces.next() else { return Ok(None) };
        unread.extend_from_slice(piece);
        if let Some(head) = parser.request(&unread, LIMITS, &mut request)? {
            break head;
        }
    };
    unread.drain(..head.len);
    let (mut decoder, mut body) = (BodyDecoder::new(request.body, head.chunked), vec![]);
    loop {
        let decoded = decoder.decode(&mut unread, LIMITS)?;
        body.extend_from_slice(&unread[decoded.data]);
        match pieces.next() {
            _ if decoder.is_done() => break,
            Some(piece) => unread = piece.to_vec(),
            None => return Ok(None),
        }
    }
    let mut out = Vec::new();
    write_request(&request, &mut out);
    if head.chunked && !body.is_empty() {
        write_chunk_size(body.len(), &mut out);
        body.extend_from_slice(b"\r\n");
    }
    out.extend(body);
    if head.chunked {
        write_last_chunk(decoder.take_trailers(LIMITS)?.as_deref(), &mut out);
    }
    Ok(Some(String::from_utf8_lossy(&out).into_owned()))
}

fn whole(input: &str) -> Result<Option<String>, Malformed> {
    relay(input.as_bytes(), usize::MAX)
}

fn post(fields: &str, body: &str) -> Result<Option<String>, Malformed> {
    whole(&format!("POST / HTTP/1.1\r\nHost: a\r\n{fields}\r\n\r\n{body}"))
}

fn response(head: &str, method: Method) -> Result<(Response, Head), Malformed> {
    let mut response = Response::default();
    let head = HeadParser::default().response(head.as_bytes(), LIMITS, method, &mut response)?;
    Ok((response, head.unwrap()))
}

#[test]
fn ambiguous_framing_is_refused() {
    for (fields, expected) in [
        ("Content-Length: 1\r\nContent-Length: 2", Malformed::ContentLength),
        ("Content-Length: +1", Malformed::ContentLength),
        ("Content-Length: 1,", Malformed::ContentLength),
        ("Content-Length:", Malformed::ContentLength),
        ("Content-Length : 1", Malformed::Syntax),
        ("Content-Length: 1\r\nTransfer-Encoding: chunked", Malformed::AmbiguousFraming),
        ("Transfer-Encoding: chunked, chunked", Malformed::AmbiguousFraming),
        ("Transfer-Encoding: chunked, gzip", Malformed::AmbiguousFraming),
        ("Transfer-Encoding:", Malformed::AmbiguousFraming),
        ("Transfer-Encoding: gzip, chunked", Malformed::TransferCoding),
        ("A: b\r\n Transfer-Encoding: chunked", Malformed::Syntax),
        ("A: b\nContent-Length: 1", Malformed::BareLineFeed),
        ("Host: b", Malformed::Host),
    ] {
        assert_eq!(post(fields, ""), Err(expected), "{fields:?}");
    }
}

#[test]
fn only_a_few_empty_lines_may_come_before_a_head() {
    for (count, expected) in [(8, Ok(())), (9, Err(Malformed::Syntax))] {
        let lines = "\r\n".repeat(count);
        assert_eq!(whole(&format!("{lines}GET / HTTP/1.0\r\n\r\n")).map(drop), expected);
        assert_eq!(
            response(&format!("{lines}HTTP/1.1 200\r\n\r\n"), Method::Get).map(drop),
            expected
        );
    }
}

#[test]
fn a_response_that_ends_with_its_head_says_so_where_a_body_could_follow() {
    for (status, method, fields) in [
        (200, Method::Get, "Content-Length: 0\r\n"),
        (302, Method::Post, "Content-Length: 0\r\n"),
        (200, Method::Head, ""),
        (103, Method::Get, ""),
        (204, Method::Get, ""),
        (304, Method::Get, ""),
    ] {
        let (bare, mut out) = (Response { status, ..Response::default() }, Vec::new());
        write_response(&bare, method, false, Persistence::Implied, &mut out);
        let head = String::from_utf8(out).unwrap();
        assert_eq!(head.split_once("\r\n").unwrap().1, format!("{fields}\r\n"));
        assert_eq!(response(&head, method).unwrap().0.body, BodySize::None);
    }
}

#[test]
fn chunks_are_strict() {
    for body in ["1\nx", "1\r\nxy\r\n", "0x1\r\n", "-1\r\n", " 1\r\n", "1;a\nb\r\n", "1 1\r\n"] {
        assert_eq!(post("Transfer-Encoding: chunked", body), Err(Malformed::Chunk), "{body:?}");
    }
}

#[test]
fn hop_by_hop_fields_stay_behind() {
    assert_eq!(
        post("Connection: x, Content-Length, host\r\nX: 1\r\nY:2 \r\nContent-Length: 2, 2", "hi"),
        Ok(Some("POST / HTTP/1.1\r\nHost: a\r\nY: 2\r\nContent-Length: 2\r\n\r\nhi".into()))
    );
    assert_eq!(
        whole("GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n"),
        Ok(Some("GET / HTTP/1.1\r\nHost: a\r\n\r\n".into()))
    );
}

#[test]
fn the_absolute_form_overrides_host() {
    assert_eq!(
        whole("\r\nGET HTTP://b:81?q HTTP/1.1\r\nHost: a\r\n\r\n"),
        Ok(Some("GET /?q HTTP/1.1\r\nHost: b:81\r\n\r\n".into()))
    );
    assert_eq!(whole("GET http://u@b/ HTTP/1.1\r\nHost: a\r\n\r\n"), Err(Malformed::Target));
}

#[test]
fn limits_are_told_apart() {
    assert_eq!(post(&format!("A: {}", "a".repeat(600)), ""), Err(Malformed::HeadTooLarge));
    assert_eq!(post(&["A: b"; 12].join("\r\n"), ""), Err(Malformed::TooManyFields));
}

#[test]
fn a_response_is_framed_by_status_and_method() {
    let counted = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\nKeep-Alive: max=1, timeout=7\r\n\r\n";
    let (to_head, head) = response(counted, Method::Head).unwrap();
    assert_eq!((to_head.body, to_head.fields.len()), (BodySize::None, 1));
    assert_eq!(head.idle_timeout.map(|timeout| timeout.as_secs()), Some(7));

    let (empty, _) = response("HTTP/1.1 204\r\nContent-Length: 5\r\n\r\n", Method::Get).unwrap();
    assert!(empty.fields.is_empty());

    let (open_ended, head) = response("HTTP/1.1 200 OK\n\n", Method::Get).unwrap();
    assert_eq!((open_ended.body, head.keep_alive), (BodySize::Unknown, false));
}

const SAMPLES: [&str; 3] = [
    "POST /a?b HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n\
     3;x=y\r\nabc\r\nA\r\n0123456789\r\n0\r\nSum: 1\r\n\r\nGET",
    "\r\nPUT http://b/ HTTP/1.0\r\nConnection: keep-alive, x\r\nX: 1\r\nContent-Length: 3\r\n\r\nabcd",
    "GET / HTTP/1.1\r\nHost: a\r\nTE: trailers\r\nA:\r\n\r\n",
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_message_means_the_same_however_it_is_split(
        sample in prop::sample::select(&SAMPLES[..]),
        padding in 0..500usize,
        edits in prop::collection::vec(
            (any::<prop::sample::Index>(), prop::sample::select(&b"\r\n\0 \t:;,01fx\xff"[..])),
            0..3,
        ),
        step in 1..40usize,
    ) {
        let padded = format!(".1\r\nPad: {}\r\n", "p".repeat(padding));
        let mut input = sample.replacen(".1\r\n", &padded, 1).into_bytes();
        for (index, byte) in edits {
            *index.get_mut(&mut input) = byte;
        }
        // A fault may be noticed later in pieces, but what is accepted must be the same.
        let relayed = relay(&input, usize::MAX).ok().flatten();
        prop_assert_eq!(&relay(&input, step).ok().flatten(), &relayed);
    }
}

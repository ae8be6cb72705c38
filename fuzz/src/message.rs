//! Whatever we accept, in either version, we write in both so that it reads back the same.

use crate::http::h1::{self, HeadParser, Persistence};
use crate::http::h2::{self, Role};
use crate::http::{BodySize, Fields, HeadLimits, Method, Name, Request, Response};
use crate::time::Time;

pub type Connection = h2::Connection<Vec<u8>>;

pub fn forward_request(request: &Request) {
    if request.method() == Method::Connect {
        return; // It is refused before it is routed.
    }
    let (mut wire, mut read) = (Vec::new(), Request::default());
    h1::write_request(request, &mut wire);
    let head = HeadParser::default().request(&wire, ROOMY, &mut read).unwrap().unwrap();
    check_lines(&wire);
    assert_eq!((head.len, read.upgrade), (wire.len(), request.upgrade));
    assert_eq!(request_meaning(&read), request_meaning(request));

    // With no host, RFC 9113 has us send no authority, though we take no such request ourselves.
    if !request.upgrade && !request.authority().is_empty() {
        let (mut client, mut server) = pair();
        let key = client.reserve();
        client.send_request(key, request, Time::ZERO);
        server.receive(&client.take_output(), Time::ZERO).unwrap();
        let key = server.accept().expect("we take what we send");
        server.take_request(key, &mut read).unwrap();
        assert_eq!(request_meaning(&read), request_meaning(request));
    }
}

pub fn forward_response(response: &Response, method: Method) {
    let (mut wire, mut read) = (Vec::new(), Response::default());
    let chunked = response.body == BodySize::Unknown;
    h1::write_response(response, method, chunked, Persistence::Implied, &mut wire);
    let head = HeadParser::default().response(&wire, ROOMY, method, &mut read).unwrap().unwrap();
    check_lines(&wire);
    assert_eq!(head.len, wire.len());
    assert_eq!(response_meaning(&read), response_meaning(response));

    if response.status != 101 {
        let (mut client, mut server) = pair();
        let asked = ask(&mut client, method);
        server.receive(&client.take_output(), Time::ZERO).unwrap();
        let answered = server.accept().unwrap();
        server.send_response(answered, response).unwrap();
        client.receive(&server.take_output(), Time::ZERO).unwrap();
        assert_eq!(client.take_response(asked, &mut read), Ok(true));
        assert_eq!(response_meaning(&read), response_meaning(response));
    }
}

pub fn forward_trailers(trailers: &Fields) {
    let mut wire = Vec::new();
    h1::write_last_chunk(Some(trailers), &mut wire);
    check_lines(&wire);
    let mut decoder = h1::BodyDecoder::new(BodySize::Unknown, true);
    assert_eq!(decoder.decode(&mut wire, ROOMY).unwrap().used, wire.len());
    assert!(decoder.is_done());
    assert_eq!(lines(&decoder.take_trailers(ROOMY).unwrap().unwrap_or_default()), lines(trailers));
}

pub fn request_meaning(request: &Request) -> String {
    let [method, authority, target] =
        [request.method_name(), request.authority(), &request.target].map(<[u8]>::escape_ascii);
    format!("{method} {authority} {target} {:?} {}", size(request.body), lines(&request.fields))
}

pub fn response_meaning(response: &Response) -> String {
    format!("{} {:?} {}", response.status, size(response.body), lines(&response.fields))
}

/// Without what a version may respell: the case of names, the place of `Host`, cookies' lines,
/// and a length of nothing.
pub fn lines(fields: &Fields) -> String {
    let kept = fields.iter().filter(|field| {
        !matches!(
            (field.known, field.value),
            (Name::Host | Name::Cookie, _) | (Name::ContentLength, b"0")
        )
    });
    kept.map(|it| {
        format!("{}: {}\n", it.name.to_ascii_lowercase().escape_ascii(), it.value.escape_ascii())
    })
    .collect()
}

/// Opens a stream whose request has no end yet.
pub fn ask(client: &mut Connection, method: Method) -> h2::Key {
    let mut request = Request::default();
    request.set_method(if method == Method::Head { b"HEAD" } else { b"POST" });
    (request.target, request.body) = (b"/".to_vec(), BodySize::Unknown);
    request.fields.add(Name::Host, b"a");
    let key = client.reserve();
    client.send_request(key, &request, Time::ZERO);
    key
}

pub fn pair_within(head: HeadLimits) -> (Connection, Connection) {
    let [mut client, mut server] = [Role::Client { is_tls: false }, Role::Server]
        .map(|role| Connection::new(role, h2::Limits { head, streams: 4 }, Time::ZERO));
    for _ in 0..2 {
        server.receive(&client.take_output(), Time::ZERO).unwrap();
        client.receive(&server.take_output(), Time::ZERO).unwrap();
    }
    (client, server)
}

/// The usual limits, or ones small enough for short inputs to reach.
pub fn limits(options: u8) -> HeadLimits {
    if options & 1 == 0 { HeadLimits::default() } else { HeadLimits { bytes: 300, fields: 6 } }
}

fn pair() -> (Connection, Connection) {
    pair_within(ROOMY)
}

fn size(body: BodySize) -> BodySize {
    if body == BodySize::Known(0) { BodySize::None } else { body }
}

/// No reader, however lax, can find other lines in it than ours does.
fn check_lines(wire: &[u8]) {
    let count = |byte| memchr::memchr_iter(byte, wire).count();
    let lines = memchr::memmem::find_iter(wire, b"\r\n").count();
    assert_eq!((count(b'\r'), count(b'\n'), count(0)), (lines, lines, 0));
}

const ROOMY: HeadLimits = HeadLimits { bytes: 1 << 20, fields: 260 };

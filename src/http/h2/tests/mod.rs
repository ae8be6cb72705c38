//! Drives a connection with frames written out by hand, or with a second connection.

mod flow;
mod lifecycle;
mod messages;
mod properties;

use proptest::test_runner::{Config, RngSeed};

use super::frame::{self, END_HEADERS, END_STREAM, Frame};
use super::hpack::{Encoder, Indexing};
use super::{Broken, Code, Key, Limits, PREFACE, Received, Role, Violation};
use crate::http::{BodySize, Fields, HeadLimits, Name, Request, Response};
use crate::time::Time;

type Connection = super::Connection<Vec<u8>>;
type Lines<'a> = &'a [(&'a str, &'a str)];

impl Connection {
    fn open(&mut self, request: &Request, now: Time) -> Key {
        let key = self.reserve();
        self.send_request(key, request, now);
        key
    }
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(9113), failure_persistence: None, ..Config::default() }
}

fn connection(role: Role) -> Connection {
    Connection::new(role, Limits { head: HeadLimits::default(), streams: STREAMS }, NOW)
}

/// A client and a server that have exchanged their settings.
fn pair() -> (Connection, Connection) {
    let (mut client, mut server) = (connection(CLIENT), connection(Role::Server));
    exchange(&mut client, &mut server);
    (client, server)
}

fn server() -> Connection {
    pair().1
}

/// Carries output both ways until there is none.
fn exchange(a: &mut Connection, b: &mut Connection) {
    while a.output_len() + b.output_len() > 0 {
        feed(b, &output(a)).unwrap();
        feed(a, &output(b)).unwrap();
    }
}

fn output(connection: &mut Connection) -> Vec<u8> {
    let output = connection.take_output();
    connection.set_backlog(0);
    output
}

fn feed(connection: &mut Connection, bytes: &[u8]) -> Result<(), Violation> {
    connection.receive(bytes, NOW)
}

fn frames(mut bytes: &[u8]) -> Vec<Frame<'_>> {
    let mut frames = Vec::new();
    while let Some((frame, rest)) = Frame::parse(bytes).unwrap() {
        frames.push(frame);
        bytes = rest;
    }
    frames
}

fn raw(kind: u8, flags: u8, id: u32, payload: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    frame::write(&mut out, kind, flags, id, payload);
    out
}

/// Literal fields with their names as given, which our encoder would put in lower case.
fn block(lines: Lines<'_>) -> Vec<u8> {
    let mut block = Vec::new();
    for (name, value) in lines {
        let start = block.len();
        let filler = "_".repeat(name.len());
        Encoder::new().field(filler.as_bytes(), value.as_bytes(), Indexing::Never, &mut block);
        block[start] = 0;
        block[start + 2..][..name.len()].copy_from_slice(name.as_bytes());
    }
    block
}

fn headers(id: u32, end: bool, lines: Lines<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    frame::write_block(&mut out, id, end, &block(lines));
    out
}

fn post(id: u32, end: bool, more: Lines<'_>) -> Vec<u8> {
    headers(id, end, &[POST, more].concat())
}

fn data(id: u32, end: bool, bytes: &[u8]) -> Vec<u8> {
    raw(frame::DATA, if end { END_STREAM } else { 0 }, id, bytes)
}

fn reset(id: u32, code: Code) -> Vec<u8> {
    raw(frame::RST_STREAM, 0, id, &code.0.to_be_bytes())
}

fn request(body: BodySize) -> Request {
    let mut request = Request::default();
    request.target = b"/".to_vec();
    request.body = body;
    request.fields.add(Name::Host, b"a.example");
    request
}

fn response(status: u16, body: BodySize) -> Response {
    Response { status, body, ..Response::default() }
}

/// Opens a stream with no request body, and starts its response.
fn download(client: &mut Connection, server: &mut Connection) -> (Key, Key) {
    let asked = client.open(&request(BodySize::None), NOW);
    exchange(client, server);
    let answered = server.accept().unwrap();
    server.send_response(answered, &response(200, BodySize::Unknown)).unwrap();
    (asked, answered)
}

fn lines(fields: &Fields) -> String {
    let mut out = Vec::new();
    fields.write_lines(&mut out);
    String::from_utf8_lossy(&out).into_owned()
}

const NOW: Time = Time::ZERO;
const CLIENT: Role = Role::Client { is_tls: false };
const STREAMS: u32 = 8;
const POST: Lines<'_> =
    &[(":method", "POST"), (":scheme", "http"), (":authority", "a.example"), (":path", "/")];

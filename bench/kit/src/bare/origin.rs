//! Gives the same 200 to every request, over HTTP/1.1 or HTTP/2 by prior knowledge.
//! A chunked request gets it in chunks, and an HTTP/2 request with a body gets it as gRPC.

use std::io;
use std::mem::take;
use std::net::{TcpListener, TcpStream};

use slab::Slab;

use super::ring::{Completion, Ring};
use super::{http1, http2};

pub fn serve(listeners: &[TcpListener], body_bytes: usize) -> io::Result<()> {
    let body = "x".repeat(body_bytes);
    let fields = [
        ("Server", "benchkit"),
        ("Date", "Mon, 01 Jan 2024 00:00:00 GMT"),
        ("Content-Type", "application/json"),
    ];
    let http1_replies = http1::Replies::new(&fields, &body);
    let http2_replies = http2::Replies::new(&fields, body.as_bytes());

    let mut ring = Ring::new()?;
    let mut connections = Slab::new();
    for (index, listener) in listeners.iter().enumerate() {
        ring.watch(listener, Step::Accept(index))?;
    }
    loop {
        let Completion { token, mut buffer, ended } = ring.wait()?;
        match token {
            Step::Accept(index) => {
                let socket = listeners[index].accept()?.0;
                let id = connections.insert(Connection {
                    socket,
                    input: Vec::new(),
                    output: Vec::new(),
                    http1: http1::Session::Head,
                    http2: None,
                });
                ring.receive(
                    &connections[id].socket,
                    Vec::with_capacity(INPUT_BYTES),
                    Step::Receive(id),
                )?;
                ring.watch(&listeners[index], Step::Accept(index))?;
            }
            Step::Receive(id) | Step::Send(id) if ended => drop(connections.remove(id)),
            Step::Receive(id) => {
                let Connection { socket, input, output, http1, http2 } = &mut connections[id];
                if http2.is_none() && buffer.starts_with(http2::PREFACE) {
                    buffer.drain(..http2::PREFACE.len());
                    *http2 = Some(http2::Session::open(output));
                }
                if let Some(session) = http2 {
                    session.answer(&mut buffer, &http2_replies, output);
                } else if let Some(reply) = http1.answer(&mut buffer, &http1_replies) {
                    *input = buffer;
                    ring.send_static(socket, reply, Step::Send(id))?;
                    continue;
                }
                if output.is_empty() {
                    ring.receive(socket, buffer, Step::Receive(id))?;
                } else {
                    *input = buffer;
                    ring.send(socket, take(output), Step::Send(id))?;
                }
            }
            Step::Send(id) => {
                let connection = &mut connections[id];
                buffer.clear();
                connection.output = buffer;
                ring.receive(&connection.socket, take(&mut connection.input), Step::Receive(id))?;
            }
        }
    }
}

enum Step {
    Accept(usize),
    Receive(usize),
    Send(usize),
}

/// Has one operation in flight at a time; the buffers rest here in between.
struct Connection {
    socket: TcpStream,
    input: Vec<u8>,
    output: Vec<u8>,
    http1: http1::Session,
    http2: Option<http2::Session>,
}

const INPUT_BYTES: usize = 64 * 1024;

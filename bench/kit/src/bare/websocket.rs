//! A WebSocket client that keeps one message in flight on each connection, and both sides' bytes.

use std::io::{self, Read, Write};
use std::mem::take;
use std::net::{Ipv4Addr, TcpStream};
use std::time::{Duration, Instant};

use super::ring::{Completion, Ring};

/// Returns how many messages were answered.
pub fn converse(port: u16, connections: usize, length: Duration) -> io::Result<u64> {
    let sockets = (0..connections).map(|_| open(port)).collect::<io::Result<Vec<_>>>()?;
    let mut inputs: Vec<_> = sockets.iter().map(|_| Vec::with_capacity(ANSWER.len())).collect();
    let mut ring = Ring::new()?;
    for (id, socket) in sockets.iter().enumerate() {
        ring.send_static(socket, &QUESTION, Step::Send(id))?;
    }
    let (began, mut answered) = (Instant::now(), 0);
    while began.elapsed() < length {
        let Completion { token, mut buffer, ended } = ring.wait()?;
        match token {
            _ if ended => return Err(io::Error::other("a WebSocket was closed")),
            Step::Send(id) => {
                ring.receive(&sockets[id], take(&mut inputs[id]), Step::Receive(id))?
            }
            Step::Receive(id) if buffer.len() < ANSWER.len() => {
                ring.receive(&sockets[id], buffer, Step::Receive(id))?
            }
            Step::Receive(_) if buffer != ANSWER => {
                return Err(io::Error::other("a message was changed"));
            }
            Step::Receive(id) => {
                answered += 1;
                buffer.clear();
                inputs[id] = buffer;
                ring.send_static(&sockets[id], &QUESTION, Step::Send(id))?;
            }
        }
    }
    Ok(answered)
}

enum Step {
    Send(usize),
    Receive(usize),
}

fn open(port: u16) -> io::Result<TcpStream> {
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    socket.set_nodelay(true)?;
    socket.write_all(&[REQUEST_LINE, REQUEST_FIELDS].concat())?;
    let mut head = [0; 1024];
    let length = socket.read(&mut head)?;
    match String::from_utf8_lossy(&head[..length]) {
        head if head.starts_with("HTTP/1.1 101") && head.ends_with("\r\n\r\n") => Ok(socket),
        head => Err(io::Error::other(format!("the upgrade was answered with {head:?}"))),
    }
}

/// A binary frame of zeros. Its mask, if it has one, is zeros too.
const fn frame<const BYTES: usize>(mask_bit: u8) -> [u8; BYTES] {
    let mut frame = [0; BYTES];
    frame[0] = 0x82;
    frame[1] = mask_bit | PAYLOAD_BYTES as u8;
    frame
}

const PAYLOAD_BYTES: usize = 120;
pub static QUESTION: [u8; 6 + PAYLOAD_BYTES] = frame(0x80);
pub static ANSWER: [u8; 2 + PAYLOAD_BYTES] = frame(0);

pub const REQUEST_LINE: &[u8] = b"GET /websocket HTTP/1.1\r\n";
const REQUEST_FIELDS: &[u8] = b"Host: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
    Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n";
pub const ACCEPTANCE: &[u8] = b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\n\
    Upgrade: websocket\r\nSec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n";

//! Just enough HTTP/2 for the origin. No request is decoded: one with a body is taken for gRPC.

use std::collections::VecDeque;
use std::mem::take;

pub struct Session {
    /// The connection's flow-control window. A body fits one frame, and so any usual stream window.
    window: usize,
    /// Request bytes that the client has not been given back. A body must fit a stream's window.
    received: u32,
    /// Streams, each with the kind of frame that ended it.
    unanswered: VecDeque<(u32, u8)>,
    has_replied: bool,
}

impl Session {
    pub fn open(output: &mut Vec<u8>) -> Self {
        write_frame(output, SETTINGS, 0, 0, &[]);
        write_frame(output, WINDOW_UPDATE, 0, 0, &RECEIVE_WINDOW.to_be_bytes());
        Self {
            window: INITIAL_WINDOW,
            received: 0,
            unanswered: VecDeque::new(),
            has_replied: false,
        }
    }

    /// Consumes the whole frames in `input`, and writes what they call for.
    pub fn answer(&mut self, input: &mut Vec<u8>, replies: &Replies, output: &mut Vec<u8>) {
        let mut rest = input.as_slice();
        while let Some((&[l0, l1, l2, kind, flags, s0, s1, s2, s3], after)) =
            rest.split_first_chunk()
            && let Some((payload, after)) =
                after.split_at_checked(u32::from_be_bytes([0, l0, l1, l2]) as usize)
        {
            let stream = u32::from_be_bytes([s0, s1, s2, s3]);
            if kind == DATA {
                self.received += payload.len() as u32;
            }
            match (kind, payload) {
                (HEADERS | DATA, _) if flags & END_STREAM != 0 => {
                    self.unanswered.push_back((stream, kind))
                }
                (SETTINGS, _) if flags & ACK == 0 => write_frame(output, SETTINGS, ACK, 0, &[]),
                (PING, _) if flags & ACK == 0 => write_frame(output, PING, ACK, 0, payload),
                (WINDOW_UPDATE, &[a, b, c, d]) if stream == 0 => {
                    self.window += u32::from_be_bytes([a, b, c, d]) as usize
                }
                _ => {}
            }
            rest = after;
        }
        input.drain(..input.len() - rest.len());
        if self.received > RECEIVE_WINDOW / 2 {
            write_frame(output, WINDOW_UPDATE, 0, 0, &take(&mut self.received).to_be_bytes());
        }

        while let Some(&(stream, kind)) = self.unanswered.front()
            && let reply = if kind == DATA { &replies.grpc } else { &replies.plain }
            && self.window >= reply.body.len()
        {
            // The change of table size belongs in the first block alone.
            let head = &reply.head[usize::from(self.has_replied)..];
            write_frame(output, HEADERS, END_HEADERS, stream, head);
            if let Some(trailers) = &reply.trailers {
                write_frame(output, DATA, 0, stream, &reply.body);
                write_frame(output, HEADERS, END_HEADERS | END_STREAM, stream, trailers);
            } else {
                write_frame(output, DATA, END_STREAM, stream, &reply.body);
            }
            self.window -= reply.body.len();
            self.has_replied = true;
            self.unanswered.pop_front();
        }
    }
}

pub struct Replies {
    plain: Reply,
    grpc: Reply,
}

impl Replies {
    /// Names and values must be under 127 bytes. A body is cut to what fits one frame.
    pub fn new(fields: &[(&str, &str)], body: &[u8]) -> Self {
        let body = &body[..body.len().min(MOST_BODY_BYTES)];
        let head = |fields: &[_]| [vec![NO_DYNAMIC_TABLE, STATUS_200], encode(fields)].concat();
        let length = body.len().to_string();
        Self {
            plain: Reply {
                head: head(&[fields, &[("content-length", &length)]].concat()),
                body: body.to_vec(),
                trailers: None,
            },
            grpc: Reply {
                head: head(&[("content-type", "application/grpc")]),
                body: [&[UNCOMPRESSED], &(body.len() as u32).to_be_bytes()[..], body].concat(),
                trailers: Some(encode(&[("grpc-status", "0")])),
            },
        }
    }
}

struct Reply {
    head: Vec<u8>,
    body: Vec<u8>,
    trailers: Option<Vec<u8>>,
}

fn encode(fields: &[(&str, &str)]) -> Vec<u8> {
    let mut block = Vec::new();
    for (name, value) in fields {
        block.push(LITERAL_FIELD);
        for text in [&name.to_ascii_lowercase(), *value] {
            block.push(text.len() as u8);
            block.extend_from_slice(text.as_bytes());
        }
    }
    block
}

fn write_frame(output: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    output.extend_from_slice(&(payload.len() as u32).to_be_bytes()[1..]);
    output.extend_from_slice(&[kind, flags]);
    output.extend_from_slice(&stream.to_be_bytes());
    output.extend_from_slice(payload);
}

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const INITIAL_WINDOW: usize = 65_535;
const RECEIVE_WINDOW: u32 = 1 << 20;
const MOST_BODY_BYTES: usize = 16_000;
const UNCOMPRESSED: u8 = 0;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const WINDOW_UPDATE: u8 = 8;

const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

const NO_DYNAMIC_TABLE: u8 = 0x20;
const STATUS_200: u8 = 0x88;
const LITERAL_FIELD: u8 = 0;

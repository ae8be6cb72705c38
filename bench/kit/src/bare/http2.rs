//! Just enough HTTP/2 for the origin. Every request gets the same reply, so none is decoded.

use std::collections::VecDeque;

pub struct Session {
    /// The connection's flow-control window. A body fits one frame, and so any usual stream window.
    window: usize,
    unanswered: VecDeque<u32>,
    has_replied: bool,
}

impl Session {
    pub fn open(output: &mut Vec<u8>) -> Self {
        write_frame(output, SETTINGS, 0, 0, &[]);
        Self { window: INITIAL_WINDOW, unanswered: VecDeque::new(), has_replied: false }
    }

    /// Consumes the whole frames in `input`, and writes what they call for.
    pub fn answer(&mut self, input: &mut Vec<u8>, reply: &Reply, output: &mut Vec<u8>) {
        let mut rest = input.as_slice();
        while let Some((&[l0, l1, l2, kind, flags, s0, s1, s2, s3], after)) =
            rest.split_first_chunk()
            && let Some((payload, after)) =
                after.split_at_checked(u32::from_be_bytes([0, l0, l1, l2]) as usize)
        {
            let stream = u32::from_be_bytes([s0, s1, s2, s3]);
            match (kind, payload) {
                (HEADERS | DATA, _) if flags & END_STREAM != 0 => self.unanswered.push_back(stream),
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

        while self.window >= reply.body.len()
            && let Some(stream) = self.unanswered.pop_front()
        {
            // The change of table size belongs in the first block alone.
            let block = &reply.block[usize::from(self.has_replied)..];
            write_frame(output, HEADERS, END_HEADERS, stream, block);
            write_frame(output, DATA, END_STREAM, stream, &reply.body);
            self.window -= reply.body.len();
            self.has_replied = true;
        }
    }
}

pub struct Reply {
    block: Vec<u8>,
    body: Vec<u8>,
}

impl Reply {
    /// Names and values must be under 127 bytes, and the body at most 16 KiB.
    pub fn new(fields: &[(&str, &str)], body: &[u8]) -> Self {
        let mut block = vec![NO_DYNAMIC_TABLE, STATUS_200];
        for (name, value) in fields {
            block.push(LITERAL_FIELD);
            for text in [&name.to_ascii_lowercase(), *value] {
                block.push(text.len() as u8);
                block.extend_from_slice(text.as_bytes());
            }
        }
        Self { block, body: body.to_vec() }
    }
}

fn write_frame(output: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    output.extend_from_slice(&(payload.len() as u32).to_be_bytes()[1..]);
    output.extend_from_slice(&[kind, flags]);
    output.extend_from_slice(&stream.to_be_bytes());
    output.extend_from_slice(payload);
}

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const INITIAL_WINDOW: usize = 65_535;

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

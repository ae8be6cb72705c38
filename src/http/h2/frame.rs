//! The syntax of frames (RFC 9113 §4 and §6): everything that can be checked with no state.

use super::{Code, Violation};
use crate::http::Sink;

#[derive(Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// `size` includes the padding, which counts for flow control.
    Data {
        id: u32,
        data: &'a [u8],
        size: u32,
        end: bool,
    },
    Headers {
        id: u32,
        fragment: &'a [u8],
        end: bool,
        last: bool,
    },
    Continuation {
        id: u32,
        fragment: &'a [u8],
        last: bool,
    },
    Reset {
        id: u32,
        code: Code,
    },
    Settings(&'a [[u8; 6]]),
    SettingsAck,
    Ping {
        payload: [u8; 8],
        ack: bool,
    },
    GoAway {
        last: u32,
        code: Code,
    },
    WindowUpdate {
        id: u32,
        increment: u32,
    },
    /// PRIORITY, or a type that we do not know.
    Ignored,
}

impl<'a> Frame<'a> {
    /// Splits the first frame off `input`, if all of it is there.
    #[inline]
    pub fn parse(input: &'a [u8]) -> Result<Option<(Self, &'a [u8])>, Violation> {
        let Some((&[l0, l1, l2, kind, flags, id @ ..], rest)) = input.split_first_chunk::<HEADER>()
        else {
            return Ok(None);
        };
        let length = u32::from_be_bytes([0, l0, l1, l2]) as usize;
        if length > MAX_PAYLOAD {
            return Err(Violation::size("a frame is larger than SETTINGS_MAX_FRAME_SIZE"));
        }
        let Some((payload, rest)) = rest.split_at_checked(length) else { return Ok(None) };
        Ok(Some((Self::new(kind, flags, thirty_one_bits(id), payload)?, rest)))
    }

    #[inline]
    fn new(kind: u8, flags: u8, id: u32, payload: &'a [u8]) -> Result<Self, Violation> {
        let end = flags & END_STREAM != 0;
        let last = flags & END_HEADERS != 0;
        Ok(match kind {
            DATA | HEADERS | PRIORITY | RST_STREAM | CONTINUATION if id == 0 => {
                return Err(Violation::protocol("a stream's frame came on stream 0"));
            }
            SETTINGS | PING | GOAWAY if id != 0 => {
                return Err(Violation::protocol("a connection's frame came on a stream"));
            }
            DATA => {
                Self::Data { id, data: unpad(flags, payload)?, size: payload.len() as u32, end }
            }
            HEADERS => {
                let mut fragment = unpad(flags, payload)?;
                if flags & HAS_PRIORITY != 0 {
                    let (priority, rest) = fragment.split_first_chunk().ok_or(WRONG_LENGTH)?;
                    check_priority(id, *priority)?;
                    fragment = rest;
                }
                Self::Headers { id, fragment, end, last }
            }
            PRIORITY => {
                check_priority(id, exactly(payload)?)?;
                Self::Ignored
            }
            RST_STREAM => Self::Reset { id, code: Code(u32::from_be_bytes(exactly(payload)?)) },
            SETTINGS => match (flags & ACK != 0, payload.as_chunks()) {
                (true, ([], [])) => Self::SettingsAck,
                (false, (settings, [])) => Self::Settings(settings),
                _ => return Err(WRONG_LENGTH),
            },
            PUSH_PROMISE => return Err(Violation::protocol("push is not enabled")),
            PING => Self::Ping { payload: exactly(payload)?, ack: flags & ACK != 0 },
            GOAWAY => match payload.as_chunks() {
                ([last, code, ..], _) => Self::GoAway {
                    last: thirty_one_bits(*last),
                    code: Code(u32::from_be_bytes(*code)),
                },
                _ => return Err(WRONG_LENGTH),
            },
            WINDOW_UPDATE => {
                Self::WindowUpdate { id, increment: thirty_one_bits(exactly(payload)?) }
            }
            CONTINUATION => Self::Continuation { id, fragment: payload, last },
            _ => Self::Ignored,
        })
    }
}

/// The size of the frame that `start` begins, as far as it tells.
pub fn size(start: &[u8]) -> usize {
    match start.first_chunk::<HEADER>() {
        Some(&[l0, l1, l2, ..]) => HEADER + u32::from_be_bytes([0, l0, l1, l2]) as usize,
        None => HEADER,
    }
}

pub fn begins_headers(start: &[u8]) -> bool {
    matches!(start, [_, _, _, HEADERS, ..])
}

/// Tells another protocol from ours as soon as its first bytes allow.
pub fn may_begin_with_settings(input: &[u8]) -> bool {
    !matches!(input, [_, _, _, kind, flags, ..] if *kind != SETTINGS || flags & ACK != 0)
}

#[inline]
pub fn write(out: &mut impl Sink, kind: u8, flags: u8, id: u32, payload: &[u8]) {
    out.put(&header(kind, flags, id, payload.len()));
    out.put(payload);
}

/// Writes a field block as HEADERS and any CONTINUATION that it needs.
#[inline]
pub fn write_block(out: &mut impl Sink, id: u32, end: bool, mut block: &[u8]) {
    let (mut kind, mut flags) = (HEADERS, if end { END_STREAM } else { 0 });
    while block.len() > MAX_PAYLOAD {
        write(out, kind, flags, id, &block[..MAX_PAYLOAD]);
        (kind, flags, block) = (CONTINUATION, 0, &block[MAX_PAYLOAD..]);
    }
    write(out, kind, flags | END_HEADERS, id, block);
}

pub fn write_settings(out: &mut impl Sink, settings: &[(u16, u32)]) {
    out.put(&header(SETTINGS, 0, 0, 6 * settings.len()));
    for (name, value) in settings {
        out.put(&name.to_be_bytes());
        out.put(&value.to_be_bytes());
    }
}

pub fn write_go_away(out: &mut impl Sink, last: u32, code: Code, reason: &str) {
    let payload = [&last.to_be_bytes(), &code.0.to_be_bytes(), reason.as_bytes()].concat();
    write(out, GOAWAY, 0, 0, &payload);
}

pub fn write_reset(out: &mut impl Sink, id: u32, code: Code) {
    write(out, RST_STREAM, 0, id, &code.0.to_be_bytes());
}

pub fn write_window_update(out: &mut impl Sink, id: u32, increment: u32) {
    write(out, WINDOW_UPDATE, 0, id, &increment.to_be_bytes());
}

#[inline]
fn header(kind: u8, flags: u8, id: u32, length: usize) -> [u8; HEADER] {
    let [_, l0, l1, l2] = (length as u32).to_be_bytes();
    let [i0, i1, i2, i3] = id.to_be_bytes();
    [l0, l1, l2, kind, flags, i0, i1, i2, i3]
}

#[inline]
fn unpad(flags: u8, payload: &[u8]) -> Result<&[u8], Violation> {
    if flags & PADDED == 0 {
        return Ok(payload);
    }
    let (&padding, rest) = payload.split_first().ok_or(WRONG_LENGTH)?;
    match rest.len().checked_sub(usize::from(padding)) {
        Some(length) => Ok(&rest[..length]),
        None => Err(Violation::protocol("the padding is longer than its frame")),
    }
}

fn check_priority(id: u32, [parent @ .., _weight]: [u8; 5]) -> Result<(), Violation> {
    if thirty_one_bits(parent) == id {
        return Err(Violation::protocol("a stream depends on itself"));
    }
    Ok(())
}

fn exactly<const N: usize>(payload: &[u8]) -> Result<[u8; N], Violation> {
    payload.try_into().map_err(|_| WRONG_LENGTH)
}

#[inline]
fn thirty_one_bits(bytes: [u8; 4]) -> u32 {
    u32::from_be_bytes(bytes) & MAX_ID
}

/// What a client sends first, with or without TLS.
pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub const HEADER: usize = 9;
pub const FLAGS_OFFSET: usize = 4;
/// The frame size that every peer accepts. We keep to it both ways, so streams interleave finely.
pub const MAX_PAYLOAD: usize = 16_384;
pub const MAX_ID: u32 = 0x7fff_ffff;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const PRIORITY: u8 = 2;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PUSH_PROMISE: u8 = 5;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;

pub const END_STREAM: u8 = 0x01;
pub const ACK: u8 = 0x01;
pub const END_HEADERS: u8 = 0x04;
pub const PADDED: u8 = 0x08;
pub const HAS_PRIORITY: u8 = 0x20;

pub const HEADER_TABLE_SIZE: u16 = 1;
pub const ENABLE_PUSH: u16 = 2;
pub const MAX_CONCURRENT_STREAMS: u16 = 3;
pub const INITIAL_WINDOW_SIZE: u16 = 4;
pub const MAX_FRAME_SIZE: u16 = 5;
pub const MAX_HEADER_LIST_SIZE: u16 = 6;

const WRONG_LENGTH: Violation = Violation::size("a frame has the wrong length for its type");

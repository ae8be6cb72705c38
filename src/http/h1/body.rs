//! Finds the data and the end of a body, however its bytes are split.

use std::ops::Range;

use super::Malformed;
use crate::http::{BodySize, Fields, HeadLimits};

#[derive(Debug, Default)]
pub struct BodyDecoder {
    state: State,
    /// The trailer section so far.
    trailers: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Decoded {
    /// Where the data now lies in the input, in one piece.
    pub data: Range<usize>,
    /// How much input was used up. The rest belongs to the next message.
    pub used: usize,
}

impl BodyDecoder {
    #[inline]
    pub fn new(body: BodySize, chunked: bool) -> Self {
        let state = match body {
            BodySize::None | BodySize::Known(0) => State::Done,
            BodySize::Known(length) => State::Counted(length),
            BodySize::Unknown if chunked => State::SizeStart,
            BodySize::Unknown => State::UntilClose,
        };
        Self { state, trailers: Vec::new() }
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        matches!(self.state, State::Done)
    }

    /// The bytes still to come, if that is known.
    pub fn remaining(&self) -> Option<u64> {
        match self.state {
            State::Done => Some(0),
            State::Counted(left) => Some(left),
            _ => None,
        }
    }

    /// Takes a clean close, and says whether the body is whole.
    pub fn close(&mut self) -> bool {
        if matches!(self.state, State::UntilClose) {
            self.state = State::Done;
        }
        self.is_done()
    }

    /// Uses all of `input` up to the end of the body, moving the data of chunks together.
    #[inline]
    pub fn decode(&mut self, input: &mut [u8], limits: HeadLimits) -> Result<Decoded, Malformed> {
        let used = match self.state {
            State::Done => 0,
            State::UntilClose => input.len(),
            State::Counted(left) => {
                let used = left.min(input.len() as u64);
                self.state = if used == left { State::Done } else { State::Counted(left - used) };
                used as usize
            }
            _ => return self.decode_chunks(input, limits),
        };
        Ok(Decoded { data: 0..used, used })
    }

    /// The trailers of a body that is done, less those that only a head may carry.
    #[inline]
    pub fn take_trailers(&mut self, limits: HeadLimits) -> Result<Option<Box<Fields>>, Malformed> {
        if self.trailers.is_empty() {
            return Ok(None);
        }
        let section = std::mem::take(&mut self.trailers);
        let mut headers = vec![httparse::EMPTY_HEADER; limits.fields];
        let Ok(httparse::Status::Complete((_, headers))) =
            httparse::parse_headers(&section, &mut headers)
        else {
            self.state = State::Failed;
            return Err(Malformed::Chunk);
        };
        let mut fields = Box::<Fields>::default();
        fields.load(&section, headers);
        fields.keep_only_trailers();
        Ok(Some(fields))
    }

    fn decode_chunks(
        &mut self,
        input: &mut [u8],
        limits: HeadLimits,
    ) -> Result<Decoded, Malformed> {
        let mut data = 0..0;
        let mut at = 0;
        while at < input.len() && !self.is_done() {
            if let State::Data(left) = self.state {
                let len = left.min((input.len() - at) as u64);
                self.state = if len == left { State::DataCr } else { State::Data(left - len) };
                let piece = at..at + len as usize;
                at = piece.end;
                if data.is_empty() {
                    data = piece;
                } else {
                    input.copy_within(piece, data.end);
                    data.end += len as usize;
                }
                continue;
            }
            self.state = self.step(input[at], limits)?;
            at += 1;
        }
        Ok(Decoded { data, used: at })
    }

    #[inline]
    fn step(&mut self, byte: u8, limits: HeadLimits) -> Result<State, Malformed> {
        let digit = char::from(byte).to_digit(16).map(u64::from);
        Ok(match (self.state, byte, digit) {
            (State::SizeStart, _, Some(digit)) => State::Size { size: digit, len: 1 },
            (State::Size { size, len }, _, Some(digit)) if len < 16 => {
                State::Size { size: size << 4 | digit, len: len + 1 }
            }
            (State::Size { size, len } | State::Space { size, len }, b' ' | b'\t', _)
                if len < MAX_CHUNK_LINE =>
            {
                State::Space { size, len: len + 1 }
            }
            (State::Size { size, len } | State::Space { size, len }, b';', _) => {
                State::Extension { size, len }
            }
            (
                State::Size { size, .. }
                | State::Space { size, .. }
                | State::Extension { size, .. },
                b'\r',
                _,
            ) => State::SizeLf(size),
            (State::Extension { size, len }, b'\t' | b' '..=b'~' | 0x80.., _)
                if len < MAX_CHUNK_LINE =>
            {
                State::Extension { size, len: len + 1 }
            }
            (State::SizeLf(0), b'\n', _) => State::TrailerStart,
            (State::SizeLf(size), b'\n', _) => State::Data(size),
            (State::DataCr, b'\r', _) => State::DataLf,
            (State::DataLf, b'\n', _) => State::SizeStart,
            (State::TrailerStart, b'\r', _) => State::LastLf,
            (State::LastLf, b'\n', _) => {
                if !self.trailers.is_empty() {
                    self.trailers.extend_from_slice(b"\r\n");
                }
                State::Done
            }
            (State::TrailerStart | State::Trailer | State::TrailerLf, ..) => {
                let after_cr = matches!(self.state, State::TrailerLf);
                if after_cr != (byte == b'\n') {
                    return Err(Malformed::Chunk);
                }
                if self.trailers.len() >= limits.bytes {
                    return Err(Malformed::HeadTooLarge);
                }
                self.trailers.push(byte);
                match byte {
                    b'\r' => State::TrailerLf,
                    b'\n' => State::TrailerStart,
                    _ => State::Trailer,
                }
            }
            _ => return Err(Malformed::Chunk),
        })
    }
}

#[derive(Clone, Copy, Debug, Default)]
enum State {
    #[default]
    Done,
    Counted(u64),
    UntilClose,
    SizeStart,
    /// `len` is the length of the chunk's first line so far.
    Size {
        size: u64,
        len: u16,
    },
    Space {
        size: u64,
        len: u16,
    },
    Extension {
        size: u64,
        len: u16,
    },
    SizeLf(u64),
    Data(u64),
    DataCr,
    DataLf,
    TrailerStart,
    Trailer,
    TrailerLf,
    LastLf,
    Failed,
}

const MAX_CHUNK_LINE: u16 = 4096;

//! Just enough HTTP/1.1 for the origin. Requests must not be pipelined, and the data in a chunked
//! one must not look like a last chunk.

use super::websocket;

/// What the connection's next bytes are.
#[derive(Clone, Copy)]
pub enum Session {
    Head,
    Body { bytes_left: usize },
    Chunks,
    Messages,
}

impl Session {
    /// Consumes what it can of `input`, and returns the reply once a request has ended.
    pub fn answer(&mut self, input: &mut Vec<u8>, replies: &Replies) -> Option<&'static [u8]> {
        let (reply, next) = match *self {
            Self::Head if input.starts_with(b"POST") => {
                let end = input.windows(4).position(|bytes| bytes == b"\r\n\r\n")? + 4;
                let head = String::from_utf8_lossy(&input[..end]).to_ascii_lowercase();
                let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
                *self = match length {
                    Some(length) => Self::Body { bytes_left: length.parse().ok()? },
                    None => Self::Chunks,
                };
                input.drain(..end);
                return self.answer(input, replies);
            }
            Self::Head if !input.ends_with(b"\r\n\r\n") => return None,
            Self::Head if input.starts_with(websocket::REQUEST_LINE) => {
                (websocket::ACCEPTANCE, Self::Messages)
            }
            Self::Head => (replies.whole, Self::Head),
            Self::Body { bytes_left } if input.len() < bytes_left => {
                *self = Self::Body { bytes_left: bytes_left - input.len() };
                input.clear();
                return None;
            }
            Self::Body { .. } => (replies.whole, Self::Head),
            Self::Chunks if input.ends_with(LAST_CHUNK) => (replies.chunked, Self::Head),
            Self::Chunks => {
                input.drain(..input.len().saturating_sub(LAST_CHUNK.len()));
                return None;
            }
            Self::Messages if input.len() < websocket::QUESTION.len() => return None,
            Self::Messages => (&websocket::ANSWER[..], Self::Messages),
        };
        *self = next;
        input.clear();
        Some(reply)
    }
}

pub struct Replies {
    whole: &'static [u8],
    /// For a request that was itself chunked.
    chunked: &'static [u8],
}

impl Replies {
    pub fn new(fields: &[(&str, &str)], body: &str) -> Self {
        let lines: String =
            fields.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!("HTTP/1.1 200 OK\r\n{lines}");
        let whole = format!("{head}Content-Length: {}\r\n\r\n{body}", body.len());
        let mut chunked = format!("{head}Transfer-Encoding: chunked\r\n").into_bytes();
        for chunk in body.as_bytes().chunks(CHUNK_BYTES) {
            chunked.extend_from_slice(format!("\r\n{:x}\r\n", chunk.len()).as_bytes());
            chunked.extend_from_slice(chunk);
        }
        chunked.extend_from_slice(LAST_CHUNK);
        Self { whole: whole.leak().as_bytes(), chunked: chunked.leak() }
    }
}

const CHUNK_BYTES: usize = 1024;
const LAST_CHUNK: &[u8] = b"\r\n0\r\n\r\n";

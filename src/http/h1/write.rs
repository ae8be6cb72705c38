//! Writes heads and chunk framing.

use crate::http::{BodySize, Fields, Method, Name, Request, Response, Sink, reason_phrase};

/// What a response head says about the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Persistence {
    /// It stays open, which HTTP/1.1 assumes.
    Implied,
    /// It stays open, which an HTTP/1.0 client has to be told.
    KeepAlive,
    Close,
}

/// A body of unknown size follows in chunks.
#[inline]
pub fn write_request(request: &Request, out: &mut impl Sink) {
    out.put(request.method_name());
    out.put(b" ");
    out.put(&request.target);
    out.put(b" HTTP/1.1\r\n");
    request.fields.write_lines(out);
    if !request.fields.contains(Name::Host) {
        out.put(b"Host: \r\n");
    }
    if request.body == BodySize::Unknown {
        out.put(CHUNKED);
    }
    if request.upgrade {
        out.put(UPGRADE);
    } else if request.accepts_trailers {
        out.put(b"TE: trailers\r\nConnection: TE\r\n");
    }
    out.put(b"\r\n");
}

/// Writes the answer to a request made with `method`.
#[inline]
pub fn write_response(
    response: &Response,
    method: Method,
    chunked: bool,
    persistence: Persistence,
    out: &mut impl Sink,
) {
    let mut start = *b"HTTP/1.1 000 ";
    let digits = [response.status / 100, response.status / 10, response.status];
    start[9..12].copy_from_slice(&digits.map(|digit| b'0' + (digit % 10) as u8));
    out.put(&start);
    out.put(match &response.reason[..] {
        [] => reason_phrase(response.status).as_bytes(),
        reason => reason,
    });
    out.put(b"\r\n");
    response.fields.write_lines(out);
    if chunked {
        out.put(CHUNKED);
    } else if response.body == BodySize::None
        && !response.forbids_body(method)
        && !response.fields.contains(Name::ContentLength)
    {
        // HTTP/2 can end a stream with its head. Here, no length would mean "until the close".
        out.put(b"Content-Length: 0\r\n");
    }
    match persistence {
        _ if response.status == 101 => out.put(UPGRADE),
        Persistence::Implied => {}
        Persistence::KeepAlive => out.put(b"Connection: keep-alive\r\n"),
        Persistence::Close => out.put(b"Connection: close\r\n"),
    }
    out.put(b"\r\n");
}

/// The line before `size` bytes of data, which CRLF follows.
pub fn write_chunk_size(size: usize, out: &mut impl Sink) {
    let mut line = *b"0000000000000000\r\n";
    let digits = size.max(1).ilog(16) as usize + 1;
    for place in 0..digits {
        line[15 - place] = b"0123456789abcdef"[(size >> (4 * place)) & 15];
    }
    out.put(&line[16 - digits..]);
}

pub fn write_last_chunk(trailers: Option<&Fields>, out: &mut impl Sink) {
    out.put(b"0\r\n");
    if let Some(trailers) = trailers {
        trailers.write_lines(out);
    }
    out.put(b"\r\n");
}

const CHUNKED: &[u8] = b"Transfer-Encoding: chunked\r\n";
const UPGRADE: &[u8] = b"Connection: Upgrade\r\n";

//! HTTP/1 messages, read strictly and with no code shared with the product.

use std::fmt;
use std::io::{self, BufRead, Read};

/// A request or a response as it arrived. Bytes that are not UTF-8 survive only in `raw_head`.
#[derive(Clone, Default)]
pub struct Message {
    /// The request line or status line.
    pub start: String,
    pub fields: Vec<(String, String)>,
    pub raw_head: Vec<u8>,
    /// With any chunking removed.
    pub body: Vec<u8>,
    pub trailers: Vec<(String, String)>,
}

impl Message {
    pub fn method(&self) -> &str {
        self.word(0)
    }

    pub fn target(&self) -> &str {
        self.word(1)
    }

    #[track_caller]
    pub fn status(&self) -> u16 {
        self.word(1).parse().unwrap_or_else(|_| panic!("not a response: {self:?}"))
    }

    /// The value of a field that may appear only once.
    #[track_caller]
    pub fn field(&self, name: &str) -> Option<&str> {
        let values = self.values(name);
        assert!(values.len() <= 1, "{name} appears more than once in {self:?}");
        values.first().copied()
    }

    /// The value of each line with this name, in order.
    pub fn values(&self, name: &str) -> Vec<&str> {
        let named = self.fields.iter().filter(|(other, _)| other.eq_ignore_ascii_case(name));
        named.map(|(_, value)| value.as_str()).collect()
    }

    /// The members of a comma-separated field, over all of its lines.
    pub fn list(&self, name: &str) -> Vec<&str> {
        self.values(name).into_iter().flat_map(|value| value.split(',')).map(str::trim).collect()
    }

    /// Whether the sender announced that it closes the connection after this message.
    pub fn closes(&self) -> bool {
        self.list("connection").iter().any(|token| token.eq_ignore_ascii_case("close"))
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    /// Asserts the status, showing the whole response if it is another.
    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert_eq!(self.status(), status, "{self:?}");
        self
    }

    pub(super) fn read_head(input: &mut impl BufRead) -> io::Result<Self> {
        let mut raw_head = Vec::new();
        let start = read_line(input, &mut raw_head)?;
        let words: Vec<_> = start.splitn(3, ' ').collect();
        let well_formed = match words[..] {
            ["HTTP/1.0" | "HTTP/1.1", status, _] => status.len() == 3 && is_number(status),
            [method, target, "HTTP/1.0" | "HTTP/1.1"] => is_token(method) && !target.is_empty(),
            _ => false,
        };
        if !well_formed {
            return Err(malformed("start line", &start));
        }
        let fields = read_fields(input, &mut raw_head)?;
        Ok(Self { start, fields, raw_head, ..Self::default() })
    }

    pub(super) fn read_body(&mut self, input: &mut impl BufRead) -> io::Result<()> {
        let is_response = self.start.starts_with("HTTP/");
        if is_response && matches!(self.status(), 100..=199 | 204 | 304) {
            return Ok(());
        }
        match (&self.values("transfer-encoding")[..], &self.values("content-length")[..]) {
            ([], []) if is_response => input.read_to_end(&mut self.body).map(drop),
            ([], []) => Ok(()),
            ([], [length]) if is_number(length) => {
                let length = length.parse().map_err(|_| malformed("length", length))?;
                read_exactly(input, length, &mut self.body)
            }
            ([coding], []) if coding.eq_ignore_ascii_case("chunked") => {
                while read_chunk(input, &mut self.body)? > 0 {}
                self.trailers = read_fields(input, &mut Vec::new())?;
                Ok(())
            }
            _ => Err(malformed("framing", &format!("{:?}", self.fields))),
        }
    }

    fn word(&self, index: usize) -> &str {
        self.start.split(' ').nth(index).unwrap_or_default()
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(1000)]).into();
        let (head, body): (String, String) = (shown(&self.raw_head), shown(&self.body));
        write!(f, "{head:?} and {} bytes: {body:?}", self.body.len())
    }
}

/// Appends one chunk's data to `body`, and returns its size.
pub(super) fn read_chunk(input: &mut impl BufRead, body: &mut Vec<u8>) -> io::Result<u64> {
    let line = read_line(input, &mut Vec::new())?;
    let digits = line.split(';').next().unwrap_or_default().trim_end();
    let size = u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'));
    let size = size.ok_or_else(|| malformed("chunk size", &line))?;
    if size > 0 {
        read_exactly(input, size, body)?;
        let rest = read_line(input, &mut Vec::new())?;
        if !rest.is_empty() {
            return Err(malformed("end of a chunk", &rest));
        }
    }
    Ok(size)
}

fn read_exactly(input: &mut impl BufRead, length: u64, body: &mut Vec<u8>) -> io::Result<()> {
    if (input.take(length).read_to_end(body)? as u64) < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(())
}

fn read_fields(input: &mut impl BufRead, raw: &mut Vec<u8>) -> io::Result<Vec<(String, String)>> {
    let mut fields = Vec::new();
    loop {
        let line = read_line(input, raw)?;
        match line.split_once(':') {
            None if line.is_empty() => return Ok(fields),
            Some((name, value)) if is_token(name) => {
                fields.push((name.to_owned(), value.trim_matches([' ', '\t']).to_owned()));
            }
            _ => return Err(malformed("field", &line)),
        }
    }
}

fn read_line(input: &mut impl BufRead, raw: &mut Vec<u8>) -> io::Result<String> {
    let start = raw.len();
    input.read_until(b'\n', raw)?;
    let line = String::from_utf8_lossy(&raw[start..]);
    match line.strip_suffix("\r\n") {
        Some(text) if !text.contains(['\r', '\0']) => Ok(text.to_owned()),
        _ if line.ends_with('\n') => Err(malformed("line", &line)),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

fn is_token(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    !text.is_empty() && text.bytes().all(allowed)
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn malformed(what: &str, text: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("malformed {what}: {text:?}"))
}

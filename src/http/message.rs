//! Request and response heads, tied to no version of HTTP.

use super::{Fields, Name, list_items};

#[derive(Clone, Debug, Default)]
pub struct Request {
    method: Method,
    /// The spelling of [`Method::Other`].
    other_method: Vec<u8>,
    /// Path and query as received, or `*`. The authority is always in the `Host` field.
    pub target: Vec<u8>,
    /// What the client spoke.
    pub version: Version,
    pub fields: Fields,
    /// Agrees with the `Content-Length` field, where there is one.
    pub body: BodySize,
    /// The client asks to switch to the protocol in the `Upgrade` field.
    pub upgrade: bool,
    /// The client sent `TE: trailers`.
    pub accepts_trailers: bool,
}

impl Request {
    #[inline]
    pub fn clear(&mut self) {
        self.method = Method::Get;
        self.target.clear();
        self.version = Version::default();
        self.fields.clear();
        self.body = BodySize::None;
        self.upgrade = false;
        self.accepts_trailers = false;
    }

    #[inline]
    pub fn method(&self) -> Method {
        self.method
    }

    #[inline]
    pub fn method_name(&self) -> &[u8] {
        match self.method {
            Method::Other => &self.other_method,
            known => known.as_str().as_bytes(),
        }
    }

    /// `name` is a token.
    #[inline]
    pub fn set_method(&mut self, name: &[u8]) {
        self.method = Method::of(name);
        if self.method == Method::Other {
            name.clone_into(&mut self.other_method);
        }
    }

    #[inline]
    pub fn path(&self) -> &[u8] {
        memchr::memchr(b'?', &self.target).map_or(&self.target, |mark| &self.target[..mark])
    }

    /// What follows the question mark.
    pub fn query(&self) -> Option<&[u8]> {
        self.target.get(self.path().len() + 1..)
    }

    /// Host and port as received; empty if an HTTP/1.0 client named none.
    #[inline]
    pub fn authority(&self) -> &[u8] {
        self.fields.get(Name::Host).unwrap_or_default()
    }

    /// Whether a 101 switches to a protocol that this request offered.
    pub fn offers_upgrade_of(&self, response: &Response) -> bool {
        let offered = || self.fields.all(Name::Upgrade).flat_map(list_items);
        let mut chosen = response.fields.all(Name::Upgrade).flat_map(list_items).peekable();
        chosen.peek().is_some()
            && chosen.all(|name| offered().any(|it| it.eq_ignore_ascii_case(name)))
    }

    /// The authority without its port, in the letter case received.
    #[inline]
    pub fn host(&self) -> &[u8] {
        split_port(self.authority()).0
    }
}

#[derive(Clone, Debug, Default)]
pub struct Response {
    pub status: u16,
    /// The backend's own phrase; if empty, HTTP/1.1 writes the usual one.
    pub reason: Vec<u8>,
    pub fields: Fields,
    /// What follows the head. `None` for a response to HEAD, whatever `Content-Length` says.
    pub body: BodySize,
}

impl Response {
    #[inline]
    pub fn clear(&mut self) {
        self.status = 0;
        self.reason.clear();
        self.fields.clear();
        self.body = BodySize::None;
    }

    /// Whether another response follows this one.
    #[inline]
    pub fn is_interim(&self) -> bool {
        self.status < 200 && self.status != 101
    }

    /// Whether this status, in answer to `method`, rules out a body.
    #[inline]
    pub fn forbids_body(&self, method: Method) -> bool {
        method == Method::Head || matches!(self.status, ..200 | 204 | 304)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BodySize {
    /// The message ends with its head.
    #[default]
    None,
    Known(u64),
    /// Chunked, ended by a close, or HTTP/2 with no `Content-Length`.
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Version {
    Http10,
    #[default]
    Http11,
    Http2,
}

impl Version {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Http10 => "HTTP/1.0",
            Self::Http11 => "HTTP/1.1",
            Self::Http2 => "HTTP/2.0",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Method {
    #[default]
    Get,
    Head,
    Post,
    Put,
    Patch,
    Delete,
    Options,
    Trace,
    Connect,
    Other,
}

impl Method {
    #[inline]
    pub fn of(name: &[u8]) -> Self {
        match name {
            b"GET" => Self::Get,
            b"HEAD" => Self::Head,
            b"POST" => Self::Post,
            b"PUT" => Self::Put,
            b"PATCH" => Self::Patch,
            b"DELETE" => Self::Delete,
            b"OPTIONS" => Self::Options,
            b"TRACE" => Self::Trace,
            b"CONNECT" => Self::Connect,
            _ => Self::Other,
        }
    }

    /// Sending it changes nothing.
    pub fn is_safe(self) -> bool {
        matches!(self, Self::Get | Self::Head | Self::Options | Self::Trace)
    }

    /// Sending it twice does what sending it once does.
    pub fn is_idempotent(self) -> bool {
        self.is_safe() || matches!(self, Self::Put | Self::Delete)
    }

    const fn as_str(self) -> &'static str {
        match self {
            Self::Get => "GET",
            Self::Head => "HEAD",
            Self::Post => "POST",
            Self::Put => "PUT",
            Self::Patch => "PATCH",
            Self::Delete => "DELETE",
            Self::Options => "OPTIONS",
            Self::Trace => "TRACE",
            Self::Connect => "CONNECT",
            Self::Other => "",
        }
    }
}

/// Bounds on a head, or on trailers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeadLimits {
    pub bytes: usize,
    pub fields: usize,
}

impl Default for HeadLimits {
    fn default() -> Self {
        Self { bytes: 64 * 1024, fields: 256 }
    }
}

/// Whether this is a host with an optional port: no user name, path or space.
#[inline]
pub fn is_valid_host(authority: &[u8]) -> bool {
    let (host, port) = split_port(authority);
    let host_is_valid = match host {
        [b'[', address @ .., b']'] => {
            !address.is_empty() && address.iter().all(|&b| b == b':' || is_host_byte(b))
        }
        name => name.iter().all(|&b| is_host_byte(b)),
    };
    host_is_valid && port.iter().all(u8::is_ascii_digit)
}

#[inline]
fn is_host_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_' | b'~' | b'%')
}

#[inline]
fn split_port(authority: &[u8]) -> (&[u8], &[u8]) {
    match authority.iter().rposition(|&b| b == b':' || b == b']') {
        Some(colon) if authority[colon] == b':' => (&authority[..colon], &authority[colon + 1..]),
        _ => (authority, &[]),
    }
}

/// The usual phrase for a status; empty if it has none.
pub fn reason_phrase(status: u16) -> &'static str {
    ::http::StatusCode::from_u16(status).ok().and_then(|code| code.canonical_reason()).unwrap_or("")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_checked() {
        for good in ["a.example", "A.example:80", "[::1]", "[::1]:8080", "a_b:", ""] {
            assert!(is_valid_host(good.as_bytes()), "{good}");
        }
        for bad in ["a b", "user@a", "a/b", "a:x", "a:1:2", "[::1", "[]", "a,b", "a\\b"] {
            assert!(!is_valid_host(bad.as_bytes()), "{bad}");
        }
    }

    #[test]
    fn a_request_splits_its_target_and_authority() {
        let mut request = Request { target: b"/a?b?c".to_vec(), ..Request::default() };
        request.fields.add(Name::Host, b"[::1]:80");
        assert_eq!(request.path(), b"/a");
        assert_eq!(request.query(), Some(&b"b?c"[..]));
        assert_eq!(request.host(), b"[::1]");
    }
}

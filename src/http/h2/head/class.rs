//! What one field is, and whether it may be passed on to any version of HTTP.

use crate::http::fields::is_token_byte;
use crate::http::h2::hpack::Classify;
use crate::http::{Name, is_token, is_valid_host, is_valid_value};

#[derive(Clone, Copy, Debug)]
pub struct Class {
    pub kind: Kind,
    pub value: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Method,
    Scheme,
    Authority,
    Path,
    Status,
    Regular(Name),
    /// Not a lower-case token, an unknown pseudo-field, or specific to an HTTP/1.1 connection.
    Forbidden,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Valid,
    /// Valid but for white space at either end.
    Padded,
    Invalid,
}

impl Classify for Class {
    #[inline]
    fn of_name(name: &[u8]) -> Self {
        let kind = match name {
            b":method" => Kind::Method,
            b":scheme" => Kind::Scheme,
            b":authority" => Kind::Authority,
            b":path" => Kind::Path,
            b":status" => Kind::Status,
            _ if !is_name(name) => Kind::Forbidden,
            _ => match Name::of(name) {
                Name::Connection
                | Name::KeepAlive
                | Name::ProxyConnection
                | Name::TransferEncoding
                | Name::Upgrade => Kind::Forbidden,
                known => Kind::Regular(known),
            },
        };
        Self { kind, value: Value::Invalid }
    }

    #[inline]
    fn with_value(self, value: &[u8]) -> Self {
        let is_valid = match self.kind {
            Kind::Method => is_token(value),
            Kind::Scheme => is_scheme(value),
            Kind::Authority | Kind::Regular(Name::Host) => {
                !value.is_empty() && is_valid_host(value)
            }
            Kind::Path => is_path(value),
            Kind::Status => matches!(value, [b'1'..=b'9', b'0'..=b'9', b'0'..=b'9']),
            Kind::Regular(Name::Te) => value.eq_ignore_ascii_case(b"trailers"),
            Kind::Regular(_) => is_valid_value(value),
            Kind::Forbidden => false,
        };
        let value = match value {
            _ if !is_valid => Value::Invalid,
            [b' ' | b'\t', ..] | [.., b' ' | b'\t'] => Value::Padded,
            _ => Value::Valid,
        };
        Self { value, ..self }
    }
}

#[inline]
fn is_name(name: &[u8]) -> bool {
    name.iter().fold(!name.is_empty(), |valid, &byte| valid & IN_NAME[usize::from(byte)])
}

fn is_scheme(scheme: &[u8]) -> bool {
    scheme.first().is_some_and(u8::is_ascii_alphabetic)
        && scheme.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte))
}

/// The path goes into an HTTP/1.1 request line as it is.
fn is_path(path: &[u8]) -> bool {
    let is_visible = |valid, &byte| valid & (byte > b' ') & (byte != 0x7f) & (byte != b'#');
    matches!(path, [b'/', ..] | b"*") && path.iter().fold(true, is_visible)
}

static IN_NAME: [bool; 256] = {
    let mut allowed = [false; 256];
    let mut byte = 0;
    while byte < 0x80 {
        allowed[byte as usize] = is_token_byte(byte) && !byte.is_ascii_uppercase();
        byte += 1;
    }
    allowed
};

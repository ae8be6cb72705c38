//! The host, cookies and query parameters of a request.

use super::path::escape;
use crate::http::{Name, Request};

/// The value of each cookie with this name, without any quotes around it.
pub fn cookies<'a>(request: &'a Request, name: &[u8]) -> impl Iterator<Item = &'a [u8]> {
    let pairs = request.fields.all(Name::Cookie).flat_map(|line| line.split(|byte| *byte == b';'));
    pairs.map(split_pair).filter(move |pair| pair.0.trim_ascii() == name).map(|(_, value)| {
        match value.trim_ascii() {
            [b'"', quoted @ .., b'"'] => quoted,
            value => value,
        }
    })
}

/// The value of each query parameter with this name, still encoded.
pub(super) fn parameters<'a>(request: &'a Request, name: &[u8]) -> impl Iterator<Item = &'a [u8]> {
    let pairs = request.query().into_iter().flat_map(|query| query.split(|byte| *byte == b'&'));
    let is_wanted = move |encoded| form_decoded(encoded).eq(name.iter().copied());
    pairs.map(split_pair).filter(move |pair| is_wanted(pair.0)).map(|(_, value)| value)
}

pub(super) fn decode_parameter<'a>(encoded: &[u8], out: &'a mut Vec<u8>) -> &'a [u8] {
    out.clear();
    out.extend(form_decoded(encoded));
    out
}

/// The host in lower case, with no port and no final dot.
#[inline]
pub(super) fn normal_host<'a>(request: &Request, out: &'a mut Vec<u8>) -> &'a [u8] {
    let host = request.host();
    out.clear();
    out.extend(host.strip_suffix(b".").unwrap_or(host).iter().map(u8::to_ascii_lowercase));
    out
}

fn split_pair(pair: &[u8]) -> (&[u8], &[u8]) {
    memchr::memchr(b'=', pair).map_or((pair, &[]), |at| (&pair[..at], &pair[at + 1..]))
}

fn form_decoded(mut text: &[u8]) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let (byte, length) = match (*text.first()?, escape(text)) {
            (_, Some(byte)) => (byte, 3),
            (b'+', _) => (b' ', 1),
            (byte, _) => (byte, 1),
        };
        text = &text[length..];
        Some(byte)
    })
}

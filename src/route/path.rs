//! The ways in which servers read a path.
//!
//! All decode escapes. They differ on what separates segments and on which segments vanish, and a
//! request gets past a route when the proxy makes one choice and the backend another.

use std::iter;

/// A set of liberties that a server may take with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Reading(u8);

impl Reading {
    /// `.` and `..` are resolved.
    const DOTS: u8 = 1;
    /// So are `%2e` and `%2e%2e`.
    const ESCAPED_DOTS: u8 = 1 << 1;
    /// `//` is `/`.
    const MERGED_SLASHES: u8 = 1 << 2;
    /// `%2F` separates segments.
    const ESCAPED_SLASH: u8 = 1 << 3;
    /// So do `\` and `%5C`.
    const BACKSLASH: u8 = 1 << 4;
    /// `;` starts parameters, which are no part of the segment.
    const PARAMETERS: u8 = 1 << 5;

    /// RFC 3986.
    pub const STRICT: Self = Self(Self::DOTS | Self::ESCAPED_DOTS);
    pub const LENIENT: Self = Self((1 << 6) - 1);

    /// The liberties that could make a difference to this path.
    pub fn choices(raw: &[u8]) -> Self {
        let mut found = 0;
        for at in 0..raw.len() {
            found |= match (&raw[at..], escape(&raw[at..])) {
                (_, Some(b'/')) => Self::ESCAPED_SLASH | Self::MERGED_SLASHES,
                (_, Some(b'\\')) | ([b'\\', ..], _) => Self::BACKSLASH | Self::MERGED_SLASHES,
                ([b';', ..], _) => Self::PARAMETERS | Self::MERGED_SLASHES,
                ([b'/', b'/', ..], _) => Self::MERGED_SLASHES,
                _ => 0,
            };
        }
        for segment in possible_segments(raw).filter(|segment| dots(segment) > 0) {
            found |= if segment.contains(&b'%') { Self::STRICT.0 } else { Self::DOTS };
        }
        Self(found)
    }

    /// Every reading that takes some of these liberties, or none, but not all.
    pub fn lesser(self) -> impl Iterator<Item = Self> + Clone {
        let next = move |reading: &Self| Some(Self(reading.0.checked_sub(1)? & self.0));
        iter::successors(next(&self), next)
    }

    /// Writes the path as this reading sees it. A `%2F` that separates nothing stays escaped.
    pub fn apply<'a>(self, raw: &[u8], out: &'a mut Vec<u8>) -> &'a [u8] {
        out.clear();
        let Some(raw) = raw.strip_prefix(b"/") else {
            out.extend_from_slice(raw);
            return out;
        };
        let segments = raw.split(|byte| *byte == b'/').flat_map(|segment| {
            self.split(if self.has(Self::PARAMETERS) {
                before_parameters(segment)
            } else {
                segment
            })
        });
        let mut vanished = false;
        for segment in segments {
            let resolves =
                self.has(Self::DOTS) && (self.has(Self::ESCAPED_DOTS) || !segment.contains(&b'%'));
            let dots = if resolves { dots(segment) } else { 0 };
            vanished = dots > 0 || (segment.is_empty() && self.has(Self::MERGED_SLASHES));
            if dots == 2 {
                out.truncate(memchr::memrchr(b'/', out).unwrap_or(0));
            } else if !vanished {
                out.push(b'/');
                decode_segment(segment, out);
            }
        }
        if vanished {
            out.push(b'/');
        }
        out
    }

    /// Splits a segment at the further separators that this reading knows.
    fn split(self, segment: &[u8]) -> impl Iterator<Item = &[u8]> {
        let separator_length = move |text: &[u8]| match (text, escape(text)) {
            (_, Some(b'/')) if self.has(Self::ESCAPED_SLASH) => Some(3),
            (_, Some(b'\\')) if self.has(Self::BACKSLASH) => Some(3),
            ([b'\\', ..], _) if self.has(Self::BACKSLASH) => Some(1),
            _ => None,
        };
        let mut rest = Some(segment);
        iter::from_fn(move || {
            let text = rest.take()?;
            let separator =
                (0..text.len()).find_map(|at| Some((at, separator_length(&text[at..])?)));
            let Some((at, length)) = separator else { return Some(text) };
            rest = Some(&text[at + length..]);
            Some(&text[..at])
        })
    }

    fn has(self, liberty: u8) -> bool {
        self.0 & liberty != 0
    }
}

/// Whether every reading leaves this path as it is.
#[inline]
pub(super) fn is_plain(raw: &[u8]) -> bool {
    // No early exit, so that the compiler can test many bytes at once.
    let is_odd = |byte: u8| (byte == b'%') | (byte == b'\\') | (byte == b';') | (byte == b'#');
    let pairs = raw.iter().zip(raw.get(1..).unwrap_or_default());
    !pairs.fold(false, |found, (&before, &byte)| {
        found | is_odd(byte) | ((before == b'/') & ((byte == b'/') | (byte == b'.')))
    })
}

/// Whether any reading finds a `..` segment.
pub(super) fn may_climb(raw: &[u8]) -> bool {
    !is_plain(raw) && possible_segments(raw).any(|segment| dots(segment) == 2)
}

/// A configured path, as requests are compared with it.
pub(super) fn exact(configured: &str) -> Vec<u8> {
    let mut path = Vec::new();
    Reading::STRICT.apply(configured.as_bytes(), &mut path);
    path
}

/// A configured prefix, with no final slash; the root is empty.
pub(super) fn prefix(configured: &str) -> Vec<u8> {
    exact(configured.trim_end_matches('/'))
}

/// Whether `path` starts with the whole segments of `prefix`.
pub(super) fn is_under(path: &[u8], prefix: &[u8]) -> bool {
    prefix.is_empty() || matches!(path.strip_prefix(prefix), Some([] | [b'/', ..]))
}

/// What follows `prefix` in a path as it was sent, however the prefix was spelled there.
pub(super) fn after_prefix<'a>(mut raw: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    let decoded = percent_encoding::percent_decode;
    let mut wanted = prefix.split(|byte| *byte == b'/').filter(|name| !name.is_empty()).peekable();
    while let Some(name) = wanted.peek() {
        let rest = raw.strip_prefix(b"/")?;
        let (segment, tail) = rest.split_at(memchr::memchr(b'/', rest).unwrap_or(rest.len()));
        raw = tail;
        if [segment, before_parameters(segment)].iter().any(|text| decoded(text).eq(decoded(name)))
        {
            wanted.next();
        } else if !segment.is_empty() && dots(segment) != 1 {
            return None;
        }
    }
    Some(raw)
}

/// The byte that an escape at the start of `text` stands for.
#[inline]
pub(super) fn escape(text: &[u8]) -> Option<u8> {
    let [b'%', high, low, ..] = *text else { return None };
    let digit = |byte| char::from(byte).to_digit(16);
    Some((digit(high)? * 16 + digit(low)?) as u8)
}

fn possible_segments(raw: &[u8]) -> impl Iterator<Item = &[u8]> {
    let segments = raw.split(|byte| *byte == b'/');
    segments.flat_map(|segment| Reading::LENIENT.split(segment)).map(before_parameters)
}

fn before_parameters(segment: &[u8]) -> &[u8] {
    &segment[..memchr::memchr(b';', segment).unwrap_or(segment.len())]
}

/// 1 for `.` and 2 for `..`, escaped or not; otherwise 0.
fn dots(segment: &[u8]) -> usize {
    let is = |dots: &[u8]| percent_encoding::percent_decode(segment).eq(dots.iter().copied());
    if is(b"..") { 2 } else { usize::from(is(b".")) }
}

fn decode_segment(segment: &[u8], out: &mut Vec<u8>) {
    for byte in percent_encoding::percent_decode(segment) {
        match byte {
            b'/' => out.extend_from_slice(b"%2F"),
            byte => out.push(byte),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn read(reading: Reading, raw: &str) -> String {
        String::from_utf8_lossy(reading.apply(raw.as_bytes(), &mut Vec::new())).into()
    }

    #[test]
    fn readings_differ_only_in_their_liberties() {
        for (raw, strict, lenient) in [
            ("/", "/", "/"),
            ("*", "*", "*"),
            ("/a/b/", "/a/b/", "/a/b/"),
            ("/%61%zz%", "/a%zz%", "/a%zz%"),
            ("/a/./b/../c", "/a/c", "/a/c"),
            ("/a/b/..", "/a/", "/a/"),
            ("/../../a", "/a", "/a"),
            ("/a/%2e%2E/b", "/b", "/b"),
            ("/a/%252e%252e/b", "/a/%2e%2e/b", "/a/%2e%2e/b"),
            ("/a/.../b", "/a/.../b", "/a/.../b"),
            ("//a//", "//a//", "/a/"),
            ("/a//../b", "/a/b", "/b"),
            ("/a/..%2fb", "/a/..%2Fb", "/b"),
            ("/a\\..%5cb", "/a\\..\\b", "/b"),
            ("/a/..;x/b;y", "/a/..;x/b;y", "/b"),
        ] {
            assert_eq!(read(Reading::STRICT, raw), strict, "{raw}");
            assert_eq!(read(Reading::LENIENT, raw), lenient, "{raw}");
        }
    }

    #[test]
    fn the_shortcuts_miss_no_reading() {
        let pieces = ["/", "/", "a", ".", "..", "%2e", "%2F", "%5c", "\\", ";", "%", "2"];
        let mut rng = rand::rngs::StdRng::seed_from_u64(1);
        for _ in 0..1000 {
            let mut raw = String::from("/");
            (0..rng.random_range(0..7)).for_each(|_| raw += pieces.choose(&mut rng).unwrap());
            let choices = Reading::choices(raw.as_bytes());
            let tried: Vec<_> =
                choices.lesser().chain([choices]).map(|reading| read(reading, &raw)).collect();
            for reading in Reading::LENIENT.lesser().chain([Reading::LENIENT]) {
                let seen = read(reading, &raw);
                assert!(tried.contains(&seen), "{raw} as {reading:?}");
                assert!(seen == raw || !is_plain(raw.as_bytes()), "{raw}");
            }
        }
    }
}

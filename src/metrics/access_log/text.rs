//! Appending and escaping without `fmt`, which costs several times as much.

use std::io::Write;
use std::net::IpAddr;

pub(super) struct Text<'a>(pub &'a mut Vec<u8>);

impl Text<'_> {
    #[inline(always)]
    pub fn raw(&mut self, text: &str) -> &mut Self {
        self.0.extend_from_slice(text.as_bytes());
        self
    }

    #[inline]
    pub fn number(&mut self, number: u64) -> &mut Self {
        if number < 10 {
            self.0.push(b'0' + number as u8);
            return self;
        }
        self.raw(itoa::Buffer::new().format(number))
    }

    /// Exactly three digits.
    #[inline]
    pub fn millis(&mut self, millis: i64) -> &mut Self {
        self.0.extend([millis / 100, millis / 10, millis].map(|part| b'0' + (part % 10) as u8));
        self
    }

    #[inline]
    pub fn ip(&mut self, address: IpAddr) -> &mut Self {
        match address.to_canonical() {
            IpAddr::V4(address) => {
                let [a, b, c, d] = address.octets().map(u64::from);
                self.number(a).raw(".").number(b).raw(".").number(c).raw(".").number(d)
            }
            IpAddr::V6(address) => {
                let _ = write!(self.0, "{address}");
                self
            }
        }
    }

    /// `opening`, the text and a closing quote; or nothing if the text is empty.
    #[inline(always)]
    pub fn json_field(&mut self, opening: &str, text: &[u8]) {
        if !text.is_empty() {
            self.raw(opening).json(text).raw("\"");
        }
    }

    /// A field of the common log format: `-` if empty, and `\xHH` for all but plain ASCII.
    pub fn clf(&mut self, text: &[u8]) -> &mut Self {
        if text.is_empty() {
            return self.raw("-");
        }
        if is_plain(text) {
            self.0.extend_from_slice(text);
            return self;
        }
        for &byte in text {
            match is_plain(&[byte]) {
                true => self.0.push(byte),
                false => self.escape("\\x", byte),
            }
        }
        self
    }

    fn json(&mut self, text: &[u8]) -> &mut Self {
        match is_plain(text) {
            true => self.0.extend_from_slice(text),
            false => self.json_escaped(text),
        }
        self
    }

    /// Bytes that are not UTF-8 are read as Latin-1, so that the line stays valid JSON.
    #[cold]
    fn json_escaped(&mut self, text: &[u8]) {
        for chunk in text.utf8_chunks() {
            for character in chunk.valid().chars() {
                match character {
                    '"' | '\\' => self.0.extend([b'\\', character as u8]),
                    _ if character.is_control() => self.escape("\\u00", character as u8),
                    _ => self.0.extend(character.encode_utf8(&mut [0; 4]).bytes()),
                }
            }
            for &byte in chunk.invalid() {
                self.escape("\\u00", byte);
            }
        }
    }

    fn escape(&mut self, prefix: &str, byte: u8) {
        self.raw(prefix);
        self.0.extend([byte >> 4, byte & 15].map(|digit| HEX[usize::from(digit)]));
    }
}

/// Has no early exit, so that the compiler checks many bytes at once.
#[inline]
fn is_plain(text: &[u8]) -> bool {
    text.iter().fold(true, |plain, &byte| {
        plain & (b' '..=b'~').contains(&byte) & (byte != b'"') & (byte != b'\\')
    })
}

const HEX: &[u8; 16] = b"0123456789ABCDEF";

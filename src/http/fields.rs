//! An ordered list of header or trailer fields.

use std::ops::Range;

use super::{Name, Sink};

/// Fields in the order and letter case in which they came. Each is stored as an HTTP/1.1 line,
/// so that an untouched run of them is written with one copy.
///
/// Callers add only names that pass [`is_token`] and values that pass [`is_valid_value`].
#[derive(Clone, Debug, Default)]
pub struct Fields {
    bytes: Vec<u8>,
    lines: Vec<Line>,
    /// One bit for each [`Name`] in `lines`.
    present: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field<'a> {
    pub known: Name,
    pub name: &'a [u8],
    pub value: &'a [u8],
    /// Its sender asked that no hop put it in a compression table.
    pub sensitive: bool,
}

impl Fields {
    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.lines.clear();
        self.present = 0;
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// The memory held, by which a free list can tell one that is not worth keeping.
    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Field<'_>> {
        self.lines.iter().map(|line| line.field(&self.bytes))
    }

    #[inline]
    pub fn contains(&self, name: Name) -> bool {
        self.present & name.bit() != 0
    }

    /// The first value of a known field.
    #[inline]
    pub fn get(&self, name: Name) -> Option<&[u8]> {
        self.all(name).next()
    }

    #[inline]
    pub fn all(&self, name: Name) -> impl Iterator<Item = &[u8]> {
        let lines = if self.contains(name) { &self.lines[..] } else { &[] };
        lines.iter().filter(move |line| line.known == name).map(|line| &self.bytes[line.value()])
    }

    /// Every value of the field with this name, in any letter case.
    pub fn named<'a>(&'a self, name: &[u8]) -> impl Iterator<Item = &'a [u8]> {
        self.iter().filter(move |field| field.name.eq_ignore_ascii_case(name)).map(|f| f.value)
    }

    /// Adds a known field after the others.
    #[inline]
    pub fn add(&mut self, name: Name, value: &[u8]) {
        self.add_with(name, name.as_str().as_bytes(), |bytes| bytes.extend_from_slice(value));
    }

    /// Adds any field after the others.
    #[inline]
    pub fn append(&mut self, name: &[u8], value: &[u8]) {
        self.add_with(Name::of(name), name, |bytes| bytes.extend_from_slice(value));
    }

    /// Adds a field whose value `write` appends to the vector, of which it changes nothing else.
    /// `known` is `Name::of(name)`.
    #[inline]
    pub fn add_with<T>(
        &mut self,
        known: Name,
        name: &[u8],
        write: impl FnOnce(&mut Vec<u8>) -> T,
    ) -> T {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(name);
        self.bytes.extend_from_slice(b": ");
        let written = write(&mut self.bytes);
        self.bytes.extend_from_slice(b"\r\n");
        self.index(known, start..self.bytes.len(), name.len());
        written
    }

    pub fn mark_last_sensitive(&mut self) {
        if let Some(line) = self.lines.last_mut() {
            line.sensitive = true;
        }
    }

    /// Adds a field `to` with the first value of `from`, if there is one.
    #[inline]
    pub fn copy(&mut self, from: Name, to: Name) {
        if let Some(value) = self.lines.iter().find(|line| line.known == from).map(Line::value) {
            self.add_with(to, to.as_str().as_bytes(), |bytes| bytes.extend_from_within(value));
        }
    }

    /// Replaces all lines of a field by one, with their values and `last` joined by `separator`.
    pub fn join(&mut self, name: Name, separator: &[u8], last: Option<&[u8]>) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(name.as_str().as_bytes());
        let mut before: &[u8] = b": ";
        for line in self.lines.iter().filter(|line| line.known == name) {
            self.bytes.extend_from_slice(std::mem::replace(&mut before, separator));
            self.bytes.extend_from_within(line.value());
        }
        if let Some(last) = last {
            self.bytes.extend_from_slice(before);
            self.bytes.extend_from_slice(last);
        } else if !self.contains(name) {
            return self.bytes.truncate(start);
        }
        self.bytes.extend_from_slice(b"\r\n");
        self.remove(name);
        self.index(name, start..self.bytes.len(), name.as_str().len());
    }

    #[inline]
    pub fn set(&mut self, name: Name, value: &[u8]) {
        self.remove(name);
        self.add(name, value);
    }

    #[inline]
    pub fn remove(&mut self, name: Name) {
        self.remove_all(&[name]);
    }

    #[inline]
    pub fn remove_all(&mut self, names: &[Name]) {
        let unwanted = names.iter().fold(0, |bits, name| bits | name.bit());
        if self.present & unwanted != 0 {
            self.lines.retain(|line| line.known.bit() & unwanted == 0);
            self.present &= !unwanted;
        }
    }

    /// Removes the fields that only a head may carry.
    #[inline]
    pub fn keep_only_trailers(&mut self) {
        self.remove_all(Name::HOP_BY_HOP);
        self.remove_all(Name::FORWARDING);
        self.remove_all(&[Name::ContentLength, Name::Host, Name::Upgrade]);
    }

    /// Removes every field with this name, in any letter case.
    pub fn remove_named(&mut self, name: &[u8]) {
        self.retain(|field| !field.name.eq_ignore_ascii_case(name));
    }

    pub fn retain(&mut self, mut keep: impl FnMut(Field<'_>) -> bool) {
        self.lines.retain(|line| keep(line.field(&self.bytes)));
        self.present = self.lines.iter().fold(0, |bits, line| bits | line.known.bit());
    }

    /// Writes the fields as HTTP/1.1 lines.
    #[inline]
    pub fn write_lines(&self, out: &mut impl Sink) {
        let mut run = 0..0;
        for line in &self.lines {
            if line.start as usize != run.end {
                out.put(&self.bytes[run]);
                run = line.start as usize..0;
            }
            run.end = line.end as usize;
        }
        out.put(&self.bytes[run]);
    }

    /// Becomes the fields that httparse found in `head`. Says whether every line was already in
    /// the stored form; those that were not are written anew.
    #[inline]
    pub(super) fn load(&mut self, head: &[u8], headers: &[httparse::Header<'_>]) -> bool {
        self.clear();
        self.bytes.extend_from_slice(head);
        for header in headers {
            let name = header.name.as_bytes();
            let start = name.as_ptr().addr() - head.as_ptr().addr();
            let colon = start + name.len();
            let end = colon + 2 + header.value.len();
            let in_place = header.value.as_ptr().addr() == head.as_ptr().addr() + colon + 2
                && head.get(colon..colon + 2) == Some(b": ")
                && head.get(end..end + 2) == Some(b"\r\n");
            if in_place {
                self.index(Name::of(name), start..end + 2, name.len());
            } else {
                self.append(name, header.value);
            }
        }
        self.bytes.len() == head.len()
    }

    #[inline]
    fn index(&mut self, known: Name, line: Range<usize>, name_len: usize) {
        let (start, end) = (line.start as u32, line.end as u32);
        self.lines.push(Line {
            start,
            colon: start + name_len as u32,
            end,
            known,
            sensitive: false,
        });
        self.present |= known.bit();
    }
}

/// Offsets of `name: value\r\n`.
#[derive(Clone, Copy, Debug)]
struct Line {
    start: u32,
    colon: u32,
    end: u32,
    known: Name,
    sensitive: bool,
}

impl Line {
    #[inline]
    fn value(&self) -> Range<usize> {
        self.colon as usize + 2..self.end as usize - 2
    }

    #[inline]
    fn field<'a>(&self, bytes: &'a [u8]) -> Field<'a> {
        let name = &bytes[self.start as usize..self.colon as usize];
        Field { known: self.known, name, value: &bytes[self.value()], sensitive: self.sensitive }
    }
}

/// Whether this may be a field name or a method.
pub fn is_token(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(|&byte| is_token_byte(byte))
}

pub(super) const fn is_token_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric()
        || matches!(byte, b'!' | b'#'..=b'\'' | b'*' | b'+' | b'-' | b'.' | b'^'..=b'`' | b'|' | b'~')
}

/// Whether this may be a field value: no control character but tab.
#[inline]
pub fn is_valid_value(value: &[u8]) -> bool {
    value.iter().fold(true, |valid, &b| valid & ((b >= b' ') & (b != 0x7f) | (b == b'\t')))
}

/// The non-empty members of a comma-separated value.
pub fn list_items(value: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    value.split(|&b| b == b',').map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

/// Reads digits and nothing else: no sign, no space.
#[inline]
pub fn parse_decimal(text: &[u8]) -> Option<u64> {
    if text.is_empty() {
        return None;
    }
    text.iter().try_fold(0u64, |number, &b| {
        number.checked_mul(10)?.checked_add(u64::from(char::from(b).to_digit(10)?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(fields: &Fields) -> String {
        let mut out = Vec::new();
        fields.write_lines(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn edits_keep_the_order_of_the_rest() {
        let mut fields = Fields::default();
        for (name, value) in [("a", "1"), ("HOST", "h"), ("b", "2"), ("A", "3"), ("c", "")] {
            fields.append(name.as_bytes(), value.as_bytes());
        }
        fields.remove_named(b"a");
        fields.copy(Name::Host, Name::XForwardedHost);
        fields.set(Name::Host, b"g");
        assert_eq!(lines(&fields), "b: 2\r\nc: \r\nX-Forwarded-Host: h\r\nHost: g\r\n");
    }

    #[test]
    fn lines_are_joined() {
        let mut fields = Fields::default();
        fields.join(Name::Cookie, b"; ", None);
        assert!(fields.is_empty());
        fields.append(b"cookie", b"a=1");
        fields.append(b"cookie", b"b=2");
        fields.join(Name::Cookie, b"; ", None);
        fields.join(Name::XForwardedFor, b", ", Some(b"::1"));
        fields.join(Name::XForwardedFor, b", ", Some(b"::2"));
        assert_eq!(lines(&fields), "Cookie: a=1; b=2\r\nX-Forwarded-For: ::1, ::2\r\n");
    }

    #[test]
    fn decimals_are_strict() {
        assert_eq!(parse_decimal(b"007"), Some(7));
        for bad in ["", "+1", "-1", "1 ", "0x1", "18446744073709551616"] {
            assert_eq!(parse_decimal(bad.as_bytes()), None, "{bad}");
        }
    }
}

//! Writes field blocks, with one comparison for a field that is where it was in the last block, and
//! a hash more for one that was sent before.
//!
//! A field enters the dynamic table the second time it is seen, so that ids and other values that
//! never repeat do not push out those that do. Strings are not Huffman-coded: once the repeats
//! are indexed, that would save few bytes for much work.

use std::hash::Hasher;

use rustc_hash::FxHasher;

use super::table::{self, DEFAULT_CAPACITY, FIRST_DYNAMIC, STATIC, Table};
use super::{INDEXED, INSERTED, LITERAL, NEVER_INDEXED, PLAIN_STRING, Prefix, RESIZE};

pub struct Encoder {
    /// Holds names in the letter case that we were given; the peer's copy has them in lower case.
    table: Table<()>,
    /// Insertions so far, wrapping.
    inserted: u16,
    /// Recent fields by hash, the latest of each pair first.
    sightings: [[Sighting; 2]; BUCKETS],
    /// The insertion that served each position of an earlier block. Only a hint.
    by_position: [u16; POSITIONS],
    position: usize,
    /// The smallest capacity since the last block, if it has changed.
    lowest_capacity: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Indexing {
    /// Unless its name suggests a credential.
    IfRepeated,
    /// It is known to differ each time.
    Pointless,
    /// Not on this hop or any later one, where a guess could be confirmed by the size of a block.
    Never,
}

impl Encoder {
    pub fn new() -> Self {
        Self {
            table: Table::new(),
            inserted: 0,
            sightings: [[Sighting::default(); 2]; BUCKETS],
            by_position: [0; POSITIONS],
            position: 0,
            lowest_capacity: None,
        }
    }

    /// Follows the peer's SETTINGS_HEADER_TABLE_SIZE.
    pub fn limit_table(&mut self, limit: u32) {
        let capacity = DEFAULT_CAPACITY.min(limit as usize);
        if capacity != self.table.capacity() {
            self.table.resize(capacity);
            self.lowest_capacity = Some(capacity.min(self.lowest_capacity.unwrap_or(capacity)));
        }
    }

    /// Starts a block.
    #[inline]
    pub fn begin(&mut self, out: &mut Vec<u8>) {
        self.position = 0;
        if let Some(lowest) = self.lowest_capacity.take() {
            if lowest < self.table.capacity() {
                RESIZE.write(lowest, out);
            }
            RESIZE.write(self.table.capacity(), out);
        }
    }

    /// Writes a pseudo-field, the only kind whose values the static table is good for.
    #[inline(always)]
    pub fn pseudo_field(&mut self, name: &str, value: &[u8], out: &mut Vec<u8>) {
        let matches = |entry: &(&str, &str)| entry.0 == name && entry.1.as_bytes() == value;
        match STATIC[..STATIC_PSEUDO_FIELDS].iter().position(matches) {
            Some(position) => INDEXED.write(position + 1, out),
            None => self.field(name.as_bytes(), value, Indexing::IfRepeated, out),
        }
    }

    /// Writes a field whose name is in any letter case.
    #[inline(always)]
    pub fn field(&mut self, name: &[u8], value: &[u8], indexing: Indexing, out: &mut Vec<u8>) {
        match indexing {
            Indexing::Never => write_literal(NEVER_INDEXED, name, value, out),
            Indexing::Pointless => write_literal(LITERAL, name, value, out),
            Indexing::IfRepeated => {
                self.position = (self.position + 1) % POSITIONS;
                if !self.refer(self.by_position[self.position], name, value, out) {
                    self.look_up(name, value, out);
                }
            }
        }
    }

    /// Writes the index of an earlier insertion, if that is this field and is still in the table.
    #[inline(always)]
    fn refer(&self, inserted: u16, name: &[u8], value: &[u8], out: &mut Vec<u8>) -> bool {
        let age = usize::from(self.inserted.wrapping_sub(inserted));
        let is_there = self.table.get(age).is_some_and(|it| same(it.0, name) && same(it.1, value));
        if is_there {
            INDEXED.write(FIRST_DYNAMIC + age, out);
        }
        is_there
    }

    fn look_up(&mut self, name: &[u8], value: &[u8], out: &mut Vec<u8>) {
        if table::size(name, value) > self.table.capacity() / 2 {
            return write_literal(LITERAL, name, value, out);
        }
        let mut hasher = FxHasher::default();
        hasher.write(name);
        hasher.write(value);
        let hash = hasher.finish();
        let tag = (hash >> 16) as u16;
        let bucket = hash as usize % BUCKETS;
        let [latest, earlier] = &mut self.sightings[bucket];
        if latest.tag != tag {
            std::mem::swap(latest, earlier);
        }
        if latest.tag != tag {
            latest.tag = tag;
            return write_literal(LITERAL, name, value, out);
        }
        self.by_position[self.position] = latest.inserted;
        if self.refer(self.by_position[self.position], name, value, out) {
            return;
        }
        if suggests_credential(name) {
            return write_literal(NEVER_INDEXED, name, value, out);
        }
        self.inserted = self.inserted.wrapping_add(1);
        self.sightings[bucket][0].inserted = self.inserted;
        self.table.insert(name, value, ());
        write_literal(INSERTED, name, value, out);
    }
}

/// Only a hint: what it points to is compared before use.
#[derive(Clone, Copy, Default)]
struct Sighting {
    tag: u16,
    inserted: u16,
}

/// Equality, with no call for the short strings that most names and values are.
#[inline(always)]
fn same(a: &[u8], b: &[u8]) -> bool {
    fn ends<const N: usize>(bytes: &[u8]) -> (Option<&[u8; N]>, Option<&[u8; N]>) {
        (bytes.first_chunk(), bytes.last_chunk())
    }
    match a.len() {
        length if length != b.len() => false,
        4..8 => ends::<4>(a) == ends(b),
        8..16 => ends::<8>(a) == ends(b),
        16..=32 => ends::<16>(a) == ends(b),
        _ => a == b,
    }
}

fn write_literal(prefix: Prefix, name: &[u8], value: &[u8], out: &mut Vec<u8>) {
    let index = static_index(name);
    prefix.write(index.unwrap_or(0), out);
    if index.is_none() {
        PLAIN_STRING.write(name.len(), out);
        out.extend(name.iter().map(u8::to_ascii_lowercase));
    }
    PLAIN_STRING.write(value.len(), out);
    out.extend_from_slice(value);
}

fn suggests_credential(name: &[u8]) -> bool {
    name.split(|&byte| byte == b'-' || byte == b'_').any(|part| {
        CREDENTIAL_WORDS.iter().any(|word| {
            part.len() >= word.len()
                && part[part.len() - word.len()..].eq_ignore_ascii_case(word.as_bytes())
        })
    })
}

pub(super) fn static_index(name: &[u8]) -> Option<usize> {
    let index = usize::from(STATIC_BY_HASH[name_hash(name)]);
    let (candidate, _) = STATIC.get(index.checked_sub(1)?)?;
    name.eq_ignore_ascii_case(candidate.as_bytes()).then_some(index)
}

/// Differs for all names of the static table, and ignores letter case.
const fn name_hash(name: &[u8]) -> usize {
    let [first, .., last] = name else { return 0 };
    (name.len() * 11 + (*first | 0x20) as usize * 47 + (*last | 0x20) as usize * 2) % 256
}

static STATIC_BY_HASH: [u8; 256] = {
    let mut indexes = [0; 256];
    let mut index = STATIC.len();
    while index > 0 {
        indexes[name_hash(STATIC[index - 1].0.as_bytes())] = index as u8;
        index -= 1;
    }
    indexes
};

/// A name with a part that ends in one of these is kept out of the table.
const CREDENTIAL_WORDS: [&str; 14] = [
    "assertion",
    "auth",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "csrf",
    "jwt",
    "key",
    "password",
    "secret",
    "session",
    "signature",
    "token",
];
const POSITIONS: usize = 32;
const BUCKETS: usize = 128;
const STATIC_PSEUDO_FIELDS: usize = 14;

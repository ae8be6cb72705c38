//! The static table, and the dynamic one that each direction of a connection has.

use std::collections::VecDeque;

/// The latest fields that fit, each with a note of type `T`.
pub struct Table<T> {
    /// Newest first.
    entries: VecDeque<Entry<T>>,
    /// Names and values, oldest first. Evicted ones stay until enough have gathered.
    bytes: Vec<u8>,
    size: usize,
    capacity: usize,
}

impl<T: Copy> Table<T> {
    pub fn new() -> Self {
        Self { entries: VecDeque::new(), bytes: Vec::new(), size: 0, capacity: DEFAULT_CAPACITY }
    }

    /// The entry that `age` insertions have followed.
    #[inline]
    pub fn get(&self, age: usize) -> Option<(&[u8], &[u8], T)> {
        let entry = self.entries.get(age)?;
        let (name, rest) = self.bytes[usize::from(entry.start)..].split_at(entry.name.into());
        Some((name, &rest[..entry.value.into()], entry.note))
    }

    /// Inserts a field; one that cannot fit empties the table.
    pub fn insert(&mut self, name: &[u8], value: &[u8], note: T) {
        let size = size(name, value);
        self.evict_to(self.capacity.saturating_sub(size));
        if size > self.capacity {
            return;
        }
        if self.bytes.len() + size > 2 * DEFAULT_CAPACITY {
            let evicted = self.entries.back().map_or(self.bytes.len() as u16, |entry| entry.start);
            self.bytes.drain(..usize::from(evicted));
            self.entries.iter_mut().for_each(|entry| entry.start -= evicted);
        }
        let start = self.bytes.len() as u16;
        self.bytes.extend_from_slice(name);
        self.bytes.extend_from_slice(value);
        let (name, value) = (name.len() as u16, value.len() as u16);
        self.entries.push_front(Entry { start, name, value, note });
        self.size += size;
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// `capacity` is at most `DEFAULT_CAPACITY`.
    pub fn resize(&mut self, capacity: usize) {
        self.capacity = capacity;
        self.evict_to(capacity);
    }

    fn evict_to(&mut self, size: usize) {
        while self.size > size
            && let Some(entry) = self.entries.pop_back()
        {
            self.size -= usize::from(entry.name + entry.value) + ENTRY_OVERHEAD;
        }
    }
}

/// What a field counts for, in a table and in a header list.
#[inline]
pub fn size(name: &[u8], value: &[u8]) -> usize {
    name.len() + value.len() + ENTRY_OVERHEAD
}

struct Entry<T> {
    start: u16,
    name: u16,
    value: u16,
    note: T,
}

/// The protocol's initial capacity. We neither offer nor use more.
pub const DEFAULT_CAPACITY: usize = 4096;
const ENTRY_OVERHEAD: usize = 32;
pub const FIRST_DYNAMIC: usize = STATIC.len() + 1;

/// RFC 7541 Appendix A. Its first index is 1.
pub const STATIC: [(&str, &str); 61] = [
    (":authority", ""),
    (":method", "GET"),
    (":method", "POST"),
    (":path", "/"),
    (":path", "/index.html"),
    (":scheme", "http"),
    (":scheme", "https"),
    (":status", "200"),
    (":status", "204"),
    (":status", "206"),
    (":status", "304"),
    (":status", "400"),
    (":status", "404"),
    (":status", "500"),
    ("accept-charset", ""),
    ("accept-encoding", "gzip, deflate"),
    ("accept-language", ""),
    ("accept-ranges", ""),
    ("accept", ""),
    ("access-control-allow-origin", ""),
    ("age", ""),
    ("allow", ""),
    ("authorization", ""),
    ("cache-control", ""),
    ("content-disposition", ""),
    ("content-encoding", ""),
    ("content-language", ""),
    ("content-length", ""),
    ("content-location", ""),
    ("content-range", ""),
    ("content-type", ""),
    ("cookie", ""),
    ("date", ""),
    ("etag", ""),
    ("expect", ""),
    ("expires", ""),
    ("from", ""),
    ("host", ""),
    ("if-match", ""),
    ("if-modified-since", ""),
    ("if-none-match", ""),
    ("if-range", ""),
    ("if-unmodified-since", ""),
    ("last-modified", ""),
    ("link", ""),
    ("location", ""),
    ("max-forwards", ""),
    ("proxy-authenticate", ""),
    ("proxy-authorization", ""),
    ("range", ""),
    ("referer", ""),
    ("refresh", ""),
    ("retry-after", ""),
    ("server", ""),
    ("set-cookie", ""),
    ("strict-transport-security", ""),
    ("transfer-encoding", ""),
    ("user-agent", ""),
    ("vary", ""),
    ("via", ""),
    ("www-authenticate", ""),
];

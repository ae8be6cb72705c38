//! Reads field blocks.

use std::ops::Range;

use super::table::{DEFAULT_CAPACITY, FIRST_DYNAMIC, STATIC, Table};
use super::{Corrupt, HUFFMAN_STRING, INDEXED, INSERTED, LITERAL, NEVER_INDEXED, RESIZE, huffman};

/// Every field of every block must pass through here in order, even of a block that is refused.
pub struct Decoder<C> {
    table: Table<C>,
    static_classes: [C; STATIC.len()],
    /// The latest literal.
    scratch: Vec<u8>,
}

/// What the caller wants to know about a field. Tables keep it, so an indexed field is not
/// examined again.
pub trait Classify: Copy {
    fn of_name(name: &[u8]) -> Self;
    fn with_value(self, value: &[u8]) -> Self;
}

pub struct Field<'a, C> {
    pub name: &'a [u8],
    pub value: &'a [u8],
    pub class: C,
    /// The sender forbids every hop to index it.
    pub sensitive: bool,
}

impl<C: Classify> Decoder<C> {
    pub fn new() -> Self {
        let static_classes =
            STATIC.map(|(name, value)| C::of_name(name.as_bytes()).with_value(value.as_bytes()));
        Self { table: Table::new(), static_classes, scratch: Vec::new() }
    }

    /// Takes the table size updates with which a block may begin.
    #[inline]
    pub fn begin(&mut self, block: &mut &[u8]) -> Result<(), Corrupt> {
        while block.first().is_some_and(|&byte| RESIZE.begins(byte)) {
            match RESIZE.read(block)? {
                capacity @ ..=DEFAULT_CAPACITY => self.table.resize(capacity),
                _ => return Err(Corrupt),
            }
        }
        Ok(())
    }

    /// Takes the next field off a block that is not empty.
    #[inline]
    pub fn field(&mut self, block: &mut &[u8]) -> Result<Field<'_, C>, Corrupt> {
        if !block.first().is_some_and(|&byte| INDEXED.begins(byte)) {
            return self.literal(block);
        }
        let (name, value, class) = entry(&self.table, &self.static_classes, INDEXED.read(block)?)?;
        Ok(Field { name, value, class, sensitive: false })
    }

    /// Frees what an unusually large field left behind.
    pub fn shrink(&mut self) {
        self.scratch = Vec::new();
    }

    fn literal(&mut self, block: &mut &[u8]) -> Result<Field<'_, C>, Corrupt> {
        let first = *block.first().ok_or(Corrupt)?;
        let prefix = [INSERTED, LITERAL, NEVER_INDEXED]
            .into_iter()
            .find(|prefix| prefix.begins(first))
            .ok_or(Corrupt)?;
        self.scratch.clear();
        let class = match prefix.read(block)? {
            0 => {
                let name = read_string(block, &mut self.scratch)?;
                C::of_name(&self.scratch[name])
            }
            index => {
                // Copied, because the insertion below may evict the entry that it comes from.
                let (name, _, class) = entry(&self.table, &self.static_classes, index)?;
                self.scratch.extend_from_slice(name);
                class
            }
        };
        let value = read_string(block, &mut self.scratch)?;
        let (name, value) = self.scratch.split_at(value.start);
        let class = class.with_value(value);
        if INSERTED.begins(first) {
            self.table.insert(name, value, class);
        }
        Ok(Field { name, value, class, sensitive: NEVER_INDEXED.begins(first) })
    }
}

#[inline]
fn entry<'a, C: Copy>(
    table: &'a Table<C>,
    static_classes: &[C; STATIC.len()],
    index: usize,
) -> Result<(&'a [u8], &'a [u8], C), Corrupt> {
    match index {
        0 => Err(Corrupt),
        1..FIRST_DYNAMIC => {
            let (name, value) = STATIC[index - 1];
            Ok((name.as_bytes(), value.as_bytes(), static_classes[index - 1]))
        }
        _ => table.get(index - FIRST_DYNAMIC).ok_or(Corrupt),
    }
}

#[inline]
fn read_string(block: &mut &[u8], out: &mut Vec<u8>) -> Result<Range<usize>, Corrupt> {
    let is_huffman = block.first().is_some_and(|&byte| HUFFMAN_STRING.begins(byte));
    let length = HUFFMAN_STRING.read(block)?;
    let string = block.split_off(..length).ok_or(Corrupt)?;
    let start = out.len();
    if is_huffman {
        huffman::decode(string, out)?;
    } else {
        out.extend_from_slice(string);
    }
    Ok(start..out.len())
}

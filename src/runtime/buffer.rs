//! Byte buffers in a few sizes, from a free list that belongs to the thread.

use std::cell::RefCell;
use std::mem::{self, ManuallyDrop};
use std::ops::{Deref, DerefMut};

use super::Spares;
use crate::http::Sink;

/// Bytes with one owner. An empty buffer made by `default` holds no memory.
#[derive(Default)]
pub struct Buffer {
    /// Its length is the end of the data; its capacity never changes.
    bytes: Vec<u8>,
    start: usize,
}

impl Buffer {
    /// The sizes that are kept for reuse. A larger buffer goes back to the allocator.
    pub const SIZES: [usize; 5] = [4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20];

    #[inline]
    pub fn with_capacity(capacity: usize) -> Self {
        Self { bytes: POOL.with(|pool| pool.borrow_mut().take(capacity)), start: 0 }
    }

    pub fn copy_of(bytes: &[u8]) -> Self {
        let mut buffer = Self::default();
        buffer.put(bytes);
        buffer
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    /// How much can be added without moving anything.
    #[inline]
    pub fn room(&self) -> usize {
        self.bytes.capacity() - self.bytes.len()
    }

    /// Drops bytes from the front, and gives the memory back if none are left.
    #[inline]
    pub fn consume(&mut self, count: usize) {
        if count >= self.len() {
            *self = Self::default();
        } else {
            self.start += count;
        }
    }

    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.bytes.truncate(self.start + len);
    }

    /// Takes the first `count` bytes, copying whichever part is shorter.
    #[inline]
    pub fn split_to(&mut self, count: usize) -> Self {
        if count >= self.len() {
            return mem::take(self);
        }
        if count <= self.len() / 2 {
            let front = Self::copy_of(&self[..count]);
            self.start += count;
            return front;
        }
        let mut front = mem::replace(self, Self::copy_of(&self[count..]));
        front.truncate(count);
        front
    }

    /// Adds another buffer's bytes, with no copy if this one is empty.
    #[inline]
    pub fn append(&mut self, other: Self) {
        if self.is_empty() {
            *self = other;
        } else {
            self.put(&other);
        }
    }

    /// Makes [`room`](Self::room) for `count` more bytes.
    #[inline]
    pub fn reserve(&mut self, count: usize) {
        if self.room() < count {
            self.regrow(count);
        }
    }

    /// Where the kernel may write [`room`](Self::room) bytes.
    #[inline]
    pub(super) fn room_ptr(&mut self) -> *mut u8 {
        self.bytes.spare_capacity_mut().as_mut_ptr().cast()
    }

    /// Counts bytes that the kernel wrote at [`room_ptr`](Self::room_ptr) as data.
    #[inline]
    pub(super) fn advance(&mut self, count: usize) {
        assert!(count <= self.room());
        // SAFETY: within the capacity, all of which is initialised.
        unsafe { self.bytes.set_len(self.bytes.len() + count) };
    }

    fn regrow(&mut self, count: usize) {
        // Leaving half again as much room keeps repeated growth linear.
        let mut larger = Self::with_capacity(self.len() + count.max(self.len() / 2));
        larger.bytes.extend_from_slice(self);
        *self = larger;
    }
}

impl Sink for Buffer {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.reserve(bytes.len());
        self.bytes.extend_from_slice(bytes);
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.start..]
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Buffer({} bytes)", self.len())
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if self.bytes.capacity() > 0 {
            give_back(mem::take(&mut self.bytes));
        }
    }
}

/// The memory of all of this thread's buffers that are in use.
pub fn buffered_bytes() -> usize {
    POOL.with(|pool| pool.borrow().in_use)
}

/// The largest read to make now. It shrinks as buffers use up the shard's allowance, so that a few
/// slow readers cannot take all of it.
#[inline]
pub(super) fn largest_read() -> usize {
    let (in_use, allowance) = POOL.with(|pool| {
        let pool = pool.borrow();
        (pool.in_use, pool.allowance)
    });
    let share = allowance.saturating_sub(in_use) / READS_TO_LEAVE_ROOM_FOR;
    Buffer::SIZES.into_iter().rfind(|&size| size <= share).unwrap_or(Buffer::SIZES[0])
}

/// Past this many bytes in buffers, reads stop growing.
pub fn allow_buffer_memory(bytes: usize) {
    POOL.with(|pool| pool.borrow_mut().allowance = bytes);
}

pub(super) fn trim_spares() {
    POOL.with(|pool| pool.borrow_mut().free.iter_mut().for_each(|free| free.trim(drop)));
}

fn give_back(bytes: Vec<u8>) {
    POOL.with(|pool| pool.borrow_mut().give(bytes));
}

struct Pool {
    free: [Spares<Vec<u8>>; Buffer::SIZES.len()],
    in_use: usize,
    allowance: usize,
}

impl Pool {
    #[inline]
    fn take(&mut self, capacity: usize) -> Vec<u8> {
        let class = Buffer::SIZES.iter().position(|&size| size >= capacity);
        let mut bytes = match class {
            Some(class) => self.free[class].take().unwrap_or_else(|| vec![0; Buffer::SIZES[class]]),
            None => vec![0; capacity],
        };
        bytes.clear();
        self.in_use += bytes.capacity();
        bytes
    }

    #[inline]
    fn give(&mut self, bytes: Vec<u8>) {
        self.in_use = self.in_use.saturating_sub(bytes.capacity());
        #[cfg(test)]
        if super::quarantine::is_on() {
            return;
        }
        if let Some(class) = Buffer::SIZES.iter().position(|&size| size == bytes.capacity()) {
            self.free[class]
                .give(bytes, (FREE_BYTES_PER_SIZE / Buffer::SIZES[class]).max(MIN_FREE));
        }
    }
}

thread_local! {
    // With no destructor, access needs no check and buffers can be dropped as the thread ends.
    static POOL: ManuallyDrop<RefCell<Pool>> = const {
        let free = [const { Spares::new() }; Buffer::SIZES.len()];
        ManuallyDrop::new(RefCell::new(Pool { free, in_use: 0, allowance: usize::MAX }))
    };
}

const FREE_BYTES_PER_SIZE: usize = 16 << 20;
const MIN_FREE: usize = 32;
const READS_TO_LEAVE_ROOM_FOR: usize = 32;

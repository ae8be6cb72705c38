//! Small buffers lent to the kernel, which picks one only when bytes arrive (Linux 5.19).

use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::IoUring;
use io_uring::types::BufRingEntry;

use super::Buffer;

pub(super) struct Provided {
    /// Shared with the kernel, and never freed.
    entries: *mut BufRingEntry,
    /// Indexed by the id that a completion reports.
    buffers: Vec<Buffer>,
    tail: u16,
}

impl Provided {
    pub(super) const GROUP: u16 = 0;

    pub(super) fn register(uring: &IoUring) -> Option<Self> {
        let entries = Box::into_raw(Box::new(Page([0; _]))).cast::<BufRingEntry>();
        // SAFETY: the page is aligned, large enough for the entries, and never freed.
        unsafe {
            uring.submitter().register_buf_ring_with_flags(entries as u64, COUNT, Self::GROUP, 0)
        }
        .ok()?;
        let buffers = (0..COUNT).map(|_| Buffer::default()).collect();
        let mut provided = Self { entries, buffers, tail: 0 };
        (0..COUNT).for_each(|id| drop(provided.take(id)));
        Some(provided)
    }

    /// Takes a buffer that the kernel has filled, and lends it another.
    #[inline]
    pub(super) fn take(&mut self, id: u16) -> Buffer {
        let mut fresh = Buffer::with_capacity(Buffer::SIZES[0]);
        // SAFETY: the index is within the page. The kernel has consumed this entry, as it has
        // handed back a buffer for each that we add, and it reads none past the tail.
        let entry = unsafe { &mut *self.entries.add(usize::from(self.tail % COUNT)) };
        entry.set_addr(fresh.room_ptr() as u64);
        entry.set_len(fresh.room() as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: the tail is an aligned field of the first entry, which only we write.
        unsafe { AtomicU16::from_ptr(BufRingEntry::tail(self.entries).cast_mut()) }
            .store(self.tail, Ordering::Release);
        std::mem::replace(&mut self.buffers[usize::from(id)], fresh)
    }
}

/// Aligned for the largest page size in use.
#[repr(C, align(65536))]
struct Page([u8; COUNT as usize * size_of::<BufRingEntry>()]);

/// When one turn brings more than this, the other sockets receive into buffers of their own.
const COUNT: u16 = 128;

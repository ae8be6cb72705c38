//! For tests: memory that a thread frees is poisoned and held, to show later whether it was
//! touched. Unlike a sanitizer, this also sees what the kernel writes.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::VecDeque;
use std::mem::ManuallyDrop;

/// Runs `work`, and says how many of the blocks that it freed were written to afterwards.
pub(super) fn damage_during(work: impl FnOnce()) -> usize {
    HELD.set(Some(ManuallyDrop::new(VecDeque::with_capacity(MAX_HELD))));
    work();
    HELD.take().into_iter().flat_map(ManuallyDrop::into_inner).for_each(release);
    DAMAGED.take()
}

pub(super) fn is_on() -> bool {
    let held = HELD.take();
    let is_on = held.is_some();
    HELD.set(held);
    is_on
}

/// # Safety
/// As for [`GlobalAlloc::dealloc`], of the system's allocator.
pub(super) unsafe fn free(memory: *mut u8, layout: Layout) {
    let Some(mut held) = HELD.take() else {
        // SAFETY: the caller's promise.
        return unsafe { System.dealloc(memory, layout) };
    };
    // SAFETY: the block is ours now.
    unsafe { memory.write_bytes(POISON[0], layout.size()) };
    if held.len() == MAX_HELD {
        held.pop_front().into_iter().for_each(release);
    }
    held.push_back(Block(memory, layout));
    HELD.set(Some(held));
}

struct Block(*mut u8, Layout);

fn release(Block(memory, layout): Block) {
    // SAFETY: only `free` makes a block, which it owns and has filled.
    let bytes = unsafe { std::slice::from_raw_parts(memory, layout.size()) };
    let is_intact = bytes.chunks(POISON.len()).all(|chunk| POISON.starts_with(chunk));
    DAMAGED.set(DAMAGED.get() + usize::from(!is_intact));
    // SAFETY: as above.
    unsafe { System.dealloc(memory, layout) };
}

thread_local! {
    // With no destructor, the allocator can use it as the thread ends.
    static HELD: Cell<Option<ManuallyDrop<VecDeque<Block>>>> = const { Cell::new(None) };
    static DAMAGED: Cell<usize> = const { Cell::new(0) };
}

/// Positive as a length, or an accept would fail before it wrote an address.
static POISON: [u8; 4096] = [0x5a; _];
const MAX_HELD: usize = 2048;

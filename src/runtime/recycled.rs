//! Boxes for futures, whose memory comes from a free list.

use std::alloc::Layout;
use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::ptr::NonNull;
use std::task::{Context, Poll};

use super::Spares;

/// A boxed future. An `async fn` is as large as its largest state; awaiting one of these instead
/// keeps a connection's task small while it is idle, at no allocation per request.
pub struct Recycled<F: ?Sized>(NonNull<F>);

impl<F: Future> Recycled<F> {
    #[inline]
    pub fn new(future: F) -> Self {
        let memory = take(padded(Layout::new::<F>())).cast::<F>();
        // SAFETY: the memory is unused, and large and aligned enough.
        unsafe { memory.write(future) };
        Self(memory)
    }

    pub(super) fn erase(self) -> Recycled<dyn Future<Output = F::Output>>
    where
        F: 'static,
    {
        Recycled(ManuallyDrop::new(self).0)
    }
}

impl<F: ?Sized> Unpin for Recycled<F> {}

impl<F: Future + ?Sized> Future for Recycled<F> {
    type Output = F::Output;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: we own the future, and it stays where it is until it is dropped.
        unsafe { Pin::new_unchecked(self.0.as_mut()) }.poll(cx)
    }
}

impl<F: ?Sized> Drop for Recycled<F> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the value is live, and this is its last use.
        let layout = unsafe {
            let layout = Layout::for_value(self.0.as_ref());
            self.0.drop_in_place();
            layout
        };
        give(padded(layout), self.0.cast());
    }
}

/// The allocator may not be asked for nothing.
#[inline]
fn padded(layout: Layout) -> Layout {
    if layout.size() == 0 {
        Layout::new::<u8>().align_to(layout.align()).unwrap_or(layout)
    } else {
        layout
    }
}

#[inline]
fn take(layout: Layout) -> NonNull<u8> {
    let Some(block) = with_free_list(layout, Spares::take) else {
        // SAFETY: a padded layout is not empty.
        let memory = unsafe { std::alloc::alloc(layout) };
        return NonNull::new(memory).unwrap_or_else(|| std::alloc::handle_alloc_error(layout));
    };
    ManuallyDrop::new(block).memory
}

#[inline]
fn give(layout: Layout, memory: NonNull<u8>) {
    let most = FREE_BYTES_PER_LAYOUT / layout.size();
    with_free_list(layout, |free| free.give(Block { memory, layout }, most));
}

pub(super) fn trim_spares() {
    FREE.with(|lists| lists.borrow_mut().iter_mut().for_each(|(_, free)| free.trim(drop)));
}

#[inline]
fn with_free_list<T>(layout: Layout, action: impl FnOnce(&mut FreeList) -> T) -> T {
    FREE.with(|lists| {
        let mut lists = lists.borrow_mut();
        let index = lists.iter().position(|list| list.0 == layout).unwrap_or_else(|| {
            lists.push((layout, Spares::new()));
            lists.len() - 1
        });
        action(&mut lists[index].1)
    })
}

type FreeList = Spares<Block>;

/// Memory that holds no value.
struct Block {
    memory: NonNull<u8>,
    layout: Layout,
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `take` allocated it with this layout, and nothing points into it.
        unsafe { std::alloc::dealloc(self.memory.as_ptr(), self.layout) };
    }
}

thread_local! {
    static FREE: ManuallyDrop<RefCell<Vec<(Layout, FreeList)>>> =
        const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

const FREE_BYTES_PER_LAYOUT: usize = 4 << 20;

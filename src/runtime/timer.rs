//! Timers that cost a store to postpone: the queue is put right only when an entry comes due.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use super::driver::{now, with_driver};
use crate::time::Time;

pub struct Timer {
    slot: u32,
    not_send: PhantomData<*const ()>,
}

impl Timer {
    #[inline]
    pub fn new() -> Self {
        Self { slot: with_driver(|driver| driver.timers.add()), not_send: PhantomData }
    }

    /// Ready if the deadline has come; otherwise it replaces the timer's previous one.
    #[inline]
    pub fn poll_until(&mut self, deadline: Time, cx: &mut Context<'_>) -> Poll<()> {
        if deadline <= now() {
            return Poll::Ready(());
        }
        with_driver(|driver| driver.timers.set(self.slot, deadline, cx.waker()));
        Poll::Pending
    }

    /// Polls until there is a result, or `None` at the deadline.
    pub fn within<T>(
        &mut self,
        deadline: Time,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> impl Future<Output = Option<T>> {
        poll_fn(move |cx| match poll(cx) {
            Poll::Ready(result) => Poll::Ready(Some(result)),
            Poll::Pending => self.poll_until(deadline, cx).map(|()| None),
        })
    }
}

impl Default for Timer {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Timer {
    #[inline]
    fn drop(&mut self) {
        with_driver(|driver| driver.timers.remove(self.slot));
    }
}

pub async fn sleep_until(deadline: Time) {
    until(deadline, std::future::pending::<()>()).await;
}

/// The future's result, or `None` at the deadline.
pub async fn until<T>(deadline: Time, future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    Timer::new().within(deadline, |cx| future.as_mut().poll(cx)).await
}

#[derive(Default)]
pub(super) struct Timers {
    slots: Vec<Slot>,
    free: Vec<u32>,
    queue: BinaryHeap<Reverse<(Time, u32)>>,
}

impl Timers {
    /// No timer is due before this.
    #[inline]
    pub(super) fn earliest(&self) -> Time {
        self.queue.peek().map_or(Time::NEVER, |Reverse((at, _))| *at)
    }

    #[inline]
    pub(super) fn fire(&mut self, now: Time) {
        while self.earliest() <= now
            && let Some(Reverse((at, index))) = self.queue.pop()
        {
            let slot = &mut self.slots[index as usize];
            if slot.queued_for != at {
                continue;
            }
            if slot.deadline <= now {
                slot.deadline = Time::NEVER;
                super::wake(&slot.waker);
            }
            slot.queued_for = slot.deadline;
            if slot.deadline != Time::NEVER {
                self.queue.push(Reverse((slot.deadline, index)));
            }
        }
    }

    #[inline]
    fn add(&mut self) -> u32 {
        self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot { deadline: Time::NEVER, queued_for: Time::NEVER, waker: None });
            self.slots.len() as u32 - 1
        })
    }

    /// The entry in the queue stays, for the slot's next owner to use.
    #[inline]
    fn remove(&mut self, index: u32) {
        let slot = &mut self.slots[index as usize];
        slot.deadline = Time::NEVER;
        slot.waker = None;
        self.free.push(index);
    }

    #[inline]
    fn set(&mut self, index: u32, deadline: Time, waker: &Waker) {
        let slot = &mut self.slots[index as usize];
        slot.deadline = deadline;
        super::remember(&mut slot.waker, waker);
        if deadline < slot.queued_for {
            slot.queued_for = deadline;
            self.enqueue(deadline, index);
        }
    }

    fn enqueue(&mut self, deadline: Time, index: u32) {
        if self.queue.len() > 4 * self.slots.len() {
            let mut entries = std::mem::take(&mut self.queue).into_vec();
            entries.retain(|Reverse((at, index))| self.slots[*index as usize].queued_for == *at);
            entries.sort_unstable();
            entries.dedup();
            self.queue = entries.into();
        }
        self.queue.push(Reverse((deadline, index)));
    }
}

struct Slot {
    deadline: Time,
    /// The time of its one valid entry in the queue, never after `deadline`.
    queued_for: Time,
    waker: Option<Waker>,
}

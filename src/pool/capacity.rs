//! The count of a pool's connections, and the queue of those who wait for one.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::task::{Context, Waker};

use super::Shared;

#[derive(Default)]
pub(super) struct Capacity {
    open: Cell<usize>,
    /// By order of arrival.
    waiting: RefCell<BTreeMap<u64, Waker>>,
    arrivals: Cell<u64>,
    arrivals_reported: Cell<u64>,
}

impl Capacity {
    #[inline]
    pub(super) fn waiting(&self) -> usize {
        self.waiting.borrow().len()
    }

    #[inline]
    pub(super) fn wake_first(&self) {
        if let Some((_, waker)) = self.waiting.borrow().first_key_value() {
            waker.wake_by_ref();
        }
    }

    pub(super) fn take_waits(&self) -> u64 {
        self.arrivals.get() - self.arrivals_reported.replace(self.arrivals.get())
    }

    pub(super) fn join(&self) -> Place<'_> {
        let arrival = self.arrivals.replace(self.arrivals.get() + 1);
        self.waiting.borrow_mut().insert(arrival, Waker::noop().clone());
        Place { capacity: self, arrival }
    }
}

/// A place in the queue.
pub(super) struct Place<'a> {
    capacity: &'a Capacity,
    arrival: u64,
}

impl Place<'_> {
    /// Also asks to be woken when the first in the queue should try again.
    pub(super) fn is_first(&self, cx: &Context<'_>) -> bool {
        let mut waiting = self.capacity.waiting.borrow_mut();
        waiting.insert(self.arrival, cx.waker().clone());
        waiting.keys().next() == Some(&self.arrival)
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.capacity.waiting.borrow_mut().remove(&self.arrival);
        self.capacity.wake_first();
    }
}

/// The right to hold one connection.
pub(super) struct Permit {
    shared: Rc<Shared>,
    /// Of the settings under which the connection was made.
    pub(super) epoch: u32,
}

impl Permit {
    /// At the cap, an idle connection to any backend gives way.
    pub(super) fn take(shared: &Rc<Shared>) -> Option<Self> {
        let settings = shared.settings.borrow();
        let open = &shared.capacity.open;
        while open.get() >= settings.max_connections {
            shared.evict().then_some(())?;
        }
        open.set(open.get() + 1);
        Some(Self { shared: Rc::clone(shared), epoch: settings.epoch })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let capacity = &self.shared.capacity;
        capacity.open.set(capacity.open.get() - 1);
        capacity.wake_first();
    }
}

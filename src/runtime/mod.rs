//! The executor, ring, timers, buffers, sockets and mailbox of a shard, and all `unsafe` code.
//!
//! glommio runs the tasks, but the thread sleeps in a ring of its own, so only what is here can
//! wake it. Tasks never enter the kernel: they queue work, and the driver submits it all in one
//! call per turn. Every type but [`Sender`] belongs to the thread that made it.

mod buffer;
mod child;
#[cfg(test)]
pub mod counting;
mod driver;
mod executor;
mod incoming;
mod listener;
mod mailbox;
mod operation;
mod outgoing;
mod provided;
#[cfg(test)]
mod quarantine;
mod recycled;
mod ring;
mod socket;
mod socket_table;
mod spares;
mod task;
mod timer;

#[cfg(test)]
mod ownership_tests;
#[cfg(test)]
mod tests;

pub use buffer::{Buffer, allow_buffer_memory, buffered_bytes};
pub use child::end_with_parent;
pub use driver::{Line, lag, now, open_sockets, read_clock, yield_to_others};
pub use executor::{Executor, StartError, run};
pub use listener::Listener;
pub use mailbox::{Mailbox, Receiver, SendError, Sender, mailbox};
pub use recycled::Recycled;
pub use ring::Features;
pub use socket::{Gauge, Socket};
pub use spares::Spares;
pub use task::{spawn, take_panics, wake_all};
pub use timer::{Timer, sleep_until, until};

use std::task::Waker;

/// Frees what this thread's free lists have not needed since the last call.
pub fn trim_spares() {
    driver::with_driver(|driver| driver.sockets.trim_spares());
    buffer::trim_spares();
    recycled::trim_spares();
    task::trim_spares();
}

/// Only once it is mostly empty, or a table in steady use would grow again at once.
fn shrink<T>(table: &mut slab::Slab<T>) {
    if table.len() < table.capacity() / 8 {
        table.shrink_to_fit();
    }
}

/// Nearly always the same task asks again, which needs no clone.
#[inline]
pub fn remember(slot: &mut Option<Waker>, waker: &Waker) {
    if !slot.as_ref().is_some_and(|known| known.will_wake(waker)) {
        *slot = Some(waker.clone());
    }
}

#[inline]
fn wake(slot: &Option<Waker>) {
    if let Some(waker) = slot {
        waker.wake_by_ref();
    }
}

//! The adaptive concurrency limit.
//!
//! Latency alone cannot tell "overloaded" from "slow". So there is no limit until an experiment
//! has shown that latency follows the load, and that experiment delays requests but refuses none.
//! A [`Gate`] on each shard enforces its share; one [`Limiter`] decides.

mod baseline;
mod demand;
mod gate;
mod limiter;
mod round;
mod slots;
mod watch;

use std::time::Duration;

pub use gate::{Admission, Gate, Slot};
pub use limiter::{Change, Limiter, State, Status};

use super::samples::Samples;

/// What one shard saw in one tick.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    arrivals: [u32; 4],
    queued: [u32; 4],
    shed: u32,
    /// Attempts that have had an answer of any kind, or have timed out.
    finished: u32,
    /// The round that `sent` and `latencies` belong to: only its own requests count in it.
    round: u32,
    sent: u32,
    latencies: Samples,
    /// Of all responses, whichever round they belong to.
    slowest: Duration,
}

/// What a shard is to do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Lift,
    Limit(Share),
}

/// One shard's part of the limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    round: u32,
    /// May be a fraction.
    slots: f64,
    /// Where this part starts and how wide it is, with the whole limit as 1.
    arc: (f64, f64),
    /// How long a slot is usually held, in seconds.
    latency: f64,
    /// A request this old gives its slot back, so that long polls cannot use up the limit.
    park_after: Duration,
    shedding: Option<Shedding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Shedding {
    /// How long a request may wait for a slot.
    wait: Duration,
    /// Critical requests alone fit within the capacity, so every one of them can be served.
    spares_critical: bool,
}

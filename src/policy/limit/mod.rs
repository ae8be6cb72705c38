//! The adaptive concurrency limit.
//!
//! Latency alone cannot tell "overloaded" from "slow". So there is no limit until an experiment
//! has shown that latency follows the load, and that experiment delays requests but refuses none.
//! A [`Gate`] on each shard enforces its share; one [`Limiter`] decides.

mod baseline;
mod demand;
mod dip;
mod gate;
mod limiter;
mod round;
mod slots;
mod steer;
mod trial;
mod watch;

use std::time::Duration;

pub use gate::{Admission, Ending, Gate, Slot};
pub use limiter::{Change, Limiter, State, Status};

use super::samples::Samples;

/// What one shard saw in one tick.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    arrivals: [u32; 4],
    queued: [u32; 4],
    shed: u32,
    /// Attempts that have had an answer of any kind.
    finished: u32,
    /// Attempts that timed out, or whose clients left.
    lost: u32,
    /// The round that the next three belong to: only its own requests count in it.
    round: u32,
    sent: u32,
    ended: u32,
    latencies: Samples,
    /// The same, with the shard's own lag left in.
    gross_latencies: Samples,
    /// These two are of all responses but long polls, whichever round they belong to.
    slowest: Duration,
    total_latency: Duration,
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
    /// By criticality.
    treatments: [Treatment; 4],
}

/// What happens to a request for which there is no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Treatment {
    /// After this long a waiting request is shed. With no time at all, it is shed even if there is
    /// room, which is kept for the more important.
    longest_wait: Option<Duration>,
    /// Of requests that cannot all be served, the newest is likeliest to be still wanted.
    newest_first: bool,
    /// It may take a slot beyond the share, which the less important then repay.
    borrows: bool,
}

impl Treatment {
    const PATIENT: Self = Self { longest_wait: None, newest_first: false, borrows: false };
}

//! The circuit breaker of one route: counted on every shard, decided in one place.
//!
//! A breaker per shard would multiply both the volume floor and the probes.

mod circuit;
mod guard;

pub use circuit::{Circuit, State, Transition};
pub use guard::{Guard, Pass};

/// What one shard saw in one tick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    epoch: u16,
    /// Goes down when a gRPC call that began well ends badly.
    successes: i32,
    failures: u32,
    failed_clients: Clients,
    refused: u32,
    wants_permit: bool,
}

/// What a shard is to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Order {
    /// Changes with every transition, so that late outcomes are not taken for new ones.
    epoch: u16,
    /// Only clients that have seen a failure are refused, so none can cut off the others.
    refused_clients: Clients,
    /// A probe is to be had for the asking.
    offers_permits: bool,
    /// Single-use leave to send a probe.
    permit: bool,
}

/// A set of clients, each hashed to one bit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Clients(u64);

impl Clients {
    fn add(&mut self, others: Self) {
        self.0 |= others.0;
    }
}

/// Which of the bits of [`Clients`] stands for a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Client(u8);

impl Client {
    #[inline]
    pub fn new(hash: u32) -> Self {
        Self((hash.wrapping_mul(0x9e37_79b1) >> 26) as u8)
    }

    #[inline]
    fn alone(self) -> Clients {
        Clients(1 << self.0)
    }
}

//! Choosing a backend.
//!
//! Each shard has a [`Local`] per cluster, which picks from its own counters. It sends
//! [`Report`]s to the cluster's one [`Merged`], which knows the members and their health, and
//! answers with [`View`]s. Both messages carry only what changed, so none may be lost.

mod backend;
mod cookie;
mod local;
mod merged;
mod message;
mod ring;
mod roster;
mod setup;
#[cfg(test)]
mod tests;

pub use backend::{Address, Backend, Endpoint, Standing};
pub use cookie::Cookie;
pub use local::{Lease, Local, Notice, Outcome, Unavailable, Want};
pub use merged::{
    BackendStatus, BuiltRing, DueCheck, Handover, Merged, RingOrder, State, Status, Ticket,
};
pub use message::{Report, View};
pub use setup::{Lane, Setup};

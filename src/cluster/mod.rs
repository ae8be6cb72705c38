//! A cluster's decisions about each request, on a shard and merged.
//!
//! This composes `balance`, `health` and `policy`, and is all that the request path calls, so the
//! simulator runs the very code that serves. A request goes:
//!
//! 1. [`Local::begin`], then [`Local::next`] until it gives an [`Attempt`] or a [`Refusal`];
//! 2. [`Local::settle`] at the response head or the failure, and on [`Verdict::Retry`],
//!    [`Local::release`] and back to `next`;
//! 3. [`Local::release`] for every attempt and [`Local::end`] for the call, in any order, whatever
//!    state they are in.
//!
//! After any of these, and after a report or a view, [`Local::pop_notice`] may have something.

mod call;
mod local;
mod merged;
mod message;
mod setup;
mod status;

pub use call::{Ask, Attempt, Call, Notice, Outcome, Refusal, Step, Verdict};
pub use local::Local;
pub use merged::Merged;
pub use message::{Report, View};
pub use setup::Setup;
pub use status::{Counts, RouteStatus, Status};

pub use crate::policy::bulkhead::Resources;

//! Rules for overload and failure.
//!
//! A rule that spans shards comes in two halves. One lives on each shard, decides about requests
//! and sums up what it saw every [`TICK`]. The other merges those summaries and sends back orders.

pub mod breaker;
pub mod budget;
pub mod bulkhead;
pub mod deadline;
pub mod hedge;
pub mod lag;
pub mod limit;
pub mod queue;
pub mod rate_limit;
pub mod retry;
pub mod samples;

use std::time::Duration;

/// How often a busy shard reports, and a busy cluster's reports are merged.
pub const TICK: Duration = Duration::from_millis(20);

/// A shard drops a restriction that has not been repeated for this long.
pub const ORDER_LIFETIME: Duration = Duration::from_secs(1);

/// How often a restriction that has not changed is repeated.
pub const RENEWAL: Duration = Duration::from_millis(250);

/// The share of a moving average that survives `elapsed`, both times in seconds.
fn decay(elapsed: f64, time_constant: f64) -> f64 {
    (-elapsed / time_constant).exp()
}

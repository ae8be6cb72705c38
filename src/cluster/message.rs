//! What shards and the merge thread send each other. Both carry only what changed.

use super::Counts;
use crate::balance;
use crate::id::RouteId;
use crate::policy::{breaker, budget, bulkhead, hedge, limit};
use crate::time::Time;

/// From one shard, about one cluster.
#[derive(Clone, Debug)]
pub struct Report {
    pub(super) balance: Option<balance::Report>,
    pub(super) load: Load,
    pub(super) lanes: Vec<LaneReport>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    pub usage: bulkhead::Usage,
    pub in_flight: u32,
    pub queued: u32,
    /// The integral of `in_flight` up to `at`, since the shard started.
    pub busy_seconds: f64,
    pub at: Time,
}

#[derive(Clone, Debug)]
pub(super) struct LaneReport {
    pub route: Option<RouteId>,
    pub counts: Counts,
    pub breaker: Option<breaker::Tally>,
    pub limit: Option<Box<limit::Summary>>,
    pub retries: Option<budget::Statement>,
    pub hedges: Option<budget::Statement>,
    pub hedging: Option<Box<hedge::Summary>>,
}

/// For one shard, about one cluster.
#[derive(Clone, Debug)]
pub struct View {
    pub(super) balance: Option<balance::View>,
    pub(super) allowance: Option<bulkhead::Allowance>,
    pub(super) lanes: Vec<LaneView>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct LaneView {
    pub route: Option<RouteId>,
    pub breaker: Option<breaker::Order>,
    pub limit: Option<limit::Order>,
    pub retries: Option<budget::Transfer>,
    pub hedges: Option<budget::Transfer>,
    pub hedging: Option<hedge::Order>,
}

//! What shards and the merge thread tell each other.

use std::sync::Arc;
use std::time::Duration;

use super::Backend;
use super::roster::Layout;
use crate::health::{Pace, Tally};
use crate::id::BackendId;
use crate::time::Time;

/// What one shard saw since its last report.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// The newest layout that the shard has applied.
    pub(super) epoch: u64,
    pub(super) rows: Vec<Row>,
    pub(super) demand: Demand,
}

#[derive(Clone, Debug)]
pub(super) struct Row {
    pub id: BackendId,
    pub tally: Tally,
    pub load_before: Load,
    pub load: Load,
    /// Permits under `max_in_flight` that the shard gives back.
    pub returned: u32,
}

/// One backend's work in flight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Load {
    pub all: u32,
    /// The requests that other shards should count. Young ones are left out, since they would
    /// be over by the time the news arrived, and every shard would flee the same backend.
    pub shared: u32,
    /// Tunnels, TCP connections and streams.
    pub lasting: u32,
}

impl Load {
    /// This sum, after one of its terms went from `before` to `after`.
    pub fn replacing(self, before: Self, after: Self) -> Self {
        Self {
            all: (self.all + after.all).saturating_sub(before.all),
            shared: (self.shared + after.shared).saturating_sub(before.shared),
            lasting: (self.lasting + after.lasting).saturating_sub(before.lasting),
        }
    }
}

/// The requests on one shard that wait for room under `max_in_flight`.
#[derive(Clone, Debug, Default)]
pub(super) struct Demand {
    pub waiting: u32,
    /// The backends that they wait for; empty if any will do.
    pub wanted: Vec<BackendId>,
}

impl Demand {
    pub fn wants(&self, id: BackendId) -> bool {
        self.waiting > 0 && (self.wanted.is_empty() || self.wanted.contains(&id))
    }
}

/// What changed since a shard's last view.
#[derive(Clone, Debug)]
pub struct View {
    pub(super) update: Option<Arc<Update>>,
    pub(super) transfers: Vec<Transfer>,
    /// Lagging backends to which this shard should send one request.
    pub(super) trials: Vec<BackendId>,
}

/// The part of a view that is the same for every shard.
#[derive(Debug)]
pub(super) struct Update {
    pub epoch: u64,
    /// A drain waits to hear that the shard has applied this.
    pub wants_receipt: bool,
    /// `entries` has every member, for a shard that is new or fell behind.
    pub complete: bool,
    pub layout: Option<Arc<Layout>>,
    pub pace: Pace,
    pub entries: Vec<Entry>,
    pub gone: Vec<BackendId>,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub id: BackendId,
    pub backend: Arc<Backend>,
    pub weight: u32,
    /// When its slow start ends.
    pub warm_at: Time,
    /// Multiplies its P2C score; 1 if it is as fast and as reliable as the others.
    pub penalty: f32,
    /// Summed over all shards.
    pub load: Load,
    /// How often its open connections were to be ended.
    pub cuts: u32,
}

/// A change in one shard's permits for one backend.
#[derive(Clone, Copy, Debug)]
pub(super) struct Transfer {
    pub id: BackendId,
    pub granted: u32,
    /// Permits beyond this are to be returned as they become free.
    pub quota: u32,
}

/// After this long without a view, a shard disregards ejections, penalties and others' load.
pub(super) const VIEW_LIFETIME: Duration = Duration::from_secs(1);

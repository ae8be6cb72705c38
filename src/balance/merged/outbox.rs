//! What each shard has yet to be told.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use super::member::{Member, Members};
use crate::balance::message::{Update, VIEW_LIFETIME};
use crate::balance::roster::Layout;
use crate::health::Pace;
use crate::id::BackendId;
use crate::time::Time;

#[derive(Debug)]
pub(super) struct Outbox {
    layout: Option<Arc<Layout>>,
    /// Counts layouts.
    epoch: u64,
    is_layout_new: bool,
    pace: Pace,
    changed: Vec<BackendId>,
    gone: Vec<BackendId>,
    /// The whole state, shared by the shards that need it.
    snapshot: Option<Arc<Update>>,
    renew_at: Time,
    /// For each shard, the newest layout that it is known to have.
    acknowledged: Vec<u64>,
    owed: BTreeMap<usize, Owed>,
    trials: BTreeMap<usize, Vec<BackendId>>,
}

impl Outbox {
    pub fn new(shards: usize) -> Self {
        Self {
            layout: None,
            epoch: 0,
            is_layout_new: false,
            pace: Pace::UNKNOWN,
            changed: Vec::new(),
            gone: Vec::new(),
            snapshot: None,
            renew_at: Time::NEVER,
            acknowledged: vec![0; shards],
            owed: (0..shards).map(|shard| (shard, Owed::Everything)).collect(),
            trials: BTreeMap::new(),
        }
    }

    pub fn shards(&self) -> usize {
        self.acknowledged.len()
    }

    pub fn layout(&self) -> Option<&Layout> {
        self.layout.as_deref()
    }

    pub fn next_epoch(&self) -> u64 {
        self.epoch + 1
    }

    pub fn set_layout(&mut self, layout: Layout) {
        self.layout = Some(Arc::new(layout));
        self.epoch += 1;
        self.is_layout_new = true;
    }

    pub fn mark(&mut self, member: &mut Member) {
        if !std::mem::replace(&mut member.is_marked, true) {
            self.changed.push(member.id);
        }
    }

    pub fn forget(&mut self, id: BackendId) {
        self.gone.push(id);
    }

    pub fn grant_trial(&mut self, shard: usize, id: BackendId) {
        let trials = self.trials.entry(shard).or_default();
        if !trials.contains(&id) {
            trials.push(id);
        }
    }

    pub fn acknowledge(&mut self, shard: usize, epoch: u64) {
        self.acknowledged[shard] = epoch;
    }

    /// The newest layout that every shard is known to have.
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged.iter().copied().min().unwrap_or(self.epoch)
    }

    pub fn next_renewal(&self) -> Time {
        self.renew_at
    }

    /// Ends a tick: gathers what changed into one update for all shards.
    pub fn publish(&mut self, members: &mut Members, pace: Pace, wants_receipt: bool, now: Time) {
        let mut is_due =
            self.is_layout_new || !self.changed.is_empty() || pace.differs_from(self.pace);
        if !is_due && now >= self.renew_at {
            let is_shared = self.shards() > 1;
            is_due = members.iter().any(|member| is_restricted(member, is_shared));
            self.renew_at = Time::NEVER;
        }
        if is_due {
            (self.pace, self.snapshot, self.renew_at) = (pace, None, now + RENEWAL);
            let entries = self.changed.drain(..).filter_map(|id| {
                let member = members.get_mut(id)?;
                member.is_marked = false;
                Some(member.entry())
            });
            let update = Arc::new(Update {
                epoch: self.epoch,
                wants_receipt,
                complete: false,
                layout: self.layout.clone().filter(|_| take(&mut self.is_layout_new)),
                pace,
                entries: entries.collect(),
                gone: take(&mut self.gone),
            });
            let owed = |shard| match self.owed.get(&shard) {
                None => (shard, Owed::Update(Arc::clone(&update))),
                Some(_) => (shard, Owed::Everything),
            };
            self.owed = (0..self.shards()).map(owed).collect();
        }
        // Taken now, while members and layout agree.
        let is_needed = self.owed.values().any(|owed| matches!(owed, Owed::Everything));
        if is_needed && self.snapshot.is_none() {
            self.snapshot = Some(Arc::new(Update {
                epoch: self.epoch,
                wants_receipt,
                complete: true,
                layout: self.layout.clone(),
                pace,
                entries: members.iter().map(Member::entry).collect(),
                gone: Vec::new(),
            }));
        }
    }

    pub fn recipients(&self) -> impl Iterator<Item = usize> {
        self.owed.keys().chain(self.trials.keys()).copied()
    }

    pub fn take_update(&mut self, shard: usize) -> Option<Arc<Update>> {
        let update = match self.owed.get(&shard)? {
            Owed::Update(update) => Arc::clone(update),
            Owed::Everything => self.snapshot.clone()?,
        };
        self.owed.remove(&shard);
        Some(update)
    }

    pub fn take_trials(&mut self, shard: usize) -> Vec<BackendId> {
        self.trials.remove(&shard).unwrap_or_default()
    }
}

/// A shard that misses one update gets the whole state instead, so nothing piles up for it.
#[derive(Debug)]
enum Owed {
    Update(Arc<Update>),
    Everything,
}

/// Whether shards hold something about it that would expire.
fn is_restricted(member: &Member, is_load_shared: bool) -> bool {
    let has_load = member.load.shared > 0 || member.load.lasting > 0;
    member.is_ejected() || member.penalty > 1.0 || is_load_shared && has_load
}

const RENEWAL: Duration = VIEW_LIFETIME.checked_div(2).unwrap();

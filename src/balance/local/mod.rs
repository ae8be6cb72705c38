//! One shard's side of a cluster's balancing.

mod permits;
mod pick;
mod silence;
mod slot;

use std::collections::VecDeque;
use std::sync::Arc;

use rand::Rng;
use rustc_hash::FxHashSet;

use self::permits::Permits;
use self::pick::{Choice, Picker};
use self::slot::{Slot, Slots};
use super::Backend;
use super::backend::index;
use super::message::{Entry, Load, Report, Update, VIEW_LIFETIME, View};
use super::roster::Layout;
use crate::health::Pace;
use crate::id::{BackendId, Place, RouteId};
use crate::time::Time;

/// Picks backends. It knows none until its first [`View`].
#[derive(Debug)]
pub struct Local {
    layout: Option<Arc<Layout>>,
    slots: Slots,
    permits: Permits,
    pace: Pace,
    view_expires: Time,
    epoch: u64,
    owes_receipt: bool,
    /// Round robin's position in each lane. It outlives changes to the set.
    cursors: Vec<usize>,
    first_cursor: usize,
    /// All work in flight that this shard knows of, which the load bound is relative to.
    own_load: u32,
    others_load: u32,
    /// Lagging backends that are each to get one of the next requests.
    trials: Vec<BackendId>,
    notices: VecDeque<Notice>,
}

impl Local {
    pub fn new(place: Place) -> Self {
        Self {
            layout: None,
            slots: Slots::default(),
            permits: Permits::default(),
            pace: Pace::UNKNOWN,
            view_expires: Time::ZERO,
            epoch: 0,
            owes_receipt: false,
            cursors: Vec::new(),
            first_cursor: place.index,
            own_load: 0,
            others_load: 0,
            trials: Vec::new(),
            notices: VecDeque::new(),
        }
    }

    /// Chooses a backend, and counts the request against it until [`release`](Self::release).
    pub fn pick(
        &mut self,
        want: &Want<'_>,
        now: Time,
        rng: &mut impl Rng,
    ) -> Result<Lease, Unavailable> {
        let layout = self.layout.as_deref().ok_or(Unavailable::NoBackend)?;
        let lane = layout.lane_of(want.route);
        let informed = now < self.view_expires;
        let rosters = &layout.lanes[lane];
        let picker = Picker {
            layout,
            roster: if informed { &rosters.roster } else { &rosters.lenient },
            ring: rosters.ring.as_deref(),
            slots: &mut self.slots,
            permits: &self.permits,
            cursor: &mut self.cursors[lane],
            trials: &mut self.trials,
            pace: self.pace,
            informed,
            total_load: self.own_load + if informed { self.others_load } else { 0 },
            want,
            tried: want.tried,
            now,
        };
        let (at, pinned) = match picker.choose(rng) {
            Choice::Free(at) => (at, false),
            Choice::Pinned(at) => (at, true),
            Choice::Nobody => return Err(Unavailable::NoBackend),
            Choice::Full(wanted) => {
                self.permits.want(wanted.map(|at| self.slots[at].id));
                return Err(Unavailable::Full);
            }
        };
        let slot = self.slots.touch(at);
        slot.begin(want.long_lived, self.pace, now);
        self.permits.taken(slot);
        self.own_load += 1;
        let lasting = want.long_lived;
        Ok(Lease { backend: slot.id, picked: now, sent: now, lasting, pinned, settled: false })
    }

    /// The upload has ended: the backend's time to answer starts now.
    pub fn sent(&mut self, lease: &mut Lease, now: Time) {
        lease.sent = now;
    }

    /// Call at the response head or the failure. A second call can add a failure that came later.
    pub fn record(&mut self, lease: &mut Lease, outcome: Outcome, now: Time) {
        // A key or a cookie brings its own errors with it, to whichever backend it is given.
        let blameless = lease.pinned && outcome == Outcome::ServerError;
        let outcome = if blameless { Outcome::Ignored } else { outcome };
        if let Some(slot) = self.slots.touch_id(lease.backend) {
            slot.record(lease, outcome, self.pace, now);
        }
        lease.settled = true;
    }

    /// Explains, for operators, the failure that is about to be recorded.
    pub fn failed_to_connect(&mut self, lease: &Lease, cause: &'static str) {
        self.slots.touch_id(lease.backend).into_iter().for_each(|it| it.failed_to_connect(cause));
    }

    pub fn release(&mut self, mut lease: Lease, now: Time) {
        if !lease.settled {
            self.record(&mut lease, Outcome::Ignored, now);
        }
        self.own_load = self.own_load.saturating_sub(1);
        if let Some(slot) = self.slots.touch_id(lease.backend) {
            slot.end(&lease, now);
            self.permits.freed(slot);
        }
    }

    pub fn backend(&self, id: BackendId) -> Option<&Arc<Backend>> {
        self.slots.get(id).map(|slot| &slot.backend)
    }

    /// How many backends this route can use.
    pub fn usable(&self, route: RouteId) -> usize {
        let usable = |layout: &Layout| layout.lanes[layout.lane_of(route)].roster.members.len();
        self.layout.as_deref().map_or(0, usable)
    }

    /// Whether a pick for this route could give a backend that is not in `tried`.
    pub fn has_untried(&self, route: RouteId, tried: &[BackendId], now: Time) -> bool {
        let Some(layout) = self.layout.as_deref() else { return false };
        let rosters = &layout.lanes[layout.lane_of(route)];
        let roster = if now < self.view_expires { &rosters.roster } else { &rosters.lenient };
        roster.members.iter().any(|&at| !tried.contains(&self.slots[at as usize].id))
    }

    /// How many backends the cluster has, usable or not.
    pub fn members(&self) -> usize {
        self.layout.as_ref().map_or(0, |layout| layout.listed)
    }

    pub fn pop_notice(&mut self) -> Option<Notice> {
        self.notices.pop_front()
    }

    pub fn wants_tick(&self) -> bool {
        self.owes_receipt || self.slots.any_touched() || self.permits.has_demand()
    }

    /// `waiting` is how many requests wait after [`Unavailable::Full`].
    pub fn report(&mut self, waiting: u32, now: Time) -> Option<Report> {
        let setup = &self.layout.as_ref()?.setup;
        // A hot key is many young requests, so the load bound has to hear of those too.
        let rows = self.slots.rows(self.pace, setup.load_bound.is_some(), now);
        let has_news = !rows.is_empty() || self.permits.has_demand() || waiting > 0;
        let demand = self.permits.demand(waiting);
        let report = Report { epoch: self.epoch, rows, demand };
        (std::mem::take(&mut self.owes_receipt) || has_news).then_some(report)
    }

    pub fn apply(&mut self, view: &View, now: Time) {
        self.view_expires = now + VIEW_LIFETIME;
        if let Some(update) = &view.update {
            self.update(update);
        }
        for transfer in &view.transfers {
            if let Some(slot) = self.slots.touch_id(transfer.id) {
                self.permits.transfer(slot, transfer);
            }
        }
        for &id in &view.trials {
            if !self.trials.contains(&id) {
                self.trials.push(id);
            }
        }
    }

    fn update(&mut self, update: &Update) {
        self.pace = update.pace;
        self.owes_receipt |= update.wants_receipt && update.epoch != self.epoch;
        self.epoch = update.epoch;
        if update.complete {
            let members: FxHashSet<_> = update.entries.iter().map(|entry| entry.id).collect();
            let known = self.slots.iter_mut().map(|slot| slot.id);
            let gone: Vec<_> = known.filter(|id| !members.contains(id)).collect();
            gone.into_iter().for_each(|id| self.forget(id));
        }
        update.gone.iter().for_each(|&id| self.forget(id));
        update.entries.iter().for_each(|entry| self.learn(entry));
        if let Some(layout) = &update.layout {
            self.cursors.resize(layout.lanes.len(), self.first_cursor);
            self.permits.lay_out(layout, &mut self.slots);
            self.layout = Some(Arc::clone(layout));
        }
    }

    fn learn(&mut self, entry: &Entry) {
        if self.slots.get(entry.id).is_none() {
            self.slots.insert(Slot::new(entry));
        }
        let slot = &mut self.slots[index(entry.id)];
        if slot.cuts != entry.cuts {
            self.notices.push_back(Notice::Cut(entry.id));
        }
        self.others_load -= seen_load(slot.others);
        slot.learn(entry);
        self.others_load += seen_load(slot.others);
    }

    fn forget(&mut self, id: BackendId) {
        let Some(slot) = self.slots.remove(id) else { return };
        self.others_load -= seen_load(slot.others);
        if slot.in_flight() > 0 {
            self.notices.push_back(Notice::Cut(id));
        }
        self.trials.retain(|&trial| trial != id);
        self.notices.push_back(Notice::Gone(id));
    }
}

/// What a request asks of a backend.
#[derive(Clone, Copy, Debug)]
pub struct Want<'a> {
    pub route: RouteId,
    pub hash: Option<u64>,
    /// The token in its affinity cookie.
    pub affinity: Option<u64>,
    /// Skipped for as long as others remain.
    pub tried: &'a [BackendId],
    /// A tunnel, a TCP connection or a stream.
    pub long_lived: bool,
    /// In `0..1`: takes the place of the first random draw, which wins ties.
    pub first_draw: Option<f64>,
}

#[cfg(test)]
impl Want<'_> {
    pub fn new(route: RouteId) -> Self {
        Self { route, hash: None, affinity: None, tried: &[], long_lived: false, first_draw: None }
    }
}

/// One request's use of one backend.
#[derive(Clone, Copy, Debug)]
pub struct Lease {
    backend: BackendId,
    picked: Time,
    sent: Time,
    lasting: bool,
    pinned: bool,
    settled: bool,
}

impl Lease {
    pub fn backend(&self) -> BackendId {
        self.backend
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Success,
    /// A 5xx that is the application's answer. It counts only in comparison with the others.
    ServerError,
    /// A failed connect, a reset, a timeout, or one of the failure statuses.
    Failure,
    /// Says nothing about the backend: a client's abort, a hedge's loser, our own shortage.
    Ignored,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unavailable {
    NoBackend,
    /// This shard has no room under `max_in_flight`. A release or a view may bring some.
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// End this backend's open connections.
    Cut(BackendId),
    /// This backend has left: drop its pool.
    Gone(BackendId),
}

fn seen_load(others: Load) -> u32 {
    others.shared + others.lasting
}

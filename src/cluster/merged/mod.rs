//! A cluster's one controller, on the merge thread.

mod lane;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rand::Rng;

use self::lane::{Lane, Tick};
use super::message::{LaneView, Load, Report, View};
use super::{Counts, Setup, Status};
use crate::balance;
use crate::event::{Event, Severity};
use crate::id::RouteId;
use crate::policy::bulkhead::Divider;
use crate::policy::{TICK, limit};
use crate::time::Time;

/// Merges the shards' reports, and decides what is beyond any one of them.
#[derive(Debug)]
pub struct Merged {
    setup: Arc<Setup>,
    balance: balance::Merged,
    /// The cluster's own is under `None`.
    lanes: BTreeMap<Option<RouteId>, Lane>,
    /// The lanes that the next tick visits.
    active: BTreeSet<Option<RouteId>>,
    /// Each shard with each lane that has something to tell it.
    untold: BTreeSet<(usize, Option<RouteId>)>,
    bulkhead: Divider,
    bulkhead_full: Option<Time>,
    loads: Vec<Load>,
    counts: Counts,
    ticked: Time,
    /// What the wall clock read at [`Time::ZERO`].
    wall_origin: Duration,
}

impl Merged {
    pub fn new(setup: Arc<Setup>, shards: usize, now: Time) -> Self {
        let mut merged = Self {
            balance: balance::Merged::new(setup.balance.clone(), shards, now),
            setup,
            lanes: BTreeMap::new(),
            active: BTreeSet::new(),
            untold: BTreeSet::new(),
            bulkhead: Divider::new(shards),
            bulkhead_full: None,
            loads: vec![Load::default(); shards],
            counts: Counts::default(),
            ticked: Time::ZERO,
            wall_origin: Duration::ZERO,
        };
        merged.lay_out_lanes();
        merged
    }

    /// Limits, breakers, budgets and counts carry over for every route that stays.
    pub fn reconfigure(&mut self, setup: Arc<Setup>, now: Time) {
        self.balance.reconfigure(setup.balance.clone(), now);
        self.setup = setup;
        self.lay_out_lanes();
    }

    /// Balancers that share backends measure their no-load latency at the same moments of the
    /// wall clock. Otherwise each would refill the queue that another drains.
    pub fn set_wall_clock(&mut self, since_unix_epoch: Duration, now: Time) {
        self.wall_origin = since_unix_epoch.saturating_sub(now - Time::ZERO);
    }

    pub fn balance(&self) -> &balance::Merged {
        &self.balance
    }

    pub fn balance_mut(&mut self) -> &mut balance::Merged {
        &mut self.balance
    }

    pub fn absorb(&mut self, shard: usize, report: &Report, now: Time) {
        if let Some(report) = &report.balance {
            self.balance.absorb(shard, report, now);
        }
        self.loads[shard] = report.load;
        self.bulkhead.absorb(shard, report.load.usage);
        for report in &report.lanes {
            self.counts.add(&report.counts);
            if let Some(lane) = self.lanes.get_mut(&report.route) {
                lane.absorb(shard, report, now);
                self.active.insert(report.route);
            }
        }
    }

    /// When [`tick`](Self::tick) next has something to do. It may be in the past.
    pub fn next_tick(&self) -> Time {
        let is_busy = !self.active.is_empty() || self.bulkhead.is_active();
        self.balance.next_tick().min(if is_busy { self.ticked + TICK } else { Time::NEVER })
    }

    /// It may be called more often than [`next_tick`](Self::next_tick) asks.
    pub fn tick(&mut self, now: Time, rng: &mut impl Rng, events: &mut Vec<Event>) {
        let first_event = events.len();
        if now >= self.ticked + TICK / 2 {
            self.ticked = now;
            self.tick_lanes(now, rng, events);
            self.tick_bulkhead(now, events);
        }
        for event in &mut events[first_event..] {
            event.cluster = Some(self.setup.name().into());
        }
        let is_limiting = |route| self.lanes.get(route).is_some_and(Lane::is_limiting);
        self.balance.tick(now, self.active.iter().any(is_limiting), rng, events);
    }

    /// The shards that may have a [`view`](Self::view), with repeats. Most ticks concern few.
    pub fn recipients(&self) -> impl Iterator<Item = usize> {
        let untold = self.untold.iter().map(|&(shard, _)| shard);
        untold.chain(self.balance.recipients()).chain(self.bulkhead.recipients())
    }

    /// What this shard has yet to be told. If it is left, a later view includes it.
    pub fn view(&mut self, shard: usize) -> Option<View> {
        let untold = self.untold.extract_if((shard, None)..(shard + 1, None), |_| true);
        let lanes: Vec<LaneView> =
            untold.filter_map(|(_, route)| self.lanes.get_mut(&route)?.view(shard)).collect();
        let (balance, allowance) = (self.balance.view(shard), self.bulkhead.allowance(shard));
        let is_news = balance.is_some() || allowance.is_some() || !lanes.is_empty();
        is_news.then_some(View { balance, allowance, lanes })
    }

    pub fn status(&self, now: Time) -> Status {
        let listed = self.setup.rules.iter().filter_map(|rules| self.lanes.get(&rules.route));
        let routes: Vec<_> = listed.filter_map(Lane::status).collect();
        let limiter: limit::Status = self.lanes[&None].limiter_status();
        let sum = |of: fn(&Load) -> u32| self.loads.iter().map(|load| u64::from(of(load))).sum();
        let busy_seconds = |load: &Load| {
            load.busy_seconds + f64::from(load.in_flight) * (now - load.at).as_secs_f64()
        };
        Status {
            limit: limiter.limit,
            in_flight: sum(|load| load.in_flight),
            queued: sum(|load| load.queued),
            pending: sum(|load| load.usage.pending),
            max_pending: self.setup.caps.pending.into(),
            max_in_flight: self.setup.balance.max_in_flight.map(Into::into),
            request_seconds: self.loads.iter().map(busy_seconds).sum(),
            circuit: routes.iter().map(|route| route.circuit).max().unwrap_or_default(),
            limiter,
            counts: self.counts,
            routes,
            balance: self.balance.status(now),
        }
    }

    fn lay_out_lanes(&mut self) {
        let (mut earlier, shards) = (std::mem::take(&mut self.lanes), self.loads.len());
        for rules in &self.setup.rules {
            let lane = earlier.remove(&rules.route);
            let mut lane = lane.unwrap_or_else(|| Lane::new(Arc::clone(rules), shards));
            lane.reconfigure(rules);
            self.lanes.insert(rules.route, lane);
        }
    }

    fn tick_lanes(&mut self, now: Time, rng: &mut impl Rng, events: &mut Vec<Event>) {
        let wall = self.wall_origin + (now - Time::ZERO);
        let tick = Tick { now, wall, cluster_is_calm: self.lanes[&None].is_calm() };
        self.active.retain(|route| {
            let Some(lane) = self.lanes.get_mut(route) else { return false };
            lane.tick(tick, rng, events);
            self.untold.extend(lane.recipients().map(|shard| (shard, *route)));
            lane.is_restricting()
        });
    }

    fn tick_bulkhead(&mut self, now: Time, events: &mut Vec<Event>) {
        if !self.bulkhead.tick(self.setup.caps, now) {
            return;
        }
        if self.bulkhead_full.replace(now).is_none_or(|last| now >= last + NEW_EPISODE) {
            let message = format!(
                "refusing requests: {} are waiting for a response, and `max_pending` is {}",
                self.bulkhead.pending(),
                self.setup.caps.pending
            );
            events.push(Event::new(Severity::Warning, "bulkhead_full", message));
        }
    }
}

/// Refusals after this long without any are announced again.
const NEW_EPISODE: Duration = Duration::from_secs(10);

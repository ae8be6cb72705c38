//! A shard's state for each route to a cluster.

use std::collections::VecDeque;
use std::mem;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use slab::Slab;

use crate::cluster::message::{LaneReport, LaneView};
use crate::cluster::setup::Rules;
use crate::cluster::{Counts, Setup};
use crate::id::{Place, RouteId};
use crate::policy::breaker::Guard;
use crate::policy::budget::{self, Bucket, Terms};
use crate::policy::deadline::Fastest;
use crate::policy::hedge;
use crate::policy::limit::Gate;
use crate::time::Time;

/// A lane keeps its index for as long as any call or attempt uses it. Only those in use are
/// visited by a tick, so a thousand idle routes cost nothing.
#[derive(Debug, Default)]
pub(super) struct Lanes {
    lanes: Slab<Lane>,
    by_route: FxHashMap<Option<RouteId>, u32>,
    active: Vec<u32>,
    /// Those with nothing to do but age their budgets, and when they next do.
    cooling: Vec<u32>,
    next_step: Time,
}

impl Lanes {
    pub fn reconfigure(&mut self, setup: &Setup, place: Place) {
        let mut earlier = mem::take(&mut self.by_route);
        for rules in &setup.rules {
            let index = earlier
                .remove(&rules.route)
                .unwrap_or_else(|| self.lanes.insert(Lane::new(Arc::clone(rules))) as u32);
            self[index].reconfigure(rules, place);
            self.by_route.insert(rules.route, index);
        }
        let by_route = &self.by_route;
        self.lanes.retain(|_, lane| {
            lane.users > 0
                || lane.is_active
                || lane.is_cooling
                || by_route.contains_key(&lane.rules.route)
        });
    }

    /// A route that a reload has just removed is treated by the cluster's own rules.
    #[inline]
    pub fn of(&self, route: Option<RouteId>) -> u32 {
        self.by_route.get(&route).copied().unwrap_or(CLUSTER)
    }

    /// The lane, which the next report will cover.
    #[inline]
    pub fn touch(&mut self, index: u32) -> &mut Lane {
        let lane = &mut self.lanes[index as usize];
        if !lane.is_active {
            lane.is_active = true;
            self.active.push(index);
        }
        lane
    }

    /// The lane that holds the retry budget of this one.
    #[inline]
    pub fn payer(&mut self, index: u32) -> &mut Lane {
        self.touch(if self[index].rules.has_own_budget { index } else { CLUSTER })
    }

    #[inline]
    pub fn any_active(&self) -> bool {
        !self.active.is_empty()
    }

    #[inline]
    pub fn any_cooling(&self) -> bool {
        !self.cooling.is_empty()
    }

    pub fn report(&mut self, now: Time, wakes: &mut VecDeque<u32>) -> Vec<LaneReport> {
        if now >= self.next_step {
            self.next_step = budget::next_step(now);
            while let Some(index) = self.cooling.pop() {
                self.touch(index).is_cooling = false;
            }
        }
        let all_pending = self.active.iter().map(|&index| self[index].pending).sum();
        let mut reports = Vec::new();
        self.active.retain(|&index| {
            let lane = &mut self.lanes[index as usize];
            let unanswered = if index == CLUSTER { all_pending } else { lane.pending };
            reports.extend(lane.report(unanswered, now, wakes));
            let is_cooling =
                [&lane.retries, &lane.hedges].into_iter().flatten().any(Bucket::is_cooling);
            if is_cooling && !mem::replace(&mut lane.is_cooling, true) {
                self.cooling.push(index);
            }
            lane.is_active
        });
        reports
    }

    pub fn apply(&mut self, view: &LaneView, now: Time, wakes: &mut VecDeque<u32>) {
        let Some(&index) = self.by_route.get(&view.route) else { return };
        let moves_tokens = view.retries.is_some() || view.hedges.is_some();
        let lane = if moves_tokens { self.touch(index) } else { &mut self[index] };
        if let Some(order) = view.breaker {
            lane.breaker.apply(order, now);
        }
        if let Some(order) = view.limit {
            lane.gate.apply(order, now, |token| wakes.push_back(token));
        }
        if let Some(hedge::Order(delay)) = view.hedging {
            lane.hedge_delay = delay;
        }
        let transfers = [(&mut lane.retries, view.retries), (&mut lane.hedges, view.hedges)];
        for (bucket, transfer) in transfers {
            bucket.iter_mut().zip(transfer).for_each(|(bucket, transfer)| bucket.apply(transfer));
        }
    }
}

impl Index<u32> for Lanes {
    type Output = Lane;

    #[inline]
    fn index(&self, index: u32) -> &Lane {
        &self.lanes[index as usize]
    }
}

impl IndexMut<u32> for Lanes {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut Lane {
        &mut self.lanes[index as usize]
    }
}

#[derive(Debug)]
pub(super) struct Lane {
    pub rules: Arc<Rules>,
    /// Calls and attempts that hold its index.
    pub users: u32,
    pub pending: u32,
    is_active: bool,
    is_cooling: bool,
    pub counts: Counts,
    pub breaker: Guard,
    pub fastest: Fastest,
    /// Used only if the rules give it a limit of its own, or once did. Most do not, and the box
    /// keeps a thousand of those close together.
    pub gate: Box<Gate>,
    has_limit: bool,
    /// Each is made when first configured and then kept, so that no reload mints a reserve again.
    pub retries: Option<Bucket>,
    pub hedges: Option<Bucket>,
    pub hedge_delay: Option<Duration>,
    pub hedging: Option<Box<hedge::Summary>>,
}

impl Lane {
    fn new(rules: Arc<Rules>) -> Self {
        Self {
            rules,
            users: 0,
            pending: 0,
            is_active: false,
            is_cooling: false,
            counts: Counts::default(),
            breaker: Guard::default(),
            fastest: Fastest::default(),
            gate: Box::default(),
            has_limit: false,
            retries: None,
            hedges: None,
            hedge_delay: None,
            hedging: None,
        }
    }

    fn reconfigure(&mut self, rules: &Arc<Rules>, place: Place) {
        let set_terms = |bucket: &mut Option<Bucket>, terms: Option<Terms>| {
            if let Some(terms) = terms {
                bucket.get_or_insert_with(|| Bucket::new(terms, place)).reconfigure(terms);
            }
        };
        set_terms(&mut self.retries, rules.retry_terms(place.shards));
        set_terms(&mut self.hedges, rules.hedge_terms());
        self.hedging = rules.hedge.as_ref().map(|_| self.hedging.take().unwrap_or_default());
        self.hedge_delay = self.hedge_delay.filter(|_| rules.hedge.is_some());
        self.has_limit |= rules.own_limit().is_some();
        self.rules = Arc::clone(rules);
    }

    fn report(
        &mut self,
        unanswered: u32,
        now: Time,
        wakes: &mut VecDeque<u32>,
    ) -> Option<LaneReport> {
        let hedging = self.hedging.as_mut().filter(|it| it.latencies.seen() + it.failed > 0);
        let gate = self.has_limit.then_some(&mut self.gate);
        let report = LaneReport {
            route: self.rules.route,
            counts: mem::take(&mut self.counts),
            breaker: self.breaker.report(),
            limit: gate.and_then(|it| it.report(now, |token| wakes.push_back(token))).map(Box::new),
            retries: self.retries.as_mut().and_then(|bucket| bucket.report(unanswered, now)),
            hedges: self.hedges.as_mut().and_then(|bucket| bucket.report(self.pending, now)),
            hedging: hedging.map(mem::take),
        };
        self.is_active = self.pending > 0 || self.has_limit && self.gate.is_active();

        let is_news = report.counts != Counts::default()
            || report.breaker.is_some()
            || report.limit.is_some()
            || report.retries.or(report.hedges).is_some()
            || report.hedging.is_some();
        is_news.then_some(report)
    }
}

/// The lane of the cluster's own rules, which is made first and never removed.
pub(super) const CLUSTER: u32 = 0;

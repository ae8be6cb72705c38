//! The merged state of one route's traffic to a cluster.

use std::sync::Arc;
use std::time::Duration;

use rand::Rng;

use crate::cluster::message::{LaneReport, LaneView};
use crate::cluster::setup::Rules;
use crate::cluster::{Counts, RouteStatus};
use crate::event::{Event, Severity};
use crate::policy::breaker::{self, Circuit, Transition};
use crate::policy::budget::{Pool, Terms};
use crate::policy::hedge::Timing;
use crate::policy::limit::{self, Change, Limiter};
use crate::time::Time;

#[derive(Debug)]
pub(super) struct Lane {
    rules: Arc<Rules>,
    shards: usize,
    counts: Counts,
    circuit: Circuit,
    transitions: [u64; 3],
    /// These are made when first configured. One that is turned off stays, to lift its orders.
    limiter: Option<Box<Limiter>>,
    retries: Option<Pool>,
    hedges: Option<Pool>,
    timing: Option<Box<Timing>>,
}

impl Lane {
    pub fn new(rules: Arc<Rules>, shards: usize) -> Self {
        Self {
            rules,
            shards,
            counts: Counts::default(),
            circuit: Circuit::new(shards),
            transitions: [0; 3],
            limiter: None,
            retries: None,
            hedges: None,
            timing: None,
        }
    }

    pub fn reconfigure(&mut self, rules: &Arc<Rules>) {
        let shards = self.shards;
        let set_terms = |pool: &mut Option<Pool>, terms: Option<Terms>| {
            if let Some(terms) = terms {
                pool.get_or_insert_with(|| Pool::new(terms, shards)).reconfigure(terms);
            }
        };
        set_terms(&mut self.retries, rules.retry_terms(shards));
        set_terms(&mut self.hedges, rules.hedge_terms());
        if rules.own_limit().is_some() {
            self.limiter.get_or_insert_with(|| Limiter::new(shards).into());
        }
        let timing = self.timing.take();
        self.timing =
            rules.hedge.as_ref().map(|_| timing.unwrap_or_else(|| Timing::new(shards).into()));
        self.rules = Arc::clone(rules);
    }

    pub fn absorb(&mut self, shard: usize, report: &LaneReport, now: Time) {
        self.counts.add(&report.counts);
        if let Some(tally) = report.breaker {
            self.circuit.absorb(shard, tally, now);
        }
        if let (Some(limiter), Some(summary)) = (&mut self.limiter, &report.limit) {
            limiter.absorb(shard, summary, now);
        }
        if let (Some(timing), Some(summary)) = (&mut self.timing, &report.hedging) {
            timing.absorb(summary);
        }
        let statements = [(&mut self.retries, report.retries), (&mut self.hedges, report.hedges)];
        for (pool, statement) in statements {
            pool.iter_mut().zip(statement).for_each(|(pool, it)| pool.absorb(shard, it));
        }
    }

    pub fn tick(&mut self, tick: Tick, rng: &mut impl Rng, events: &mut Vec<Event>) {
        let Tick { now, wall, cluster_is_calm } = tick;
        if let Some(transition) = self.circuit.tick(self.rules.breaker.as_ref(), now, rng) {
            self.transitions[transition.to as usize] += 1;
            events.push(self.circuit_event(transition));
        }
        if let Some(limiter) = &mut self.limiter
            && let Some(change) = limiter.tick(self.rules.own_limit(), now, wall)
        {
            events.push(self.limit_event(change));
        }
        [&mut self.retries, &mut self.hedges].into_iter().flatten().for_each(Pool::tick);

        let is_calm = cluster_is_calm && self.is_calm() && !self.is_restricting();
        if let (Some(timing), Some(settings)) = (&mut self.timing, &self.rules.hedge) {
            timing.tick(settings, is_calm, now);
        }
    }

    /// The shards that have yet to be told something, with repeats.
    pub fn recipients(&self) -> impl Iterator<Item = usize> {
        (self.circuit.recipients())
            .chain(self.limiter.as_deref().into_iter().flat_map(Limiter::recipients))
            .chain(self.timing.as_deref().into_iter().flat_map(Timing::recipients))
            .chain(self.retries.iter().chain(&self.hedges).flat_map(Pool::recipients))
    }

    pub fn view(&mut self, shard: usize) -> Option<LaneView> {
        let nothing = LaneView { route: self.rules.route, ..LaneView::default() };
        let view = LaneView {
            route: self.rules.route,
            breaker: self.circuit.order(shard),
            limit: self.limiter.as_mut().and_then(|limiter| limiter.order(shard)),
            retries: self.retries.as_mut().and_then(|pool| pool.transfer(shard)),
            hedges: self.hedges.as_mut().and_then(|pool| pool.transfer(shard)),
            hedging: self.timing.as_mut().and_then(|timing| timing.order(shard)),
        };
        (view != nothing).then_some(view)
    }

    pub fn is_calm(&self) -> bool {
        self.limiter.as_deref().is_none_or(Limiter::is_calm)
    }

    pub fn is_limiting(&self) -> bool {
        self.limiter.as_ref().is_some_and(|limiter| limiter.state() != limit::State::Unlimited)
    }

    /// Its orders must be renewed, with or without traffic.
    pub fn is_restricting(&self) -> bool {
        self.is_limiting() || self.circuit.state() != breaker::State::Closed
    }

    pub fn limiter_status(&self) -> limit::Status {
        self.limiter.as_deref().map(Limiter::status).unwrap_or_default()
    }

    /// The cluster's own lane is listed only if TCP connections have used it.
    pub fn status(&self) -> Option<RouteStatus> {
        let is_route = self.rules.route.is_some();
        let delay = self.timing.as_deref().and_then(Timing::delay);
        (is_route || self.counts.arrivals > 0).then(|| RouteStatus {
            name: self.rules.name.clone(),
            circuit: self.circuit.state(),
            circuit_transitions: self.transitions,
            limiter: (is_route && self.rules.own_limit().is_some()).then(|| self.limiter_status()),
            hedge_delay_seconds: delay.map(|delay| delay.as_secs_f64()),
            counts: self.counts,
        })
    }

    fn circuit_event(&self, Transition { to, reason }: Transition) -> Event {
        let (severity, kind, state) = match to {
            breaker::State::Open => (Severity::Warning, "circuit_open", "open"),
            breaker::State::HalfOpen => (Severity::Info, "circuit_half_open", "half-open"),
            breaker::State::Closed => (Severity::Info, "circuit_closed", "closed"),
        };
        self.event(severity, kind, format!("the circuit is {state}: {reason}"))
    }

    fn limit_event(&self, Change { to, reason }: Change) -> Event {
        let (severity, kind) = match to {
            limit::State::Unlimited => (Severity::Info, "limit_lifted"),
            limit::State::Queueing => (Severity::Info, "limit_queueing"),
            limit::State::Shedding => (Severity::Warning, "limit_shedding"),
        };
        self.event(severity, kind, reason)
    }

    fn event(&self, severity: Severity, kind: &'static str, message: String) -> Event {
        match self.rules.route {
            Some(_) => Event::new(severity, kind, format!("route {}: {message}", self.rules.name)),
            None => Event::new(severity, kind, message),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Tick {
    pub now: Time,
    pub wall: Duration,
    pub cluster_is_calm: bool,
}

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::time::Duration;

use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};

use super::{Clients, Order, Tally};
use crate::config::CircuitBreaker;
use crate::policy::{RENEWAL, decay};
use crate::time::Time;

/// The deciding half of a breaker.
#[derive(Debug)]
pub struct Circuit {
    phase: Phase,
    order: Order,
    renewed: Time,
    shards: usize,
    /// The shards that are owed the order, and whether a permit goes with it.
    due: BTreeMap<usize, bool>,
    wanting_permits: BTreeSet<usize>,
    /// Outcomes since the last tick.
    fresh: Outcomes,
    /// Newest first.
    window: VecDeque<Outcomes>,
    /// Successes per second, over the last ten or so.
    usual_rate: f64,
    ticked: Time,
    last_traffic: Time,
}

impl Circuit {
    pub fn new(shards: usize) -> Self {
        Self {
            phase: Phase::Closed,
            order: Order::default(),
            renewed: Time::ZERO,
            shards,
            due: BTreeMap::new(),
            wanting_permits: BTreeSet::new(),
            fresh: Outcomes::default(),
            window: VecDeque::new(),
            usual_rate: 0.0,
            ticked: Time::ZERO,
            last_traffic: Time::ZERO,
        }
    }

    pub fn absorb(&mut self, shard: usize, tally: Tally, now: Time) {
        self.last_traffic = now;
        if tally.epoch != self.order.epoch {
            self.due.entry(shard).or_default();
            return;
        }
        self.wanting_permits.extend(tally.wants_permit.then_some(shard));
        self.fresh.successes += i64::from(tally.successes);
        self.fresh.failures += i64::from(tally.failures);
        self.fresh.failed_clients.add(tally.failed_clients);
    }

    /// Without `settings` the breaker is off, and closes.
    pub fn tick(
        &mut self,
        settings: Option<&CircuitBreaker>,
        now: Time,
        rng: &mut impl Rng,
    ) -> Option<Transition> {
        let before = self.order;
        let transition = self.decide(settings, now, rng);
        self.deal_permits(settings.map_or(0, |settings| settings.probes.get()), now);
        if self.order != before || (self.state() != State::Closed && now >= self.renewed + RENEWAL)
        {
            self.renewed = now;
            for shard in 0..self.shards {
                self.due.entry(shard).or_default();
            }
        }
        transition
    }

    pub fn recipients(&self) -> impl Iterator<Item = usize> {
        self.due.keys().copied()
    }

    pub fn order(&mut self, shard: usize) -> Option<Order> {
        self.due.remove(&shard).map(|permit| Order { permit, ..self.order })
    }

    pub fn state(&self) -> State {
        match self.phase {
            Phase::Closed => State::Closed,
            Phase::Open { .. } => State::Open,
            Phase::HalfOpen { .. } => State::HalfOpen,
        }
    }

    fn decide(
        &mut self,
        settings: Option<&CircuitBreaker>,
        now: Time,
        rng: &mut impl Rng,
    ) -> Option<Transition> {
        let fresh = Outcomes { at: now, ..mem::take(&mut self.fresh) };
        let elapsed = (now - mem::replace(&mut self.ticked, now)).as_secs_f64();
        self.usual_rate = self.usual_rate * decay(elapsed, USUAL) + fresh.successes as f64 / USUAL;

        let Some(settings) = settings else {
            return (self.state() != State::Closed).then(|| self.close("it was turned off"));
        };
        let open = Phase::Open {
            until: now + settings.open_for.get().mul_f64(rng.random_range(0.8..1.2)),
        };
        if self.state() != State::Closed {
            self.order.refused_clients.add(fresh.failed_clients);
        }
        match &mut self.phase {
            Phase::Closed => {
                let seen = self.watch(fresh, settings, now)?;
                self.order.refused_clients = seen.failed_clients;
                let reason =
                    format!("{} of the last {} requests failed", seen.failures, seen.all());
                Some(self.enter(open, reason))
            }
            Phase::Open { until } => (now >= *until).then(|| {
                let phase = Phase::HalfOpen { successes: 0, permits: VecDeque::new() };
                self.enter(phase, format!("letting {} probes through", settings.probes))
            }),
            Phase::HalfOpen { .. } if fresh.failures > 0 => {
                Some(self.enter(open, "a probe failed"))
            }
            Phase::HalfOpen { successes, permits } => {
                let answered = fresh.successes.max(0) as usize;
                *successes += answered as u32;
                permits.drain(..answered.min(permits.len()));
                if *successes >= settings.probes.get() {
                    return Some(self.close("its probes succeeded"));
                }
                (now >= self.last_traffic + FORGOTTEN)
                    .then(|| self.close("its traffic has stopped"))
            }
        }
    }

    /// The window's totals, if they call for opening.
    fn watch(&mut self, fresh: Outcomes, settings: &CircuitBreaker, now: Time) -> Option<Outcomes> {
        if fresh.successes == 0 && fresh.failures == 0 {
            return None;
        }
        self.window.push_front(fresh);
        let (span, floor) = (settings.window.get(), i64::from(settings.min_requests.get()));
        let mut seen = Outcomes::default();
        let needed = self.window.iter().take(MOST_TICKS).take_while(|tick| {
            let age = now - tick.at;
            let counts = age < span || (seen.all() < floor && age < span * LONGEST_STRETCH);
            if counts {
                seen.add(tick);
            }
            counts
        });
        let needed = needed.count();
        self.window.truncate(needed);

        let failing = seen.failures as f64 >= settings.failure_rate.get() * seen.all() as f64;
        (seen.all() >= floor && seen.failures > 0 && failing && !self.still_serves(&seen, now))
            .then_some(seen)
    }

    /// Whether successes went on as usual during the later half of the failures. Then the failures
    /// are extra traffic, and opening would only take the route from those whom it serves.
    fn still_serves(&self, seen: &Outcomes, now: Time) -> bool {
        let mut late = Outcomes::default();
        for tick in &self.window {
            if 2 * late.failures >= seen.failures {
                let usual = self.usual_rate * (now - tick.at).as_secs_f64();
                return late.successes > 0 && late.successes as f64 >= usual / 2.0;
            }
            late.add(tick);
        }
        false
    }

    fn deal_permits(&mut self, probes: u32, now: Time) {
        let (wanting, mut free) = (mem::take(&mut self.wanting_permits), 0);
        if let Phase::HalfOpen { successes, permits } = &mut self.phase {
            permits.retain(|&dealt| now < dealt + PERMIT_LIFETIME);
            free = probes.saturating_sub(*successes + permits.len() as u32);
            for shard in wanting.into_iter().take(free as usize) {
                free -= 1;
                self.due.insert(shard, true);
                permits.push_back(now);
            }
        }
        self.order.offers_permits = free > 0;
    }

    fn close(&mut self, reason: &str) -> Transition {
        self.order.refused_clients = Clients::default();
        self.enter(Phase::Closed, reason)
    }

    fn enter(&mut self, phase: Phase, reason: impl Into<String>) -> Transition {
        self.phase = phase;
        self.order.epoch = self.order.epoch.wrapping_add(1);
        self.window.clear();
        self.due.clear();
        self.wanting_permits.clear();
        Transition { to: self.state(), reason: reason.into() }
    }
}

/// In order of how much is refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Closed,
    HalfOpen,
    Open,
}

impl State {
    /// `state as usize` is the position.
    pub const ALL: [Self; 3] = [Self::Closed, Self::HalfOpen, Self::Open];

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::HalfOpen => "half_open",
            Self::Open => "open",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transition {
    pub to: State,
    pub reason: String,
}

#[derive(Debug)]
enum Phase {
    Closed,
    Open { until: Time },
    HalfOpen { successes: u32, permits: VecDeque<Time> },
}

#[derive(Clone, Copy, Debug, Default)]
struct Outcomes {
    at: Time,
    successes: i64,
    failures: i64,
    failed_clients: Clients,
}

impl Outcomes {
    fn all(&self) -> i64 {
        self.successes + self.failures
    }

    fn add(&mut self, other: &Self) {
        self.successes += other.successes;
        self.failures += other.failures;
        self.failed_clients.add(other.failed_clients);
    }
}

/// In seconds.
const USUAL: f64 = 10.0;
const LONGEST_STRETCH: u32 = 10;
const MOST_TICKS: usize = 3000;
/// A probe that goes unanswered for this long no longer holds its permit.
const PERMIT_LIFETIME: Duration = Duration::from_secs(1);
const FORGOTTEN: Duration = Duration::from_secs(30);

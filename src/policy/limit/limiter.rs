//! The deciding half of the limit.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::baseline::Baseline;
use super::demand::Demand;
use super::round::{Reading, Round};
use super::steer::{Course, Steer};
use super::trial::{Finding, Release, Trial};
use super::watch::{Sign, Watch};
use super::{Order, Share, Summary, Treatment};
use crate::config::ConcurrencyLimit;
use crate::policy::decay;
use crate::time::Time;

/// Sees nothing but the shards' summaries. Times are in seconds.
#[derive(Debug)]
pub struct Limiter {
    phase: Phase,
    round: Round,
    baseline: Option<Baseline>,
    latest: Reading,
    /// The slowest recent response. It fades.
    slowest: f64,
    demand: Demand,
    ticked: Time,
    heard: Option<Time>,
    shares: Vec<f64>,
    orders: BTreeMap<usize, Order>,
}

impl Limiter {
    pub fn new(shards: usize) -> Self {
        Self {
            phase: Phase::Watch(Watch::default()),
            round: Round::default(),
            baseline: None,
            latest: Reading::default(),
            slowest: 0.0,
            demand: Demand::new(shards),
            ticked: Time::ZERO,
            heard: None,
            shares: vec![0.0; shards],
            orders: BTreeMap::new(),
        }
    }

    pub fn absorb(&mut self, shard: usize, summary: &Summary, now: Time) {
        if self.is_idle(now) {
            self.restart_round(now);
        }
        self.heard = Some(now);
        self.round.absorb(summary);
        self.demand.absorb(shard, summary);
        self.slowest = self.slowest.max(summary.slowest.as_secs_f64());
    }

    /// Without `settings` the limit is off, and lifts. `wall` is the time since the Unix epoch.
    pub fn tick(
        &mut self,
        settings: Option<&ConcurrencyLimit>,
        now: Time,
        wall: Duration,
    ) -> Option<Change> {
        let elapsed = (now - mem::replace(&mut self.ticked, now)).as_secs_f64();
        self.slowest *= decay(elapsed, SLOWEST_MEMORY);
        self.demand.tick(elapsed, self.baseline.map_or(0.0, |base| base.mean()));

        let before = self.phase;
        let next = match settings {
            Some(settings) if !self.is_idle(now) => self.advance(settings, now, wall),
            _ => Some(Phase::Watch(Watch::default())),
        };
        if let Some(phase) = next {
            self.phase = phase;
            self.restart_round(now);
        }
        if let (Some(limit), Some(base)) = (self.limit(), self.baseline) {
            self.divide(limit, &base, now);
        } else if before.state() != State::Unlimited {
            self.orders = (0..self.shares.len()).map(|shard| (shard, Order::Lift)).collect();
        }
        (self.state() != before.state()).then(|| self.describe(&before))
    }

    pub fn recipients(&self) -> impl Iterator<Item = usize> {
        self.orders.keys().copied()
    }

    pub fn order(&mut self, shard: usize) -> Option<Order> {
        self.orders.remove(&shard)
    }

    pub fn state(&self) -> State {
        self.phase.state()
    }

    /// There is no limit, and no sign that one may be needed.
    pub fn is_calm(&self) -> bool {
        matches!(self.phase, Phase::Watch(watch) if !watch.is_raised())
    }

    pub fn status(&self) -> Status {
        Status {
            state: self.state(),
            limit: self.limit().map(|limit| limit.round() as u64),
            no_load_seconds: self.no_load(),
            current_seconds: self.baseline.map(|_| self.latest.low),
            calm_mean_seconds: self.baseline.map(|base| base.mean()),
        }
    }

    fn limit(&self) -> Option<f64> {
        { self.phase }.limit_mut().copied()
    }

    fn no_load(&self) -> Option<f64> {
        self.baseline.map(|base| base.low)
    }

    fn restart_round(&mut self, now: Time) {
        self.round.restart(self.limit().is_some(), self.no_load(), now);
    }

    fn is_idle(&self, now: Time) -> bool {
        self.heard.is_none_or(|heard| now >= heard + IDLE)
    }

    /// The phase of the next round, if this one is over.
    fn advance(&mut self, settings: &ConcurrencyLimit, now: Time, wall: Duration) -> Option<Phase> {
        let is_silent = self.round.flow(now).seconds > SILENCE.max(8.0 * self.latest.mean);
        let mut next = match &mut self.phase {
            &mut Phase::Watch(watch) => self.watch(watch, settings, now)?,
            // Nothing is coming back, which is for the breaker and the bulkhead to deal with.
            _ if is_silent => Phase::Watch(Watch::default()),
            Phase::Trial(trial) => match trial.judge(&mut self.round, &self.baseline?, now)? {
                Finding::Undecided => self.phase,
                Finding::Slow(reading) => {
                    self.latest = reading;
                    Phase::Release(Release::new(&reading))
                }
                Finding::Saturated => {
                    Phase::Steer(Steer::new(trial.next_limit(&self.baseline?), trial.throughput()))
                }
            },
            Phase::Release(release) if self.demand.pressure().queued == 0.0 => {
                Phase::Watch(Watch::after_trial(release.low))
            }
            Phase::Release(release) => {
                self.latest = self.round.read(0.0, now)?;
                release.step(&self.latest, &self.baseline?).map_or(self.phase, Phase::Trial)
            }
            Phase::Steer(steer) => {
                let base = self.baseline.as_mut()?;
                // A few costly requests come and go in waves, which a short round would chase.
                let waves = if steer.is_dipping() { 0.0 } else { WAVE * base.spread };
                self.latest = self.round.read(waves, now)?;
                let window = wall.as_nanos() / settings.no_load_window.get().as_nanos();
                match steer.step(&self.latest, base, &self.demand.pressure(), settings, window) {
                    Course::Hold => self.phase,
                    Course::Release => Phase::Release(Release::new(&self.latest)),
                    Course::Lift => Phase::Watch(Watch::default()),
                }
            }
        };
        if let Some(limit) = next.limit_mut() {
            *limit = limit.max(f64::from(settings.min.get()));
        }
        Some(next)
    }

    fn watch(&mut self, mut watch: Watch, settings: &ConcurrencyLimit, now: Time) -> Option<Phase> {
        self.latest = self.round.read(0.0, now)?;
        let reading = &self.latest;
        let base = self.baseline.get_or_insert_with(|| Baseline::new(reading));
        base.follow(reading);
        Some(match watch.observe(reading, base, base.patience(settings)) {
            Sign::None => Phase::Watch(watch),
            // What arrived within one latency is still in flight. A count would include long polls.
            Sign::Overload(flow) => {
                Phase::Trial(Trial::new(flow.arrival_rate() * reading.mean, flow, base))
            }
            Sign::Slower => {
                *base = Baseline::new(reading);
                Phase::Watch(Watch::default())
            }
        })
    }

    fn divide(&mut self, limit: f64, base: &Baseline, now: Time) {
        let latency = base.mean() + base.unit() / 3.0;
        let pressure = self.demand.pressure();
        let treatments = match self.phase {
            Phase::Steer(steer) if steer.is_shedding => steer.treatments(base, &pressure),
            Phase::Release(_) => [Treatment::PATIENT; 4],
            // A backlog of over a second is likely to be shed in the end.
            _ => std::array::from_fn(|level| Treatment {
                newest_first: level > 0 && pressure.queued > pressure.rate(),
                ..Treatment::PATIENT
            }),
        };
        self.demand.divide(limit, latency, self.state() == State::Shedding, &mut self.shares);

        let park_after = Duration::from_secs_f64((2.0 * self.slowest).max(8.0 * latency));
        let round = self.round.number;
        let mut start = ((now - Time::ZERO).as_secs_f64() / ARC_TURN).fract();
        for (shard, &slots) in self.shares.iter().enumerate() {
            let arc = (start, slots / limit);
            start += arc.1;
            let share = Share { round, slots, arc, latency, park_after, treatments };
            self.orders.insert(shard, Order::Limit(share));
        }
    }

    fn describe(&self, before: &Phase) -> Change {
        let reason = match (before, &self.phase) {
            (Phase::Release(_), Phase::Watch(_)) => {
                "the backends are slow, not saturated, so the limit is lifted".into()
            }
            (_, Phase::Watch(_)) => "the limit is no longer needed, and is lifted".into(),
            (_, Phase::Trial(_)) => format!(
                "latency has risen from {:.1} to {:.1} ms; queueing requests to see whether load is the cause",
                self.no_load().unwrap_or(0.0) * 1e3,
                self.latest.low * 1e3
            ),
            (_, Phase::Steer(steer)) if steer.is_shedding => format!(
                "the backends are saturated at about {:.0} requests/s; shedding above {:.0} in flight",
                steer.throughput, steer.limit
            ),
            (_, Phase::Steer(_) | Phase::Release(_)) => {
                "little is left to shed, so requests queue instead".into()
            }
        };
        Change { to: self.state(), reason }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Unlimited,
    /// There is a limit, and what exceeds it waits.
    Queueing,
    Shedding,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub to: State,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub state: State,
    pub limit: Option<u64>,
    /// The lower quartile of latency when nothing queues.
    pub no_load_seconds: Option<f64>,
    /// The same quartile, as last measured.
    pub current_seconds: Option<f64>,
    /// The mean latency when nothing queues.
    pub calm_mean_seconds: Option<f64>,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    Watch(Watch),
    Trial(Trial),
    Release(Release),
    Steer(Steer),
}

impl Phase {
    fn limit_mut(&mut self) -> Option<&mut f64> {
        match self {
            Self::Watch(_) => None,
            Self::Trial(trial) => Some(&mut trial.limit),
            Self::Release(release) => Some(&mut release.limit),
            Self::Steer(steer) => Some(&mut steer.limit),
        }
    }

    fn state(&self) -> State {
        match self {
            Self::Watch(_) => State::Unlimited,
            Self::Steer(steer) if steer.is_shedding => State::Shedding,
            Self::Trial(_) | Self::Release(_) | Self::Steer(_) => State::Queueing,
        }
    }
}

const IDLE: Duration = Duration::from_secs(5);
/// The shortest round under a limit, as a multiple of the baseline's spread.
const WAVE: f64 = 6.0;
const SILENCE: f64 = 15.0;
const SLOWEST_MEMORY: f64 = 5.0;
/// The arcs go round the backends once in this time, so that none keeps one shard's traffic.
const ARC_TURN: f64 = 60.0;

//! The deciding half of the limit.

use std::mem;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::baseline::Baseline;
use super::demand::Demand;
use super::round::{Flow, Reading, Round};
use super::watch::{Sign, Watch};
use super::{Order, Share, Shedding, Summary};
use crate::config::ConcurrencyLimit;
use crate::policy::decay;
use crate::time::Time;

/// Sees nothing but the shards' summaries. Times are in seconds.
#[derive(Debug)]
pub struct Limiter {
    phase: Phase,
    shedding: bool,
    limit: f64,
    round: Round,
    baseline: Option<Baseline>,
    latest: Reading,
    /// The slowest recent response. It fades.
    slowest: f64,
    /// Responses per second, recently.
    throughput: f64,
    demand: Demand,
    spares_critical: bool,
    ticked: Time,
    heard: Time,
    /// The multiple of `no_load_window` on the wall clock at which the baseline was last measured.
    measured_in: u128,
    shares: Vec<f64>,
    orders: Vec<Option<Order>>,
}

impl Limiter {
    pub fn new(shards: usize) -> Self {
        Self {
            phase: Phase::Open(Watch::default()),
            shedding: false,
            limit: f64::INFINITY,
            round: Round::default(),
            baseline: None,
            latest: Reading::default(),
            slowest: 0.0,
            throughput: 0.0,
            demand: Demand::new(shards),
            spares_critical: true,
            ticked: Time::ZERO,
            heard: Time::ZERO,
            measured_in: 0,
            shares: vec![0.0; shards],
            orders: vec![None; shards],
        }
    }

    pub fn absorb(&mut self, shard: usize, summary: &Summary, now: Time) {
        if self.heard == Time::ZERO || (self.is_open() && now >= self.heard + IDLE) {
            self.round.restart(false, now);
        }
        self.heard = now;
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
        self.demand.tick(elapsed, self.baseline.map_or(0.0, |baseline| baseline.mean()));

        let before = self.state();
        match settings {
            Some(settings) if now < self.heard + IDLE => self.advance(settings, now, wall),
            _ => self.lift(now),
        }
        if let Some(baseline) = self.baseline.filter(|_| !self.is_open()) {
            self.divide(&baseline, now);
        }
        (self.state() != before).then(|| self.describe(before))
    }

    pub fn order(&mut self, shard: usize) -> Option<Order> {
        self.orders[shard].take()
    }

    pub fn state(&self) -> State {
        match self.phase {
            Phase::Open(_) => State::Unlimited,
            _ if self.shedding => State::Shedding,
            _ => State::Queueing,
        }
    }

    /// There is no limit, and no sign that one may be needed.
    pub fn is_calm(&self) -> bool {
        matches!(self.phase, Phase::Open(watch) if !watch.is_raised())
    }

    pub fn status(&self) -> Status {
        Status {
            state: self.state(),
            limit: (!self.is_open()).then(|| self.limit.round() as u64),
            no_load_seconds: self.baseline.map(|baseline| baseline.low),
            calm_mean_seconds: self.baseline.map(|baseline| baseline.mean()),
            current_seconds: self.baseline.map(|_| self.latest.low),
        }
    }

    fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open(_))
    }

    fn advance(&mut self, settings: &ConcurrencyLimit, now: Time, wall: Duration) {
        let Some(reading) = self.round.read(self.limit, now) else {
            // Nothing is coming back, which is for the breaker and the bulkhead to deal with.
            if !self.is_open() && self.round.seconds(now) > SILENCE.max(8.0 * self.latest.mean) {
                self.lift(now);
            }
            return;
        };
        self.latest = reading;
        let mut baseline = self.baseline.unwrap_or_else(|| Baseline::new(&reading));
        self.phase = match self.phase {
            Phase::Open(watch) => self.watch(watch, &mut baseline, settings),
            Phase::Dip(dip) => self.dip(dip, &mut baseline, settings),
            Phase::Steer(steer) => self.steer(steer, &baseline, settings, wall),
        };
        self.baseline = Some(baseline);
        self.limit = self.limit.max(f64::from(settings.min.get()));
        self.round.restart(!self.is_open(), now);
    }

    fn watch(
        &mut self,
        mut watch: Watch,
        base: &mut Baseline,
        settings: &ConcurrencyLimit,
    ) -> Phase {
        let reading = self.latest;
        base.follow(&reading);
        match watch.observe(&reading, base, patience(base, settings)) {
            Sign::None => Phase::Open(watch),
            Sign::Slower => {
                *base = Baseline::new(&reading);
                Phase::Open(Watch::default())
            }
            Sign::Overload { throughput } => {
                // The costly requests of a mix may not have been seen while it was calm.
                base.spread = base.spread.max(reading.mean - reading.median);
                self.throughput = throughput;
                self.limit = DIP_LOAD * throughput * base.mean();
                Phase::Dip(Dip { previous: None, resume: None })
            }
        }
    }

    /// Confirms the baseline, or lowers the limit until latency stops following and adopts that.
    fn dip(&mut self, dip: Dip, base: &mut Baseline, settings: &ConcurrencyLimit) -> Phase {
        let (low, mean_before) = (self.latest.low, base.mean());
        let near = |other: f64| (low - other).abs() <= 0.2 * other.max(base.unit());
        match dip.previous {
            _ if near(base.low) => base.low += (low - base.low) / 4.0,
            Some(previous) if near(previous) => base.low = low.min(previous),
            _ => {
                self.limit /= 2.0;
                return Phase::Dip(Dip { previous: Some(low), ..dip });
            }
        }
        self.limit = match dip.resume {
            Some(limit) => limit * (base.mean() / mean_before).min(4.0),
            None => self.throughput * (base.mean() + HOLD_TOLERANCE * base.unit()),
        };
        let _ = settings;
        Phase::Steer(Steer::default())
    }

    fn steer(
        &mut self,
        mut steer: Steer,
        base: &Baseline,
        settings: &ConcurrencyLimit,
        wall: Duration,
    ) -> Phase {
        let Reading { low, flow, .. } = self.latest;
        let (excess, queued) = (base.excess(low), self.demand.queued());
        let kept = decay(flow.seconds, (6.0 * base.mean()).max(1.0));
        self.throughput = self.throughput * kept + flow.throughput() * (1.0 - kept);
        steer.recent.add(flow);
        let window = wall.as_nanos() / settings.no_load_window.get().as_nanos();

        if !self.shedding {
            steer.quiet = if queued < self.limit / 4.0 { steer.quiet + flow.seconds } else { 0.0 };
            if steer.quiet > QUIET {
                return self.open();
            }
            // Latency fell with the load and has come back with it, and the backlog is not clearing.
            let backlog = queued / self.throughput;
            if excess > SATURATED
                && backlog > patience(base, settings)
                && steer.recent.arrived >= 0.95 * steer.recent.finished
            {
                (self.shedding, self.measured_in, steer) = (true, window, Steer::default());
            }
        }
        if steer.recent.seconds > (4.0 * base.mean()).max(1.0) {
            self.shedding &= mem::take(&mut steer.recent).shed_share() > LEAST_SHED;
        }

        let critical = self.demand.critical_rate() / self.throughput;
        self.spares_critical = critical < if self.spares_critical { 1.3 } else { 1.0 };
        let tolerance = if self.shedding {
            // Balancers that share backends see one latency, so the one that hurts more gets more.
            let squeezed = ((critical - 0.7) / 0.3).clamp(0.0, 1.0);
            settings.tolerance.get() + 0.1 * flow.shed_share() + 0.4 * squeezed
        } else {
            HOLD_TOLERANCE
        };

        steer.high = if excess > tolerance + 0.5 { steer.high + 1 } else { 0 };
        if steer.high >= STUCK_ROUNDS || (self.shedding && window != self.measured_in) {
            self.measured_in = window;
            let resume = Some(self.limit);
            self.limit /= 2.0;
            return Phase::Dip(Dip { previous: None, resume });
        }

        // By Little's law, this factor would take the queueing to what is tolerated.
        let gradient =
            (base.mean() + tolerance * base.unit()) / (base.mean() + excess.max(0.0) * base.unit());
        if gradient < 1.0 || queued > 0.0 || flow.shed > 0.0 {
            self.limit *= gradient.powf(0.7).clamp(0.5, if self.shedding { 1.25 } else { 2.0 });
        }
        Phase::Steer(steer)
    }

    fn lift(&mut self, now: Time) {
        if !self.is_open() {
            self.phase = self.open();
            self.round.restart(false, now);
        }
    }

    fn open(&mut self) -> Phase {
        (self.shedding, self.limit) = (false, f64::INFINITY);
        self.orders.fill(Some(Order::Lift));
        Phase::Open(Watch::default())
    }

    fn divide(&mut self, base: &Baseline, now: Time) {
        let latency = (base.mean() + base.unit() / 3.0).max(1e-3);
        self.demand.divide(self.limit, latency, self.shedding, &mut self.shares);
        let park_after = Duration::from_secs_f64((2.0 * self.slowest).max(8.0 * latency));
        let shedding = self.shedding.then(|| Shedding {
            wait: Duration::from_secs_f64(base.unit() / 3.0).min(LONGEST_WAIT),
            spares_critical: self.spares_critical,
        });
        let round = self.round.number;
        let mut start = ((now - Time::ZERO).as_secs_f64() / ARC_TURN).fract();
        for (order, &slots) in self.orders.iter_mut().zip(&self.shares) {
            let arc = (start, slots / self.limit);
            start += arc.1;
            *order = Some(Order::Limit(Share { round, slots, arc, latency, park_after, shedding }));
        }
    }

    fn describe(&self, from: State) -> Change {
        let millis = |seconds: f64| format!("{:.1} ms", seconds * 1e3);
        let (now, no_load) = (self.latest.low, self.baseline.map_or(0.0, |base| base.low));
        let reason = match (from, self.state()) {
            (_, State::Unlimited) => "the backlog is gone, so the limit is lifted".into(),
            (State::Shedding, _) => "little is left to shed, so requests queue instead".into(),
            (_, State::Queueing) => format!(
                "latency has risen from {} to {}; queueing requests to see whether load is the cause",
                millis(no_load),
                millis(now)
            ),
            (_, State::Shedding) => format!(
                "the backends are saturated at about {:.0} requests/s; shedding above {:.0} in flight",
                self.throughput, self.limit
            ),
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
    Open(Watch),
    /// The limit is held below the backends' capacity, to measure their no-load latency.
    Dip(Dip),
    Steer(Steer),
}

#[derive(Clone, Copy, Debug)]
struct Dip {
    /// The reading before the last halving.
    previous: Option<f64>,
    /// The limit to go back to.
    resume: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Steer {
    recent: Flow,
    /// For how long next to nothing has queued.
    quiet: f64,
    /// Rounds in a row that were well above the tolerance.
    high: u32,
}

/// The backlog, in seconds, that is waited out.
fn patience(base: &Baseline, settings: &ConcurrencyLimit) -> f64 {
    let patience = settings.patience.get().as_secs_f64();
    // Thousands of busy connections to a near-free backend are a long queue, and a healthy one.
    let patience = if base.mean() < NEAR_FREE { 4.0 * patience } else { patience };
    patience.max(2.0 * base.low + 6.0 * base.spread)
}

/// The first dip's share of the concurrency that the backends were seen to serve.
const DIP_LOAD: f64 = 0.7;
/// Queueing, as multiples of the baseline's unit.
const HOLD_TOLERANCE: f64 = 1.0;
const SATURATED: f64 = 0.5;
const STUCK_ROUNDS: u32 = 4;
const LEAST_SHED: f64 = 0.05;
const LONGEST_WAIT: Duration = Duration::from_millis(50);
const IDLE: Duration = Duration::from_secs(5);
/// In seconds.
const NEAR_FREE: f64 = 0.005;
const QUIET: f64 = 0.5;
const SILENCE: f64 = 15.0;
const SLOWEST_MEMORY: f64 = 5.0;
const ARC_TURN: f64 = 60.0;

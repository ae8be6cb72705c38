//! Moving the limit once a trial has shown saturation.

use std::cmp::Ordering;
use std::mem;
use std::ops::Range;
use std::time::Duration;

use super::Treatment;
use super::baseline::Baseline;
use super::demand::Pressure;
use super::dip::{Dip, Progress};
use super::round::{Flow, Reading};
use crate::config::ConcurrencyLimit;
use crate::policy::decay;

/// Holds the queueing at the backends to what is tolerated. Times are in seconds, and queueing is
/// in multiples of the baseline's unit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Steer {
    pub limit: f64,
    /// Responses per second, recently.
    pub throughput: f64,
    pub is_shedding: bool,
    /// Critical requests alone are more than can be served, so waiting will not help them.
    sheds_critical: bool,
    /// The throughput that this balancer had at the trial: its fair part of shared backends.
    fair_throughput: f64,
    /// Critical arrivals as a share of the throughput.
    critical_load: f64,
    /// The queueing at the backends, as last read.
    excess: f64,
    dip: Option<Dip>,
    window: u128,
    /// How long ago a round last showed the no-load latency.
    since_no_load: f64,
    /// The limit and the latency at which the current run of cuts last showed an effect.
    anchor: Option<(f64, f64)>,
    rounds: u32,
    /// Rounds in a row with no queueing at the backends.
    clear_rounds: u32,
    /// Rounds that call for shedding, less those that do not, since the backlog grew long.
    overloaded_rounds: u32,
    /// The traffic since then.
    standing: Flow,
    recent: Flow,
    /// For how long the limit has had no backlog to mind.
    quiet: f64,
}

impl Steer {
    pub fn new(limit: f64, throughput: f64) -> Self {
        Self {
            limit,
            throughput,
            fair_throughput: throughput,
            excess: FAR,
            since_no_load: LATELY,
            ..Self::default()
        }
    }

    /// While shedding: the levels that fit are all served, the next one gets what is left, and
    /// those below it get nothing.
    pub fn treatments(&self, base: &Baseline, pressure: &Pressure) -> [Treatment; 4] {
        // Throughput shows only what was let in, so idle backends are offered more.
        let fits = self.throughput * if self.clear_rounds < 3 { 0.95 } else { 1.3 };
        let last = pressure.rates.iter().rposition(|&rate| rate > NEGLIGIBLE * self.throughput);
        let margin = pressure.levels_within(fits).min(last.unwrap_or(0));
        let lends = self.excess < SATURATED.end && self.dip.is_none_or(|dip| dip.may_lend());
        let unit = Duration::from_secs_f64(base.unit());
        std::array::from_fn(|level| {
            let wait = match level.cmp(&margin) {
                _ if level == 0 && !self.sheds_critical => CRITICAL_WAIT,
                Ordering::Less => 4 * unit,
                Ordering::Equal => (unit / 4).min(MARGINAL_WAIT),
                Ordering::Greater => Duration::ZERO,
            };
            Treatment {
                longest_wait: Some(wait),
                newest_first: level >= margin && wait != CRITICAL_WAIT,
                borrows: lends && level < margin,
            }
        })
    }

    pub fn is_dipping(&self) -> bool {
        self.dip.is_some()
    }

    /// `window` says which multiple of `no_load_window` the wall clock is in.
    pub fn step(
        &mut self,
        reading: &Reading,
        base: &mut Baseline,
        pressure: &Pressure,
        settings: &ConcurrencyLimit,
        window: u128,
    ) -> Course {
        if let Some(dip) = &mut self.dip {
            match dip.step(reading, base, self.since_no_load < LATELY) {
                Progress::Continue { limit } => self.limit = limit,
                Progress::Done { limit } => {
                    (self.limit, self.dip, self.anchor) = (limit, None, None)
                }
            }
            return Course::Hold;
        }
        let kept = decay(reading.flow.seconds, (20.0 * base.mean()).max(1.0));
        self.throughput = self.throughput * kept + reading.flow.throughput() * (1.0 - kept);
        self.fair_throughput += (self.throughput - self.fair_throughput)
            * (1.0 - decay(reading.flow.seconds, FAIR_MEMORY));
        self.critical_load = pressure.critical_rate() / self.throughput;
        let excess_before = mem::replace(&mut self.excess, base.excess(reading.low));
        self.choose_shedding(reading.flow, base, pressure, base.patience(settings));

        let tolerance = self.tolerance(reading.flow, base, pressure, settings);
        let far_rounds =
            [self.excess, excess_before].iter().take_while(|&&it| it >= tolerance + FAR).count();
        if far_rounds == 0 {
            self.anchor = None;
            base.learn_under_limit(reading, excess_before < tolerance + FAR);
        } else if let Some(limit) = self.futile_since(reading, settings.min.get().into()) {
            base.rebase(reading);
            self.limit = limit;
            return if self.is_shedding { Course::Hold } else { Course::Release };
        }
        self.since_no_load =
            if self.excess < NO_LOAD { 0.0 } else { self.since_no_load + reading.flow.seconds };
        self.clear_rounds = if self.excess < tolerance / 3.0 { self.clear_rounds + 1 } else { 0 };
        if pressure.queued > 0.0 || reading.flow.shed > 0.0 || self.excess > tolerance {
            self.follow_gradient(base, tolerance, far_rounds);
        }
        // Critical requests keep their room, so other balancers must make way.
        if self.excess < SQUEEZED_TOLERANCE + 1.0 {
            let rate = (1.2 * pressure.critical_rate()).min(0.8 * self.fair_throughput);
            self.limit = self.limit.max(
                rate * (base.mean() + self.excess.max(0.0) * base.unit())
                    .min((1.0 + FAR) * base.mean()),
            );
        }

        if mem::replace(&mut self.window, window) != window
            && self.is_shedding
            && self.excess < SATURATED.end
        {
            let dip = self.dip.insert(Dip::new(self.limit));
            self.limit = dip.limit();
        }
        if self.quiet < QUIET { Course::Hold } else { Course::Lift }
    }

    /// By Little's law, the gradient would take the queueing straight to what is tolerated. Near
    /// the target a round is mostly noise, so only a part of it is applied.
    fn follow_gradient(&mut self, base: &Baseline, tolerance: f64, far_rounds: usize) {
        let service = if self.excess > tolerance { base.generous_mean() } else { base.mean() };
        let gradient =
            (service + tolerance * base.unit()) / (service + self.excess.max(0.0) * base.unit());
        self.rounds += 1;
        let early = 3.0 / f64::from(self.rounds + 3);
        let eagerness =
            if self.is_shedding { self.clear_rounds / 3 } else { 2 * self.clear_rounds };
        let while_clear = GAIN * f64::from(eagerness + 1);
        let gain = early.max(while_clear).max([0.0, 0.4, 0.8][far_rounds]).min(1.0);
        self.limit *= gradient.powf(gain).clamp(DEEPEST_CUT, LARGEST_GROWTH);
    }

    /// Shedding begins when the backends are busy at nearly their no-load latency, and the backlog
    /// is long and still not clearing. It ends when little is shed.
    fn choose_shedding(&mut self, flow: Flow, base: &Baseline, pressure: &Pressure, patience: f64) {
        let is_hopeless = pressure.critical_queued / self.throughput > HOPELESS * patience;
        self.sheds_critical = self.critical_load > 1.0
            && self.clear_rounds == 0
            && (self.sheds_critical || is_hopeless);
        if self.is_shedding {
            self.recent.add(flow);
            if self.recent.seconds > (10.0 * base.mean()).max(1.0) {
                let recent = mem::take(&mut self.recent);
                self.is_shedding = recent.shed_share() > LEAST_SHED
                    && recent.arrival_rate() > 0.9 * self.throughput.max(self.fair_throughput);
            }
            return;
        }
        let is_quiet = pressure.queued < self.limit / 4.0 || !base.minds(flow);
        self.quiet = if is_quiet { self.quiet + flow.seconds } else { 0.0 };
        let is_flooded = pressure.rate() > FLOOD * self.throughput.max(self.fair_throughput);
        // With a few costly requests, the workers can be full while the quartile shows nothing.
        let has_room = self.limit > self.throughput * base.mean();
        // But a flood that is only the usual traffic was made by the limit.
        let is_unusual = pressure.rate() > FLOOD * base.throughput;
        let is_saturated = SATURATED.contains(&self.excess)
            || (is_flooded && is_unusual && has_room && self.excess < SATURATED.end);
        let is_long = pressure.queued / self.throughput > patience;
        self.standing.add(flow);
        // In a short round, one response more than there were arrivals looks like clearing.
        let stands = [flow, self.standing].iter().any(|it| it.arrived >= STANDS * it.finished);
        let is_overloaded = is_saturated
            && base.minds(flow)
            && self.throughput.max(flow.throughput()) > KEPT * self.fair_throughput
            && (is_flooded || stands)
            && is_long;
        if is_overloaded {
            self.overloaded_rounds += 1;
        } else if !is_flooded {
            self.overloaded_rounds =
                if is_long { self.overloaded_rounds.saturating_sub(1) } else { 0 };
        }
        if self.overloaded_rounds >= if is_flooded { ROUNDS_IF_FLOODED } else { ROUNDS_IF_MILD } {
            (self.is_shedding, self.overloaded_rounds) = (true, 0);
        }
        if self.is_shedding || !is_long {
            self.standing = Flow::default();
        }
    }

    fn tolerance(
        &self,
        flow: Flow,
        base: &Baseline,
        pressure: &Pressure,
        settings: &ConcurrencyLimit,
    ) -> f64 {
        // Shards with a slot or two each queue unevenly, and the quartile understates their tail.
        let evenness = (THINNEST + self.limit / pressure.busy_shards / 10.0).min(1.0);
        // Balancers that share backends see one latency, so the one that hurts more must bear more.
        let critical_backlog = pressure.critical_queued / self.throughput;
        let squeeze = ((self.critical_load - 0.7) / 0.3).max(critical_backlog).clamp(0.0, 1.0);
        let tolerance = settings.tolerance.get() * evenness
            + 0.1 * flow.shed_share()
            + SQUEEZED_TOLERANCE * squeeze;
        let tolerance =
            if self.is_shedding { tolerance } else { tolerance.max(QUEUEING_TOLERANCE) };
        tolerance * (base.generous_mean() / base.unit()).max(1.0)
    }

    /// The limit from which cuts have not brought latency down, if they have gone far enough to tell.
    fn futile_since(&mut self, reading: &Reading, least: f64) -> Option<f64> {
        match self.anchor {
            Some((limit, low)) if reading.low > FOLLOWED * low => {
                let is_futile = self.limit <= (limit * FUTILE_CUT).max(least);
                self.anchor.take_if(|_| is_futile).map(|(limit, _)| limit)
            }
            _ => {
                self.anchor = Some((self.limit, reading.low));
                None
            }
        }
    }
}

pub enum Course {
    Hold,
    /// The backends have got slower, and saturation has to be shown again.
    Release,
    Lift,
}

const CRITICAL_WAIT: Duration = Duration::from_secs(10);
const MARGINAL_WAIT: Duration = Duration::from_millis(50);
/// A share of the throughput.
const NEGLIGIBLE: f64 = 0.01;
const QUEUEING_TOLERANCE: f64 = 0.4;
const SQUEEZED_TOLERANCE: f64 = 0.5;
const NO_LOAD: f64 = 0.08;
const SATURATED: Range<f64> = 0.15..3.0;
/// Above the tolerance.
const FAR: f64 = 0.6;
const GAIN: f64 = 0.2;
/// Factors on the limit.
const DEEPEST_CUT: f64 = 0.3;
const LARGEST_GROWTH: f64 = 2.0;
const FUTILE_CUT: f64 = 0.4;
/// Latency has followed a cut if it fell to this share.
const FOLLOWED: f64 = 0.8;
/// A multiple of the patience.
const HOPELESS: f64 = 6.0;
/// Arrivals over throughput.
const FLOOD: f64 = 1.5;
const STANDS: f64 = 0.95;
const ROUNDS_IF_FLOODED: u32 = 2;
const ROUNDS_IF_MILD: u32 = 5;
/// With less than this share of the trial's throughput, the limit itself is the bottleneck.
const KEPT: f64 = 0.6;
/// The share of the tolerance that is left when the limit is spread thinnest.
const THINNEST: f64 = 0.35;
const LEAST_SHED: f64 = 0.05;
const FAIR_MEMORY: f64 = 30.0;
const LATELY: f64 = 3.0;
const QUIET: f64 = 0.5;

//! The experiment that tells "saturated" from "slow": does throughput survive a third of the
//! concurrency? What exceeds that waits meanwhile, and nothing is refused.

use super::baseline::Baseline;
use super::round::{Flow, Reading, Round};
use crate::time::Time;

#[derive(Clone, Copy, Debug)]
pub struct Trial {
    pub limit: f64,
    /// The traffic while there was more in flight than the limit.
    before: Flow,
    stage: Stage,
}

impl Trial {
    pub fn new(in_flight: f64, before: Flow, base: &Baseline) -> Self {
        let known_to_fit = base.throughput * base.generous_mean();
        Self {
            limit: (in_flight / CUT).max(known_to_fit.min(in_flight / 2.0)),
            before,
            stage: Stage::Draining,
        }
    }

    /// A finding ends the round.
    pub fn judge(&mut self, round: &mut Round, base: &Baseline, now: Time) -> Option<Finding> {
        let flow = round.flow(now);
        // The backlog outlasts the clients, so throughput cannot be seen yet.
        if round.sent() >= 2.0 * self.limit && flow.lost > 4.0 * flow.finished {
            (self.limit, self.stage) = (self.limit / CUT, Stage::Draining);
            return Some(Finding::Undecided);
        }
        match self.stage {
            Stage::Draining => {
                if round.sent() >= self.limit / 4.0 {
                    if flow.lost < flow.finished / 4.0 {
                        self.before.add(flow);
                    }
                    self.stage = Stage::Counting { from: flow };
                }
                None
            }
            Stage::Counting { from } => {
                let goal = (1.5 * self.limit).max(FEWEST_RESPONSES);
                if (flow.seconds - from.seconds) * KEPT * self.throughput() > goal {
                    self.stage = Stage::Doubting { first: None };
                } else if flow.finished - from.finished >= goal {
                    return Some(Finding::Saturated);
                }
                None
            }

            Stage::Doubting { first } => {
                let reading = round.read(0.0, now)?;
                self.stage = Stage::Doubting { first: Some(reading.low) };
                Some(match first {
                    _ if base.excess(reading.low) < NEAR_NO_LOAD => Finding::Saturated,
                    None => Finding::Undecided,
                    Some(first) if reading.low < FALLEN * first => Finding::Saturated,
                    Some(_) if flow.throughput() > KEPT * self.throughput() => Finding::Saturated,
                    Some(_) => Finding::Slow(reading),
                })
            }
        }
    }

    /// The limit to steer from: what should carry the throughput, within a further cut.
    pub fn next_limit(&self, base: &Baseline) -> f64 {
        let enough =
            self.throughput().max(base.throughput) * (base.generous_mean() + 0.7 * base.unit());
        enough.max(self.limit / CUT).min(self.limit * 1.5)
    }

    pub fn throughput(&self) -> f64 {
        self.before.throughput()
    }
}

pub enum Finding {
    Saturated,
    /// Throughput fell with the concurrency and latency did not, so the load is not the cause.
    Slow(Reading),
    Undecided,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    /// More is in flight than the limit.
    Draining,
    Counting {
        from: Flow,
    },
    /// Throughput fell. Other balancers may have taken it: if they are cutting too, latency falls.
    Doubting {
        first: Option<f64>,
    },
}

/// Lets out the backlog that a trial built up, fast but not at once, in case it was wrong.
#[derive(Clone, Copy, Debug)]
pub struct Release {
    pub limit: f64,
    /// The latency at which the load was cleared of blame.
    pub low: f64,
}

impl Release {
    pub fn new(reading: &Reading) -> Self {
        // Slow responses are still out, so the mean alone would come out short.
        let latency = reading.mean.max(reading.low);
        Self { limit: HEADROOM * reading.flow.arrival_rate() * latency, low: reading.low }
    }

    /// Another trial, if latency has risen with the load.
    pub fn step(&mut self, reading: &Reading, base: &Baseline) -> Option<Trial> {
        if reading.low > RISEN * self.low {
            return Some(Trial::new(self.limit, reading.flow, base));
        }
        self.limit *= GROWTH;
        None
    }
}

const CUT: f64 = 3.0;
/// The share of throughput that must survive.
const KEPT: f64 = 0.65;
const FEWEST_RESPONSES: f64 = 32.0;
/// A multiple of the baseline's unit.
const NEAR_NO_LOAD: f64 = 3.0;
const FALLEN: f64 = 0.8;
const RISEN: f64 = 2.0;
const HEADROOM: f64 = 1.5;
const GROWTH: f64 = 2.0;

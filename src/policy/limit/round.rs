//! One measurement: enough responses, over enough time, to act on.

use super::Summary;
use crate::policy::samples::quantile;
use crate::time::Time;

#[derive(Debug, Default)]
pub struct Round {
    pub number: u32,
    started: Time,
    /// Under a limit, only the requests sent during the round are measured.
    limited: bool,
    latencies: Vec<f64>,
    sent: f64,
    measured: f64,
    flow: Flow,
}

impl Round {
    /// Starts the next round. Without a limit they share a number, so no shard need be told.
    pub fn restart(&mut self, limited: bool, now: Time) {
        let mut latencies = std::mem::take(&mut self.latencies);
        latencies.clear();
        let number = self.number.wrapping_add(u32::from(limited));
        *self = Self { number, started: now, limited, latencies, ..Self::default() };
    }

    pub fn absorb(&mut self, summary: &Summary) {
        self.flow.arrived += f64::from(summary.arrivals.iter().sum::<u32>());
        self.flow.finished += f64::from(summary.finished);
        self.flow.shed += f64::from(summary.shed);
        if self.limited && summary.round != self.number {
            return;
        }
        self.sent += f64::from(summary.sent);
        self.measured += f64::from(summary.latencies.seen());
        if self.latencies.len() < MOST_SAMPLES {
            self.latencies.extend(summary.latencies.seconds());
        }
    }

    pub fn seconds(&self, now: Time) -> f64 {
        (now - self.started).as_secs_f64()
    }

    /// The result, once there is enough to go on.
    pub fn read(&mut self, limit: f64, now: Time) -> Option<Reading> {
        let seconds = self.seconds(now);
        let enough = if seconds < LONG { ENOUGH } else { ENOUGH_IF_LONG };
        let unanswered = if self.limited { (self.sent - self.measured).max(0.0) } else { 0.0 };
        if seconds < SHORTEST || self.measured < enough.max(unanswered.min(limit) / 2.0) {
            return None;
        }
        // Fast responses come back first. Those still out are slower than the quartile.
        let share = (0.25 * (1.0 + unanswered.min(limit) / self.measured)).min(0.5);
        Some(Reading {
            low: quantile(&mut self.latencies, share),
            median: quantile(&mut self.latencies, 0.5),
            mean: self.latencies.iter().sum::<f64>() / self.latencies.len() as f64,
            samples: self.latencies.len() as f64,
            flow: Flow { seconds, ..self.flow },
        })
    }
}

/// Times are in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// The lower quartile. A queue delays the fast requests too, while a change of mix does not.
    pub low: f64,
    pub median: f64,
    pub mean: f64,
    pub samples: f64,
    pub flow: Flow,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Flow {
    pub arrived: f64,
    pub finished: f64,
    pub shed: f64,
    pub seconds: f64,
}

impl Flow {
    pub fn add(&mut self, other: Self) {
        self.arrived += other.arrived;
        self.finished += other.finished;
        self.shed += other.shed;
        self.seconds += other.seconds;
    }

    pub fn throughput(&self) -> f64 {
        self.finished / self.seconds
    }

    pub fn shed_share(&self) -> f64 {
        (self.shed / self.arrived.max(1.0)).min(1.0)
    }
}

const SHORTEST: f64 = 0.075;
const ENOUGH: f64 = 32.0;
const LONG: f64 = 0.5;
const ENOUGH_IF_LONG: f64 = 12.0;
const MOST_SAMPLES: usize = 2048;

//! What the backends are like without a queue.

use super::round::{Flow, Reading};
use crate::config::ConcurrencyLimit;

/// Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Baseline {
    /// The lower quartile of latency.
    pub low: f64,
    doubt: f64,
    /// How far the mean lies above that quartile: much, where a few requests cost the most.
    pub spread: f64,
    pub throughput: f64,
    limited_spread: f64,
    limited_samples: f64,
    samples: f64,
}

impl Baseline {
    pub fn new(reading: &Reading) -> Self {
        Self {
            low: reading.low,
            doubt: reading.doubt,
            spread: (reading.mean - reading.low).max(0.0),
            throughput: reading.flow.throughput(),
            limited_spread: 0.0,
            limited_samples: 0.0,
            samples: reading.samples,
        }
    }

    /// Follows a reading taken without a limit, if it shows no queue.
    pub fn follow(&mut self, reading: &Reading) {
        if self.excess(reading.low) > CALM {
            return;
        }
        self.samples = (self.samples + reading.samples).min(MEMORY.max(8.0 * reading.samples));
        let (weight, seen) = (reading.samples / self.samples, Self::new(reading));
        self.low += (seen.low - self.low) * weight;
        self.doubt += (seen.doubt - self.doubt) * weight;
        self.spread += (seen.spread - self.spread) * weight;
        self.throughput += (seen.throughput - self.throughput) * weight;
    }

    /// Takes in a reading with little queueing, taken under a limit. If the round before was so
    /// too, it shows the costly requests of a mix that was not seen while it was calm.
    pub fn learn_under_limit(&mut self, reading: &Reading, is_steady: bool) {
        self.low += (reading.low - self.low).min(0.0) / 4.0;
        self.doubt += (reading.doubt - self.doubt) / 4.0;
        if !is_steady {
            return;
        }
        // Half of the spread is put down to uneven queues.
        let flow = reading.flow;
        let spread = (flow.total_latency / flow.finished.max(1.0) - reading.low) / 2.0;
        self.limited_spread +=
            (spread - self.limited_spread) * flow.finished / (flow.finished + MEMORY / 2.0);
        self.limited_samples += flow.finished;
        let is_better_known = self.samples < FEW && self.limited_samples > FEW;
        if is_better_known || self.limited_spread > 2.0 * self.unit() {
            self.spread = self.limited_spread;
        }
    }

    /// Latency has changed for reasons other than load.
    pub fn rebase(&mut self, reading: &Reading) {
        (self.low, self.doubt) = (reading.low, reading.doubt);
        self.spread = self.spread.max(reading.mean - reading.low);
    }

    /// Thousands of busy connections to such a backend are a long queue, and a healthy one.
    pub fn is_near_free(&self) -> bool {
        self.low - self.doubt < NEAR_FREE
    }

    /// Whether a backlog with this traffic calls for action. Clients that wait for each answer
    /// cannot make one grow, and at a near-free backend theirs is harmless however long.
    pub fn minds(&self, flow: Flow) -> bool {
        !self.is_near_free() || flow.arrived > GROWING * flow.finished
    }

    /// The backlog, in seconds, that is waited out.
    pub fn patience(&self, settings: &ConcurrencyLimit) -> f64 {
        let patience = settings.patience.get().as_secs_f64();
        let patience = if self.is_near_free() { 4.0 * patience } else { patience };
        patience.max(2.0 * self.low + 12.0 * self.spread)
    }

    pub fn mean(&self) -> f64 {
        self.low + self.spread
    }

    /// The mean with a margin. Where a few requests cost the most, both it and the throughput are
    /// known only roughly, and it takes a longer queue to keep every worker busy.
    pub fn generous_mean(&self) -> f64 {
        self.low + 3.0 * self.spread
    }

    /// The queueing that a quartile of `low` shows, as a multiple of [`Self::unit`].
    pub fn excess(&self, low: f64) -> f64 {
        (low - self.low) / self.unit()
    }

    /// The delay that counts as doubling the latency. Below the floor, scheduling noise would.
    pub fn unit(&self) -> f64 {
        self.mean().max(SMALLEST_UNIT)
    }
}

const CALM: f64 = 0.3;
/// Arrivals over responses.
const GROWING: f64 = 1.05;
const NEAR_FREE: f64 = 0.005;
const SMALLEST_UNIT: f64 = 0.010;
/// In samples.
const FEW: f64 = 100.0;
const MEMORY: f64 = 1000.0;

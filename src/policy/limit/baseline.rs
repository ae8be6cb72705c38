//! What the backends are like without a queue.

use super::round::Reading;

/// Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Baseline {
    /// The lower quartile of latency.
    pub low: f64,
    /// How far the mean lies above that quartile: much, where a few requests cost the most.
    pub spread: f64,
    pub throughput: f64,
    samples: f64,
}

impl Baseline {
    pub fn new(reading: &Reading) -> Self {
        Self {
            low: reading.low,
            spread: (reading.mean - reading.low).max(0.0),
            throughput: reading.flow.throughput(),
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
        self.spread += (seen.spread - self.spread) * weight;
        self.throughput += (seen.throughput - self.throughput) * weight;
    }

    pub fn mean(&self) -> f64 {
        self.low + self.spread
    }

    /// The queueing that a quartile of `low` shows, as a multiple of [`Self::unit`].
    pub fn excess(&self, low: f64) -> f64 {
        (low - self.low) / self.unit()
    }

    /// The delay that counts as doubling the latency. Below the floor, scheduling noise would.
    pub fn unit(&self) -> f64 {
        self.low.max(self.mean() / 2.0).max(SMALLEST_UNIT)
    }
}

const CALM: f64 = 0.3;
const SMALLEST_UNIT: f64 = 0.010;
/// In samples.
const MEMORY: f64 = 1000.0;

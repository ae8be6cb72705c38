//! The precise latency histogram: microseconds, to three significant digits.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::Buckets;

#[derive(Clone, Debug)]
pub struct Latency(Histogram<u64>);

impl Latency {
    #[inline]
    pub fn record(&mut self, micros: u64) {
        self.0.saturating_record(micros);
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    pub fn percentiles(&self) -> Percentiles {
        let at = |quantile| self.0.value_at_quantile(quantile);
        Percentiles { p50: at(0.5), p90: at(0.9), p99: at(0.99), p999: at(0.999), max: at(1.0) }
    }

    /// Each recorded value, in microseconds and rising, with how often it was seen.
    pub fn samples(&self) -> Vec<(u64, u64)> {
        self.0.iter_recorded().map(|at| (at.value_iterated_to(), at.count_at_value())).collect()
    }

    pub fn add(&mut self, samples: &[(u64, u64)]) {
        for &(micros, times) in samples {
            self.0.saturating_record_n(micros, times);
        }
    }

    pub fn buckets(&self) -> Buckets {
        let mut buckets = Buckets::default();
        for (micros, times) in self.samples() {
            buckets.record(micros, times);
        }
        buckets
    }

    pub fn hdr(&self) -> &Histogram<u64> {
        &self.0
    }

    pub(super) fn take(&mut self) -> Vec<(u64, u64)> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let samples = self.samples();
        self.0.reset();
        samples
    }
}

impl Default for Latency {
    fn default() -> Self {
        Self(Histogram::new_with_max(LONGEST_US, 3).expect("the bounds are constant and valid"))
    }
}

/// In microseconds; all zero when nothing was recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Percentiles {
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p999: u64,
    pub max: u64,
}

/// An hour. Anything longer is recorded as about this.
const LONGEST_US: u64 = 3_600_000_000;

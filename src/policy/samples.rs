//! Latencies as they travel from a shard to a controller.

use std::time::Duration;

/// The last few latencies of a tick. A busy shard's tick needs no more than these to be known.
#[derive(Clone, Debug, Default)]
pub struct Samples {
    micros: [u32; KEPT],
    seen: u32,
}

impl Samples {
    #[inline]
    pub fn record(&mut self, latency: Duration) {
        self.micros[self.seen as usize % KEPT] = latency.as_micros().try_into().unwrap_or(u32::MAX);
        self.seen += 1;
    }

    /// How many were recorded, kept or not.
    pub fn seen(&self) -> u32 {
        self.seen
    }

    pub fn seconds(&self) -> impl Iterator<Item = f64> {
        self.micros.iter().take(self.seen as usize).map(|&micros| f64::from(micros) / 1e6)
    }
}

/// The value that `share` of `values` lie below, or 0 if there are none. Reorders them.
pub fn quantile(values: &mut [f64], share: f64) -> f64 {
    let Some(last) = values.len().checked_sub(1) else { return 0.0 };
    *values.select_nth_unstable_by((share * last as f64).round() as usize, f64::total_cmp).1
}

const KEPT: usize = 32;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_latest_and_counts_all() {
        let mut samples = Samples::default();
        (1..=100).for_each(|seconds| samples.record(Duration::from_secs(seconds)));
        let mut kept: Vec<_> = samples.seconds().collect();
        assert_eq!(samples.seen(), 100);
        assert_eq!((quantile(&mut kept, 0.0), quantile(&mut kept, 1.0)), (69.0, 100.0));
    }
}

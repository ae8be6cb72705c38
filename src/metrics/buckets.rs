//! A latency histogram coarse enough to keep, and to export, for every route.

use std::ops::AddAssign;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Buckets {
    /// One for each of [`Buckets::BOUNDS_US`], and one for anything slower. Not cumulative.
    pub counts: [u64; Self::BOUNDS_US.len() + 1],
    pub sum_us: u64,
}

impl Buckets {
    /// Inclusive upper bounds.
    pub const BOUNDS_US: [u64; 18] = [
        100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
        1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000, 60_000_000,
    ];

    #[inline]
    pub fn record(&mut self, micros: u64, times: u64) {
        let bucket = Self::BOUNDS_US.iter().take_while(|&&bound| bound < micros).count();
        self.counts[bucket] += times;
        self.sum_us = self.sum_us.saturating_add(micros.saturating_mul(times));
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }
}

impl AddAssign<&Self> for Buckets {
    fn add_assign(&mut self, other: &Self) {
        for (sum, more) in self.counts.iter_mut().zip(other.counts) {
            *sum += more;
        }
        self.sum_us = self.sum_us.saturating_add(other.sum_us);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_are_inclusive_and_the_last_bucket_takes_the_rest() {
        let mut buckets = Buckets::default();
        for micros in [0, 100, 101, 60_000_000, 60_000_001] {
            buckets.record(micros, 1);
        }
        assert_eq!(buckets.counts[..2], [2, 1]);
        assert_eq!(buckets.counts[17..], [1, 1]);
        assert_eq!((buckets.count(), buckets.sum_us), (5, 120_000_202));
    }
}

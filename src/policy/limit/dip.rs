//! Measuring the no-load latency again while shedding, by holding the limit below capacity.

use super::baseline::Baseline;
use super::round::Reading;

#[derive(Clone, Copy, Debug)]
pub struct Dip {
    /// The limit to go back to.
    resume: f64,
    step: usize,
    lowest: f64,
}

impl Dip {
    pub fn new(resume: f64) -> Self {
        Self { resume, step: 0, lowest: f64::INFINITY }
    }

    pub fn limit(&self) -> f64 {
        self.resume * DEPTHS[self.step]
    }

    /// Only the last step holds critical requests back as well.
    pub fn may_lend(&self) -> bool {
        self.step + 1 < DEPTHS.len()
    }

    /// If the baseline was seen lately, the dip is only for the sake of other balancers.
    pub fn step(&mut self, reading: &Reading, base: &mut Baseline, was_seen: bool) -> Progress {
        let (excess, mean_before) = (base.excess(reading.low), base.mean());
        self.lowest = self.lowest.min(reading.low);
        let is_last = self.step + 1 == DEPTHS.len();
        if excess < -NEAR {
            // It was too high, and may be still: start again from the new one.
            base.low = reading.low;
            *self = Self::new(self.resume * base.mean() / mean_before);
            return Progress::Continue { limit: self.limit() };
        } else if excess <= NEAR * (self.step + 1).min(2) as f64 {
            base.low += (reading.low - base.low) / 4.0;
        } else if is_last {
            base.low = self.lowest;
        } else if !was_seen {
            self.step += 1;
            return Progress::Continue { limit: self.limit() };
        }
        Progress::Done { limit: self.resume * (base.mean() / mean_before).min(2.0) }
    }
}

pub enum Progress {
    Continue { limit: f64 },
    Done { limit: f64 },
}

const DEPTHS: [f64; 3] = [0.5, 0.4, 0.4];
/// A multiple of the baseline's unit.
const NEAR: f64 = 0.15;

//! Loads to try a policy on when there is no trace at hand.

use std::f64::consts::TAU;

use rand::{Rng, RngExt};

use crate::autoscale::trace::Trace;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Shape {
    /// Doubles, and falls back half an hour later
    Step,
    /// Doubles, then trebles before the first order has arrived
    Surges,
    /// Trebles for one minute, and later for ten
    Spike,
    /// Climbs to four times the load in an hour, and returns
    Ramp,
    /// A day, with a peak in the afternoon
    Day,
    /// Seven such days, of which the last two are quiet
    Week,
}

impl Shape {
    /// One sample a second from `base`, each off by up to `noise` as a share.
    pub fn trace(self, base: f64, noise: f64, rng: &mut impl Rng) -> Trace {
        let mut jitter = || 1.0 + noise * rng.random_range(-1.0..1.0);
        Trace::each_second((0..self.seconds()).map(|second| base * self.factor(second) * jitter()))
    }

    fn seconds(self) -> u32 {
        match self {
            Self::Step | Self::Surges | Self::Spike => HOUR,
            Self::Ramp => 3 * HOUR,
            Self::Day => DAY,
            Self::Week => 7 * DAY,
        }
    }

    fn factor(self, second: u32) -> f64 {
        match (self, second) {
            (Self::Step, 300..2100) | (Self::Surges, 300..450) => 2.0,
            (Self::Surges, 450..2400) | (Self::Spike, 300..360 | 1800..2400) => 3.0,
            (Self::Step | Self::Surges | Self::Spike, _) => 1.0,
            (Self::Ramp, _) => {
                let from_middle = f64::from(second.abs_diff(self.seconds() / 2)) / f64::from(HOUR);
                (4.75 - 3.0 * from_middle).clamp(1.0, 4.0)
            }
            (Self::Day | Self::Week, _) => {
                let phase = (f64::from(second) / f64::from(DAY) - 14.0 / 24.0) * TAU;
                let height = if second < 5 * DAY { 4.0 } else { 1.5 };
                1.0 + height * ((1.0 + phase.cos()) / 2.0).powi(3)
            }
        }
    }
}

const HOUR: u32 = 3600;
const DAY: u32 = 24 * HOUR;

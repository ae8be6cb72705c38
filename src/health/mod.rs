//! Which backends may get traffic: by their checks, and by what live traffic shows.

mod check;
mod ejection;
mod lag;
mod outlier;
pub mod panic;
mod samples;

use std::time::Duration;

pub use check::{CheckState, Fault, Finding, Phase};
pub use ejection::Ejection;
pub use lag::{AVOIDED, Lag, Pace};
pub use outlier::{Norm, Offence, Record, Totals};
pub use samples::{Samples, Tally};

use crate::time::Time;

/// The part of its weight that a backend has, whose slow start ends at `warm_at`.
pub fn warmth(warm_at: Time, slow_start: Duration, now: Time) -> f32 {
    if now >= warm_at || slow_start.is_zero() {
        return 1.0;
    }
    (1.0 - (warm_at - now).div_duration_f32(slow_start)).max(COLDEST)
}

const COLDEST: f32 = 0.1;

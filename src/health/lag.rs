//! Noticing within a few requests that a backend has turned slow.
//!
//! Averages need seconds to move, and an answer that never comes does not move them at all. So
//! requests count from the moment they are overdue, and a run of them that would be unlikely
//! among the other backends makes P2C avoid this one. Single trial requests, ever further
//! apart, then find out when it is well again.

use std::time::Duration;

use super::{Samples, Tally};
use crate::time::Time;

/// What is usual in a cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    /// A request unanswered for longer is overdue.
    pub late_after: Duration,
    /// How many overdue requests in a row are more than chance.
    pub patience: u32,
}

impl Pace {
    pub const UNKNOWN: Self = Self { late_after: Duration::MAX, patience: u32::MAX };

    pub fn of(set: &Samples) -> Self {
        let window = if set.recent.timed >= PLENTY { set.recent } else { set.long };
        if window.timed < ENOUGH {
            return Self::UNKNOWN;
        }
        let usual = window.mean_log().exp();
        let deviation = (window.scatter() / window.timed).sqrt();
        let late = (usual * (2.0 * deviation).exp().max(SLOWER)).max(usual + LEAST_GAP);
        Self { late_after: Duration::from_secs_f64(late.min(LONGEST)), patience: patience(set) }
    }

    #[inline]
    pub fn is_known(self) -> bool {
        self.late_after != Duration::MAX
    }

    /// Whether shards need to be told.
    pub fn differs_from(self, told: Self) -> bool {
        let ratio = self.late_after.div_duration_f32(told.late_after);
        self.patience != told.patience || !(0.9..=1.1).contains(&ratio)
    }
}

/// One backend's run of overdue requests, over all shards.
#[derive(Debug, Default)]
pub struct Lag {
    run: u32,
    run_began: Time,
    prompt_sent: Time,
    /// Present while it is avoided.
    trials: Option<Trials>,
}

impl Lag {
    pub fn observe(&mut self, tally: &Tally) {
        self.prompt_sent = self.prompt_sent.max(tally.prompt_sent);
        if self.prompt_sent >= self.run_began {
            self.run = 0;
        }
        if tally.overdue > 0 && tally.overdue_sent > self.prompt_sent {
            if self.run == 0 {
                self.run_began = tally.overdue_sent;
            }
            self.run = self.run.saturating_add(tally.overdue);
        }
    }

    pub fn judge(&mut self, others: &Samples, now: Time) {
        if self.run < patience(others) {
            self.trials = None;
        } else if self.trials.is_none() {
            self.trials = Some(Trials { next: now + FIRST_PAUSE, failed: 0, open: None });
        }
    }

    pub fn is_quiet(&self) -> bool {
        self.run == 0 && self.trials.is_none()
    }

    pub fn is_avoided(&self) -> bool {
        self.trials.is_some()
    }

    /// It has failed two trials, so this is no passing stall.
    pub fn is_confirmed(&self) -> bool {
        self.trials.as_ref().is_some_and(|trials| trials.failed >= 2)
    }

    /// Whether a shard should now be asked to send it one request.
    pub fn take_trial(&mut self, pace: Pace, now: Time) -> bool {
        let Some(trials) = &mut self.trials else { return false };
        if let Some((began, _)) = trials.open.take_if(|&mut (_, run)| self.run > run) {
            trials.failed = trials.failed.saturating_add(1);
            let pause = FIRST_PAUSE.saturating_mul(PAUSE_GROWTH.saturating_pow(trials.failed));
            trials.next = began + pause.min(LONGEST_PAUSE);
        }
        if now < trials.next {
            return false;
        }
        // If nothing comes of it by then, that shard has had no traffic, and another is asked.
        trials.next = now + FIRST_PAUSE + pace.late_after.min(LONGEST_PAUSE);
        trials.open = Some((now, self.run));
        true
    }
}

#[derive(Debug)]
struct Trials {
    next: Time,
    failed: u32,
    /// When the latest was asked for, and how long the run was then.
    open: Option<(Time, u32)>,
}

/// Where late answers are common, as under overload, no run of them singles a backend out.
fn patience(samples: &Samples) -> u32 {
    let slow_share = samples.quick.slow_share().max(samples.recent.slow_share());
    if slow_share > COMMON {
        return u32::MAX;
    }
    (UNLIKELY.log(slow_share.max(0.01)).ceil() as u32).max(2)
}

/// The penalty of a backend that should be used only when the others are far busier.
pub const AVOIDED: f32 = 16.0;

const ENOUGH: f64 = 8.0;
const PLENTY: f64 = 32.0;
const SLOWER: f64 = 3.0;
/// In seconds. Less than this is scheduling noise.
const LEAST_GAP: f64 = 0.010;
const LONGEST: f64 = 3600.0;
const UNLIKELY: f64 = 4e-4;
const COMMON: f64 = 0.25;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const PAUSE_GROWTH: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

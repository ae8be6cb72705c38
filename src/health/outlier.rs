//! Comparing one backend's live traffic with the others'.
//!
//! Every rule is relative, so trouble that all backends share singles out none.

use std::fmt;
use std::time::Duration;

use super::samples::Window;
use super::{AVOIDED, Lag, Samples, Tally};
use crate::time::Time;

/// What live traffic has shown of one backend.
#[derive(Debug, Default)]
pub struct Record {
    pub samples: Samples,
    pub lag: Lag,
    failures_in_a_row: u32,
    /// The set's totals when that run began.
    run_began: Totals,
    /// Successes since its latency was last weighed.
    batch: Window,
    weighed_at: Time,
    slow_batches: u32,
}

impl Record {
    /// `set` has yet to include `tally`.
    pub fn add(&mut self, tally: &Tally, set: Totals) {
        self.samples.add(tally);
        self.lag.observe(tally);
        self.batch += Window::from(tally);
        let earlier = if tally.successes > 0 { 0 } else { self.failures_in_a_row };
        self.failures_in_a_row = earlier.saturating_add(tally.last_failures);
        if earlier == 0 {
            self.run_began = set
                .with(tally.outcomes() - tally.last_failures, tally.errors() - tally.last_failures);
        }
    }

    pub fn is_failing(&self) -> bool {
        self.failures_in_a_row > 0
    }

    /// What multiplies its P2C score. A failure adds no latency, so failing fast attracts nothing.
    pub fn penalty(&self, norm: &Norm) -> f32 {
        // Imaginary ordinary outcomes let an avoided backend drift back, and be tried again.
        let recent = self.samples.recent;
        let excess = (recent.logs - recent.timed * norm.log_latency) / (recent.timed + PRIOR);
        let slowness = norm.has_latency().then(|| excess.exp() / TOLERATED_SLOWNESS);
        let slowness = slowness.unwrap_or(1.0).max(1.0);
        let success = (recent.successes + PRIOR * norm.success) / (recent.total() + PRIOR);
        let failure = (TOLERATED_SUCCESS * norm.success / success).max(1.0).powi(4);
        let lag = if self.lag.is_avoided() { AVOIDED } else { 1.0 };
        ((slowness * failure).min(HEAVIEST_PENALTY) as f32).max(lag)
    }

    /// A run of failures that the others' own rate of errors does not explain.
    pub fn run_offence(&self, threshold: u32, others: &Samples, set: Totals) -> Option<Offence> {
        let run = self.failures_in_a_row;
        // Trouble that has only just struck everyone shows in no average yet.
        let meanwhile = set.error_share_since(self.run_began.with(run, run));
        let is_unlikely =
            || others.worst_error_share().max(meanwhile).powf(run.into()) < UNLIKELY_RUN;
        let is_long = run >= threshold && (threshold < USUAL_THRESHOLD || is_unlikely());
        (threshold > 0 && is_long).then_some(Offence::Failures(run))
    }

    /// The more backends there are, the more chances one has to look bad by luck.
    pub fn error_offence(&self, others: &Samples, backends: usize) -> Option<Offence> {
        let usual = others.worst_error_share();
        let windows = [(self.samples.recent, others.recent), (self.samples.long, others.long)];
        let is_outlier = |(own, others): &(Window, Window)| {
            own.errors >= FEWEST_ERRORS
                && own.error_share() >= usual + LEAST_ERROR_GAP
                && own.error_share() >= usual * LEAST_ERROR_RATIO
                && evidence(own, others.total(), usual) > (backends as f64).ln() + SURE
        };
        let (own, _) = windows.into_iter().find(is_outlier)?;
        Some(Offence::Errors { share: own.error_share(), usual })
    }

    /// Weighs the successes since last time, if there are enough.
    pub fn latency_offence(&mut self, norm: &Norm, now: Time) -> Option<Offence> {
        if self.batch.timed < BATCH || now < self.weighed_at + BATCH_TIME {
            return None;
        }
        let batch = std::mem::take(&mut self.batch);
        self.weighed_at = now;
        // A batch shows at once a change that all backends share, so the norm has to as well.
        let (own, usual) =
            (batch.mean_log().exp(), norm.log_latency.max(norm.latest_log_latency).exp());
        let noise = (4.0 * norm.deviation / batch.timed.sqrt()).exp();
        let is_slow = norm.measured >= FEWEST_COMPARED
            && own > usual * noise.max(SLOWER)
            && own > usual + LEAST_LATENCY_GAP;
        self.slow_batches = if is_slow { self.slow_batches + 1 } else { 0 };
        (self.slow_batches >= SLOW_BATCHES).then_some(Offence::Latency { own, usual })
    }
}

/// All outcomes that a set has ever had.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    outcomes: u64,
    errors: u64,
}

impl Totals {
    pub fn with(self, outcomes: u32, errors: u32) -> Self {
        Self {
            outcomes: self.outcomes + u64::from(outcomes),
            errors: self.errors + u64::from(errors),
        }
    }

    fn error_share_since(self, earlier: Self) -> f64 {
        let outcomes = self.outcomes.saturating_sub(earlier.outcomes).max(1);
        self.errors.saturating_sub(earlier.errors) as f64 / outcomes as f64
    }
}

/// The set's median backend.
#[derive(Clone, Copy, Debug)]
pub struct Norm {
    log_latency: f64,
    latest_log_latency: f64,
    /// Of log-latency, within one backend.
    deviation: f64,
    success: f64,
    /// Backends that have a latency.
    measured: usize,
}

impl Norm {
    pub const UNKNOWN: Self = Self {
        log_latency: 0.0,
        latest_log_latency: 0.0,
        deviation: 0.0,
        success: 1.0,
        measured: 0,
    };

    pub fn of<'a>(records: impl Iterator<Item = &'a Record>) -> Self {
        let (mut latencies, mut latest, mut error_shares) = (Vec::new(), Vec::new(), Vec::new());
        let (mut scatter, mut timed) = (0.0, 0.0);
        for Samples { quick, recent, .. } in records.map(|record| &record.samples) {
            if recent.total() >= FAINTEST {
                error_shares.push(recent.error_share());
            }
            if recent.timed >= FAINTEST {
                latencies.push(recent.mean_log());
                latest.push(if quick.timed > 0.0 { quick } else { recent }.mean_log());
                scatter += recent.scatter();
                timed += recent.timed;
            }
        }
        Self {
            log_latency: lower_median(&mut latencies),
            latest_log_latency: lower_median(&mut latest),
            deviation: (scatter / timed.max(1.0)).sqrt(),
            success: (1.0 - lower_median(&mut error_shares)).max(0.01),
            measured: latencies.len(),
        }
    }

    fn has_latency(&self) -> bool {
        self.measured > 0
    }
}

/// Grounds for an ejection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Offence {
    Failures(u32),
    Errors {
        share: f64,
        usual: f64,
    },
    /// In seconds.
    Latency {
        own: f64,
        usual: f64,
    },
}

impl fmt::Display for Offence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Failures(run) => write!(f, "{run} failures in a row"),
            Self::Errors { share, usual } => write!(
                f,
                "error rate of {:.1}%, against {:.1}% on the other backends",
                share * 100.0,
                usual * 100.0
            ),
            Self::Latency { own, usual } => write!(
                f,
                "latency of {:.1} ms, against a median of {:.1} ms",
                own * 1e3,
                usual * 1e3
            ),
        }
    }
}

/// The log-likelihood ratio of two error rates against one. Unlike a count of standard errors,
/// it stays honest when errors are few.
fn evidence(own: &Window, others: f64, others_share: f64) -> f64 {
    let pooled = (own.errors + others * others_share) / (own.total() + others);
    let term = |share: f64, expected: f64| match share > 0.0 {
        true => share * (share / expected).ln(),
        false => 0.0,
    };
    let divergence = |share: f64| term(share, pooled) + term(1.0 - share, 1.0 - pooled);
    own.total() * divergence(own.error_share()) + others * divergence(others_share)
}

/// Of two backends, the better one sets the norm.
fn lower_median(values: &mut [f64]) -> f64 {
    match values.len() {
        0 => 0.0,
        count => *values.select_nth_unstable_by((count - 1) / 2, f64::total_cmp).1,
    }
}

const PRIOR: f64 = 2.0;
const TOLERATED_SLOWNESS: f64 = 1.5;
const TOLERATED_SUCCESS: f64 = 0.95;
const HEAVIEST_PENALTY: f64 = 1e6;
/// A backend with less than this left of its outcomes has no say in the norm.
const FAINTEST: f64 = 0.05;

/// An operator who asks for a shorter run than this means it.
const USUAL_THRESHOLD: u32 = 5;
const UNLIKELY_RUN: f64 = 1e-6;

const FEWEST_ERRORS: f64 = 5.0;
const LEAST_ERROR_GAP: f64 = 0.03;
const LEAST_ERROR_RATIO: f64 = 1.5;
const SURE: f64 = 7.0;

const BATCH: f64 = 20.0;
const BATCH_TIME: Duration = Duration::from_secs(1);
const SLOW_BATCHES: u32 = 3;
const SLOWER: f64 = 3.0;
/// In seconds.
const LEAST_LATENCY_GAP: f64 = 0.010;
const FEWEST_COMPARED: usize = 3;

//! Outcomes and latencies: as a shard counts them, and as they fade on the merge thread.

use std::ops::{AddAssign, Sub};
use std::time::Duration;

use crate::time::Time;

/// One backend's outcomes on one shard since the last report.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub(super) successes: u32,
    pub(super) server_errors: u32,
    pub(super) failures: u32,
    /// Failures since the last success.
    pub(super) last_failures: u32,
    /// Successes that came late.
    slow: u32,
    /// Weighted sums of the successes, their log-latencies, and the squares of those.
    timed: f64,
    logs: f64,
    squares: f64,
    /// When the newest request that was answered promptly had been sent.
    pub(super) prompt_sent: Time,
    /// Requests that became overdue, and when the newest of them had been sent.
    pub(super) overdue: u32,
    pub(super) overdue_sent: Time,
    /// Why a connection could not be made, unless a success has followed.
    pub connect_fault: Option<&'static str>,
}

impl Tally {
    /// `prompt` is when the request was sent, unless the answer came late.
    #[inline]
    pub fn success(&mut self, latency: Duration, prompt: Option<Time>) {
        let seconds = latency.as_secs_f32().max(FASTEST);
        // An answer after many seconds is old news. At full weight, the long polls of a backend that
        // gets few new requests would make it look slow, so that it got fewer still.
        let weight = if seconds > 1.0 { f64::from(seconds).powi(-2) } else { 1.0 };
        let log = f64::from(seconds.ln());
        self.successes += 1;
        (self.last_failures, self.connect_fault) = (0, None);
        self.timed += weight;
        self.logs += weight * log;
        self.squares += weight * log * log;
        match prompt {
            Some(sent) => self.prompt_sent = self.prompt_sent.max(sent),
            None => self.slow += 1,
        }
    }

    pub fn server_error(&mut self) {
        self.server_errors += 1;
    }

    pub fn failure(&mut self) {
        self.failures += 1;
        self.last_failures += 1;
    }

    pub fn overdue(&mut self, count: u32, sent: Time) {
        (self.overdue, self.overdue_sent) = (count, sent);
    }

    pub fn errors(&self) -> u32 {
        self.server_errors + self.failures
    }

    pub fn outcomes(&self) -> u32 {
        self.successes + self.errors()
    }

    pub fn is_empty(&self) -> bool {
        self.outcomes() == 0 && self.overdue == 0
    }
}

/// Outcomes that fade at three speeds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Samples {
    /// Notices at once that everyone is in trouble.
    pub(super) quick: Window,
    pub(super) recent: Window,
    /// Gathers enough from thin traffic.
    pub(super) long: Window,
}

impl Samples {
    pub fn add(&mut self, tally: &Tally) {
        let window = Window::from(tally);
        self.windows().into_iter().for_each(|each| *each += window);
    }

    /// What each window keeps after `elapsed`.
    pub fn fading(elapsed: Duration) -> [f64; 3] {
        TIME_CONSTANTS.map(|constant| (-elapsed.div_duration_f64(constant)).exp())
    }

    pub fn fade(&mut self, kept: [f64; 3]) {
        self.windows().into_iter().zip(kept).for_each(|(window, kept)| window.scale(kept));
    }

    /// These, apart from the part that is `own`.
    pub fn without(&self, own: &Self) -> Self {
        Self {
            quick: self.quick - own.quick,
            recent: self.recent - own.recent,
            long: self.long - own.long,
        }
    }

    /// The share of errors in the window where it is highest.
    pub(super) fn worst_error_share(&self) -> f64 {
        self.quick.error_share().max(self.recent.error_share()).max(self.long.error_share())
    }

    /// The geometric mean of recent successes, if there were any to speak of.
    pub fn latency(&self) -> Option<Duration> {
        (self.long.successes >= 0.5).then(|| Duration::from_secs_f64(self.recent.mean_log().exp()))
    }

    pub fn error_share(&self) -> Option<f64> {
        (self.long.total() >= 0.5).then(|| self.recent.error_share())
    }

    fn windows(&mut self) -> [&mut Window; 3] {
        [&mut self.quick, &mut self.recent, &mut self.long]
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Window {
    pub successes: f64,
    pub errors: f64,
    slow: f64,
    overdue: f64,
    pub timed: f64,
    pub logs: f64,
    squares: f64,
}

impl Window {
    pub fn total(&self) -> f64 {
        self.successes + self.errors
    }

    pub fn error_share(&self) -> f64 {
        self.errors / self.total().max(TRACE)
    }

    /// Most late answers were counted as overdue before, but a long poll is only ever the latter.
    pub fn slow_share(&self) -> f64 {
        self.slow.max(self.overdue) / self.successes.max(TRACE)
    }

    pub fn mean_log(&self) -> f64 {
        self.logs / self.timed.max(f64::MIN_POSITIVE)
    }

    /// The sum of the log-latencies' squared distances from their mean.
    pub fn scatter(&self) -> f64 {
        (self.squares - self.logs * self.mean_log()).max(0.0)
    }

    fn scale(&mut self, kept: f64) {
        // Dropping the last trace keeps the sums out of the slow subnormal range.
        let kept = if (self.total() + self.overdue) * kept < 1e-12 { 0.0 } else { kept };
        self.successes *= kept;
        self.errors *= kept;
        self.slow *= kept;
        self.overdue *= kept;
        self.timed *= kept;
        self.logs *= kept;
        self.squares *= kept;
    }
}

impl From<&Tally> for Window {
    fn from(tally: &Tally) -> Self {
        Self {
            successes: tally.successes.into(),
            errors: tally.errors().into(),
            slow: tally.slow.into(),
            overdue: tally.overdue.into(),
            timed: tally.timed,
            logs: tally.logs,
            squares: tally.squares,
        }
    }
}

impl AddAssign for Window {
    fn add_assign(&mut self, other: Self) {
        self.successes += other.successes;
        self.errors += other.errors;
        self.slow += other.slow;
        self.overdue += other.overdue;
        self.timed += other.timed;
        self.logs += other.logs;
        self.squares += other.squares;
    }
}

impl Sub for Window {
    type Output = Self;

    fn sub(self, part: Self) -> Self {
        Self {
            successes: (self.successes - part.successes).max(0.0),
            errors: (self.errors - part.errors).max(0.0),
            slow: (self.slow - part.slow).max(0.0),
            overdue: (self.overdue - part.overdue).max(0.0),
            timed: (self.timed - part.timed).max(0.0),
            logs: self.logs - part.logs,
            squares: self.squares - part.squares,
        }
    }
}

const TIME_CONSTANTS: [Duration; 3] =
    [Duration::from_millis(300), Duration::from_secs(2), Duration::from_secs(20)];
/// In seconds.
const FASTEST: f32 = 1e-6;
/// A share is taken of at least this many outcomes, so that it fades once they are gone.
const TRACE: f64 = 0.5;

//! One backend's standing under one active check.

use serde::{Deserialize, Serialize};

use crate::config::HealthCheck;
use crate::time::Time;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckState {
    phase: Phase,
    /// Results in a row that contradict the phase.
    streak: u32,
    /// The newest result, if it was a failure.
    finding: Option<Finding>,
    /// It has refused since it last passed.
    pub(super) has_refused: bool,
    /// When it last went from passing to failing.
    pub(super) fell_at: Option<Time>,
    /// It fails, and panic has it used all the same.
    pub(super) rescued: bool,
}

impl CheckState {
    pub fn new(phase: Phase) -> Self {
        Self { phase, streak: 0, finding: None, has_refused: false, fell_at: None, rescued: false }
    }

    /// Takes one result. With `none_passing`, one pass is enough to return.
    pub fn record(
        &mut self,
        result: Result<(), Finding>,
        check: &HealthCheck,
        none_passing: bool,
        now: Time,
    ) {
        let passed = result.is_ok();
        self.finding = result.err();
        self.has_refused = !passed && (self.has_refused || self.fault() == Some(Fault::Refused));
        let needed = match (self.phase, passed) {
            (Phase::Passing, true) | (Phase::Failing, false) => return self.streak = 0,
            (Phase::Unchecked | Phase::Assumed, _) => 1,
            (Phase::Passing, false) => check.unhealthy_threshold.get(),
            (Phase::Failing, true) if none_passing || self.fell_at.is_none() => 1,
            (Phase::Failing, true) => check.healthy_threshold.get(),
        };
        self.streak += 1;
        if self.streak < needed {
            return;
        }
        if self.is_passing() && !passed {
            self.fell_at = Some(now);
        }
        self.phase = if passed { Phase::Passing } else { Phase::Failing };
        (self.streak, self.rescued) = (0, false);
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn is_passing(&self) -> bool {
        matches!(self.phase, Phase::Passing | Phase::Assumed)
    }

    pub fn is_rescued(&self) -> bool {
        self.rescued
    }

    /// Whether this check lets it have traffic.
    pub fn admits(&self) -> bool {
        self.is_passing() || self.rescued
    }

    pub fn has_never_passed(&self) -> bool {
        !self.is_passing() && self.fell_at.is_none()
    }

    pub fn fault(&self) -> Option<Fault> {
        self.finding.as_ref().map(|finding| finding.fault)
    }

    /// Why it is not passing.
    pub fn reason(&self, check: &HealthCheck) -> String {
        match (self.phase, &self.finding) {
            (Phase::Unchecked, _) => "waiting for its first health check".into(),
            (_, Some(finding)) => format!("health check failed: {}", finding.detail),
            (_, None) => format!(
                "has passed {} of the {} health checks that it needs to return",
                self.streak, check.healthy_threshold
            ),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// New, and gets no traffic until it passes.
    Unchecked,
    /// In service from before there was a check. Its first result decides.
    Assumed,
    Passing,
    Failing,
}

/// Why a check failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub fault: Fault,
    /// Such as "status 503".
    pub detail: String,
}

impl Finding {
    pub fn new(fault: Fault, detail: impl ToString) -> Self {
        Self { fault, detail: detail.to_string() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    /// It is alive, and said that it is not ready.
    Refused,
    /// It accepted the connection, and gave no proper answer in time.
    Unresponsive,
    /// It accepts no connections.
    Unreachable,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds passes (`+`) and failures (`-`), and draws whether it is passing after each.
    fn play(phase: Phase, results: &str, none_passing: bool) -> String {
        let mut state = CheckState::new(phase);
        let step = |result| {
            let failure = Finding::new(Fault::Refused, "status 503");
            let result = if result == '+' { Ok(()) } else { Err(failure) };
            state.record(result, &HealthCheck::default(), none_passing, Time::ZERO);
            if state.is_passing() { '+' } else { '-' }
        };
        results.chars().map(step).collect()
    }

    #[test]
    fn two_failures_take_it_out_and_five_passes_bring_it_back() {
        assert_eq!(play(Phase::Passing, "-+--++++-+++++", false), "+++----------+");
    }

    #[test]
    fn one_pass_is_enough_at_first_and_when_nobody_passes() {
        assert_eq!(play(Phase::Unchecked, "---+", false), "---+");
        assert_eq!(play(Phase::Passing, "--+", true), "+-+");
    }

    #[test]
    fn a_new_check_is_believed_at_once() {
        assert_eq!(play(Phase::Assumed, "-+", false), "--");
    }
}

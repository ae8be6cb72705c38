//! Each backend's state, and why it gets less traffic or none.

use serde::{Deserialize, Serialize};

use super::checks::scope;
use super::member::Member;
use super::membership::standing_text;
use super::{Merged, rounded};
use crate::balance::Standing;
use crate::balance::backend::index;
use crate::health::{self, CheckState, Fault, Phase};
use crate::time::Time;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// Backends that fail their check are in use, because too few pass.
    pub panic: bool,
    pub backends: Vec<BackendStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BackendStatus {
    pub name: String,
    pub address: String,
    pub state: State,
    /// Whether it is given new work.
    pub serving: bool,
    /// Why it gets no traffic, or less than its weight asks.
    pub reason: Option<String>,
    pub weight: u32,
    /// The part of its weight that slow start allows; 1 once that is over.
    pub warmth: f32,
    pub in_flight: u32,
    /// Attempts that ended in an answer or a failure.
    pub requests: u64,
    pub errors: u64,
    pub ejections: u64,
    /// Of the last few seconds.
    pub latency_us: Option<u64>,
    pub error_rate: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Healthy,
    /// It has had no check yet.
    Checking,
    /// It is alive, and says that it is not ready.
    NotReady,
    Down,
    Ejected,
    Terminating,
    Draining,
    Drained,
}

impl State {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Checking => "checking",
            Self::NotReady => "not_ready",
            Self::Down => "down",
            Self::Ejected => "ejected",
            Self::Terminating => "terminating",
            Self::Draining => "draining",
            Self::Drained => "drained",
        }
    }
}

impl Merged {
    pub fn status(&self, now: Time) -> Status {
        Status {
            panic: self.lanes.iter().any(|lane| lane.is_in_panic),
            backends: self.members.iter().map(|member| self.backend_status(member, now)).collect(),
        }
    }

    fn backend_status(&self, member: &Member, now: Time) -> BackendStatus {
        let warmth = health::warmth(member.warm_at, self.setup.slow_start, now);
        let (state, reason) = match self.exclusion(member, now) {
            Some((state, reason)) => (state, Some(reason)),
            None => (State::Healthy, self.handicap(member, warmth)),
        };
        let (layout, samples) = (self.outbox.layout(), &member.record.samples);
        BackendStatus {
            name: member.backend.name.to_string(),
            address: member.backend.address.to_string(),
            state,
            serving: layout.is_some_and(|layout| layout.lanes[0].roster.serves(index(member.id))),
            reason,
            weight: member.weight,
            warmth,
            in_flight: member.load.all,
            requests: member.requests,
            errors: member.errors,
            ejections: member.ejections,
            latency_us: samples.latency().map(|latency| latency.as_micros() as u64),
            error_rate: samples.error_share(),
        }
    }

    fn exclusion(&self, member: &Member, now: Time) -> Option<(State, String)> {
        if let Some(drain) = &member.drain {
            let cause = if member.is_held { "drained by an operator" } else { "no longer listed" };
            return Some(match drain.is_finished {
                true => (State::Drained, cause.into()),
                false => {
                    (State::Draining, format!("{cause}; {} left", rounded(drain.deadline - now)))
                }
            });
        }
        if member.standing == Standing::NotReady {
            return Some((State::NotReady, standing_text(member.standing).into()));
        }
        if let Some(reason) = self.check_reason(member, 0) {
            return Some((failing_state(&member.checks[0]), reason));
        }
        if member.standing == Standing::Terminating {
            return Some((State::Terminating, standing_text(member.standing).into()));
        }
        let (offence, until) = member.ejection.reason().zip(member.ejection.until())?;
        let cause = member.connect_fault.map(|cause| format!(" ({cause})")).unwrap_or_default();
        Some((State::Ejected, format!("{offence}{cause}; returns in {}", rounded(until - now))))
    }

    /// Why a healthy backend gets less than its share.
    fn handicap(&self, member: &Member, warmth: f32) -> Option<String> {
        if member.weight == 0 {
            return Some("its weight is 0".into());
        }
        if let Some(reason) = (1..self.lanes.len()).find_map(|lane| self.check_reason(member, lane))
        {
            return Some(reason);
        }
        if let Some(cause) = member.connect_fault {
            return Some(format!("its last attempt failed: {cause}"));
        }
        if member.record.lag.is_avoided() {
            return Some(format!("avoided: {}", self.lag_reason()));
        }
        if member.penalty >= NOTABLE_PENALTY {
            return Some("avoided: slower than the other backends, or fails more often".into());
        }
        (warmth < 1.0).then(|| format!("slow start, at {:.0}% of its weight", warmth * 100.0))
    }

    fn check_reason(&self, member: &Member, lane: usize) -> Option<String> {
        let state = Some(&member.checks[lane]).filter(|state| !state.is_passing())?;
        let reason = state.reason(self.setup.lanes[lane].check.as_ref()?);
        let rescue = if state.is_rescued() { "; in use because of panic" } else { "" };
        Some(reason + &scope(&self.setup.lanes, lane) + rescue)
    }
}

fn failing_state(state: &CheckState) -> State {
    match (state.phase(), state.fault()) {
        (Phase::Unchecked, _) => State::Checking,
        (_, None | Some(Fault::Refused)) => State::NotReady,
        (_, Some(Fault::Unresponsive | Fault::Unreachable)) => State::Down,
    }
}

const NOTABLE_PENALTY: f32 = 1.5;

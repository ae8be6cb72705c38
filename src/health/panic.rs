//! When most backends fail their check together, the fault is probably in something that they
//! share, and sending everything to the few that pass would only finish those off.

use std::time::Duration;

use super::{CheckState, Fault};
use crate::time::Time;

/// Decides which failing backends are used all the same. `states` leaves out draining ones.
pub fn assess(
    states: &mut [&mut CheckState],
    threshold: f64,
    carries_tcp: bool,
    now: Time,
) -> Assessment {
    // A TCP backend that refuses may be a demoted primary, which must get no more writes.
    let is_usable = |state: &CheckState| {
        state.fault() != Some(Fault::Unreachable) && !(carries_tcp && state.has_refused)
    };
    let forgotten_at = |state: &CheckState| state.fell_at.map_or(Time::ZERO, |fell| fell + MEMORY);
    // One that panic uses stays counted, or a long outage would end the panic after a minute.
    let has_fallen = |state: &CheckState| {
        !state.is_passing() && (now < forgotten_at(state) || state.rescued && is_usable(state))
    };

    let passing = states.iter().filter(|state| state.is_passing()).count();
    let counted = passing + states.iter().filter(|state| has_fallen(state)).count();
    let is_short = (passing as f64) < threshold * counted as f64;
    let mut assessment = Assessment { passing, counted, rescued: 0, valid_until: Time::NEVER };
    for state in states {
        state.rescued = is_short && has_fallen(state) && is_usable(state);
        assessment.rescued += usize::from(state.rescued);
        if is_short && now < forgotten_at(state) {
            assessment.valid_until = assessment.valid_until.min(forgotten_at(state));
        }
    }
    assessment
}

/// For a backend that is left out of the assessment.
pub fn exclude(state: &mut CheckState) {
    state.rescued = false;
}

#[derive(Clone, Copy, Debug)]
pub struct Assessment {
    pub passing: usize,
    /// Those that pass, and those that did lately.
    pub counted: usize,
    pub rescued: usize,
    pub valid_until: Time,
}

const MEMORY: Duration = Duration::from_secs(60);

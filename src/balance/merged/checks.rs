//! When each active check is due, and what its result changes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::Duration;

use rand::{Rng, RngExt};

use super::Merged;
use super::member::Member;
use crate::balance::{Backend, Lane, Setup};
use crate::config::{HealthCheck, OnUnhealthy};
use crate::event::Severity;
use crate::health::{CheckState, Fault, Finding, Phase};
use crate::id::BackendId;
use crate::time::Time;

/// A check to run now. Its ticket must come back, or the backend is never checked again.
#[derive(Debug)]
pub struct DueCheck {
    pub ticket: Ticket,
    pub backend: Arc<Backend>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    id: BackendId,
    lane: usize,
    generation: u32,
    is_first: bool,
}

impl Ticket {
    /// The check's place in [`Setup::lanes`].
    pub fn lane(self) -> usize {
        self.lane
    }
}

#[derive(Debug, Default)]
pub(super) struct Schedule {
    due: BinaryHeap<Reverse<(Time, Ticket)>>,
    /// Counts changes to the checks, which void the tickets that are out.
    generation: u32,
}

impl Merged {
    pub fn next_check(&self) -> Time {
        self.schedule.due.peek().map_or(Time::NEVER, |Reverse((due, _))| *due)
    }

    pub fn pop_check(&mut self, now: Time) -> Option<DueCheck> {
        while self.next_check() <= now {
            let Reverse((_, ticket)) = self.schedule.due.pop()?;
            if self.check_for(ticket).is_some() {
                let backend = Arc::clone(&self.members[ticket.id].backend);
                return Some(DueCheck { ticket, backend });
            }
        }
        None
    }

    /// Takes the result of a check that began at `started`.
    pub fn checked(
        &mut self,
        ticket: Ticket,
        result: Result<(), Finding>,
        started: Time,
        now: Time,
        rng: &mut impl Rng,
    ) {
        let Some(check) = self.check_for(ticket) else { return };
        let Ticket { id, lane, .. } = ticket;
        let is_passing = |member: &Member| member.is_wanted() && member.checks[lane].is_passing();
        let is_returning =
            result.is_ok() && self.members[id].checks[lane].phase() == Phase::Failing;
        let none_passing = is_returning && !self.members.iter().any(is_passing);
        let state = &mut self.members[id].checks[lane];
        let before = state.clone();
        state.record(result, &check, none_passing, now);

        let is_starting = state.has_never_passed() && state.fault() == Some(Fault::Unreachable);
        let interval = check.interval.get().min(if is_starting { EAGER } else { Duration::MAX });
        // All are first checked together, so the second round is where they spread out.
        let jitter = rng.random_range(if ticket.is_first { 0.5..1.0 } else { 0.9..1.1 });
        let due = on_grid(started + interval.mul_f64(jitter), interval);
        let next = (due, Ticket { is_first: false, ..ticket });
        self.schedule.due.push(Reverse(next));

        if state.phase() != before.phase() {
            self.note_transition(ticket, before.phase(), &check, now);
        } else if !state.is_passing() && state.fault() != before.fault() {
            self.invalidate();
        }
    }

    /// The check could not be run, through no fault of the backend's.
    pub fn check_skipped(&mut self, ticket: Ticket, now: Time) {
        self.schedule.due.push(Reverse((now + AFTER_SKIP, ticket)));
    }

    /// Whether the backends are listed, each has had a first check, and shards can use them.
    pub fn is_first_round_done(&self) -> bool {
        let mut states = self.members.iter().flat_map(|member| &member.checks);
        self.is_listed
            && self.layout_expires != Time::ZERO
            && self.lanes.iter().all(|lane| !lane.ring.is_awaited())
            && states.all(|state| state.phase() != Phase::Unchecked)
    }

    pub(super) fn check_soon(&mut self, id: BackendId, now: Time) {
        let generation = self.schedule.generation;
        let lanes = self.setup.lanes.iter().enumerate().filter(|(_, lane)| lane.check.is_some());
        let ticket = |lane| Ticket { id, lane, generation, is_first: true };
        self.schedule.due.extend(lanes.map(|(lane, _)| Reverse((now, ticket(lane)))));
    }

    /// A check that was edited keeps its verdicts until its new results overturn them.
    pub(super) fn carry_checks_over(&mut self, old: &Setup, now: Time) {
        let new = Arc::clone(&self.setup.lanes);
        if old.lanes.iter().map(|lane| &lane.check).eq(new.iter().map(|lane| &lane.check)) {
            return;
        }
        let sources: Vec<_> = (0..new.len()).map(|at| predecessor(&old.lanes, &new, at)).collect();
        for member in self.members.iter_mut() {
            let carried = |source: &Option<usize>| match *source {
                Some(at) => member.checks[at].clone(),
                None => CheckState::new(Phase::Assumed),
            };
            member.checks = sources.iter().map(carried).collect();
        }
        self.lanes.resize_with(new.len(), Default::default);
        self.schedule =
            Schedule { due: BinaryHeap::new(), generation: self.schedule.generation + 1 };
        self.members.ids(|_| true).into_iter().for_each(|id| self.check_soon(id, now));
    }

    fn check_for(&self, ticket: Ticket) -> Option<Arc<HealthCheck>> {
        self.members.get(ticket.id).filter(|_| ticket.generation == self.schedule.generation)?;
        self.setup.lanes[ticket.lane].check.clone()
    }

    fn note_transition(&mut self, ticket: Ticket, from: Phase, check: &HealthCheck, now: Time) {
        let Ticket { id, lane, .. } = ticket;
        self.invalidate();
        let member = &mut self.members[id];
        let state = &member.checks[lane];
        let (is_passing, scope) = (state.is_passing(), scope(&self.setup.lanes, lane));
        let (severity, kind, text) = match state.fault() {
            None if from == Phase::Assumed => return,
            None => (Severity::Info, "backend_healthy", "passes its health check".into()),
            Some(Fault::Refused) => (Severity::Warning, "backend_not_ready", state.reason(check)),
            Some(_) => (Severity::Warning, "backend_down", state.reason(check)),
        };

        if lane == 0 {
            member.is_doomed = !is_passing && check.on_unhealthy == OnUnhealthy::Close;
        }
        self.announce(id, severity, kind, text + &scope);
        // What live traffic showed before a restart says nothing about the new process.
        if lane == 0 && is_passing {
            self.pardon(id, "it passes its health check again", now);
        }
    }
}

/// Checks that fall due together leave as one batch, which saves most of their wake-ups.
fn on_grid(due: Time, interval: Duration) -> Time {
    let step = ((interval / 10).min(COARSEST_GRID).as_nanos() as u64).max(1);
    Time::from_nanos((due.as_nanos() + step / 2) / step * step)
}

/// Says whom a route's own check concerns.
pub(super) fn scope(lanes: &[Lane], lane: usize) -> String {
    match lanes[lane].routes.as_slice() {
        _ if lane == 0 => String::new(),
        [route] => format!(" (route {route})"),
        routes => format!(" (route {} and {} more)", routes[0], routes.len() - 1),
    }
}

/// The old lane that the new one at `at` continues.
fn predecessor(old: &[Lane], new: &[Lane], at: usize) -> Option<usize> {
    let lane = new.get(at).filter(|lane| lane.check.is_some())?;
    if at == 0 {
        return Some(0);
    }
    let same_check = (1..old.len()).find(|&before| old[before].check == lane.check);
    same_check
        .or_else(|| (1..old.len()).find(|&before| old[before].routes.contains(&lane.routes[0])))
}

/// The longest interval for a backend that has not begun to listen yet.
const EAGER: Duration = Duration::from_secs(1);
const COARSEST_GRID: Duration = Duration::from_millis(100);
const AFTER_SKIP: Duration = Duration::from_millis(100);

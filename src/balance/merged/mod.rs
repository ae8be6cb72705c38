//! A cluster's one view of its backends, on the merge thread.

mod checks;
mod drain;
mod handover;
mod judge;
mod layout;
mod ledger;
mod member;
mod membership;
mod outbox;
mod rings;
mod status;

use std::time::Duration;

use rand::Rng;

use self::checks::Schedule;
pub use self::checks::{DueCheck, Ticket};
pub use self::handover::Handover;
use self::judge::Judge;
use self::layout::LaneState;
use self::ledger::Ledger;
use self::member::Members;
use self::outbox::Outbox;
pub use self::rings::{BuiltRing, RingOrder};
pub use self::status::{BackendStatus, State, Status};
use super::message::{Report, View};
use super::{Backend, Setup};
use crate::event::{Event, Severity};
use crate::id::BackendId;
use crate::time::Time;

/// Decides which backends are in service. Changes take effect at the next [`tick`](Self::tick).
#[derive(Debug)]
pub struct Merged {
    setup: Setup,
    members: Members,
    /// The source has listed its backends at least once.
    is_listed: bool,
    /// Those first backends have all had a check.
    is_established: bool,
    lanes: Vec<LaneState>,
    /// When the layout must next be built.
    layout_expires: Time,
    schedule: Schedule,
    judge: Judge,
    ledger: Ledger,
    outbox: Outbox,
    /// Members whose drain has not finished.
    draining: Vec<BackendId>,
    /// What an earlier process knew, and until when it is applied to backends as they are listed.
    inheritance: Option<(Handover, Time)>,
    events: Vec<Event>,
    has_news: bool,
}

impl Merged {
    pub fn new(setup: Setup, shards: usize, now: Time) -> Self {
        Self {
            members: Members::default(),
            is_listed: false,
            is_established: false,
            lanes: setup.lanes.iter().map(|_| LaneState::default()).collect(),
            layout_expires: now,
            schedule: Schedule::default(),
            judge: Judge::default(),
            ledger: Ledger::new(shards),
            outbox: Outbox::new(shards),
            draining: Vec::new(),
            inheritance: None,
            events: Vec::new(),
            has_news: true,
            setup,
        }
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    pub fn backend(&self, id: BackendId) -> Option<&Backend> {
        self.members.get(id).map(|member| &*member.backend)
    }

    /// Keeps everything that is known about the backends.
    pub fn reconfigure(&mut self, setup: Setup, now: Time) {
        if setup == self.setup {
            return;
        }
        let old = std::mem::replace(&mut self.setup, setup);
        self.carry_checks_over(&old, now);
        self.reconsider_judgements(&old, now);
        self.invalidate();
    }

    pub fn absorb(&mut self, shard: usize, report: &Report, now: Time) {
        self.has_news = true;
        self.outbox.acknowledge(shard, report.epoch);
        self.ledger.absorb(shard, report);
        for row in &report.rows {
            let Some(member) = self.members.get_mut(row.id) else { continue };
            let before = member.load;
            member.load = before.replacing(row.load_before, row.load);
            let is_shared = (row.load_before.shared, row.load_before.lasting)
                != (row.load.shared, row.load.lasting);
            if is_shared && self.outbox.shards() > 1 {
                self.outbox.mark(member);
            }
            self.judge.absorb(shard, member, &row.tally, now);
            if row.tally.outcomes() > 0 {
                member.connect_fault = row.tally.connect_fault;
            }
            if let Some(cause) = row.tally.connect_fault.filter(|_| now >= member.quiet_until) {
                member.quiet_until = now + BETWEEN_WARNINGS;
                let text = format!("cannot connect: {cause}");
                self.announce(row.id, Severity::Warning, "backend_connect_failed", text);
            }
        }
    }

    /// While the cluster's concurrency is being limited, latency says more about the load than
    /// about the backend, so `limiting` suspends the judgements that rest on it.
    pub fn tick(&mut self, now: Time, limiting: bool, rng: &mut impl Rng, events: &mut Vec<Event>) {
        self.inheritance.take_if(|(_, until)| now >= *until);
        self.judge_traffic(limiting, now);
        self.advance_drains(now);
        if now >= self.layout_expires {
            self.lay_out(now);
            self.ledger.open(self.setup.max_in_flight.map(u32::from), &self.members);
        }
        if let Some(layout) = self.outbox.layout() {
            self.ledger.plan(layout, &self.members, now, rng);
        }
        self.outbox.publish(&mut self.members, self.judge.pace(), !self.draining.is_empty(), now);
        events.append(&mut self.events);
        self.has_news = false;
    }

    /// When [`tick`](Self::tick) next has something to do. It may be in the past.
    pub fn next_tick(&self) -> Time {
        if self.has_news {
            return Time::ZERO;
        }
        let timers = [self.judge.next_sweep(), self.next_drain_step(), self.outbox.next_renewal()];
        timers.into_iter().fold(self.layout_expires, Time::min)
    }

    /// The shards that may have a [`view`](Self::view), with repeats.
    pub fn recipients(&self) -> impl Iterator<Item = usize> {
        self.outbox.recipients().chain(self.ledger.recipients())
    }

    /// What this shard has yet to be told. If it is left, a later view includes it.
    pub fn view(&mut self, shard: usize) -> Option<View> {
        let update = self.outbox.take_update(shard);
        let trials = self.outbox.take_trials(shard);
        let transfers = self.ledger.take_transfers(shard);
        let is_empty = update.is_none() && trials.is_empty() && transfers.is_empty();
        (!is_empty).then_some(View { update, transfers, trials })
    }

    fn invalidate(&mut self) {
        self.layout_expires = Time::ZERO;
        self.has_news = true;
    }

    fn announce(&mut self, id: BackendId, severity: Severity, kind: &'static str, text: String) {
        let event = Event::new(severity, kind, text).in_cluster(&*self.setup.name);
        self.events.push(event.of_backend(&*self.members[id].backend.name));
        self.has_news = true;
    }
}

const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

/// Rounded for people: up to whole seconds, from one second on.
fn rounded(duration: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(match duration.as_millis() {
        millis @ ..1000 => Duration::from_millis(millis as u64),
        millis => Duration::from_secs(millis.div_ceil(1000) as u64),
    })
}

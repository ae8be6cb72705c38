//! Taking a backend out of service without failing a request.

use std::time::Duration;

use super::{Merged, rounded};
use crate::event::Severity;
use crate::id::BackendId;
use crate::time::Time;

#[derive(Debug)]
pub(super) struct Drain {
    pub deadline: Time,
    /// The first layout that sends it nothing new. Until every shard has that one, a count of
    /// zero in flight proves nothing.
    pub closed_in: Option<u64>,
    pub is_expired: bool,
    pub is_finished: bool,
}

impl Drain {
    pub fn until(deadline: Time) -> Self {
        Self { deadline, closed_in: None, is_expired: false, is_finished: false }
    }
}

impl Merged {
    /// The backends that have this name or address.
    pub fn find(&self, name: &str) -> Vec<BackendId> {
        self.members.ids(|member| member.answers_to(name))
    }

    /// Sends it no new work until [`undrain`](Self::undrain).
    pub fn drain(&mut self, id: BackendId, now: Time) {
        let Some(member) = self.members.get_mut(id) else { return };
        member.is_held = true;
        self.start_drain(id, "an operator asked for it", now);
    }

    pub fn undrain(&mut self, id: BackendId, now: Time) {
        let Some(member) = self.members.get_mut(id) else { return };
        if std::mem::take(&mut member.is_held) && member.is_listed {
            self.stop_drain(id, "an operator asked for it", now);
        }
    }

    /// Whether a drain has begun and its work is not yet over.
    pub fn is_draining(&self, id: BackendId) -> bool {
        let drain = self.members.get(id).and_then(|member| member.drain.as_ref());
        drain.is_some_and(|drain| !drain.is_finished)
    }

    pub(super) fn start_drain(&mut self, id: BackendId, cause: &str, now: Time) {
        self.invalidate();
        if self.members[id].drain.is_some() {
            return self.remove_if_done(id);
        }
        let delay = self.setup.deregistration_delay;
        self.members[id].drain = Some(Drain::until(now + delay));
        self.draining.push(id);
        let text = format!("draining for up to {}: {cause}", rounded(delay));
        self.announce(id, Severity::Info, "backend_draining", text);
    }

    pub(super) fn stop_drain(&mut self, id: BackendId, cause: &str, now: Time) {
        self.members[id].drain = None;
        self.layout_expires = now;
        self.announce(id, Severity::Info, "backend_undrained", format!("back in service: {cause}"));
    }

    pub(super) fn advance_drains(&mut self, now: Time) {
        if self.draining.is_empty() {
            return;
        }
        let mut draining = std::mem::take(&mut self.draining);
        // One that was undrained and drained again since the last tick is there twice.
        draining.sort_unstable();
        draining.dedup();
        let acknowledged = self.outbox.acknowledged();
        draining.retain(|&id| self.is_draining(id) && !self.advance_drain(id, acknowledged, now));
        self.draining = draining;
    }

    pub(super) fn next_drain_step(&self) -> Time {
        let drains = self.draining.iter().filter_map(|&id| self.members.get(id)?.drain.as_ref());
        let step = |drain: &Drain| drain.deadline.after(Some(GRACE * drain.is_expired.into()));
        drains.map(step).min().unwrap_or(Time::NEVER)
    }

    /// Returns whether it has finished.
    fn advance_drain(&mut self, id: BackendId, acknowledged: u64, now: Time) -> bool {
        let member = &mut self.members[id];
        let Some(drain) = &mut member.drain else { return true };
        let is_closed = drain.closed_in.is_some_and(|epoch| epoch <= acknowledged);
        let in_flight = member.load.all;
        if is_closed && in_flight == 0 || drain.is_expired && now >= drain.deadline + GRACE {
            drain.is_finished = true;
            // Its idle connections would hold up a graceful shutdown.
            member.cuts += 1;
            self.outbox.mark(member);
            self.announce(id, Severity::Info, "backend_drained", "has no work left".into());
            self.remove_if_done(id);
            return true;
        }
        if now >= drain.deadline && !std::mem::replace(&mut drain.is_expired, true) {
            member.cuts += 1;
            self.outbox.mark(member);
            self.layout_expires = now;
            if in_flight > 0 {
                let text =
                    format!("the deregistration delay is over; ending {in_flight} in flight");
                self.announce(id, Severity::Warning, "backend_cut", text);
            }
        }
        false
    }

    fn remove_if_done(&mut self, id: BackendId) {
        if self.members[id].is_listed || self.is_draining(id) {
            return;
        }
        self.announce(id, Severity::Info, "backend_removed", "left the cluster".into());
        self.judge.forget(&mut self.members[id]);
        self.members.remove(id);
        self.ledger.close(id);
        self.outbox.forget(id);
        self.layout_expires = Time::ZERO;
    }
}

/// How long after its deadline a drain waits for a shard that does not answer.
const GRACE: Duration = Duration::from_secs(2);

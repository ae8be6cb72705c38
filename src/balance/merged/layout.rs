//! Working out who is in service.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Merged;
use super::checks::scope;
use super::member::Member;
use super::rings::RingState;
use crate::balance::Standing;
use crate::balance::backend::index;
use crate::balance::roster::{LaneLayout, Layout, Roster};
use crate::event::{Event, Severity};
use crate::health::{Phase, panic};
use crate::id::BackendId;
use crate::time::Time;

#[derive(Debug, Default)]
pub(super) struct LaneState {
    pub is_in_panic: bool,
    pub ring: RingState,
}

impl Merged {
    pub(super) fn lay_out(&mut self, now: Time) {
        let mut expires = Time::NEVER;
        for lane in 0..self.lanes.len() {
            expires = expires.min(self.assess_panic(lane, now));
        }
        self.layout_expires = expires.min(self.review_ejections(now));
        self.warm_up_and_cut(now);

        let lanes: Vec<_> = (0..self.lanes.len()).map(|lane| self.lay_out_lane(lane)).collect();
        let epoch = self.outbox.next_epoch();
        for member in self.members.iter_mut() {
            let Some(drain) = &mut member.drain else { continue };
            let is_open = lanes.iter().any(|lane| lane.lenient.serves_pinned(index(member.id)));
            drain.closed_in = if is_open { None } else { drain.closed_in.or(Some(epoch)) };
        }
        let listed = self.members.iter().filter(|member| member.is_listed).count();
        let tokens = self.tokens();
        self.outbox.set_layout(Layout { setup: self.setup.clone(), lanes, tokens, listed });
    }

    /// Returns when the answer may change by itself.
    fn assess_panic(&mut self, lane: usize, now: Time) -> Time {
        let mut states = Vec::new();
        for member in self.members.iter_mut() {
            if member.is_wanted() && (lane == 0 || member.checks[0].admits()) {
                states.push(&mut member.checks[lane]);
            } else {
                panic::exclude(&mut member.checks[lane]);
            }
        }
        let check = self.setup.lanes[lane].check.as_ref();
        let threshold = check.map_or(0.0, |check| check.panic_threshold.get());
        let panic::Assessment { passing, counted, rescued, valid_until } =
            panic::assess(&mut states, threshold, self.setup.carries_tcp, now);

        if std::mem::replace(&mut self.lanes[lane].is_in_panic, rescued > 0) != (rescued > 0) {
            let scope = scope(&self.setup.lanes, lane);
            let tally = format!("{passing} of {counted} backends pass their health check{scope}");
            let event = if rescued > 0 {
                let text = format!("panic: {tally}; using all that still accept connections");
                Event::new(Severity::Warning, "panic_started", text)
            } else {
                Event::new(Severity::Info, "panic_ended", format!("panic is over: {tally}"))
            };
            self.events.push(event.in_cluster(&*self.setup.name));
        }
        valid_until
    }

    fn warm_up_and_cut(&mut self, now: Time) {
        // Slow start is pointless with nobody to carry the rest, and unfair in the first round.
        let has_company =
            self.is_established && self.members.iter().any(|m| m.was_fit && m.is_fit());
        for member in self.members.iter_mut() {
            let is_fit = member.is_fit();
            if !std::mem::replace(&mut member.was_fit, is_fit) && is_fit && has_company {
                member.warm_at = now + self.setup.slow_start;
                self.outbox.mark(member);
            }
            if !member.checks[0].admits() && std::mem::take(&mut member.is_doomed) {
                member.cuts += 1;
                self.outbox.mark(member);
            }
        }
        self.is_established |= self.is_listed && !self.awaits_first_checks(0);
    }

    fn lay_out_lane(&mut self, lane: usize) -> LaneLayout {
        let passing = || self.members.iter().filter(|m| m.weight > 0 && m.passes(lane));
        let is_in_time =
            |m: &&Member| m.drain.as_ref().is_some_and(|d| !d.is_expired && !d.is_finished);
        let mut serving: Vec<_> = passing().filter(|member| member.is_wanted()).collect();
        if serving.is_empty() {
            let is_terminating =
                |m: &&Member| m.drain.is_none() && m.standing == Standing::Terminating;
            serving.extend(passing().filter(is_terminating));
        }
        // When a whole set is replaced, the old one bridges the moment until the new one is checked.
        if serving.is_empty() && self.awaits_first_checks(lane) {
            serving.extend(passing().filter(is_in_time).filter(|member| !member.is_held));
        }

        let pinned: Vec<_> =
            passing().filter(|_| self.setup.has_affinity).filter(is_in_time).collect();

        let roster_of = |keep: fn(&&&Member) -> bool| {
            let serving: Vec<_> = serving.iter().filter(keep).map(|m| (m.id, m.weight)).collect();
            let pinned: Vec<_> = pinned.iter().filter(keep).map(|member| member.id).collect();
            Arc::new(Roster::new(&serving, &pinned))
        };
        let lenient = roster_of(|_| true);
        let roster = match serving.iter().filter(|member| member.is_ejected()).count() {
            ejected if ejected == 0 || ejected == serving.len() => Arc::clone(&lenient),
            _ => roster_of(|member| !member.is_ejected()),
        };
        let ring = self.lanes[lane].ring.update(&self.setup, &self.members, &lenient);
        LaneLayout { roster, lenient, ring }
    }

    fn awaits_first_checks(&self, lane: usize) -> bool {
        let is_new =
            |m: &Member| [0, lane].iter().any(|&at| m.checks[at].phase() == Phase::Unchecked);
        self.members.iter().any(|member| member.is_listed && is_new(member))
    }

    fn tokens(&self) -> FxHashMap<u64, BackendId> {
        let members = self.members.iter().filter(|_| self.setup.has_affinity);
        // A name that moved to a new address takes its clients along.
        let ordered =
            members.clone().filter(|m| !m.is_listed).chain(members.filter(|m| m.is_listed));
        ordered.map(|member| (member.backend.token, member.id)).collect()
    }
}

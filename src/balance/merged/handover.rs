//! What a new process takes over in an upgrade.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Merged;
use super::drain::Drain;
use super::member::Member;
use crate::balance::Lane;
use crate::health::{CheckState, Ejection};
use crate::id::BackendId;
use crate::time::Time;

/// One cluster's health, ejections and drains. Its times are on the machine's monotonic clock,
/// which both processes share.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Handover {
    backends: BTreeMap<String, Legacy>,
}

impl Merged {
    pub fn export(&self) -> Handover {
        let legacy = |member: &Member| Legacy {
            checks: self
                .checked_lanes()
                .map(|(at, key)| (key, member.checks[at].clone()))
                .collect(),
            ejection: member.ejection.clone(),
            drained_until: member.drain.as_ref().map(|drain| drain.deadline),
            warm_at: member.warm_at,
        };
        let listed = self.members.iter().filter(|member| member.is_listed);
        Handover { backends: listed.map(|member| (key(member), legacy(member))).collect() }
    }

    /// Applies to the present backends, and to those that discovery lists in the next minute.
    pub fn import(&mut self, handover: Handover, now: Time) {
        self.inheritance = Some((handover, now + PATIENCE));
        self.members.ids(|_| true).into_iter().for_each(|id| self.inherit(id));
        self.invalidate();
    }

    pub(super) fn inherit(&mut self, id: BackendId) {
        let Some((handover, _)) = &mut self.inheritance else { return };
        let Some(mut legacy) = handover.backends.remove(&key(&self.members[id])) else { return };
        let lanes: Vec<_> = self.checked_lanes().collect();
        let member = &mut self.members[id];
        for (at, key) in lanes {
            if let Some(state) = legacy.checks.remove(&key) {
                member.checks[at] = state;
            }
        }
        member.ejection = legacy.ejection;
        member.warm_at = legacy.warm_at;
        if let Some(deadline) = legacy.drained_until {
            (member.is_held, member.drain) = (true, Some(Drain::until(deadline)));
            self.draining.push(id);
        }
        member.was_fit = member.is_fit();
        self.outbox.mark(member);
    }

    /// The lanes that have a check, each with a name that the other process will also give it.
    fn checked_lanes(&self) -> impl Iterator<Item = (usize, String)> {
        let name = |at, lane: &Lane| if at == 0 { String::new() } else { lane.routes[0].clone() };
        let lanes = self.setup.lanes.iter().enumerate().filter(|(_, lane)| lane.check.is_some());
        lanes.map(move |(at, lane)| (at, name(at, lane)))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Legacy {
    checks: BTreeMap<String, CheckState>,
    ejection: Ejection,
    drained_until: Option<Time>,
    warm_at: Time,
}

fn key(member: &Member) -> String {
    format!("{} {}", member.backend.name, member.backend.address)
}

const PATIENCE: Duration = Duration::from_secs(60);

//! Backends joining and leaving.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Merged;
use super::member::Member;
use crate::balance::{Address, Backend, Endpoint, Standing, cookie};
use crate::event::Severity;
use crate::health::{CheckState, Phase};
use crate::id::BackendId;
use crate::time::Time;

impl Merged {
    /// Replaces the list. A backend that stays keeps all that is known about it, one that joins
    /// starts slowly, and one that leaves is drained. The same list again changes nothing.
    pub fn set_backends(&mut self, endpoints: Vec<Endpoint>, now: Time) {
        let identity = |backend: &Backend| (Arc::clone(&backend.name), backend.address.clone());
        let mut absent: FxHashMap<_, _> =
            self.members.iter().map(|member| (identity(&member.backend), member.id)).collect();
        for (name, endpoint) in named(endpoints) {
            match absent.remove(&(Arc::clone(&name), endpoint.address.clone())) {
                Some(id) => self.relist(id, &endpoint, now),
                None => self.add(name, endpoint, now),
            }
        }
        for id in absent.into_values() {
            if std::mem::take(&mut self.members[id].is_listed) {
                self.start_drain(id, "its source no longer lists it", now);
            }
        }
        if !std::mem::replace(&mut self.is_listed, true) {
            self.invalidate();
        }
    }

    fn add(&mut self, name: Arc<str>, endpoint: Endpoint, now: Time) {
        let Endpoint { address, host, weight, standing, checked, .. } = endpoint;
        let token = cookie::token(&self.setup.name, &name);
        let backend = Backend { address, name, host: host.map(Arc::from), token };
        let checks = self.setup.lanes.iter().enumerate().map(|(at, lane)| match lane.check {
            None => CheckState::new(Phase::Assumed),
            Some(_) if checked && at == 0 => CheckState::new(Phase::Passing),
            Some(_) => CheckState::new(Phase::Unchecked),
        });
        let member = |id| Member { weight, standing, ..Member::new(id, backend, checks.collect()) };
        let Some(id) = self.members.insert(member) else { return };
        self.outbox.mark(&mut self.members[id]);
        self.inherit(id);
        self.check_soon(id, now);
        self.invalidate();
        if self.is_listed {
            self.announce(id, Severity::Info, "backend_added", "joined the cluster".into());
        }
    }

    fn relist(&mut self, id: BackendId, endpoint: &Endpoint, now: Time) {
        let member = &mut self.members[id];
        if member.weight != endpoint.weight {
            member.weight = endpoint.weight;
            self.outbox.mark(member);
            self.invalidate();
        }
        if std::mem::replace(&mut self.members[id].standing, endpoint.standing) != endpoint.standing
        {
            let text = standing_text(endpoint.standing).into();
            self.announce(id, Severity::Info, "backend_standing", text);
            self.invalidate();
        }
        let member = &mut self.members[id];
        if !std::mem::replace(&mut member.is_listed, true) && !member.is_held {
            self.stop_drain(id, "its source lists it again", now);
        }
    }
}

pub(super) fn standing_text(standing: Standing) -> &'static str {
    match standing {
        Standing::Ready => "its source reports it ready",
        Standing::Terminating => "its source reports it terminating; used only if none is ready",
        Standing::NotReady => "its source reports it not ready",
    }
}

/// Gives each distinct address a name that no other has, whatever order they came in.
fn named(mut endpoints: Vec<Endpoint>) -> impl Iterator<Item = (Arc<str>, Endpoint)> {
    let mut first_at = FxHashMap::<Address, usize>::default();
    for (at, endpoint) in endpoints.iter().enumerate() {
        let kept = first_at.entry(endpoint.address.clone()).or_insert(at);
        // An address that passes from an old pod to a new one is listed twice for a while.
        let rank = |of: &Endpoint| (of.standing as u8, of.name.clone());
        if *kept != at && rank(endpoint) < rank(&endpoints[*kept]) {
            *kept = at;
        }
    }
    let mut positions = 0..;
    endpoints.retain(|endpoint| positions.next() == Some(first_at[&endpoint.address]));

    let mut uses = FxHashMap::<String, usize>::default();
    for name in endpoints.iter().filter_map(|endpoint| endpoint.name.clone()) {
        *uses.entry(name).or_default() += 1;
    }
    endpoints.into_iter().map(move |endpoint| {
        let name = match &endpoint.name {
            Some(name) if uses[name] == 1 => name.clone(),
            Some(name) => format!("{name}@{}", endpoint.address),
            None => endpoint.address.to_string(),
        };
        (name.into(), endpoint)
    })
}

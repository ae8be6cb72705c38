//! Everything that is known about each backend.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use super::drain::Drain;
use crate::balance::backend::{Ids, index};
use crate::balance::message::{Entry, Load};
use crate::balance::{Backend, Standing};
use crate::health::{CheckState, Ejection, Record};
use crate::id::BackendId;
use crate::time::Time;

#[derive(Debug)]
pub(super) struct Member {
    pub id: BackendId,
    pub backend: Arc<Backend>,
    pub weight: u32,
    pub standing: Standing,
    /// Its source still lists it.
    pub is_listed: bool,
    /// An operator has drained it.
    pub is_held: bool,
    /// Present while it is held, or no longer listed.
    pub drain: Option<Drain>,
    /// One for each lane.
    pub checks: Vec<CheckState>,
    pub record: Record,
    pub ejection: Ejection,
    pub ejections: u64,
    pub requests: u64,
    pub errors: u64,
    /// Why the latest attempt got no connection, if it got none.
    pub connect_fault: Option<&'static str>,
    /// Until when another such fault goes unannounced.
    pub quiet_until: Time,
    /// It was announced as slow, and not yet as recovered.
    pub is_known_slow: bool,
    /// The last layout had it in service, or out only by ejection.
    pub was_fit: bool,
    pub warm_at: Time,
    pub penalty: f32,
    pub load: Load,
    pub cuts: u32,
    /// Its connections are to be ended once it is out of service.
    pub is_doomed: bool,
    /// The outbox has it down as changed.
    pub is_marked: bool,
}

impl Member {
    pub fn new(id: BackendId, backend: Backend, checks: Vec<CheckState>) -> Self {
        Self {
            id,
            backend: Arc::new(backend),
            weight: 1,
            standing: Standing::Ready,
            is_listed: true,
            is_held: false,
            drain: None,
            checks,
            record: Record::default(),
            ejection: Ejection::default(),
            ejections: 0,
            requests: 0,
            errors: 0,
            connect_fault: None,
            quiet_until: Time::ZERO,
            is_known_slow: false,
            was_fit: false,
            warm_at: Time::ZERO,
            penalty: 1.0,
            load: Load::default(),
            cuts: 0,
            is_doomed: false,
            is_marked: false,
        }
    }

    /// Its source and the operator both want it to have traffic.
    pub fn is_wanted(&self) -> bool {
        self.drain.is_none() && self.standing == Standing::Ready && self.weight > 0
    }

    /// In service, unless it is ejected.
    pub fn is_fit(&self) -> bool {
        self.is_wanted() && self.checks[0].admits()
    }

    pub fn passes(&self, lane: usize) -> bool {
        self.checks[0].admits() && self.checks[lane].admits()
    }

    pub fn is_ejected(&self) -> bool {
        self.ejection.until().is_some()
    }

    /// Whether commands mean this member by `name`.
    pub fn answers_to(&self, name: &str) -> bool {
        let Backend { name: own, address, .. } = &*self.backend;
        let address = address.to_string();
        // Where several addresses share a name, each is called `name@address`.
        let shared = own.strip_suffix(&address).and_then(|rest| rest.strip_suffix('@'));
        **own == *name || address == name || shared == Some(name)
    }

    pub fn entry(&self) -> Entry {
        Entry {
            id: self.id,
            backend: Arc::clone(&self.backend),
            weight: self.weight,
            warm_at: self.warm_at,
            penalty: self.penalty,
            load: self.load,
            cuts: self.cuts,
        }
    }
}

/// Members by the index in their id.
#[derive(Debug, Default)]
pub(super) struct Members {
    slots: Vec<Option<Member>>,
    ids: Ids,
}

impl Members {
    /// Fails only if the cluster is full.
    pub fn insert(&mut self, make: impl FnOnce(BackendId) -> Member) -> Option<BackendId> {
        let id = self.ids.take()?;
        self.slots.resize_with(self.slots.len().max(index(id) + 1), || None);
        self.slots[index(id)] = Some(make(id));
        Some(id)
    }

    pub fn remove(&mut self, id: BackendId) {
        self.slots[index(id)] = None;
        self.ids.retire(id);
    }

    pub fn at(&self, index: usize) -> Option<&Member> {
        self.slots.get(index)?.as_ref()
    }

    pub fn get(&self, id: BackendId) -> Option<&Member> {
        self.at(index(id)).filter(|member| member.id == id)
    }

    pub fn get_mut(&mut self, id: BackendId) -> Option<&mut Member> {
        self.slots.get_mut(index(id))?.as_mut().filter(|member| member.id == id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Member> + Clone {
        self.slots.iter().flatten()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Member> {
        self.slots.iter_mut().flatten()
    }

    pub fn ids(&self, keep: impl Fn(&Member) -> bool) -> Vec<BackendId> {
        self.iter().filter(|member| keep(member)).map(|member| member.id).collect()
    }
}

impl Index<BackendId> for Members {
    type Output = Member;

    fn index(&self, id: BackendId) -> &Member {
        self.get(id).expect("the id of a present member")
    }
}

impl IndexMut<BackendId> for Members {
    fn index_mut(&mut self, id: BackendId) -> &mut Member {
        self.get_mut(id).expect("the id of a present member")
    }
}

//! Every cluster's controller, kept across reloads.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::agenda::Agenda;
use super::{Found, Handover};
use crate::balance::{self, Address, Endpoint};
use crate::cluster::{Merged, Status};
use crate::config::{self, BackendAddress};
use crate::id::{BackendId, ClusterId};
use crate::probe::Probe;
use crate::shard::Plan;
use crate::time::Time;

#[derive(Default)]
pub(super) struct Clusters {
    by_id: FxHashMap<ClusterId, Cluster>,
    /// In the configuration's order.
    ids: IndexMap<String, ClusterId>,
    inheritance: Handover,
    pub ticks: Agenda,
    pub checks: Agenda,
}

pub(super) struct Cluster {
    pub merged: Merged,
    /// One for each of its balancing lanes.
    pub probes: Vec<Arc<Probe>>,
    /// Its backends come from the configuration alone.
    is_static: bool,
}

pub(super) type BackendChange = fn(&mut balance::Merged, BackendId, Time);

impl Clusters {
    pub fn configure(&mut self, plan: &Plan, now: Time) {
        let mut before = std::mem::take(&mut self.by_id);
        self.ids.clear();
        for (planned, settings) in plan.clusters.iter().zip(plan.config.clusters.values()) {
            let setup = Arc::clone(&planned.setup);
            let mut merged = match before.remove(&planned.id) {
                Some(Cluster { mut merged, .. }) => {
                    merged.reconfigure(setup, now);
                    merged
                }
                None => Merged::new(setup, plan.resources.shards, now),
            };
            if let Some(handover) = self.inheritance.remove(&planned.name) {
                merged.balance_mut().import(handover, now);
            }
            let is_static = !settings.is_discovered() && !settings.runs_processes();
            if is_static {
                let endpoints = settings.backends.iter().filter_map(endpoint).collect();
                merged.balance_mut().set_backends(endpoints, now);
            }
            let probes = planned.probes.clone();
            self.by_id.insert(planned.id, Cluster { merged, probes, is_static });
            self.ids.insert(planned.name.clone(), planned.id);
            self.ticks.add(planned.id, now);
        }
        self.inheritance.clear();
    }

    /// A list that a source sent just before a reload made the cluster static is dropped.
    pub fn set_backends(&mut self, name: &str, endpoints: Vec<Endpoint>, now: Time) {
        let Some(&id) = self.ids.get(name) else { return };
        if let Some(cluster) = self.by_id.get_mut(&id).filter(|cluster| !cluster.is_static) {
            cluster.merged.balance_mut().set_backends(endpoints, now);
            self.schedule(id, now);
        }
    }

    /// Notes when a cluster that may have changed is next due, which is no sooner than `earliest`.
    pub fn schedule(&mut self, id: ClusterId, earliest: Time) {
        if let Some(Cluster { merged, .. }) = self.by_id.get(&id) {
            self.ticks.add(id, merged.next_tick().max(earliest));
            self.checks.add(id, merged.balance().next_check());
        }
    }

    pub fn get(&self, id: ClusterId) -> Option<&Cluster> {
        self.by_id.get(&id)
    }

    pub fn get_mut(&mut self, id: ClusterId) -> Option<&mut Cluster> {
        self.by_id.get_mut(&id)
    }

    pub fn named(&self, name: &str) -> Result<&Cluster, String> {
        let cluster = self.ids.get(name).and_then(|id| self.by_id.get(id));
        cluster.ok_or_else(|| format!("there is no cluster named {name:?}"))
    }

    pub fn find(
        &self,
        cluster: Option<&str>,
        backend: &str,
    ) -> Result<Vec<(ClusterId, BackendId)>, String> {
        cluster.map(|name| self.named(name)).transpose()?;
        let searched = self.ids.iter().filter(|(name, _)| cluster.is_none_or(|only| only == *name));
        let mut found = Vec::new();
        for (_, &id) in searched {
            let backends = self.by_id[&id].merged.balance().find(backend);
            found.extend(backends.into_iter().map(|backend| (id, backend)));
        }
        if found.is_empty() {
            let place = cluster.map(|name| format!(" in cluster {name}")).unwrap_or_default();
            return Err(format!(
                "there is no backend {backend:?}{place}; `shardgate status` lists them"
            ));
        }
        Ok(found)
    }

    pub fn change_backends(
        &mut self,
        cluster: Option<&str>,
        backend: &str,
        change: BackendChange,
        now: Time,
    ) -> Found {
        let mut changed = Vec::new();
        for (id, backend) in self.find(cluster, backend)? {
            let Some(cluster) = self.by_id.get_mut(&id) else { continue };
            let balance = cluster.merged.balance_mut();
            let name = balance.backend(backend).map(|backend| backend.name.to_string());
            changed.extend(name.map(|name| (balance.setup().name.to_string(), name)));
            change(balance, backend, now);
            self.schedule(id, now);
        }
        Ok(changed)
    }

    pub fn status(&self, now: Time) -> IndexMap<String, Status> {
        self.iter().map(|(name, merged)| (name.clone(), merged.status(now))).collect()
    }

    pub fn is_first_round_done(&self) -> bool {
        self.iter().all(|(_, merged)| merged.balance().is_first_round_done())
    }

    pub fn export(&self) -> Handover {
        self.iter().map(|(name, merged)| (name.clone(), merged.balance().export())).collect()
    }

    pub fn import(&mut self, handover: Handover) {
        self.inheritance = handover;
    }

    fn iter(&self) -> impl Iterator<Item = (&String, &Merged)> {
        self.ids.iter().map(|(name, id)| (name, &self.by_id[id].merged))
    }
}

fn endpoint(backend: &config::Backend) -> Option<Endpoint> {
    let address = match &backend.address {
        BackendAddress::Ip(address) => Address::Ip(*address),
        BackendAddress::Unix(path) => Address::Unix(path.clone()),
        BackendAddress::Name { .. } => return None,
    };
    let (name, weight) = (backend.name.clone(), backend.weight.get());
    Some(Endpoint { name, weight, ..Endpoint::new(address) })
}

//! Control's part in rate limits: talking to stores, reporting, and carrying buckets over an upgrade.

mod client;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::task::AbortHandle;

use self::client::{Client, Health};
use super::status::{Services, StoreStatus};
use super::{Context, Journal, Service, lock};
use crate::config::StoreAccess;
use crate::metrics::Exposition;
use crate::policy::rate_limit::{Link, Saved, Table};
use crate::runtime::read_clock;
use crate::shard::Plan;

pub struct Stores {
    journal: Journal,
    current: Mutex<Current>,
}

impl Stores {
    pub fn new(context: &Context) -> Self {
        Self { journal: context.journal.clone(), current: Mutex::default() }
    }

    fn start(
        &self,
        name: &str,
        access: &StoreAccess,
        link: &Arc<Link>,
        health: Arc<Health>,
    ) -> Running {
        let (access, link) = (access.clone(), Arc::clone(link));
        let client = Client {
            name: name.into(),
            access: access.clone(),
            link: Arc::clone(&link),
            health: Arc::clone(&health),
            journal: self.journal.clone(),
        };
        Running { access, link, health, task: tokio::spawn(client.run()).abort_handle() }
    }
}

impl Service for Stores {
    fn name(&self) -> &'static str {
        "rate_limits"
    }

    fn configure(&self, plan: &Arc<Plan>) {
        let mut current = lock(&self.current);
        let mut previous = std::mem::take(&mut current.stores);
        for (name, link) in plan.rate_limits.links() {
            let access = &plan.stores[name];
            let running = match previous.remove(name) {
                Some(same) if same.access == *access && Arc::ptr_eq(&same.link, link) => same,
                other => {
                    let health = other.map(|old| Arc::clone(&old.health)).unwrap_or_default();
                    self.start(name, access, link, health)
                }
            };
            current.stores.insert(name.clone(), running);
        }
        previous.values().for_each(|removed| removed.link.set_up(false, read_clock()));
        current.table = plan.rate_limits.table().cloned();
        let inherited = std::mem::take(&mut current.inherited);
        current.table.iter().for_each(|table| table.restore(&inherited));
    }

    fn is_ready(&self) -> bool {
        let current = lock(&self.current);
        current.stores.values().all(|store| *lock(&store.health.state) != StoreStatus::Connecting)
    }

    fn status(&self, status: &mut Services) {
        for (name, store) in &lock(&self.current).stores {
            status.stores.insert(name.clone(), lock(&store.health.state).clone());
        }
    }

    fn metrics(&self, out: &mut Exposition) {
        let Current { stores, table: Some(table), .. } = &*lock(&self.current) else { return };
        out.gauge("rate_limit_keys", "Rate limit keys that are being tracked")
            .int(&[], table.keys(read_clock()) as u64);
        out.counter("rate_limit_evictions_total", "Rate limit keys forgotten for want of room")
            .int(&[], table.evictions());
        let mut up = out.gauge("store_up", "Whether a store's rate limits hold across the fleet");
        for (name, store) in stores {
            up.int(&[("store", name)], u64::from(*lock(&store.health.state) == StoreStatus::Up));
        }
        let mut calls = out.counter("store_calls_total", "Calls made to a rate limit store");
        for (name, store) in stores {
            calls.int(&[("store", name)], store.health.calls.load(Ordering::Relaxed));
        }
    }

    fn export(&self) -> Value {
        let table = lock(&self.current).table.clone();
        json!(table.map(|table| table.save(read_clock() + NOT_WORTH_CARRYING)))
    }

    fn import(&self, state: Value) {
        lock(&self.current).inherited = serde_json::from_value(state).unwrap_or_default();
    }
}

#[derive(Default)]
struct Current {
    stores: BTreeMap<String, Running>,
    table: Option<Arc<Table>>,
    /// The previous process's buckets, until there is a table for them.
    inherited: Vec<Saved>,
}

struct Running {
    access: StoreAccess,
    link: Arc<Link>,
    health: Arc<Health>,
    task: AbortHandle,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// A bucket that refills within this time would be nearly full after an upgrade anyway.
const NOT_WORTH_CARRYING: Duration = Duration::from_millis(100);

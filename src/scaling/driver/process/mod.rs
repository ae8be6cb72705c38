//! Runs a cluster's instances as processes on this machine.

mod link;
mod pool;
mod recipe;
mod watch;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use self::pool::{Pool, Stage};
use self::recipe::Recipe;
use super::Count;
use crate::balance::{BackendStatus, State};
use crate::config::autoscale::{Driver, Process};
use crate::control::status::InstanceStatus;
use crate::control::{blocking, lock};
use crate::scaling::process_table::ProcessTable;
use crate::scaling::{Post, Setup};

#[derive(Clone)]
pub(in crate::scaling) struct Processes {
    pool: Arc<Mutex<Pool>>,
    changed: Arc<Notify>,
}

impl Processes {
    pub(super) fn start(
        process: &Process,
        setup: &Setup,
        post: Post,
        inherited: Vec<Bequeathed>,
        ordered: Option<u32>,
    ) -> Self {
        let desired = ordered.unwrap_or(0).max(setup.settings.min);
        let pool = Pool::new(Recipe::new(process, setup), post, desired);
        let processes = Self { pool: Arc::new(Mutex::new(pool)), changed: Arc::default() };
        processes.change(|pool| pool.adopt(inherited, &processes));
        tokio::spawn(processes.clone().tend());
        processes
    }

    /// A changed command replaces the instances one at a time, each once its successor is ready.
    pub(in crate::scaling) fn reconfigure(&self, setup: &Setup) {
        if let Driver::Process(process) = &setup.settings.driver {
            self.change(|pool| pool.follow(Recipe::new(process, setup), setup.settings.min));
        }
    }

    pub(super) fn scale(&self, desired: u32) {
        self.change(|pool| pool.desired = desired);
    }

    pub(super) fn count(&self) -> Count {
        let pool = lock(&self.pool);
        Count { ordered: pool.desired, ready: Some(pool.at(Stage::Ready).count() as u32) }
    }

    pub(in crate::scaling) fn take_traffic(&self) -> bool {
        self.recipe().has_port
    }

    /// Those that the balancer does not use are the first to be stopped.
    pub(super) fn note_health(&self, backends: &[BackendStatus]) {
        for instance in &mut lock(&self.pool).instances {
            let backend = backends.iter().find(|backend| backend.name == instance.name);
            instance.is_healthy = backend.is_none_or(|backend| backend.state == State::Healthy);
        }
    }

    /// Since the last time of asking, or since each became ready: starting up is not load.
    pub(super) async fn cpu(&self) -> Result<f64> {
        let (table, now) = (blocking(ProcessTable::read).await, Instant::now());
        let (mut total, mut ready, mut measured) = (0.0, 0, 0);
        for instance in
            lock(&self.pool).instances.iter_mut().filter(|instance| instance.stage == Stage::Ready)
        {
            let used = table.cpu_seconds(instance.link.keeper);
            let before = std::mem::replace(&mut instance.cpu, used.map(|used| (now, used)));
            ready += 1;
            if let (Some((then, before)), Some(used)) = (before, used) {
                total += (used - before).max(0.0) / (now - then).max(SHORTEST_SAMPLE).as_secs_f64();
                measured += 1;
            }
        }
        ensure!(measured > 0 || ready == 0, "no instance has been measured yet");
        Ok(100.0 * total)
    }

    /// Whether the first instances are ready, or not worth waiting for.
    pub(in crate::scaling) fn has_settled(&self) -> bool {
        lock(&self.pool).has_settled()
    }

    pub(in crate::scaling) fn describe(&self) -> Vec<InstanceStatus> {
        let pool = lock(&self.pool);
        let described = pool.instances.iter().map(|instance| InstanceStatus {
            name: instance.name.clone(),
            state: instance.stage.as_str().into(),
            pid: instance.link.pid(),
            port: instance.port,
        });
        described.collect()
    }

    pub(in crate::scaling) fn export(&self) -> Vec<Bequeathed> {
        lock(&self.pool).export()
    }

    /// Leaves the instances to a new process. They stay at least until [`Self::stop_all`].
    pub(in crate::scaling) fn freeze(&self) {
        self.change(|pool| pool.is_closed = true);
    }

    /// For a cluster that a reload has taken from this driver.
    pub(in crate::scaling) fn retire_all(&self) {
        self.change(Pool::close);
    }

    /// For when no request is left.
    pub(in crate::scaling) fn stop_all(&self) {
        self.change(Pool::release_all);
    }

    pub(in crate::scaling) async fn emptied(&self) {
        loop {
            let changed = self.changed.notified();
            if lock(&self.pool).instances.is_empty() {
                return;
            }
            changed.await;
        }
    }

    fn recipe(&self) -> Arc<Recipe> {
        Arc::clone(&lock(&self.pool).recipe)
    }

    fn change<T>(&self, change: impl FnOnce(&mut Pool) -> T) -> T {
        self.changed.notify_waiters();
        change(&mut lock(&self.pool))
    }

    async fn tend(self) {
        loop {
            let changed = self.changed.notified();
            let again = match &mut *lock(&self.pool) {
                pool if pool.is_closed => return,
                pool => pool.reconcile(&self),
            };
            match again {
                Some(time) => _ = timeout_at(time, changed).await,
                None => changed.await,
            }
        }
    }
}

/// An instance, as an upgrade hands it on. Only add fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::scaling) struct Bequeathed {
    name: String,
    port: Option<u16>,
    socket: String,
    keeper: u32,
    fingerprint: u64,
    is_ready: bool,
}

/// CPU time is counted in hundredths of a second.
const SHORTEST_SAMPLE: Duration = Duration::from_millis(50);

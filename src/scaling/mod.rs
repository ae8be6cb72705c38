//! Runs each cluster's autoscaler: reads its metrics, and has a driver carry out its decisions.

mod driver;
mod history_file;
pub mod keeper;
mod metrics;
mod process_table;
mod scaler;
mod source;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::driver::Processes;
use self::scaler::{Legacy, Order, Scaler, Shared};
use crate::config::autoscale::{Autoscale, Driver};
use crate::config::{Cluster, Config, StoreAccess};
use crate::control::status::{ScalingStatus, Services};
use crate::control::{Context, Service, lock, merge};
use crate::event::{Event, Severity};
use crate::metrics::Exposition;
use crate::probe::Probe;
use crate::shard::Plan;

pub struct Scaling {
    context: Context,
    running: Mutex<BTreeMap<String, Running>>,
    inherited: Mutex<BTreeMap<String, Legacy>>,
    /// With those of removed clusters, until their instances have stopped.
    tasks: Mutex<JoinSet<()>>,
}

impl Scaling {
    pub fn new(context: &Context) -> Self {
        let (running, inherited, tasks) = Default::default();
        Self { context: context.clone(), running, inherited, tasks }
    }

    fn start(&self, setup: Arc<Setup>, legacy: Legacy) -> Running {
        let post = Post { cluster: setup.name.clone(), context: self.context.clone() };
        let scaler = Scaler::new(Arc::clone(&setup), post, legacy);
        let (shared, processes) = (scaler.shared(), scaler.processes());
        let (orders, inbox) = watch::channel(Order::Run(Arc::clone(&setup)));
        let mut tasks = lock(&self.tasks);
        while tasks.try_join_next().is_some() {}
        tasks.spawn(scaler.run(inbox));
        Running { setup, orders, shared, processes }
    }

    fn statuses(&self) -> BTreeMap<String, ScalingStatus> {
        let running = lock(&self.running);
        running.iter().map(|(name, running)| (name.clone(), running.status())).collect()
    }
}

impl Service for Scaling {
    fn name(&self) -> &'static str {
        "autoscale"
    }

    fn configure(&self, plan: &Arc<Plan>) {
        let mut running = lock(&self.running);
        let mut before = std::mem::take(&mut *running);
        let mut inherited = std::mem::take(&mut *lock(&self.inherited));
        for setup in Setup::all(plan) {
            let name = setup.name.clone();
            let next = match before.remove(&name) {
                Some(kept) if kept.setup.scales_the_same(&setup) => kept.reconfigured(setup),
                Some(other) => {
                    let history = lock(&other.shared).legacy.history.clone();
                    other.end(Order::Retire);
                    self.start(setup, Legacy { history, ..Legacy::default() })
                }
                None => self.start(setup, inherited.remove(&name).unwrap_or_default()),
            };
            running.insert(name, next);
        }
        before.values().for_each(|removed| removed.end(Order::Retire));
    }

    fn is_ready(&self) -> bool {
        let running = lock(&self.running);
        running
            .values()
            .filter_map(|running| running.processes.as_ref())
            .all(Processes::has_settled)
    }

    fn status(&self, status: &mut Services) {
        status.scaling = self.statuses();
    }

    fn metrics(&self, out: &mut Exposition) {
        metrics::expose(&self.statuses(), out);
    }

    fn export(&self) -> Value {
        let running = lock(&self.running);
        let legacies = running.iter().map(|(name, running)| (name, running.legacy()));
        json!(legacies.collect::<BTreeMap<_, _>>())
    }

    fn import(&self, state: Value) {
        *lock(&self.inherited) = serde_json::from_value(state).unwrap_or_default();
    }

    fn replaced(&self) {
        lock(&self.running).values().for_each(|running| running.end(Order::HandOver));
    }

    fn stop(&self) -> BoxFuture<'_, ()> {
        let running = std::mem::take(&mut *lock(&self.running));
        let tasks = std::mem::take(&mut *lock(&self.tasks));
        for running in running.values() {
            running.end(Order::Stop);
        }
        async move {
            for processes in running.values().filter_map(|running| running.processes.as_ref()) {
                processes.emptied().await;
            }
            tasks.join_all().await;
        }
        .boxed()
    }
}

struct Running {
    setup: Arc<Setup>,
    orders: watch::Sender<Order>,
    shared: Arc<Mutex<Shared>>,
    processes: Option<Processes>,
}

impl Running {
    fn reconfigured(self, setup: Arc<Setup>) -> Self {
        if let Some(processes) = &self.processes {
            processes.reconfigure(&setup);
        }
        self.orders.send_replace(Order::Run(Arc::clone(&setup)));
        Self { setup, ..self }
    }

    /// The processes are told directly: the scaler may be waiting for a slow metric.
    fn end(&self, order: Order) {
        match (&self.processes, &order) {
            (Some(processes), Order::Retire) => processes.retire_all(),
            (Some(processes), Order::HandOver) => processes.freeze(),
            (Some(processes), Order::Stop) => processes.stop_all(),
            _ => {}
        }
        self.orders.send_if_modified(|current| {
            let is_running = matches!(current, Order::Run(_));
            if is_running {
                *current = order;
            }
            is_running
        });
    }

    fn status(&self) -> ScalingStatus {
        let instances = self.processes.as_ref().map(Processes::describe).unwrap_or_default();
        ScalingStatus { instances, ..lock(&self.shared).status.clone() }
    }

    fn legacy(&self) -> Legacy {
        let instances = self.processes.as_ref().map(Processes::export).unwrap_or_default();
        Legacy { instances, ..lock(&self.shared).legacy.clone() }
    }
}

/// What the configuration says about one autoscaled cluster.
struct Setup {
    name: String,
    settings: Arc<Autoscale>,
    config: Arc<Config>,
    stores: HashMap<String, StoreAccess>,
    readiness: Arc<Probe>,
    receives_traffic: bool,
}

impl Setup {
    fn all(plan: &Plan) -> impl Iterator<Item = Arc<Self>> {
        plan.clusters.iter().zip(plan.config.clusters.values()).filter_map(|(planned, cluster)| {
            Some(Arc::new(Self {
                settings: Arc::new(cluster.autoscale.clone()?),
                name: planned.name.clone(),
                config: Arc::clone(&plan.config),
                stores: plan.stores.clone(),
                readiness: Arc::clone(&planned.probes[0]),
                receives_traffic: !planned.is_only_scaled,
            }))
        })
    }

    fn cluster(&self) -> &Cluster {
        &self.config.clusters[&self.name]
    }

    /// Whether the two speak of the same instances.
    fn scales_the_same(&self, other: &Self) -> bool {
        match (&self.settings.driver, &other.settings.driver) {
            (Driver::Kubernetes(one), Driver::Kubernetes(other)) => one == other,
            (one, other) => one.name() == other.name(),
        }
    }
}

/// One cluster's way to the balancer and the journal.
#[derive(Clone)]
struct Post {
    cluster: String,
    context: Context,
}

impl Post {
    fn merge(&self) -> &merge::Handle {
        &self.context.merge
    }

    fn record(&self, event: Event) {
        self.context.journal.record(event.in_cluster(&self.cluster));
    }

    fn info(&self, kind: &'static str, message: impl Into<String>) {
        self.record(Event::new(Severity::Info, kind, message));
    }

    fn warn(&self, kind: &'static str, message: impl Into<String>) {
        self.record(Event::new(Severity::Warning, kind, message));
    }
}

//! One cluster's loop: measure, count, decide, act.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::driver::{Bequeathed, Count, Driver, Processes};
use super::history_file::HistoryFile;
use super::source::{Meter, Sources};
use super::{Post, Setup};
use crate::autoscale::{Autoscaler, Decision, Fleet, History, Observation};
use crate::balance::State;
use crate::cluster;
use crate::config::autoscale;
use crate::control::lock;
use crate::control::status::{Dated, ScalingStatus};
use crate::runtime::read_clock;

pub(super) struct Scaler {
    setup: Arc<Setup>,
    post: Post,
    driver: Driver,
    sources: Sources,
    /// As the driver last reported it.
    count: Option<Count>,
    shared: Arc<Mutex<Shared>>,
}

impl Scaler {
    pub(super) fn new(setup: Arc<Setup>, post: Post, mut legacy: Legacy) -> Self {
        let driver = Driver::new(&setup, &post, &mut legacy);
        let shared = Arc::new(Mutex::new(Shared { status: ScalingStatus::default(), legacy }));
        let scaler =
            Self { sources: Sources::new(&setup), count: None, setup, post, driver, shared };
        scaler.show_settings();
        scaler
    }

    pub(super) fn shared(&self) -> Arc<Mutex<Shared>> {
        Arc::clone(&self.shared)
    }

    pub(super) fn processes(&self) -> Option<Processes> {
        self.driver.processes().cloned()
    }

    pub(super) async fn run(mut self, mut orders: watch::Receiver<Order>) {
        let mut file = HistoryFile::new(self.post.clone());
        let inherited = lock(&self.shared).legacy.history.clone();
        let stored = file.open(self.setup.settings.history_file(&self.setup.name)).await;
        let history = inherited.and_then(|text| History::decode(&text).ok()).or(stored);
        let mut autoscaler =
            Autoscaler::new(Arc::clone(&self.setup.settings), history.unwrap_or_default());

        let mut ending = orders.clone();
        tokio::select! {
            () = self.work(&mut autoscaler, &mut file, &mut orders) => {}
            () = async { _ = ending.wait_for(|order| !matches!(order, Order::Run(_))).await } => {}
        }
        let is_handed_over = matches!(*ending.borrow(), Order::HandOver);
        if !is_handed_over {
            tokio::join!(file.save(autoscaler.history()), self.driver.leave());
        }
    }

    async fn work(
        &mut self,
        autoscaler: &mut Autoscaler,
        file: &mut HistoryFile,
        orders: &mut watch::Receiver<Order>,
    ) {
        let mut meter = Meter::default();
        meter.read(&self.balancer().await, read_clock());
        let mut evaluated = Instant::now();
        self.recount().await;
        loop {
            let is_pending = self.observe(autoscaler, &mut meter).await;
            let due = evaluated + self.setup.settings.interval;
            tokio::select! {
                () = sleep_until(due) => {
                    // After a slow evaluation the next still gets most of an interval to measure.
                    evaluated = due.max(Instant::now() - self.setup.settings.interval / 2);
                    self.evaluate(autoscaler, &mut meter).await;
                    self.keep_history(autoscaler, file).await;
                }
                () = sleep(if is_pending { EAGER_LOOK } else { LOOK }) => {}
                Ok(()) = orders.changed() => {
                    let order = orders.borrow_and_update().clone();
                    if let Order::Run(setup) = order {
                        self.reconfigure(setup, autoscaler, file).await;
                    }
                }
            }
        }
    }

    async fn reconfigure(
        &mut self,
        setup: Arc<Setup>,
        autoscaler: &mut Autoscaler,
        file: &mut HistoryFile,
    ) {
        autoscaler.reconfigure(Arc::clone(&setup.settings));
        self.sources = Sources::new(&setup);
        if let Some(stored) = file.open(setup.settings.history_file(&setup.name)).await {
            autoscaler.recall(stored);
        }
        self.setup = setup;
        self.show_settings();
    }

    /// Looks at the fleet between evaluations, and says whether any of it is pending.
    async fn observe(&mut self, autoscaler: &mut Autoscaler, meter: &mut Meter) -> bool {
        let balancer = self.balancer().await;
        meter.glance(&balancer);
        let Some(fleet) = self.fleet(&balancer) else { return false };
        let mut events = Vec::new();
        let census = autoscaler.observe(fleet, read_clock(), &mut events);
        events.into_iter().for_each(|event| self.post.record(event));

        let status = &mut lock(&self.shared).status;
        (status.ordered, status.ready, status.pending) =
            (census.ordered, census.ready, census.pending);
        status.desired.get_or_insert(census.ordered.clamp(status.min, status.max));
        let history = autoscaler.history();
        status.launch_seconds = history.lag.map(|lag| lag.launch.as_secs_f64());
        status.warm_up_seconds = history.lag.map(|lag| lag.warm_up.as_secs_f64());
        status.history_seconds = history.covered().as_secs();
        census.pending > 0
    }

    async fn evaluate(&mut self, autoscaler: &mut Autoscaler, meter: &mut Meter) {
        let outcome = self.try_evaluate(autoscaler, meter).await;
        self.report(outcome);
    }

    async fn try_evaluate(&mut self, autoscaler: &mut Autoscaler, meter: &mut Meter) -> Result<()> {
        let own = meter.read(&self.balancer().await, read_clock());
        let readings = self.sources.read(&self.setup, &mut self.driver).await;
        let council = self.driver.confer(own, &self.setup).await?;
        self.count = self.driver.count(&self.setup, &self.post).await?;
        {
            let status = &mut lock(&self.shared).status;
            (status.leader, status.balancers) = (council.leader, council.balancers);
        }

        let balancer = self.balancer().await;
        let Some(fleet) = self.fleet(&balancer) else { return Ok(()) };
        let is_advice = self.setup.settings.driver == autoscale::Driver::Advise;
        let seen = Observation {
            fleet,
            date: Timestamp::now(),
            traffic: council.traffic,
            readings,
            is_advice,
        };
        let mut events = Vec::new();
        let decision = autoscaler.evaluate(&seen, read_clock(), &mut events);
        let acts = council.leader != Some(false);
        events.into_iter().filter(|_| acts).for_each(|event| self.post.record(event));

        let desired = decision.desired;
        self.show_decision(decision, seen.date, acts);
        if acts && desired != fleet.ordered {
            self.driver.scale(desired, &self.setup).await?;
            self.count = self.count.map(|count| Count { ordered: desired, ..count });
            lock(&self.shared).legacy.ordered = Some(desired);
        }
        Ok(())
    }

    async fn recount(&mut self) {
        let counted = self.driver.count(&self.setup, &self.post).await;
        let outcome = counted.map(|count| self.count = count);
        self.report(outcome);
    }

    /// An instance is ready only once the driver and the balancer both say so, as far as each knows.
    fn fleet(&mut self, balancer: &cluster::Status) -> Option<Fleet> {
        let backends = &balancer.balance.backends;
        let Count { ordered, ready } = self.driver.refresh(self.count?, backends, &self.setup);
        let are_backends = self
            .driver
            .processes()
            .map_or(self.setup.cluster().lists_backends(), Processes::take_traffic);
        if !are_backends {
            return Some(Fleet { ordered, ready: ready.unwrap_or(ordered), ..Fleet::default() });
        }
        let passing = backends.iter().filter(|backend| {
            matches!(backend.state, State::Healthy | State::Ejected) && backend.weight > 0
        });
        let warm = passing.clone().filter(|backend| backend.warmth >= 1.0).count() as u32;
        let ejected =
            passing.clone().filter(|backend| backend.state == State::Ejected).count() as u32;
        let ready = (passing.count() as u32).min(ready.unwrap_or(u32::MAX));
        Some(Fleet { ordered, ready, warming: ready.saturating_sub(warm), ejected })
    }

    async fn balancer(&self) -> cluster::Status {
        self.post.merge().cluster_status(&self.setup.name).await.unwrap_or_default()
    }

    async fn keep_history(&self, autoscaler: &Autoscaler, file: &mut HistoryFile) {
        if file.is_due(autoscaler.history()) {
            lock(&self.shared).legacy.history = Some(autoscaler.history().encode());
            file.save(autoscaler.history()).await;
        }
    }

    /// A failure that goes on is reported once.
    fn report(&self, outcome: Result<()>) {
        let error = outcome.err().map(|error| format!("{error:#}"));
        let status = &mut lock(&self.shared).status;
        let driver = &status.driver;
        match (&status.error, &error) {
            (None, Some(cause)) => {
                let message =
                    format!("the {driver} driver failed, and will be tried again: {cause}");
                self.post.warn("scale_driver_failed", message);
            }
            (Some(_), None) => {
                self.post.info("scale_driver_back", format!("the {driver} driver works again"))
            }
            _ => {}
        }
        status.driver_failures += u64::from(error.is_some());
        status.error = error;
    }

    fn show_settings(&self) {
        let (status, settings) = (&mut lock(&self.shared).status, &self.setup.settings);
        (status.min, status.max) = (settings.min, settings.max);
        status.driver = settings.driver.name().into();
    }

    fn show_decision(&self, decision: Decision, time: Timestamp, acts: bool) {
        let status = &mut lock(&self.shared).status;
        status.desired = Some(decision.desired);
        let changes = acts && decision.desired != decision.census.ordered;
        status.last_decision = Some(Dated { time, summary: decision.to_string(), decision });
        if changes {
            status.last_change = status.last_decision.clone();
        }
    }
}

#[derive(Clone)]
pub(super) enum Order {
    Run(Arc<Setup>),
    /// A reload has removed it, or given it other instances to scale.
    Retire,
    /// A new process carries on with it.
    HandOver,
    Stop,
}

pub(super) struct Shared {
    pub(super) status: ScalingStatus,
    pub(super) legacy: Legacy,
}

/// What an upgrade carries over. The new process may be of another version: only add fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Legacy {
    /// As in a history file.
    pub(super) history: Option<String>,
    /// The count last set.
    pub(super) ordered: Option<u32>,
    /// This replica's name among those that share a Lease.
    pub(super) identity: Option<String>,
    pub(super) instances: Vec<Bequeathed>,
}

const LOOK: Duration = Duration::from_secs(1);
/// While instances are pending, to time them.
const EAGER_LOOK: Duration = Duration::from_millis(100);

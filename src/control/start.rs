//! Starting a balancer, afresh or in place of an older process.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use jiff::Timestamp;
use sd_notify::NotifyState;
use tokio::sync::watch;
use tokio::time::timeout;

use super::action::open_access_log;
use super::handover::{Bequest, Channel, Verdict};
use super::lifecycle::notify;
use super::reload::History;
use super::shards::Shards;
use super::{
    Context, Control, Journal, Loaded, LogWriter, Origin, Phase, Role, Service, Sockets, machine,
    merge,
};
use crate::event::{Event, Severity};
use crate::shard;

pub struct Options {
    pub origin: Origin,
    pub services: fn(&Context) -> Vec<Box<dyn Service>>,
}

impl Control {
    /// Returns once the shards accept. It must be called in a tokio runtime, which it blocks while
    /// it loads and binds, and which must then run until [`Self::stopped`]. Call
    /// [`claim_resources`](super::claim_resources) first.
    pub async fn start(options: Options) -> anyhow::Result<Arc<Self>> {
        let control = match Channel::inherited()? {
            Some(predecessor) => {
                let started = Self::take_over(options, &predecessor).await;
                predecessor.answer(&match &started {
                    Ok(_) => Verdict::Serving { version: env!("CARGO_PKG_VERSION").into() },
                    Err(error) => Verdict::Failed { reason: format!("{error:#}") },
                });
                started?
            }
            None => {
                let (bequest, sockets) = Default::default();
                let control = Self::prepare(options, bequest, sockets).await?;
                let _ = timeout(FRESH_WAIT, control.first_round()).await;
                control.open().await;
                notify(&[NotifyState::Ready]);
                control
            }
        };
        tokio::spawn(Arc::clone(&control).supervise());
        Ok(control)
    }

    async fn take_over(options: Options, predecessor: &Channel) -> anyhow::Result<Arc<Self>> {
        let (bequest, sockets) =
            predecessor.inherit().context("cannot take over from the old process")?;
        let was_ready = bequest.was_ready;
        let control = Self::prepare(options, bequest, sockets).await?;
        // The old process serves meanwhile, and may know backends that this one cannot find.
        if was_ready {
            timeout(SUCCESSOR_WAIT, control.first_round()).await.map_err(|_| {
                anyhow!("discovery and health checks had no first round in {SUCCESSOR_WAIT:?}")
            })?;
        }
        control.open().await;
        Ok(control)
    }

    /// Does all that can fail. Nothing is accepted yet.
    async fn prepare(
        options: Options,
        mut bequest: Bequest,
        inherited: Sockets,
    ) -> anyhow::Result<Arc<Self>> {
        let Options { origin, services } = options;
        let local = origin.read().map_err(anyhow::Error::msg)?;
        let loaded = Loaded::load(local, bequest.pushed.take()).map_err(anyhow::Error::msg)?;
        let (resources, features) = (loaded.plan.resources, machine::features(loaded.config())?);
        machine::check_descriptors(resources, loaded.addresses().len())?;
        let sockets = inherited.rebind(loaded.addresses())?;
        let access_log =
            LogWriter::start("access log", QUEUED_BATCHES, open_access_log(loaded.config())?)?;

        let journal = Journal::resume(bequest.take(EVENTS).unwrap_or_default());
        let inbox = merge::Inbox::new();
        let handles = shard::start(&shard::Settings {
            shards: resources.shards,
            cores: machine::cores_to_pin(resources.shards),
            features,
            reports: inbox.sender(),
            log: access_log.sender(),
        })?;
        let (merge, events) = inbox.start(handles.clone())?;
        tokio::spawn(journal.clone().record_all(events));
        let services = services(&Context { merge: merge.clone(), journal: journal.clone() });
        if let Some(state) = bequest.take(CLUSTERS) {
            merge.import(state).await;
        }
        for service in &services {
            bequest.take(service.name()).into_iter().for_each(|state| service.import(state));
        }

        let control = Arc::new(Self {
            started_at: Timestamp::now(),
            phase: watch::Sender::new(Phase::Serving),
            changing: Default::default(),
            history: Mutex::new(History::new(loaded.config(), &origin)),
            loaded: Mutex::new(Arc::new(loaded)),
            sockets: watch::Sender::new(sockets),
            had_first_round: false.into(),
            has_stopped: watch::Sender::new(false),
            origin,
            shards: Shards::new(handles),
            merge,
            services,
            journal,
            access_log,
        });
        control.install(&control.loaded().plan, &Sockets::default()).await;
        Ok(control)
    }

    /// Starts accepting.
    async fn open(&self) {
        self.sockets.send_modify(|sockets| sockets.widen(self.shards.count()));
        let (loaded, sockets) = (self.loaded(), self.sockets.borrow().clone());
        self.shards.configure(&loaded.plan, &sockets).await;

        announce(&sockets, &Sockets::default());
        loaded.rendered_warnings().iter().for_each(|it| log_warning(it));
        let message = format!(
            "shardgate {} is serving as process {}, on {} shard(s) with the io_uring of Linux {}",
            env!("CARGO_PKG_VERSION"),
            std::process::id(),
            self.shards.count(),
            self.shards.feature_level(),
        );
        self.journal.record(Event::new(Severity::Info, "started", message));
    }
}

/// Logs the addresses that are new since `before`.
pub(super) fn announce(sockets: &Sockets, before: &Sockets) {
    let is_new = |bound| before.groups.iter().all(|group| group.bound != bound);
    for group in sockets.groups.iter().filter(|group| is_new(group.bound)) {
        match &group.purpose.role {
            Role::Admin => tracing::info!("admin server on http://{}", group.bound),
            Role::Metrics => tracing::info!("metrics and probes on http://{}", group.bound),
            Role::Listener { name, .. } => tracing::info!(name, "listening on {}", group.bound),
        }
    }
}

pub(super) fn log_warning(rendered: &str) {
    tracing::warn!("{}", rendered.trim_start_matches("warning: "));
}

pub(super) const EVENTS: &str = "events";
pub(super) const CLUSTERS: &str = "clusters";

/// About 30 MiB of the access log.
const QUEUED_BATCHES: usize = 256;
/// Clients wait in the kernel's queue this long at most, rather than be told that no backend is up.
const FRESH_WAIT: Duration = Duration::from_millis(500);
const SUCCESSOR_WAIT: Duration = Duration::from_secs(30);

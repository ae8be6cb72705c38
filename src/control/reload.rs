//! Reloads and pushes. Each does all that can fail before it alters anything.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::time::{sleep, timeout};

use super::action::open_access_log;
use super::lifecycle::notify;
use super::load::Draft;
use super::start::{announce, log_warning};
use super::watch::Snapshot;
use super::{Control, Done, Loaded, Origin, Refusal, Sink, Sockets, blocking, lock};
use crate::config::{Config, Format, KernelFeatures, KeyPath, Problem, Source};
use crate::event::{Event, Severity};
use crate::shard::Plan;

impl Control {
    /// Reads the local file and every certificate again. A pushed configuration stays in force
    /// unless the file has been edited, so that renewing a certificate does not undo a push.
    pub async fn reload(self: &Arc<Self>) -> Result<Done, Refusal> {
        self.reload_with(|current, local| {
            current.pushed.clone().filter(|_| *local == current.local)
        })
        .await
    }

    /// Goes back to the local file.
    pub async fn discard_pushed(self: &Arc<Self>) -> Result<Done, Refusal> {
        self.reload_with(|_, _| None).await
    }

    pub async fn push(self: &Arc<Self>, push: Push) -> Result<Done, Refusal> {
        self.change(move |control| async move {
            let current = control.loaded();
            if push.expected.is_some_and(|expected| !expected.contains(&current.version)) {
                return Err(Refusal::Outdated(current.version.clone()));
            }
            let local = current.local.clone();
            let pushed = Source::new(PUSHED, &push.text, push.format, &local.directory);
            let draft = move || Draft::parse(local, Some(pushed));
            if !push.dry_run {
                return control.apply(draft).await;
            }
            let next = blocking(move || Next::build(draft()?, &current)).await;
            let next = next.map_err(Refusal::Invalid)?;
            Ok(next.done("the configuration is valid; nothing was changed".into()))
        })
        .await
    }

    /// Hands a plan to everyone who works from one.
    pub(super) async fn install(&self, plan: &Arc<Plan>, sockets: &Sockets) {
        self.merge.configure(Arc::clone(plan)).await;
        self.services.iter().for_each(|service| service.configure(plan));
        for shard in self.shards.configure(plan, sockets).await {
            let message = format!("shard {shard} has not taken the new configuration");
            self.journal.record(Event::new(Severity::Warning, "shard_stuck", message));
        }
    }

    pub(super) async fn watch_files(self: &Arc<Self>) {
        loop {
            sleep(WATCH_INTERVAL).await;
            if !self.loaded().config().watch {
                continue;
            }
            let files = lock(&self.history).files.clone();
            if blocking(move || files.has_settled_change()).await {
                // The journal has the outcome.
                let _ = self.reload().await;
            }
        }
    }

    /// Freeing a large plan takes milliseconds, so a shard must never hold its last reference.
    pub(super) async fn free_retired_plans(&self) {
        let unused: Vec<_> = {
            let retired = &mut lock(&self.history).retired;
            retired.extract_if(.., |plan| Arc::strong_count(plan) == 1).collect()
        };
        if !unused.is_empty() {
            blocking(move || drop(unused)).await;
        }
    }

    async fn reload_with(
        self: &Arc<Self>,
        pushed: fn(&Loaded, &Source) -> Option<Source>,
    ) -> Result<Done, Refusal> {
        self.change(move |control| async move {
            let shared = Arc::clone(&control);
            let draft = move || {
                let files = lock(&shared.history).files.clone();
                let files = files.again();
                lock(&shared.history).files = files;
                let local = shared.origin.read()?;
                let pushed = pushed(&shared.loaded(), &local);
                Draft::parse(local, pushed)
            };
            control.apply(draft).await
        })
        .await
    }

    /// Applies a configuration, and records the outcome.
    async fn apply(
        self: &Arc<Self>,
        draft: impl FnOnce() -> Result<Draft, String> + Send + 'static,
    ) -> Result<Done, Refusal> {
        let now = NotifyState::monotonic_usec_now();
        notify(&[NotifyState::Reloading].into_iter().chain(now).collect::<Vec<_>>());
        let control = Arc::clone(self);
        let prepared = blocking(move || control.prepare_change(draft()?)).await;
        let outcome = match prepared {
            Ok(prepared) => Ok(self.commit(prepared).await),
            Err(diagnostic) => Err(diagnostic),
        };
        notify(&[NotifyState::Ready]);

        let mut history = lock(&self.history);
        history.last_error = outcome.as_ref().err().cloned();
        match &outcome {
            Ok(done) => {
                history.applied += 1;
                done.warnings.iter().for_each(|it| log_warning(it));
                self.journal.record(Event::new(Severity::Info, "reloaded", &done.message));
            }
            Err(diagnostic) => {
                history.rejected += 1;
                let message = format!("kept the running configuration: {diagnostic}");
                self.journal.record(Event::new(Severity::Warning, "reload_failed", message));
            }
        }
        outcome.map_err(Refusal::Invalid)
    }

    /// Blocks.
    fn prepare_change(&self, mut draft: Draft) -> Result<Prepared, String> {
        let (current, sockets) = (self.loaded(), self.sockets.borrow().clone());
        let files = Snapshot::new(&self.origin, &[&draft.config]);
        // If this fails for want of a certificate, the watch must see that one arrive.
        let both = Snapshot::new(&self.origin, &[current.config(), &draft.config]);
        let files = {
            let mut history = lock(&self.history);
            history.files = both.since(&history.files);
            draft.warnings.extend(history.fixed.differences(&draft.config));
            files.since(&history.files)
        };
        let next = Next::build(draft, &current)?;
        let explain = |error: anyhow::Error| format!("{error:#}");
        Ok(Prepared {
            access_log: open_access_log(next.loaded.config()).map_err(explain)?,
            sockets: sockets.rebind(next.loaded.addresses()).map_err(explain)?,
            files,
            next,
        })
    }

    async fn commit(&self, prepared: Prepared) -> Done {
        let Prepared { next, mut sockets, access_log, files } = prepared;
        let (before, old_sockets) = (self.loaded(), self.sockets.borrow().clone());
        let done = next.done(describe(&before, &next.loaded));
        let (loaded, staging) = (Arc::new(next.loaded), next.staging);

        if let Some(staging) = &staging {
            self.install(staging, &old_sockets).await;
            let _ = timeout(NEW_CLUSTER_WAIT, self.first_round()).await;
        }
        // When the log is turned off, the shards may still hold lines for it.
        if access_log.is_some() {
            self.access_log.switch(access_log);
        }
        sockets.widen(self.shards.count());
        *lock(&self.loaded) = Arc::clone(&loaded);
        self.install(&loaded.plan, &sockets).await;
        announce(&sockets, &old_sockets);
        self.sockets.send_replace(sockets);

        let mut history = lock(&self.history);
        history.files = files;
        history.retired.extend(staging.into_iter().chain([Arc::clone(&before.plan)]));
        done
    }
}

/// A whole configuration, sent through the admin API.
#[derive(Debug)]
pub struct Push {
    pub text: String,
    pub format: Format,
    /// Refuse unless the version in force is one of these.
    pub expected: Option<Vec<String>>,
    pub dry_run: bool,
}

/// What is remembered from one change to the next.
pub(super) struct History {
    pub applied: u64,
    pub rejected: u64,
    /// The diagnostic, while the latest attempt is a failed one.
    pub last_error: Option<String>,
    files: Snapshot,
    fixed: Fixed,
    retired: Vec<Arc<Plan>>,
}

impl History {
    pub fn new(config: &Config, origin: &Origin) -> Self {
        let Config { shards, runtime, .. } = config;
        Self {
            applied: 0,
            rejected: 0,
            last_error: None,
            files: Snapshot::new(origin, &[config]),
            fixed: Fixed { shards: *shards, kernel_features: runtime.kernel_features },
            retired: Vec::new(),
        }
    }
}

/// The settings that the shards were started with.
struct Fixed {
    shards: Option<NonZeroUsize>,
    kernel_features: KernelFeatures,
}

impl Fixed {
    fn differences(&self, config: &Config) -> impl Iterator<Item = Problem> + use<> {
        let features = KeyPath::new("runtime").key("kernel_features");
        let keys = [
            (KeyPath::new("shards"), self.shards != config.shards),
            (features, self.kernel_features != config.runtime.kernel_features),
        ];
        keys.into_iter().filter(|(_, differs)| *differs).map(|(key, _)| {
            Problem::new(key.clone(), format!("a reload does not change `{key}`"))
                .help("`shardgate upgrade` does, and drops no connection")
        })
    }
}

struct Prepared {
    next: Next,
    sockets: Sockets,
    access_log: Option<Sink>,
    files: Snapshot,
}

struct Next {
    loaded: Loaded,
    warnings: Vec<String>,
    /// The running plan with the new clusters added, so that they can find and check their backends
    /// before any route leads to them.
    staging: Option<Arc<Plan>>,
}

impl Next {
    fn build(draft: Draft, current: &Loaded) -> Result<Self, String> {
        let loaded = draft.build(Some(&current.plan))?;
        let staging = current.plan.with_clusters_of(&loaded.plan).map(Arc::new);
        Ok(Self { warnings: loaded.rendered_warnings(), loaded, staging })
    }

    fn done(&self, message: String) -> Done {
        let version = Some(self.loaded.version.clone());
        Done { version, warnings: self.warnings.clone(), ..Done::new(message) }
    }
}

fn describe(before: &Loaded, after: &Loaded) -> String {
    let (file, version) = (&after.local.name, &after.version);
    match (&before.pushed, &after.pushed) {
        (None, None) => format!("reloaded {file}: version {version}"),
        (Some(_), None) => format!("reloaded {file} in place of the {PUSHED}: version {version}"),
        (old, new) if old == new => {
            format!("reloaded the {PUSHED}, which stays in force: version {version}")
        }
        _ => format!("applied a {PUSHED}: version {version}"),
    }
}

const PUSHED: &str = "pushed configuration";
const WATCH_INTERVAL: Duration = Duration::from_millis(500);
const NEW_CLUSTER_WAIT: Duration = Duration::from_secs(5);

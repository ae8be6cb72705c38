//! What an operator can ask of a running balancer, and the answers. `reload` and `upgrade` have
//! the larger actions.

use std::sync::Arc;

use anyhow::Context as _;
use serde::{Deserialize, Serialize};

use super::{Control, Phase, Sink, blocking, finished};
use crate::balance::State;
use crate::config::Config;
use crate::event::{Event, Severity};

impl Control {
    /// Gives a backend no new work, in one cluster or in all that have it.
    pub async fn drain(
        self: &Arc<Self>,
        cluster: Option<String>,
        backend: String,
        wait: bool,
    ) -> Result<Done, Refusal> {
        let found = self.change(move |control| async move {
            control.merge.drain(cluster.as_deref(), &backend).await.map_err(Refusal::Unknown)
        });
        let found = found.await?;
        for (cluster, backend) in found.iter().filter(|_| wait) {
            self.merge.drained(cluster, backend).await;
        }
        let clusters = self.merge.status().await;
        let backends =
            |cluster: &str| clusters.get(cluster).into_iter().flat_map(|it| &it.balance.backends);
        let is_undrained = |(cluster, name): &&(String, String)| {
            wait && backends(cluster).any(|it| it.name == *name && it.state != State::Drained)
        };
        if let Some((_, backend)) = found.iter().find(is_undrained) {
            return Err(Refusal::Failed(format!("{backend} was undrained meanwhile")));
        }
        let emptied = found.iter().filter(|(cluster, _)| !backends(cluster).any(|it| it.serving));
        let warning =
            |(cluster, _): &_| format!("warning: no backend of cluster {cluster} is serving now");
        let warnings = emptied.map(warning).collect();
        Ok(Done {
            warnings,
            ..Done::for_backends(if wait { "drained" } else { "draining" }, &found)
        })
    }

    pub async fn undrain(
        self: &Arc<Self>,
        cluster: Option<String>,
        backend: String,
    ) -> Result<Done, Refusal> {
        self.change(move |control| async move {
            let found = control.merge.undrain(cluster.as_deref(), &backend).await;
            Ok(Done::for_backends("not draining", &found.map_err(Refusal::Unknown)?))
        })
        .await
    }

    /// For after the log's file has been renamed. If that fails, the old one stays in use.
    pub async fn reopen_access_log(&self) -> Result<Done, Refusal> {
        let _turn = self.changing.lock().await;
        let loaded = self.loaded();
        let sink = blocking(move || open_access_log(loaded.config())).await;
        let sink = sink.map_err(|error| {
            let message = format!("{error:#}");
            self.journal.record(Event::new(Severity::Warning, "reopen_failed", &message));
            Refusal::Failed(message)
        })?;
        let message =
            if sink.is_some() { "reopened the access log" } else { "the access log is off" };
        self.access_log.switch(sink);
        Ok(Done::new(message.into()))
    }

    /// Runs `work` in its turn, and to its end even if the caller goes away.
    pub(super) async fn change<T: Send + 'static, F>(
        self: &Arc<Self>,
        work: impl FnOnce(Arc<Self>) -> F + Send + 'static,
    ) -> Result<T, Refusal>
    where
        F: Future<Output = Result<T, Refusal>> + Send,
    {
        let control = Arc::clone(self);
        finished(tokio::spawn(async move {
            let _turn = control.changing.lock().await;
            match control.phase() {
                Phase::Serving => work(Arc::clone(&control)).await,
                Phase::Replaced => Err(Refusal::Replaced),
                _ => Err(Refusal::Stopping),
            }
        }))
        .await
    }
}

/// The answer to an action that took effect.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Done {
    pub message: String,
    /// Of the configuration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Of the new process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl Done {
    pub(super) fn new(message: String) -> Self {
        Self { message, ..Self::default() }
    }

    fn for_backends(state: &str, found: &[(String, String)]) -> Self {
        let line = |(cluster, backend): &_| format!("{backend} in cluster {cluster}: {state}");
        Self::new(found.iter().map(line).collect::<Vec<_>>().join("\n"))
    }
}

/// Why an action changed nothing.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Invalid(String),
    #[error("the configuration has changed meanwhile; its version is now {0}")]
    Outdated(String),
    #[error("{0}")]
    Unknown(String),
    #[error("{0}")]
    Failed(String),
    #[error("the balancer is shutting down")]
    Stopping,
    #[error("an upgrade has just replaced this process; try again")]
    Replaced,
}

pub(super) fn open_access_log(config: &Config) -> anyhow::Result<Option<Sink>> {
    let Some(log) = config.access_log.get() else { return Ok(None) };
    let sink = match &log.path {
        Some(path) => Sink::open(path)
            .with_context(|| format!("cannot open the access log {}", path.display()))?,
        None => Sink::standard(std::io::stdout()).context("cannot write the access log")?,
    };
    Ok(Some(sink))
}

//! Readiness, housekeeping, and the way to the exit.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use sd_notify::NotifyState;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::{Control, Role, blocking};
use crate::event::{Event, Severity};
use crate::runtime::read_clock;

/// A process only moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Serving,
    /// `/ready` fails, and connections are still accepted.
    Stopping,
    /// Nothing is accepted, and work in flight is finishing.
    Finishing,
    /// The same, because a new process has taken over.
    Replaced,
}

impl Control {
    pub fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    /// Fails `/ready`, and after `shutdown.delay` does as [`Self::stop_now`].
    pub fn stop(&self) {
        self.advance(Phase::Stopping);
    }

    /// Stops accepting, and finishes what is in flight within `shutdown.timeout`.
    pub fn stop_now(&self) {
        self.advance(Phase::Finishing);
    }

    pub async fn stopped(&self) {
        let _ = self.has_stopped.subscribe().wait_for(|&has_stopped| has_stopped).await;
    }

    /// An error says why not.
    pub async fn live(&self) -> Result<(), String> {
        self.shards.collect().await;
        match self.shards.stuck().first() {
            Some(shard) if self.phase() <= Phase::Stopping => {
                Err(format!("shard {shard} is stuck"))
            }
            _ => Ok(()),
        }
    }

    /// An error says why not.
    pub fn ready(&self) -> Result<(), String> {
        // A request that reached a replaced process asks about its successor, which is ready.
        if !matches!(self.phase(), Phase::Serving | Phase::Replaced) {
            return Err("shutting down".into());
        }
        match self.had_first_round.load(Ordering::Relaxed) {
            true => Ok(()),
            false => Err("waiting for the first round of discovery and health checks".into()),
        }
    }

    /// Returns once every cluster knows its backends and has checked them.
    pub(super) async fn first_round(&self) {
        while !self.services.iter().all(|service| service.is_ready()) {
            sleep(READINESS_POLL).await;
        }
        self.merge.ready().await;
        self.had_first_round.store(true, Ordering::Relaxed);
    }

    pub(super) fn advance(&self, phase: Phase) {
        self.phase.send_modify(|current| *current = phase.max(*current));
    }

    pub(super) async fn reached(&self, phase: Phase) {
        let _ = self.phase.subscribe().wait_for(|current| *current >= phase).await;
    }

    /// Runs from the moment that the shards accept until the process may exit.
    pub(super) async fn supervise(self: Arc<Self>) {
        tokio::select! {
            _ = async { tokio::join!(self.first_round(), self.keep_house(), self.watch_files()) } => {}
            () = self.wind_down() => {}
        }
        let control = Arc::clone(&self);
        blocking(move || control.access_log.flush()).await;
        self.has_stopped.send_replace(true);
    }

    async fn keep_house(&self) {
        loop {
            sleep(COLLECTION_INTERVAL).await;
            self.shards.collect().await;
            self.shards.forget_removed(&self.loaded());
            self.free_retired_plans().await;
            // This returns what any thread has freed, which can take longer than a shard may pause.
            mimalloc::collect(true);
        }
    }

    async fn wind_down(&self) {
        self.reached(Phase::Stopping).await;
        drop(self.changing.lock().await);
        let shutdown = self.loaded().config().shutdown.clone();
        let is_replaced = self.phase() == Phase::Replaced;
        if !is_replaced {
            notify(&[NotifyState::Stopping]);
        }
        self.shards.begin_closing().await;

        let idle_grace = if is_replaced { IDLE_GRACE_IN_UPGRADE } else { IDLE_GRACE };
        if self.phase() == Phase::Stopping {
            let delay = humantime::format_duration(shutdown.delay.get());
            let message = format!("shutting down: no longer ready, still accepting for {delay}");
            self.journal.record(Event::new(Severity::Info, "stopping", message));
            let _ = timeout(shutdown.delay.get(), self.reached(Phase::Finishing)).await;
            self.advance(Phase::Finishing);
        }

        tracing::info!("no longer accepting; finishing the work in flight");
        self.sockets.send_modify(|sockets| {
            sockets.groups.retain(|group| !matches!(group.purpose.role, Role::Listener { .. }));
        });
        let deadline = read_clock().after(shutdown.timeout.get());
        let cut = self.shards.stop(idle_grace, deadline).await;
        if cut > 0 {
            tracing::warn!("cut {cut} connection(s) that were still open at `shutdown.timeout`");
        }
        join_all(self.services.iter().map(|service| service.stop())).await;
    }
}

/// Tells systemd, if it is listening.
pub(super) fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify the service manager: {error}");
    }
}

const COLLECTION_INTERVAL: Duration = Duration::from_secs(1);
/// An idle client may be about to send a request, which closing its connection would fail.
const IDLE_GRACE: Duration = Duration::from_secs(1);
/// Nobody waits for a replaced process to exit, so more clients can be told rather than surprised.
const IDLE_GRACE_IN_UPGRADE: Duration = Duration::from_secs(10);
const READINESS_POLL: Duration = Duration::from_millis(10);

//! All that is slow or rare: starting, reloading, upgrading and stopping, and merging what the
//! shards report. It runs on a single-threaded tokio runtime; heavy steps go to blocking threads.

mod action;
pub mod clients;
mod handover;
mod journal;
mod lifecycle;
mod load;
mod log_writer;
mod machine;
pub mod merge;
mod names;
mod reload;
mod scrape;
mod service;
mod shards;
mod sockets;
mod start;
pub mod status;
pub mod store;
mod upgrade;
mod watch;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;

pub use self::action::{Done, Refusal};
pub use self::journal::{Entry, Journal};
pub use self::lifecycle::Phase;
pub use self::load::{Loaded, Origin};
pub use self::log_writer::{LogWriter, Sink};
pub use self::machine::claim_resources;
pub use self::reload::Push;
pub use self::service::{Context, Service};
pub use self::sockets::{Role, Sockets};
pub use self::start::Options;

/// A running balancer. `Control::start` makes one; `admin::serve` gives it an admin server.
pub struct Control {
    origin: Origin,
    started_at: Timestamp,
    phase: tokio::sync::watch::Sender<Phase>,
    has_stopped: tokio::sync::watch::Sender<bool>,
    /// Held through each change, so that they happen one at a time.
    changing: tokio::sync::Mutex<()>,
    loaded: Mutex<Arc<Loaded>>,
    history: Mutex<reload::History>,
    sockets: tokio::sync::watch::Sender<Sockets>,
    shards: shards::Shards,
    merge: merge::Handle,
    services: Vec<Box<dyn Service>>,
    /// Set once: a cluster that a reload adds must not take the whole balancer out of service.
    had_first_round: AtomicBool,
    journal: Journal,
    access_log: LogWriter,
}

impl Control {
    /// The configuration in force.
    pub fn loaded(&self) -> Arc<Loaded> {
        Arc::clone(&lock(&self.loaded))
    }

    /// The sockets that this process should be accepting on.
    pub fn sockets(&self) -> tokio::sync::watch::Receiver<Sockets> {
        self.sockets.subscribe()
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }
}

/// Nothing under these locks is left half changed by a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs slow work off the control thread, which must keep answering probes.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    finished(tokio::task::spawn_blocking(work)).await
}

/// A task's result. Unlike a future, the task runs to its end even if this is dropped.
pub(crate) async fn finished<T>(task: tokio::task::JoinHandle<T>) -> T {
    match task.await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Only a runtime that is shutting down cancels it, and that drops the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}

//! The seam for background work that follows the configuration: discovery, stores, scaling.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::Value;

use super::status::Services;
use super::{Journal, merge};
use crate::metrics::Exposition;
use crate::shard::Plan;

/// Made once for the process, and kept across reloads. Methods run inside the control thread's
/// tokio runtime, and must not block: spawn a task for anything slow.
pub trait Service: Send + Sync {
    /// Its key in the state that an upgrade carries over.
    fn name(&self) -> &'static str;

    /// Called at start and after each reload, once the merge thread has been sent the plan.
    fn configure(&self, plan: &Arc<Plan>);

    /// `/ready` first waits for this, and so does a new process before it takes over.
    fn is_ready(&self) -> bool {
        true
    }

    /// Fills in its part of `/status`.
    fn status(&self, _status: &mut Services) {}

    fn metrics(&self, _out: &mut Exposition) {}

    /// State for the process that is about to replace this one. That process may yet fail.
    fn export(&self) -> Value {
        Value::Null
    }

    /// Takes what the previous process exported, before the first `configure`. That process may be
    /// of another version: ignore what does not parse.
    fn import(&self, _state: Value) {}

    /// A new process has taken over. This one finishes its requests, then calls `stop`.
    fn replaced(&self) {}

    /// The last request has ended.
    fn stop(&self) -> BoxFuture<'_, ()> {
        async {}.boxed()
    }
}

/// What a service is made from.
#[derive(Clone)]
pub struct Context {
    pub merge: merge::Handle,
    pub journal: Journal,
}

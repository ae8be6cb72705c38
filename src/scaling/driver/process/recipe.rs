//! How to make an instance, and how to check it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use crate::config::autoscale::{Metric, Process};
use crate::probe::Probe;
use crate::scaling::Setup;

pub(super) struct Recipe {
    pub(super) process: Process,
    /// Otherwise it is a worker, which takes no traffic.
    pub(super) has_port: bool,
    pub(super) measures_cpu: bool,
    pub(super) readiness: Arc<Probe>,
    pub(super) liveness: Option<Arc<Probe>>,
    pub(super) deregistration_delay: Duration,
    /// Of all that a running instance cannot be told.
    pub(super) fingerprint: u64,
}

impl Recipe {
    pub(super) fn new(process: &Process, setup: &Setup) -> Self {
        let has_port = process.mentions_port() || setup.receives_traffic;
        let liveness = process.liveness.get();
        let liveness = liveness
            .and_then(|liveness| setup.readiness.for_liveness(liveness, setup.cluster().protocol));
        let command = &process.command;
        let paths = [&command.program, &command.directory].map(|path| path.to_string_lossy());
        let essence = json!([paths, command.arguments, process.env.0, has_port]);
        Self {
            process: process.clone(),
            has_port,
            measures_cpu: setup.settings.metrics().any(|metric| *metric == Metric::Cpu),
            readiness: Arc::clone(&setup.readiness),
            liveness: liveness.map(Arc::new),
            deregistration_delay: setup.cluster().deregistration_delay.get(),
            fingerprint: xxh3_64(essence.to_string().as_bytes()),
        }
    }
}

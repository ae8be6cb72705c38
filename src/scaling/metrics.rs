//! What `/metrics` shows of the autoscalers.

use std::collections::BTreeMap;

use crate::control::status::ScalingStatus;
use crate::metrics::Exposition;

pub(super) fn expose(clusters: &BTreeMap<String, ScalingStatus>, out: &mut Exposition) {
    if clusters.is_empty() {
        return;
    }
    for (name, help, read) in GAUGES {
        let mut family = out.gauge(name, help);
        for (cluster, status) in clusters.iter().filter(|(_, status)| status.desired.is_some()) {
            read(status).into_iter().for_each(|value| family.float(&[("cluster", cluster)], value));
        }
    }
    let mut failures =
        out.counter("autoscale_driver_failures_total", "Failed calls of the autoscaler's driver");
    for (cluster, status) in clusters {
        failures.int(&[("cluster", cluster)], status.driver_failures);
    }
}

type Gauge = (&'static str, &'static str, fn(&ScalingStatus) -> Option<f64>);

const GAUGES: [Gauge; 6] = [
    ("desired_replicas", "Instances that the autoscaler wants", |status| {
        status.desired.map(f64::from)
    }),
    ("ready_replicas", "Instances that are ready", |status| Some(status.ready.into())),
    ("pending_replicas", "Instances ordered and not yet warm", |status| {
        Some(status.pending.into())
    }),
    ("max_replicas", "The most instances allowed", |status| Some(status.max.into())),
    ("autoscale_launch_seconds", "Measured time from an order to ready instances", |status| {
        status.launch_seconds
    }),
    ("autoscale_warm_up_seconds", "Measured time from ready to warm", |status| {
        status.warm_up_seconds
    }),
];

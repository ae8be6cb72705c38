//! What `/status`, `/metrics` and `/autoscale/CLUSTER` show of an autoscaler.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::autoscale::Decision;
use crate::metrics::Exposition;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub driver: String,
    pub min: u32,
    pub max: u32,
    /// Absent until the fleet has been counted.
    pub desired: Option<u32>,
    pub ordered: u32,
    pub ready: u32,
    /// Ordered, and not yet warm.
    pub pending: u32,
    /// Absent until an order has been seen through.
    pub launch_seconds: Option<f64>,
    pub warm_up_seconds: Option<f64>,
    /// How much past load prediction has to go by.
    pub history_seconds: u64,
    /// Whether this replica is the one that acts, where several could.
    pub leader: Option<bool>,
    /// The replicas of the balancer whose load is counted.
    pub balancers: usize,
    pub last_decision: Option<Dated>,
    /// The last decision that changed the count.
    pub last_change: Option<Dated>,
    /// Why the driver is failing, while it is.
    pub error: Option<String>,
    pub driver_failures: u64,
    /// Those of the `process` driver.
    pub instances: Vec<InstanceStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dated {
    pub time: Timestamp,
    /// The whole decision in one line, with its arithmetic.
    pub summary: String,
    #[serde(flatten)]
    pub decision: Decision,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InstanceStatus {
    pub name: String,
    pub state: String,
    pub pid: Option<u32>,
    pub port: Option<u16>,
}

pub(super) fn expose(clusters: &[(String, Status)], out: &mut Exposition) {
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
        out.counter("autoscale_driver_failures_total", "Failed calls of the autoscaler's driver.");
    for (cluster, status) in clusters {
        failures.int(&[("cluster", cluster)], status.driver_failures);
    }
}

type Gauge = (&'static str, &'static str, fn(&Status) -> Option<f64>);

const GAUGES: [Gauge; 6] = [
    ("desired_replicas", "Instances that the autoscaler wants.", |status| {
        status.desired.map(f64::from)
    }),
    ("ready_replicas", "Instances that are ready.", |status| Some(status.ready.into())),
    ("pending_replicas", "Instances ordered and not yet warm.", |status| {
        Some(status.pending.into())
    }),
    ("max_replicas", "The most instances allowed.", |status| Some(status.max.into())),
    ("autoscale_launch_seconds", "Measured time from an order to ready instances.", |status| {
        status.launch_seconds
    }),
    ("autoscale_warm_up_seconds", "Measured time from ready to warm.", |status| {
        status.warm_up_seconds
    }),
];

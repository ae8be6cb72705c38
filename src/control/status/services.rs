//! The parts of `/status` that services fill in.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::autoscale::Decision;

/// By the name of the store or cluster.
#[derive(Debug, Default)]
pub struct Services {
    pub stores: BTreeMap<String, StoreStatus>,
    pub discovery: BTreeMap<String, DiscoveryStatus>,
    pub scaling: BTreeMap<String, ScalingStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum StoreStatus {
    #[default]
    Connecting,
    Up,
    Down {
        reason: String,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DiscoveryStatus {
    pub source: String,
    pub age_seconds: f64,
    pub error: Option<String>,
    pub errors: u64,
}

impl fmt::Display for DiscoveryStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let age = humantime::format_duration(Duration::from_secs(self.age_seconds as u64));
        write!(f, "{} discovery, age {age}", self.source)?;
        self.error.iter().try_for_each(|error| write!(f, "; FAILING: {error}"))
    }
}

/// Also the whole of `/autoscale/CLUSTER`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ScalingStatus {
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

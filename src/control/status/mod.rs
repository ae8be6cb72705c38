//! The documents behind `/status` and `/histogram`.

mod services;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::services::*;
use super::{Control, Entry, Loaded, Phase, Role, blocking, lock};
use crate::cluster;
use crate::config::ListenerProtocol;
use crate::metrics::{Buckets, Latency, Percentiles, ShardTotals};
use crate::runtime::read_clock;
use crate::time::Time;

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    pub phase: Phase,
    pub ready: bool,
    pub time: Timestamp,
    pub started_at: Timestamp,
    /// The Linux version whose io_uring features are in use.
    pub kernel_features: String,
    pub config: ConfigStatus,
    pub admin_address: Option<SocketAddr>,
    pub metrics_address: Option<SocketAddr>,
    pub listeners: Vec<ListenerStatus>,
    /// The upper bounds of every `buckets`, whose last entry has none.
    pub bucket_bounds_us: Vec<u64>,
    /// All shards together.
    pub total: Traffic,
    pub shards: Vec<ShardStatus>,
    /// Only those that have had a request.
    pub routes: Vec<RouteStatus>,
    pub clusters: IndexMap<String, ClusterStatus>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stores: BTreeMap<String, StoreStatus>,
    pub events: Vec<Entry>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ClusterStatus {
    #[serde(flatten)]
    pub balancer: cluster::Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub discovery: Option<DiscoveryStatus>,
    /// With `autoscale`: its `desired`, which is null until the fleet has been counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub desired_replicas: Option<Option<u32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub autoscale: Option<ScalingStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ConfigStatus {
    pub version: String,
    pub source: String,
    pub pushed: bool,
    pub loaded_at: Timestamp,
    /// Why the latest reload or push was rejected, if it was.
    pub last_error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ListenerStatus {
    pub name: String,
    pub protocol: ListenerProtocol,
    pub tls: bool,
    /// As bound.
    pub addresses: Vec<SocketAddr>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ShardStatus {
    pub id: usize,
    pub stuck: bool,
    #[serde(flatten)]
    pub traffic: Traffic,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Traffic {
    /// Open now.
    pub connections: u64,
    #[serde(flatten)]
    pub since_start: Distribution,
    pub backend_latency_us: Percentiles,
    /// The last ten seconds.
    pub recent: Distribution,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Distribution {
    pub requests: u64,
    pub latency_us: Percentiles,
    /// Requests in each bucket; not cumulative.
    pub buckets: Vec<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RouteStatus {
    /// Empty for requests that matched none.
    pub route: String,
    pub cluster: String,
    /// Requests by status code.
    pub codes: BTreeMap<u16, u64>,
}

/// Every shard's HdrHistograms, in full.
#[derive(Debug, Serialize, Deserialize)]
pub struct Histograms {
    pub time: Timestamp,
    pub started_at: Timestamp,
    pub shards: Vec<ShardHistograms>,
}

/// Pairs of microseconds and how many requests took that long.
#[derive(Debug, Serialize, Deserialize)]
pub struct ShardHistograms {
    pub total: Vec<(u64, u64)>,
    pub backend: Vec<(u64, u64)>,
    pub recent: Vec<(u64, u64)>,
}

impl Control {
    pub async fn status(self: &Arc<Self>) -> Status {
        self.shards.collect().await;
        let (control, clusters) = (Arc::clone(self), self.merge.status().await);
        let services = self.services_status();
        blocking(move || control.describe(clusters, services)).await
    }

    pub fn services_status(&self) -> Services {
        let mut status = Services::default();
        self.services.iter().for_each(|service| service.status(&mut status));
        status
    }

    pub async fn histograms(self: &Arc<Self>) -> Histograms {
        self.shards.collect().await;
        let control = Arc::clone(self);
        let describe = |shard: &ShardTotals| ShardHistograms {
            total: shard.total.samples(),
            backend: shard.backend.samples(),
            recent: shard.recent(read_clock()).samples(),
        };
        let shards =
            blocking(move || control.shards.totals().shards.iter().map(describe).collect());
        Histograms { shards: shards.await, time: Timestamp::now(), started_at: self.started_at }
    }

    pub fn config_status(&self) -> ConfigStatus {
        let loaded = self.loaded();
        ConfigStatus {
            version: loaded.version.clone(),
            source: loaded.source().name.clone(),
            pushed: loaded.pushed.is_some(),
            loaded_at: loaded.at,
            last_error: lock(&self.history).last_error.clone(),
        }
    }

    fn describe(&self, clusters: IndexMap<String, cluster::Status>, services: Services) -> Status {
        let (loaded, totals, now) = (self.loaded(), self.shards.totals(), read_clock());
        let (stuck, sockets) = (self.shards.stuck(), self.sockets.borrow().clone());
        let shards = totals.shards.iter().enumerate().map(|(id, shard)| ShardStatus {
            id,
            stuck: stuck.contains(&id),
            traffic: Traffic::of(std::slice::from_ref(shard), now),
        });
        let routes = totals.series.iter().filter_map(|(series, counts)| {
            let (route, cluster) = loaded.names.of(*series)?;
            let codes = counts.codes.clone();
            Some(RouteStatus { route: route.into(), cluster: cluster.into(), codes })
        });
        let Services { stores, mut discovery, mut scaling } = services;
        let clusters = clusters.into_iter().map(|(name, balancer)| {
            let (discovery, autoscale) = (discovery.remove(&name), scaling.remove(&name));
            let desired_replicas = autoscale.as_ref().map(|autoscale| autoscale.desired);
            (name, ClusterStatus { balancer, discovery, desired_replicas, autoscale })
        });
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            phase: self.phase(),
            ready: self.ready().is_ok(),
            time: Timestamp::now(),
            started_at: self.started_at,
            kernel_features: self.shards.feature_level().into(),
            config: self.config_status(),
            admin_address: sockets.find(&Role::Admin).map(|group| group.bound),
            metrics_address: sockets.find(&Role::Metrics).map(|group| group.bound),
            listeners: listeners(&loaded, &sockets),
            bucket_bounds_us: Buckets::BOUNDS_US.into(),
            total: Traffic::of(&totals.shards, now),
            shards: shards.collect(),
            routes: routes.collect(),
            clusters: clusters.collect(),
            stores,
            events: self.journal.recent(),
        }
    }
}

impl Traffic {
    fn of(shards: &[ShardTotals], now: Time) -> Self {
        let [mut total, mut backend, mut recent]: [Latency; 3] = Default::default();
        for shard in shards {
            total.add(&shard.total.samples());
            backend.add(&shard.backend.samples());
            recent.add(&shard.recent(now).samples());
        }
        Self {
            connections: shards.iter().map(|shard| shard.counters.open_connections()).sum(),
            since_start: Distribution::of(&total),
            backend_latency_us: backend.percentiles(),
            recent: Distribution::of(&recent),
        }
    }
}

impl Distribution {
    fn of(latency: &Latency) -> Self {
        let buckets = latency.buckets().counts.into();
        Self { requests: latency.count(), latency_us: latency.percentiles(), buckets }
    }
}

fn listeners(loaded: &Loaded, sockets: &super::Sockets) -> Vec<ListenerStatus> {
    let describe = |listener: &crate::config::Listener| ListenerStatus {
        name: listener.name.clone(),
        protocol: listener.protocol,
        tls: listener.tls.is_some(),
        addresses: sockets.of_listener(&listener.name).map(|group| group.bound).collect(),
    };
    loaded.config().listeners.iter().map(describe).collect()
}

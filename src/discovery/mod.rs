//! Finds backends in DNS, in file_sd files and in Kubernetes.
//!
//! A source lists targets. Names among them are followed in DNS, each by its own TTL. A source or
//! a name that fails keeps its last good answer.

mod dns;
mod feed;
mod file;
mod follower;
pub mod kubernetes;
mod members;
mod target;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use serde_json::{Value, json};
use tokio::task::AbortHandle;

use self::dns::Resolver;
use self::follower::{Follower, Source};
use self::members::Members;
use crate::config::{self, Config, KeyPath, Problem};
use crate::control::status::{DiscoveryStatus, Services};
use crate::control::{Context, Service, lock};
use crate::metrics::Exposition;
use crate::shard::Plan;

pub struct Discovery {
    context: Context,
    clusters: Mutex<BTreeMap<String, Followed>>,
    /// What is known of clusters that are not followed: by the previous process, or by a fixed list.
    inherited: Mutex<BTreeMap<String, Members>>,
}

impl Discovery {
    pub fn new(context: Context) -> Self {
        Self { context, clusters: Mutex::default(), inherited: Mutex::default() }
    }

    fn statuses(&self) -> BTreeMap<String, DiscoveryStatus> {
        lock(&self.clusters).iter().map(|(name, one)| (name.clone(), one.status())).collect()
    }

    fn follow(
        &self,
        cluster: &str,
        source: Source,
        resolver: &Resolver,
        known: Members,
    ) -> Followed {
        let (members, started) = (Arc::new(Mutex::new(known)), Arc::<AtomicBool>::default());
        let follower = Follower {
            cluster: cluster.to_owned(),
            source: source.clone(),
            resolver: resolver.clone(),
            members: members.clone(),
            started: started.clone(),
            context: self.context.clone(),
        };
        let task = tokio::spawn(follower.run()).abort_handle();
        Followed {
            source,
            dns: resolver.settings().clone(),
            members,
            started,
            task,
            since: SystemTime::now(),
        }
    }
}

impl Service for Discovery {
    fn name(&self) -> &'static str {
        "discovery"
    }

    fn configure(&self, plan: &Arc<Plan>) {
        let config = &plan.config;
        let resolver = Resolver::new(config.dns.clone());
        let mut inherited = std::mem::take(&mut *lock(&self.inherited));
        let mut clusters = lock(&self.clusters);
        let mut previous = std::mem::take(&mut *clusters);
        for (name, cluster) in &config.clusters {
            let Some(source) = Source::of(cluster) else {
                lock(&self.inherited).insert(name.clone(), Members::fixed(&cluster.backends));
                continue;
            };
            let followed = match previous.remove(name) {
                Some(same) if same.source == source && same.dns == config.dns => same,
                Some(other) => self.follow(name, source, &resolver, lock(&other.members).clone()),
                None => {
                    self.follow(name, source, &resolver, inherited.remove(name).unwrap_or_default())
                }
            };
            clusters.insert(name.clone(), followed);
        }
    }

    fn is_ready(&self) -> bool {
        lock(&self.clusters).values().all(|followed| followed.started.load(Ordering::Relaxed))
    }

    fn status(&self, status: &mut Services) {
        status.discovery = self.statuses();
    }

    fn metrics(&self, out: &mut Exposition) {
        let all = self.statuses();
        let each = || {
            all.iter().map(|(name, one)| ([("cluster", &**name), ("source", &*one.source)], one))
        };
        let mut age = out.gauge("discovery_age_seconds", "Time since the backends were confirmed");
        each().for_each(|(labels, one)| age.float(&labels, one.age_seconds));
        let mut failing = out.gauge("discovery_failing", "1 while a source or a name has an error");
        each().for_each(|(labels, one)| failing.int(&labels, one.error.is_some().into()));
        let mut errors = out.counter("discovery_errors_total", "Failed reads and lookups");
        each().for_each(|(labels, one)| errors.int(&labels, one.errors));
    }

    fn export(&self) -> Value {
        let clusters = lock(&self.clusters);
        clusters.iter().map(|(name, one)| (name.clone(), json!(*lock(&one.members)))).collect()
    }

    fn import(&self, state: Value) {
        *lock(&self.inherited) = serde_json::from_value(state).unwrap_or_default();
    }
}

/// What is wrong with the file_sd files now. They are warnings, for a file may be written later.
pub fn check(config: &Config) -> Vec<Problem> {
    let problem = |(name, cluster): (&String, &config::Cluster)| {
        let Some(config::Discovery::File { path, labels }) = &cluster.discovery else {
            return None;
        };
        let key = KeyPath::cluster(name).key("discovery").key("file");
        file::read(path, labels).err().map(|error| Problem::new(key, error))
    };
    config.clusters.iter().filter_map(problem).collect()
}

/// A running [`Follower`], which stops when this is dropped.
struct Followed {
    source: Source,
    dns: config::Dns,
    members: Arc<Mutex<Members>>,
    started: Arc<AtomicBool>,
    task: AbortHandle,
    since: SystemTime,
}

impl Followed {
    /// The age is that of the stalest part. What was never confirmed is as old as the follower.
    fn status(&self) -> DiscoveryStatus {
        let members = lock(&self.members);
        let can_go_stale = !matches!(self.source, Source::Listed(_));
        let listed = can_go_stale.then_some(members.listed.confirmed);
        let parts = members.hosts.values().map(|host| host.confirmed).chain(listed);
        let oldest = parts.map(|time| time.unwrap_or(self.since)).min().unwrap_or(self.since);
        DiscoveryStatus {
            source: self.source.kind().into(),
            age_seconds: oldest.elapsed().unwrap_or_default().as_millis() as f64 / 1e3,
            error: members.error().map(Into::into),
            errors: members.errors,
        }
    }
}

impl Drop for Followed {
    fn drop(&mut self) {
        self.task.abort();
    }
}

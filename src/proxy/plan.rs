//! A configuration made ready to serve: identities given, routes compiled, certificates read.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use crate::balance::Cookie;
use crate::cluster;
use crate::config::{self, Config, KeyPath, Problem, StoreAccess, Timeouts};
use crate::conn::tls::{ClientConfigs, Expiry, ServerTls};
use crate::http::{Criticality, HeadLimits};
use crate::id::{ClusterId, RouteId};
use crate::policy::rate_limit::RateLimits;
use crate::pool;
use crate::probe::Probe;
use crate::route::Router;

/// Built by control and shared by all shards. Each list is in the order of the configuration's.
#[derive(Clone)]
pub struct Plan {
    pub config: Arc<Config>,
    pub resources: Resources,
    pub router: Arc<Router>,
    pub listeners: Vec<ListenerPlan>,
    pub routes: Vec<RoutePlan>,
    pub clusters: Vec<ClusterPlan>,
    pub rate_limits: Arc<RateLimits>,
    /// By name.
    pub stores: HashMap<String, StoreAccess>,
    pub limits: HeadLimits,
    /// Whether any backend is told which address its client connected to.
    pub sends_proxy_headers: bool,
    next_id: u32,
}

/// What the process has to share out.
#[derive(Clone, Copy, Debug)]
pub struct Resources {
    pub shards: usize,
    /// The limit on open files.
    pub descriptors: usize,
    /// The machine's memory, or the control group's limit.
    pub memory_bytes: u64,
}

#[derive(Clone)]
pub struct ListenerPlan {
    pub tls: Option<ServerTls>,
    /// Counted only under `max_connections`, which has to be exact over all shards.
    pub open: Arc<AtomicU32>,
}

#[derive(Clone)]
pub struct RoutePlan {
    pub id: RouteId,
    pub criticality: Option<Criticality>,
    pub max_request_body: u64,
    /// For each cluster that it may use, by index.
    timeouts: Vec<(usize, Timeouts)>,
}

#[derive(Clone)]
pub struct ClusterPlan {
    pub id: ClusterId,
    pub name: String,
    pub setup: Arc<cluster::Setup>,
    pub pool: pool::Settings,
    /// One for each of its balancing lanes.
    pub probes: Vec<Arc<Probe>>,
    pub cookie: Option<Cookie>,
    /// Whether it is only there to be scaled, with no route or listener that leads to it.
    pub is_only_scaled: bool,
    /// For one shard.
    pub max_buffered: usize,
}

impl Plan {
    /// Reads files, so it belongs off the shards. What keeps its name keeps its id and its state.
    pub fn build(
        config: Arc<Config>,
        resources: Resources,
        previous: Option<&Self>,
    ) -> Result<Self, Problem> {
        let limits = HeadLimits {
            bytes: config.limits.head_size.get() as usize,
            fields: config.limits.head_fields.get(),
        };
        let stores = config.stores.iter().map(|(name, it)| Ok((name.clone(), it.access(name)?)));
        let earlier_limits = previous.map(|previous| &*previous.rate_limits);
        let mut plan = Self {
            stores: stores.collect::<Result<_, Problem>>()?,
            rate_limits: Arc::new(RateLimits::new(&config, earlier_limits, rand::random())),
            router: Arc::new(Router::new(&config)?),
            listeners: Vec::new(),
            routes: Vec::new(),
            clusters: Vec::new(),
            limits,
            sends_proxy_headers: config.clusters.values().any(|it| it.proxy_protocol.is_some()),
            next_id: previous.map_or(0, |previous| previous.next_id),
            resources,
            config,
        };
        plan.add_listeners(previous)?;
        plan.add_routes(previous);
        plan.add_clusters(previous)?;
        Ok(plan)
    }

    /// This plan, with those clusters of its successor that it lacks; `None` if it lacks none.
    pub fn with_clusters_of(&self, next: &Self) -> Option<Self> {
        let is_new = |cluster: &&ClusterPlan| !self.config.clusters.contains_key(&cluster.name);
        next.clusters.iter().find(is_new)?;
        let mut plan = self.clone();
        let config = Arc::make_mut(&mut plan.config);
        for cluster in next.clusters.iter().filter(is_new) {
            config
                .clusters
                .insert(cluster.name.clone(), next.config.clusters[&cluster.name].clone());
            plan.clusters.push(cluster.clone());
        }
        Some(plan)
    }

    /// Every certificate that we present.
    pub fn certificates(&self) -> impl Iterator<Item = &Expiry> {
        let servers = self.listeners.iter().filter_map(|listener| listener.tls.as_ref());
        let clients = self.clusters.iter().filter_map(|cluster| cluster.pool.tls.as_ref());
        servers.flat_map(|tls| &tls.expiries).chain(clients.flat_map(|tls| &tls.expiry))
    }

    /// How many sockets a shard may have open before it refuses clients, which leaves room for
    /// the backend connections of those that it has.
    pub fn max_sockets(&self) -> usize {
        self.resources.for_traffic() / self.resources.shards * 19 / 20
    }

    fn add_listeners(&mut self, previous: Option<&Self>) -> Result<(), Problem> {
        for (index, listener) in self.config.listeners.iter().enumerate() {
            let before = previous.and_then(|previous| {
                let index =
                    previous.config.listeners.iter().position(|it| it.name == listener.name)?;
                previous.listeners.get(index)
            });
            let tls = listener.tls.as_ref().map(|tls| {
                let at = KeyPath::listener(index).key("tls");
                ServerTls::load(tls, listener.protocol, &at, before.and_then(|it| it.tls.as_ref()))
            });
            let open = before.map(|before| Arc::clone(&before.open)).unwrap_or_default();
            self.listeners.push(ListenerPlan { tls: tls.transpose()?, open });
        }
        Ok(())
    }

    fn add_routes(&mut self, previous: Option<&Self>) {
        let known: HashMap<&str, RouteId> = (previous.iter())
            .flat_map(|previous| previous.config.routes.iter().zip(&previous.routes))
            .map(|(route, plan)| (route.name.as_str(), plan.id))
            .collect();
        for route in &self.config.routes {
            let clusters = route.clusters().filter_map(|name| self.config.clusters.get_full(name));
            let id = known.get(route.name.as_str()).copied();
            self.routes.push(RoutePlan {
                id: id.unwrap_or_else(|| RouteId(take_id(&mut self.next_id))),
                criticality: route.criticality,
                max_request_body: route.max_request_body.map_or(u64::MAX, |size| size.get()),
                timeouts: clusters
                    .map(|(index, _, it)| (index, it.timeouts(Some(route))))
                    .collect(),
            });
        }
    }

    fn add_clusters(&mut self, previous: Option<&Self>) -> Result<(), Problem> {
        let config = Arc::clone(&self.config);
        let mut routes_by_cluster = vec![Vec::new(); config.clusters.len()];
        for (route, plan) in config.routes.iter().zip(&self.routes) {
            for (index, _) in &plan.timeouts {
                routes_by_cluster[*index].push((plan.id, route));
            }
        }
        let resources = cluster::Resources {
            descriptors: self.resources.for_traffic() as u64,
            memory_bytes: self.resources.memory_bytes,
        };
        let mut system_roots = None;
        for ((name, cluster), routes) in config.clusters.iter().zip(routes_by_cluster) {
            let before = previous.and_then(|previous| {
                let (index, _, cluster) = previous.config.clusters.get_full(name)?;
                Some((cluster, &previous.clusters[index]))
            });
            let at = KeyPath::cluster(name).key("tls");
            let tls = cluster.tls.get().map(|tls| ClientConfigs::load(tls, &at, &mut system_roots));
            let tls = tls.transpose()?;
            let setup = cluster::Setup::new(&config, name, cluster, routes, resources);
            let probes =
                Probe::of_cluster(&config, &setup.balance, tls.as_ref(), &mut system_roots)?;
            let epoch = before.map_or(0, |(old, plan)| {
                plan.pool.epoch + u32::from(!connects_alike(old, cluster))
            });
            let shards = self.resources.shards;
            let max_connections = cluster
                .max_connections
                .map_or(self.default_max_connections(), |it| it.get() as usize);
            let max_pending = cluster
                .max_pending
                .map_or(max_connections.max(MIN_PENDING * 4) / 4, |it| it.get() as usize);
            let buffer_memory = config.runtime.buffer_memory.get() as usize;
            self.clusters.push(ClusterPlan {
                id: before
                    .map_or_else(|| ClusterId(take_id(&mut self.next_id)), |(_, plan)| plan.id),
                name: name.clone(),
                setup: Arc::new(setup),
                probes,
                is_only_scaled: cluster.autoscale.is_some() && !config.receives_traffic(name),
                pool: pool::Settings {
                    protocol: cluster.protocol,
                    tls,
                    proxy_protocol: cluster.proxy_protocol,
                    epoch,
                    limits: self.limits,
                    idle_timeout: cluster.idle_timeout.get(),
                    max_connections: (max_connections / shards).max(1),
                    max_waiting: max_pending.div_ceil(shards),
                },
                cookie: cluster.affinity.get().map(|affinity| Cookie::new(name, affinity)),
                max_buffered: cluster
                    .max_buffered
                    .map_or(buffer_memory / 2, |size| size.get() as usize / shards),
            });
        }
        Ok(())
    }

    /// Each request holds two descriptors, so a cluster that hangs takes twice its cap. With
    /// several clusters, that and its queue leave the others a quarter.
    fn default_max_connections(&self) -> usize {
        self.resources.for_traffic() / if self.config.clusters.len() == 1 { 2 } else { 3 }
    }
}

impl RoutePlan {
    #[inline]
    pub fn timeouts(&self, cluster: usize) -> Option<&Timeouts> {
        self.timeouts.iter().find(|(index, _)| *index == cluster).map(|(_, timeouts)| timeouts)
    }
}

impl Resources {
    /// Less what listeners, rings, logs and the admin server need.
    fn for_traffic(self) -> usize {
        self.descriptors.saturating_sub(32 + 16 * self.shards)
    }
}

fn connects_alike(old: &config::Cluster, new: &config::Cluster) -> bool {
    (old.protocol, &old.tls, old.proxy_protocol) == (new.protocol, &new.tls, new.proxy_protocol)
}

fn take_id(next: &mut u32) -> u32 {
    std::mem::replace(next, *next + 1)
}

/// A small cap on connections still gets a queue that rides out a burst.
const MIN_PENDING: usize = 256;

//! The part of a cluster's configuration that balancing and health need.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::config::{Balance, Cluster, HealthCheck, Outlier, Route};
use crate::id::RouteId;

/// Cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub struct Setup {
    pub name: Arc<str>,
    pub algorithm: Balance,
    pub virtual_nodes: u32,
    pub load_bound: Option<f32>,
    pub has_affinity: bool,
    pub slow_start: Duration,
    pub deregistration_delay: Duration,
    pub max_in_flight: Option<NonZeroU32>,
    pub outlier: Option<Outlier>,
    pub carries_tcp: bool,
    /// The cluster's own first, then one for each distinct check that its routes carry.
    pub lanes: Arc<[Lane]>,
    /// A route that is not here uses the first lane.
    pub route_lanes: Arc<FxHashMap<RouteId, usize>>,
}

impl Setup {
    /// `routes` are those that lead to this cluster; `carries_tcp` is
    /// [`Config::carries_tcp`](crate::config::Config::carries_tcp).
    pub fn new<'a>(
        name: &str,
        cluster: &Cluster,
        carries_tcp: bool,
        routes: impl IntoIterator<Item = (RouteId, &'a Route)>,
    ) -> Self {
        let check = cluster.health_check.get().cloned().map(Arc::new);
        let mut lanes = vec![Lane { check, routes: Vec::new() }];
        let mut route_lanes = FxHashMap::default();
        for (id, route) in routes {
            let Some(check) = route.health_check.get() else { continue };
            let known = lanes.iter().position(|lane| lane.check.as_deref() == Some(check));
            let lane = known.unwrap_or_else(|| {
                lanes.push(Lane { check: Some(Arc::new(check.clone())), routes: Vec::new() });
                lanes.len() - 1
            });
            lanes[lane].routes.push(route.name.to_string());
            route_lanes.insert(id, lane);
        }
        Self {
            name: name.into(),
            algorithm: cluster.balance,
            virtual_nodes: cluster.hash_ring.virtual_nodes.get().into(),
            load_bound: cluster.hash_ring.load_bound,
            has_affinity: cluster.affinity.get().is_some(),
            slow_start: cluster.slow_start.get(),
            deregistration_delay: cluster.deregistration_delay.get(),
            max_in_flight: cluster.max_in_flight,
            outlier: cluster.outlier.get().cloned(),
            carries_tcp,
            lanes: lanes.into(),
            route_lanes: Arc::new(route_lanes),
        }
    }
}

/// A health check, and the routes that depend on it. A backend is used by a route's lane only
/// while the first lane uses it too.
#[derive(Debug, PartialEq)]
pub struct Lane {
    pub check: Option<Arc<HealthCheck>>,
    pub routes: Vec<String>,
}

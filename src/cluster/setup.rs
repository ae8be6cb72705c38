//! A cluster's settings, with each route's overrides worked out.

use std::time::Duration;

use crate::balance;
use crate::config::{
    CircuitBreaker, Cluster, ConcurrencyLimit, Config, Hedge, Retry, Route, Status, Toggle,
};
use crate::http::Criticality;
use crate::id::RouteId;
use crate::policy::budget::Terms;
use crate::policy::bulkhead::{Caps, Resources};

/// Immutable, and shared by the shards and the merge thread.
#[derive(Debug)]
pub struct Setup {
    pub balance: balance::Setup,
    pub(super) caps: Caps,
    pub(super) queue_timeout: Duration,
    /// The highest criticality that any route is configured with, to whichever cluster.
    pub(super) top_criticality: Criticality,
    /// The cluster's own first, then those of its routes.
    pub(super) rules: Vec<std::sync::Arc<Rules>>,
}

impl Setup {
    /// `cluster` is `config`'s cluster called `name`, and `routes` are those that lead to it.
    pub fn new<'a>(
        config: &Config,
        name: &str,
        cluster: &Cluster,
        routes: impl IntoIterator<Item = (RouteId, &'a Route)>,
        resources: Resources,
    ) -> Self {
        let routes: Vec<_> = routes.into_iter().collect();
        let own = Rules::new(None, cluster, &Route::default());
        let of_routes = routes.iter().map(|&(id, route)| Rules::new(Some(id), cluster, route));
        let configured = config.routes.iter().filter_map(|route| route.criticality);
        let has_normal = config.routes.iter().any(|route| route.criticality.is_none());
        Self {
            rules: std::iter::once(own).chain(of_routes).map(Into::into).collect(),
            balance: balance::Setup::new(name, cluster, config.carries_tcp(name), routes),
            caps: match cluster.max_pending {
                Some(pending) => Caps::fixed(pending.get()),
                None => Caps::derive(resources, config.clusters.len()),
            },
            queue_timeout: cluster.queue_timeout.get(),
            top_criticality: configured
                .chain(has_normal.then_some(Criticality::Normal))
                .min()
                .unwrap_or_default(),
        }
    }

    pub fn name(&self) -> &str {
        &self.balance.name
    }
}

/// The policies of one route's traffic to the cluster.
#[derive(Debug)]
pub(super) struct Rules {
    /// `None` for the cluster's own, which also cover TCP connections.
    pub route: Option<RouteId>,
    pub name: String,
    pub retry: Option<Retry>,
    pub hedge: Option<Hedge>,
    pub breaker: Option<CircuitBreaker>,
    pub limit: Option<ConcurrencyLimit>,
    /// A route that sets its own `retry` or `concurrency_limit` does not share the cluster's.
    pub has_own_budget: bool,
    pub has_own_limit: bool,
    failure_statuses: Vec<Status>,
}

impl Rules {
    fn new(id: Option<RouteId>, cluster: &Cluster, route: &Route) -> Self {
        fn choose<T: Clone>(of_route: &Option<Toggle<T>>, of_cluster: &Toggle<T>) -> Option<T> {
            of_route.as_ref().unwrap_or(of_cluster).get().cloned()
        }
        let failure_statuses = route.failure_statuses.as_ref();
        Self {
            route: id,
            name: route.name.clone(),
            retry: choose(&route.retry, &cluster.retry),
            hedge: choose(&route.hedge, &cluster.hedge).filter(|_| id.is_some()),
            breaker: choose(&route.circuit_breaker, &cluster.circuit_breaker),
            limit: choose(&route.concurrency_limit, &cluster.concurrency_limit),
            has_own_budget: id.is_none() || route.retry.is_some(),
            has_own_limit: id.is_none() || route.concurrency_limit.is_some(),
            failure_statuses: failure_statuses.unwrap_or(&cluster.failure_statuses).clone(),
        }
    }

    #[inline]
    pub fn is_failure(&self, status: u16) -> bool {
        self.failure_statuses.iter().any(|failure| failure.get() == status)
    }

    pub fn own_limit(&self) -> Option<&ConcurrencyLimit> {
        self.limit.as_ref().filter(|_| self.has_own_limit)
    }

    pub fn retry_terms(&self, shards: usize) -> Option<Terms> {
        let retry = self.retry.as_ref().filter(|_| self.has_own_budget)?;
        let reserve = retry.reserve.unwrap_or(DEFAULT_RESERVE.max(shards as u32));
        Some(Terms::new(retry.budget.get(), reserve))
    }

    pub fn hedge_terms(&self) -> Option<Terms> {
        Some(Terms::new(self.hedge.as_ref()?.budget.get(), 0).saving(HEDGES_SAVED))
    }
}

const DEFAULT_RESERVE: u32 = 10;
const HEDGES_SAVED: u32 = 4;

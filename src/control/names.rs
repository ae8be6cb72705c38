//! The names behind the ids that shards count under.

use rustc_hash::FxHashMap;

use crate::id::{ClusterId, RouteId};
use crate::metrics::Series;
use crate::shard::Plan;

#[derive(Debug)]
pub struct Names {
    routes: FxHashMap<RouteId, String>,
    clusters: FxHashMap<ClusterId, String>,
}

impl Names {
    pub fn new(plan: &Plan) -> Self {
        let routes = plan.routes.iter().zip(&plan.config.routes);
        Self {
            routes: routes.map(|(plan, route)| (plan.id, route.name.clone())).collect(),
            clusters: plan.clusters.iter().map(|plan| (plan.id, plan.name.clone())).collect(),
        }
    }

    /// Its route and cluster, each empty if it has none. `None` once either has been removed.
    pub fn of(&self, series: Series) -> Option<(&str, &str)> {
        let route = series.route().map_or(Some(""), |id| Some(self.routes.get(&id)?));
        let cluster = series.cluster().map_or(Some(""), |id| Some(self.clusters.get(&id)?));
        route.zip(cluster)
    }
}

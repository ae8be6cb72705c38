//! Rate limits: a token bucket per route and key.
//!
//! Five a minute cannot be split over 32 shards, so buckets live in the one table that shards
//! share. A shard stays out of it while it knows a key to be empty, and takes a fast unkeyed
//! limit's tokens a millisecond's worth at a time. With a store, the bucket is there, and the table
//! holds what was leased from it.

mod bucket;
mod lease;
mod limit;
mod link;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use self::bucket::Rate;
pub use self::lease::Grant;
pub use self::limit::{Limit, Memo, Quota, Verdict, Waiter};
pub use self::link::{Ask, Link};
pub use self::table::{Saved, Table};
use crate::config::Config;

/// The rate limits of one configuration.
#[derive(Debug, Default)]
pub struct RateLimits {
    /// By route.
    limits: Vec<Option<Arc<Limit>>>,
    /// By store, for those that a limit uses.
    links: BTreeMap<String, Arc<Link>>,
    table: Option<Arc<Table>>,
}

impl RateLimits {
    /// A route that keeps its name keeps what its keys have spent, whatever its new rate. `seed`
    /// is a secret, so that no client can choose whose bucket its own displaces.
    pub fn new(config: &Config, previous: Option<&Self>, seed: u64) -> Self {
        let mut new = Self::default();
        for route in &config.routes {
            let limit = route.rate_limit.get().map(|settings| {
                let table = new.table.get_or_insert_with(|| {
                    let previous = previous.and_then(Self::table);
                    Table::following(previous, config.limits.rate_limit_keys.get() as usize, seed)
                });
                let store = settings.store.as_ref().map(|name| {
                    let kept = previous.and_then(|previous| previous.links.get(name)).cloned();
                    let link = new.links.entry(name.clone()).or_insert(kept.unwrap_or_default());
                    (Arc::clone(link), config.stores[name].timeout.get())
                });
                Arc::new(Limit::new(&route.name, settings, &config.name, Arc::clone(table), store))
            });
            new.limits.push(limit);
        }
        new
    }

    #[inline]
    pub fn of(&self, route: usize) -> Option<&Arc<Limit>> {
        self.limits[route].as_ref()
    }

    pub fn links(&self) -> &BTreeMap<String, Arc<Link>> {
        &self.links
    }

    /// `None` if no route has a limit.
    pub fn table(&self) -> Option<&Arc<Table>> {
        self.table.as_ref()
    }
}

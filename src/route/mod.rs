//! Which route a request takes, and what that route does to it.
//!
//! A [`Router`] is built once per configuration and shared. Each shard wraps it in a [`Matcher`],
//! which owns all that a search writes to. Routes, clusters and listeners are known by their
//! position in the configuration.

mod condition;
mod edit;
mod index;
mod key;
mod matcher;
mod parts;
mod path;
mod regex;
mod split;
mod template;
#[cfg(test)]
mod tests;
mod unreachable;

use self::condition::Test;
pub use self::edit::Edits;
use self::index::Index;
pub use self::key::hash_address;
use self::key::{Key, Purpose};
pub use self::matcher::{Action, Matcher, Miss};
pub use self::parts::cookies;
use self::regex::Regexes;
use self::split::Split;
pub use self::template::Variables;
use crate::config::{self, AmbiguousPaths, Config, KeyPath, Problem};

/// The routes of one configuration, compiled.
#[derive(Debug)]
pub struct Router {
    routes: Vec<Route>,
    index: Index,
    regexes: Regexes,
    /// By cluster.
    hash_keys: Vec<Key>,
    /// By listener.
    ambiguous_paths: Vec<AmbiguousPaths>,
    /// Whether any route has a condition on the host, and on the path.
    reads_host: bool,
    reads_path: bool,
}

impl Router {
    pub fn new(config: &Config) -> Result<Self, Problem> {
        let mut regexes = Regexes::default();
        let routes = config.routes.iter().enumerate().map(|(index, route)| {
            Route::new(route, config, &mut regexes)
                .map_err(|message| Problem::new(KeyPath::route(index), message))
        });
        let routes = routes.collect::<Result<Vec<_>, _>>()?;
        let hash_keys = config.clusters.iter().map(|(name, cluster)| {
            Key::new(&cluster.hash_key, Purpose::Placement, &mut regexes)
                .map_err(|message| Problem::new(KeyPath::cluster(name).key("hash_key"), message))
        });
        let hash_keys = hash_keys.collect::<Result<_, _>>()?;
        let index = Index::new(&config.routes)
            .map_err(|error| Problem::new(KeyPath::new("routes"), error.to_string()))?;
        let tests = || routes.iter().flat_map(|route| &route.tests);
        Ok(Self {
            reads_host: index.reads_host() || tests().any(Test::reads_host),
            reads_path: index.reads_path() || tests().any(Test::reads_path),
            ambiguous_paths: config.listeners.iter().map(|each| each.ambiguous_paths).collect(),
            routes,
            index,
            regexes,
            hash_keys,
        })
    }

    /// What a route does to requests and responses.
    #[inline]
    pub fn edits(&self, route: usize) -> &Edits {
        &self.routes[route].edits
    }
}

#[derive(Debug)]
struct Route {
    /// The conditions that the index does not settle.
    tests: Vec<Test>,
    /// `None` if the route answers by itself.
    split: Option<Split>,
    fallback: Option<usize>,
    limit_key: Key,
    edits: Edits,
}

impl Route {
    fn new(route: &config::Route, config: &Config, regexes: &mut Regexes) -> Result<Self, String> {
        let limit_key = route.rate_limit.get().map_or(&[][..], |limit| &limit.key);
        Ok(Self {
            tests: Test::all(route, config, regexes)?,
            split: Split::new(route, config, regexes)?,
            fallback: route.fallback.as_ref().and_then(|name| config.clusters.get_index_of(name)),
            limit_key: Key::new(limit_key, Purpose::Limit, regexes)?,
            edits: Edits::new(route),
        })
    }
}

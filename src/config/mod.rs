//! The configuration: its schema, its loader and its diagnostics.
//!
//! Doc comments on these types become the JSON Schema, so they speak to operators.

mod address;
pub mod autoscale;
mod balance;
mod check;
mod cluster;
mod condition;
mod diagnostic;
mod discovery;
mod edit;
mod health;
mod key;
mod listener;
mod outline;
mod policy;
mod problem;
mod process;
mod rate_limit;
mod recipient;
mod reference;
mod route;
mod route_name;
mod shape;
mod source;
#[cfg(test)]
mod tests;
mod value;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::address::*;
pub use self::balance::*;
pub use self::cluster::*;
pub use self::condition::*;
pub use self::discovery::*;
pub use self::edit::*;
pub use self::health::*;
pub use self::key::*;
pub use self::listener::*;
pub use self::policy::*;
pub use self::problem::*;
pub use self::process::*;
pub use self::rate_limit::*;
pub use self::reference::*;
pub use self::route::*;
pub use self::shape::*;
pub use self::source::*;
pub use self::value::*;

/// A shardgate configuration. A listener, a route and a list of backends is a complete one.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Config {
    /// This deployment's name, which its own replies give in `Proxy-Status`.
    pub name: DeploymentName,
    /// How many shards serve traffic. Default: one per core that the process may use.
    pub shards: Option<NonZeroUsize>,
    /// Reloads whenever this file, or a certificate that it names, changes.
    pub watch: bool,
    pub admin: Admin,
    pub runtime: Runtime,
    pub shutdown: Shutdown,
    pub limits: Limits,
    pub dns: Dns,
    /// One line per request. Off by default; `true` writes JSON to standard output.
    pub access_log: Toggle<AccessLog>,
    /// Where clients connect.
    pub listeners: Vec<Listener>,
    /// What happens to an HTTP request. The first route that matches wins.
    pub routes: Vec<Route>,
    /// Sets of backends, by name.
    #[serde(deserialize_with = "unique_keys")]
    #[schemars(with = "BTreeMap<String, Cluster>")]
    pub clusters: IndexMap<String, Cluster>,
    /// Redis or Valkey servers that make rate limits hold across a fleet, by name.
    #[serde(deserialize_with = "unique_keys")]
    pub stores: BTreeMap<String, Store>,
    /// Every file, variable and command that the configuration names. The loader fills it.
    #[serde(skip)]
    pub references: BTreeSet<Reference>,
}

impl Config {
    /// Loads TOML whose paths are relative to the working directory.
    pub fn from_toml(text: &str) -> Result<Self, Problem> {
        Source::new("configuration", text, Format::Toml, ".").parse()
    }

    /// Whether any route or listener leads to `cluster`.
    pub fn receives_traffic(&self, cluster: &str) -> bool {
        self.carries_tcp(cluster)
            || self.routes.iter().flat_map(Route::clusters).any(|name| name == cluster)
    }

    /// Refuses a pushed configuration that reaches for more of the machine than `local` does.
    pub fn stays_within(&self, local: &Self) -> Result<(), Problem> {
        let Some(added) = self.references.difference(&local.references).next() else {
            return Ok(());
        };
        let help = match added {
            Reference::Send { .. } => {
                "the local file must send it there first, with the same port, host, TLS and DNS"
            }
            _ => "name it in the local file first, and reload",
        };
        let message = format!("a pushed configuration may not {added}");
        Err(Problem::new(KeyPath::default(), message).help(help))
    }

    /// Whether a TCP listener sends connections to this cluster.
    pub fn carries_tcp(&self, cluster: &str) -> bool {
        self.listeners.iter().flat_map(Listener::clusters).any(|name| name == cluster)
    }

    /// The JSON Schema of the file, for editors.
    pub fn schema() -> schemars::Schema {
        schemars::generate::SchemaSettings::draft07()
            .into_generator()
            .into_root_schema_for::<Self>()
    }
}

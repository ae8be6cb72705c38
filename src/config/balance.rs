//! How a backend is chosen.

use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Period;

/// How a backend is chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Balance {
    /// The better of two drawn at random, by load, latency and failures.
    #[default]
    P2c,
    RoundRobin,
    LeastConnections,
    /// Consistent hashing of `hash_key`.
    Hash,
}

/// The ring behind `balance = "hash"`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HashRing {
    /// Points on the ring for each unit of a backend's weight. Changing it moves keys.
    pub virtual_nodes: NonZeroU16,
    /// Spills a key to its next backend while its own has this many times the mean load, such
    /// as 1.25. Default: no bound.
    pub load_bound: Option<f32>,
}

impl Default for HashRing {
    fn default() -> Self {
        Self { virtual_nodes: const { NonZeroU16::new(160).unwrap() }, load_bound: None }
    }
}

/// Keeps a client on one backend with a cookie.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Affinity {
    /// The cookie's name. Default: `shardgate-` and a hash of the cluster's name.
    pub cookie: Option<String>,
    /// How long the browser keeps it. Default: until the browser closes.
    pub max_age: Option<Period>,
    /// Its `Domain` attribute. Default: the host alone.
    pub domain: Option<String>,
    pub same_site: SameSite,
}

/// Whether browsers send the cookie with requests that come from another site.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SameSite {
    Strict,
    #[default]
    Lax,
    /// Browsers accept this only over HTTPS.
    None,
}

//! How a backend is chosen.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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

/// Keeps a client on one backend with a cookie.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Affinity {
    /// The cookie's name.
    pub cookie: String,
}

impl Default for Affinity {
    fn default() -> Self {
        Self { cookie: "shardgate".into() }
    }
}

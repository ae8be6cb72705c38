//! Rate limits and the stores that share them.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{InputFile, OneOrMany, Period, RequestKey, Secret};

/// Answers 429 once requests come faster than a rate.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RateLimit {
    /// How many requests are allowed in each `per`.
    pub requests: NonZeroU32,
    pub per: Period,
    /// How many may come at once after a quiet spell. Default: `requests`.
    pub burst: Option<NonZeroU32>,
    /// What has a limit of its own; of several, the first that is present. Default: the route.
    pub key: OneOrMany<RequestKey>,
    /// The store that makes the limit hold across the fleet. Default: this process alone.
    pub store: Option<String>,
}

impl Default for RateLimit {
    fn default() -> Self {
        Self {
            requests: const { NonZeroU32::new(100).unwrap() },
            per: Period::from_secs(1),
            burst: None,
            key: OneOrMany::default(),
            store: None,
        }
    }
}

/// A Redis or Valkey server.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with a `url`")]
pub struct Store {
    /// `redis://[[user]:password@]host[:port][/database]`, or `rediss://` for TLS.
    pub url: Secret,
    /// The password, if the URL has none.
    pub password: Option<Secret>,
    /// A PEM file of the authorities to trust. Default: the system's roots.
    pub ca: Option<InputFile>,
}

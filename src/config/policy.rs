//! Retries, hedging, the circuit breaker and the concurrency limit.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Ratio;

/// Tries a failed request again, on another backend.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// Retries and hedges together, as a share of requests.
    pub budget: Ratio,
    /// The most attempts at one request, the first included.
    pub attempts: NonZeroU32,
}

impl Default for Retry {
    fn default() -> Self {
        Self { budget: Ratio::new(0.1), attempts: const { NonZeroU32::new(3).unwrap() } }
    }
}

/// Sends a second copy of a slow request to another backend.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Hedge {}

/// Refuses requests at once while nearly all of them fail.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CircuitBreaker {}

/// Finds how much concurrency the backends can take, and sheds the rest.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ConcurrencyLimit {}

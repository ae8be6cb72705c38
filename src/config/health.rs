//! Active checks and outlier ejection.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Period;

/// Asks each backend whether it is ready.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HealthCheck {
    /// The path to request. Without one, the check is a TCP connect.
    pub path: Option<String>,
    pub interval: Period,
    pub timeout: Period,
    /// Failures in a row that take a backend out.
    pub unhealthy_threshold: NonZeroU32,
    /// Passes in a row that bring it back.
    pub healthy_threshold: NonZeroU32,
}

impl Default for HealthCheck {
    fn default() -> Self {
        Self {
            path: None,
            interval: Period::from_secs(10),
            timeout: Period::from_secs(5),
            unhealthy_threshold: const { NonZeroU32::new(2).unwrap() },
            healthy_threshold: const { NonZeroU32::new(5).unwrap() },
        }
    }
}

/// Ejects a backend that live traffic shows to be worse than the rest.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Outlier {}

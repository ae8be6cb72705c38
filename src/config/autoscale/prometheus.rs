//! Where queries go.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{Delay, InputFile, Secret};

/// The server that answers each `query`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with a `url`")]
pub struct Prometheus {
    /// Such as `http://prometheus:9090`, with a user and password if it needs them.
    pub url: Secret,
    /// A bearer token.
    pub token: Option<Secret>,
    /// A PEM file of the authorities to trust. Default: the system's roots.
    pub ca: Option<InputFile>,
    /// How long a change in the fleet takes to show fully in a query's answer.
    #[serde(default = "usual_delay")]
    pub delay: Delay,
}

fn usual_delay() -> Delay {
    Delay::from_secs(60)
}

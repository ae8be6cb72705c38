//! Where a cluster's backends are found.

use schemars::JsonSchema;
use serde::Deserialize;

use super::InputFile;

/// Where a cluster's backends are found.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Discovery {
    /// A file in Prometheus's file_sd format, followed as it changes.
    pub file: Option<InputFile>,
}

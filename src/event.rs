//! A change of state with its reason, for the log, `status`, the dashboard and the metrics.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// A word or two in snake case, from a fixed set: it becomes a metric's label.
    pub kind: String,
    pub severity: Severity,
    pub cluster: Option<String>,
    pub backend: Option<String>,
    /// What happened and why, with the figures that decided it.
    pub message: String,
}

impl Event {
    pub fn new(severity: Severity, kind: &'static str, message: impl Into<String>) -> Self {
        Self { kind: kind.into(), severity, cluster: None, backend: None, message: message.into() }
    }

    pub fn in_cluster(self, name: impl Into<String>) -> Self {
        Self { cluster: Some(name.into()), ..self }
    }

    pub fn of_backend(self, name: impl Into<String>) -> Self {
        Self { backend: Some(name.into()), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    Warning,
}

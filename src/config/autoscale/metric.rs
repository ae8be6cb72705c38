//! What the policies go by.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::Period;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Metric {
    RequestsPerSecond,
    Concurrency,
    Latency,
    Saturation,
    Cpu,
    Query(Query),
    Depth(Queue),
    Age(Queue),
}

impl Metric {
    pub fn nature(&self) -> Nature {
        match self {
            Self::RequestsPerSecond | Self::Concurrency | Self::Cpu | Self::Depth(_) => {
                Nature::Total
            }
            Self::Latency | Self::Saturation => Nature::Symptom,
            Self::Age(_) => Nature::Age,
            Self::Query(query) => query.nature,
        }
    }

    /// Whether it grows in step with the load.
    pub fn is_load(&self) -> bool {
        matches!(self.nature(), Nature::Total | Nature::Average)
    }

    /// Whether the balancer measures it itself.
    pub fn is_traffic(&self) -> bool {
        matches!(
            self,
            Self::RequestsPerSecond | Self::Concurrency | Self::Latency | Self::Saturation
        )
    }

    pub fn query(&self) -> Option<&str> {
        match self {
            Self::Query(Query { text, .. })
            | Self::Depth(Queue::Query(text))
            | Self::Age(Queue::Query(text)) => Some(text),
            _ => None,
        }
    }

    pub fn store(&self) -> Option<&str> {
        let (Self::Depth(queue) | Self::Age(queue)) = self else { return None };
        queue.store()
    }

    pub(super) fn choose(
        name: Option<MetricName>,
        query: Option<String>,
        kind: Option<QueryKind>,
    ) -> Result<Self, String> {
        Ok(match (name, query, kind) {
            (Some(MetricName::RequestsPerSecond), None, None) => Self::RequestsPerSecond,
            (Some(MetricName::Concurrency | MetricName::Connections), None, None) => {
                Self::Concurrency
            }
            (Some(MetricName::Latency), None, None) => Self::Latency,
            (Some(MetricName::Saturation), None, None) => Self::Saturation,
            (Some(MetricName::Cpu), None, None) => Self::Cpu,
            (Some(_), None, Some(_)) => return Err("`kind` describes a `query`".into()),
            (None, Some(text), kind) => {
                let nature = match kind {
                    None | Some(QueryKind::Average) => Nature::Average,
                    Some(QueryKind::Total) => Nature::Total,
                    Some(QueryKind::Symptom) => Nature::Symptom,
                };
                Self::Query(Query { text, nature })
            }
            _ => return Err("give exactly one of `metric` and `query`".into()),
        })
    }
}

/// Also names the load in a history file, so changing a text here discards stored history.
impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RequestsPerSecond => f.write_str("requests_per_second"),
            Self::Concurrency => f.write_str("concurrency"),
            Self::Latency => f.write_str("latency"),
            Self::Saturation => f.write_str("saturation"),
            Self::Cpu => f.write_str("cpu"),
            Self::Query(query) => write!(f, "`{}`", query.text),
            Self::Depth(queue) => write!(f, "depth of `{}`", queue.name()),
            Self::Age(queue) => write!(f, "age of `{}`", queue.name()),
        }
    }
}

/// How a metric relates to the number of instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nature {
    /// The load on all of them.
    Total,
    /// The load on each.
    Average,
    /// Rises when they are too few, and for other reasons.
    Symptom,
    /// Keeps rising for as long as they are too few.
    Age,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Query {
    pub text: String,
    pub nature: Nature,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Queue {
    List { store: String, key: String, enqueued_at: Option<String> },
    Stream { store: String, key: String, group: Option<String> },
    Query(String),
}

impl Queue {
    pub fn store(&self) -> Option<&str> {
        match self {
            Self::List { store, .. } | Self::Stream { store, .. } => Some(store),
            Self::Query(_) => None,
        }
    }

    fn name(&self) -> &str {
        let (Self::List { key: name, .. } | Self::Stream { key: name, .. } | Self::Query(name)) =
            self;
        name
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum MetricName {
    /// Arriving requests, shed ones included; new connections for a TCP listener.
    RequestsPerSecond,
    /// Requests in flight, open WebSockets and TCP connections.
    Concurrency,
    /// The same as `concurrency`.
    Connections,
    /// The mean time to a backend's response.
    Latency,
    /// Requests in flight or queued, as a share of what the cluster's limits allow.
    Saturation,
    /// In percent of one core.
    Cpu,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum QueryKind {
    /// The load on each instance. Several series are averaged.
    Average,
    /// The load on the whole fleet. Several series are added up.
    Total,
    /// Something like latency, which more instances may not cure. The worst series counts.
    Symptom,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a number, or a duration such as \"200ms\"")]
pub(super) enum Level {
    Number(f64),
    Time(Period),
}

impl Level {
    pub(super) fn of(self, metric: &Metric) -> Result<f64, String> {
        match (self, metric) {
            (Self::Time(time), Metric::Latency | Metric::Query(_)) => Ok(time.get().as_secs_f64()),
            (Self::Time(_), _) => Err(format!("{metric} takes a number, not a duration")),
            (Self::Number(value), Metric::Latency) => {
                Err(format!("latency needs a unit, as in \"{value}ms\""))
            }
            (Self::Number(value @ 5.0..), Metric::Saturation) => {
                Err(format!("saturation is a share; for {value}%, write {}", value / 100.0))
            }
            (Self::Number(value @ 0.0..1.0), Metric::Cpu) if value > 0.0 => Err(format!(
                "cpu is in percent of one core; for that share, write {:.0}",
                value * 100.0
            )),
            (Self::Number(value), _) if value.is_finite() => Ok(value),
            (Self::Number(value), _) => {
                Err(format!("{value} is not a level that {metric} can reach"))
            }
        }
    }
}

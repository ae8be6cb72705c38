//! The policies.

use std::str::FromStr;

use croner::Cron;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

use super::metric::{Level, Metric, MetricName, Nature, QueryKind, Queue};
use crate::config::{Period, textual};

/// Keeps a metric near a value.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "TargetTable")]
#[schemars(with = "TargetTable")]
pub struct Target {
    pub metric: Metric,
    /// Above zero. In seconds if it is a time.
    pub value: f64,
}

impl Target {
    fn new(metric: Metric, value: f64) -> Result<Self, String> {
        if !(value > 0.0 && value.is_finite()) {
            return Err(format!("a target must be above zero, not {value}"));
        }
        Ok(Self { metric, value })
    }
}

impl TryFrom<TargetTable> for Target {
    type Error = String;

    fn try_from(table: TargetTable) -> Result<Self, String> {
        let metric = Metric::choose(table.metric, table.query, table.kind)?;
        let value = table.value.of(&metric)?;
        Self::new(metric, value)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with a `metric` and a `value`")]
struct TargetTable {
    metric: Option<MetricName>,
    /// Instead of `metric`: a Prometheus query.
    query: Option<String>,
    /// What the query measures. Default: `average`.
    kind: Option<QueryKind>,
    /// What one instance should carry, or the level to keep.
    value: Level,
}

/// Adds or removes a fixed number of instances while a metric is past a threshold.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "StepsTable")]
#[schemars(with = "StepsTable")]
pub struct Steps {
    pub metric: Metric,
    pub per_instance: bool,
    pub above: Vec<Step>,
    /// Every threshold here is at or under those of `above`.
    pub below: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub threshold: f64,
    pub change: u32,
}

impl TryFrom<StepsTable> for Steps {
    type Error = String;

    fn try_from(table: StepsTable) -> Result<Self, String> {
        let metric = Metric::choose(table.metric, table.query, table.kind)?;
        if table.per_instance.is_some() && metric.nature() != Nature::Total {
            return Err(format!("`per_instance` does nothing here: {metric} is not a total"));
        }
        let (mut above, mut below) = (Vec::new(), Vec::new());
        for rule in table.rules {
            let (list, level) = match (rule.above, rule.below, rule.change) {
                (Some(level), None, 1..) => (&mut above, level),
                (None, Some(level), ..0) => (&mut below, level),
                _ => return Err(RULE_SHAPES.into()),
            };
            list.push(Step { threshold: level.of(&metric)?, change: rule.change.unsigned_abs() });
        }
        if above.is_empty() && below.is_empty() {
            return Err(RULE_SHAPES.into());
        }
        if below.iter().any(|low| above.iter().any(|high| low.threshold > high.threshold)) {
            return Err("these rules overlap: keep every `below` under every `above`".into());
        }
        Ok(Self { metric, per_instance: table.per_instance.unwrap_or(true), above, below })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with a `metric` and `rules`")]
struct StepsTable {
    metric: Option<MetricName>,
    /// Instead of `metric`: a Prometheus query.
    query: Option<String>,
    /// What the query measures. Default: `average`.
    kind: Option<QueryKind>,
    /// `false` compares the thresholds with the whole fleet's total.
    per_instance: Option<bool>,
    /// Of those that match, the one with the furthest threshold applies.
    rules: Vec<StepRule>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct StepRule {
    above: Option<Level>,
    below: Option<Level>,
    /// The instances to add, or if negative to remove.
    change: i32,
}

/// Scales workers on the depth of a queue, or on the age of its oldest message.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "BacklogTable")]
#[schemars(with = "BacklogTable")]
pub(super) struct Backlog(pub(super) Vec<Target>);

impl TryFrom<BacklogTable> for Backlog {
    type Error = String;

    fn try_from(table: BacklogTable) -> Result<Self, String> {
        let BacklogTable { store, list, stream, group, enqueued_at, query, per_instance, max_age } =
            table;
        if group.is_some() && stream.is_none() {
            return Err("`group` needs a `stream`".into());
        }
        if enqueued_at.is_some() != (list.is_some() && max_age.is_some()) {
            return Err(
                "`enqueued_at` goes with `max_age` on a `list`, and is required there: it \
                        names the JSON field that holds each message's time"
                    .into(),
            );
        }
        let queue = match (store, list, stream, query) {
            (Some(store), Some(key), None, None) => Queue::List { store, key, enqueued_at },
            (Some(store), None, Some(key), None) => Queue::Stream { store, key, group },
            (None, None, None, Some(_)) if per_instance.is_some() && max_age.is_some() => {
                return Err("a query gives a depth or an age, not both; write two backlogs".into());
            }
            (None, None, None, Some(query)) => Queue::Query(query),
            _ => {
                return Err(
                    "a backlog is a `store` with a `list` or a `stream`, or a `query`".into()
                );
            }
        };
        let depth = per_instance.map(|each| Target::new(Metric::Depth(queue.clone()), each));
        let age = max_age.map(|age| Target::new(Metric::Age(queue), age.get().as_secs_f64()));
        if depth.is_none() && age.is_none() {
            return Err("a backlog needs `per_instance` or `max_age`".into());
        }
        depth.into_iter().chain(age).collect::<Result<_, _>>().map(Self)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct BacklogTable {
    /// The entry of `stores` that holds the list or stream.
    store: Option<String>,
    /// The key of a list.
    list: Option<String>,
    /// The key of a stream.
    stream: Option<String>,
    /// The stream's consumer group. Without one, every entry counts.
    group: Option<String>,
    /// For a list of JSON messages: the field with the time at which each was added.
    enqueued_at: Option<String>,
    /// Instead of a store: a Prometheus query for the depth, or for the age in seconds.
    query: Option<String>,
    /// The number of messages that calls for one instance.
    per_instance: Option<f64>,
    /// Instances are added only while the oldest message is older than this.
    max_age: Option<Period>,
}

/// Keeps a least number of instances at set times. They are ordered early, to be warm in time.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Schedule {
    /// When each period begins.
    pub cron: CronPattern,
    /// How long it lasts.
    pub duration: Period,
    /// Default: UTC.
    #[serde(default)]
    pub time_zone: Zone,
    pub min: u32,
}

/// Prediction from past load.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Predict {
    /// The zone whose clocks the load follows. Default: UTC.
    pub time_zone: Zone,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CronPattern(pub Cron);

impl FromStr for CronPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(Self).map_err(|error| {
            format!("{text:?} is not a cron pattern such as \"0 8 * * MON-FRI\": {error}")
        })
    }
}

textual!(CronPattern: "a cron pattern, such as \"0 8 * * MON-FRI\"");

#[derive(Clone, Debug, PartialEq)]
pub struct Zone(pub TimeZone);

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

impl FromStr for Zone {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        TimeZone::get(text).map(Self).map_err(|_| {
            format!(
                "{text:?} is not a time zone such as \"Europe/Berlin\", or tzdata is not installed"
            )
        })
    }
}

textual!(Zone: "a time zone, such as \"Europe/Berlin\"");

const RULE_SHAPES: &str =
    "each of `rules` is like { above = 500, change = 2 } or { below = 200, change = -1 }";

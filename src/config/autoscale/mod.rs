//! How a cluster's instances are counted, and what starts and stops them.

mod driver;
mod metric;
mod policy;
mod prometheus;
#[cfg(test)]
mod tests;

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

pub use self::driver::*;
pub use self::metric::*;
pub use self::policy::*;
pub use self::prometheus::*;
use super::{Cluster, Delay, OneOrMany, OutputFile, Period, Ratio, Toggle};

/// Sets the number of instances. Of several policies, the largest answer wins.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "AutoscaleTable")]
#[schemars(with = "AutoscaleTable")]
pub struct Autoscale {
    pub min: u32,
    pub max: u32,
    pub interval: Duration,
    pub tolerance: f64,
    pub lag: Duration,
    pub warm_up: Duration,
    pub scale_out: ScaleOut,
    pub scale_in: ScaleIn,
    /// With those that a `backlog` stands for.
    pub targets: Vec<Target>,
    pub steps: Vec<Steps>,
    pub schedules: Vec<Schedule>,
    pub predict: Option<Predict>,
    pub prometheus: Option<Prometheus>,
    pub driver: Driver,
    history: Option<HistoryPlace>,
}

impl Autoscale {
    /// The first target on a metric that grows with the load: what prediction and `simulate` go by.
    pub fn load_target(&self) -> Option<&Target> {
        self.targets.iter().find(|target| target.metric.is_load())
    }

    pub fn metrics(&self) -> impl Iterator<Item = &Metric> {
        let of_steps = self.steps.iter().map(|steps| &steps.metric);
        self.targets.iter().map(|target| &target.metric).chain(of_steps)
    }

    pub fn history_file(&self, cluster: &str) -> Option<PathBuf> {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
        Some(match self.history.as_ref()? {
            HistoryPlace::File(file) => file.to_path_buf(),
            HistoryPlace::Directory(directory) => {
                directory.join(format!("{}.history.json", utf8_percent_encode(cluster, ESCAPED)))
            }
        })
    }
}

impl Cluster {
    /// Whether its backends are processes that shardgate starts.
    pub fn runs_processes(&self) -> bool {
        matches!(self.autoscale, Some(Autoscale { driver: Driver::Process(_), .. }))
    }

    /// Whether `backends` or `discovery` say where its instances are.
    pub fn lists_backends(&self) -> bool {
        !self.backends.is_empty() || self.discovery.is_some()
    }
}

impl TryFrom<AutoscaleTable> for Autoscale {
    type Error = String;

    fn try_from(table: AutoscaleTable) -> Result<Self, String> {
        let driver = match (table.process, table.kubernetes, table.command) {
            (None, None, None) => Driver::Advise,
            (Some(process), None, None) => Driver::Process(process),
            (None, Some(kubernetes), None) => Driver::Kubernetes(kubernetes),
            (None, None, Some(command)) => Driver::Command(command),
            _ => return Err("choose one driver: `process`, `kubernetes` or `command`".into()),
        };
        let history = match (table.history, table.predict.get()) {
            (Some(file), _) => Some(HistoryPlace::File(file)),
            (None, Some(_)) => Some(HistoryPlace::Directory(".".parse()?)),
            (None, None) => None,
        };
        let backlogs = table.backlog.0.into_iter().flat_map(|backlog| backlog.0);
        Ok(Self {
            min: table.min.unwrap_or(1),
            max: table.max.get(),
            interval: table.interval.map_or(Duration::from_secs(15), Period::get),
            tolerance: table.tolerance.map_or(0.1, Ratio::get),
            lag: table.lag.map_or(Duration::from_secs(60), Delay::get),
            warm_up: table.warm_up.get(),
            scale_out: table.scale_out,
            scale_in: table.scale_in,
            targets: table.target.0.into_iter().chain(backlogs).collect(),
            steps: table.steps.0,
            schedules: table.schedule.0,
            predict: table.predict.0,
            prometheus: table.prometheus,
            driver,
            history,
        })
    }
}

/// Like every policy, it may be written as `false`.
pub(super) fn unless_off<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<Autoscale>, D::Error> {
    Toggle::deserialize(input).map(|toggle| toggle.0)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with a `max`")]
struct AutoscaleTable {
    /// The fewest instances. Default: 1.
    min: Option<u32>,
    /// The most instances.
    max: NonZeroU32,
    /// The time between evaluations. Default: 15 s.
    interval: Option<Period>,
    /// The dead band: a target ignores a change of less than this share of the fleet. Default: 0.1.
    tolerance: Option<Ratio>,
    /// The time from an order to a warm instance, until that has been measured. Default: 1 min.
    lag: Option<Delay>,
    /// How long a ready instance still counts as pending, if longer than the cluster's `slow_start`.
    #[serde(default)]
    warm_up: Delay,
    #[serde(default)]
    scale_out: ScaleOut,
    #[serde(default)]
    scale_in: ScaleIn,

    #[serde(default)]
    target: OneOrMany<Target>,
    #[serde(default)]
    steps: OneOrMany<Steps>,
    #[serde(default)]
    backlog: OneOrMany<Backlog>,
    #[serde(default)]
    schedule: OneOrMany<Schedule>,
    /// Adds capacity ahead of the daily and weekly shape of past load. Off by default.
    #[serde(default)]
    predict: Toggle<Predict>,
    /// Where past load and the measured lag are kept. With `predict`, the default is
    /// `CLUSTER.history.json` beside this file.
    history: Option<OutputFile>,
    prometheus: Option<Prometheus>,

    process: Option<Process>,
    kubernetes: Option<Workload>,
    command: Option<Commands>,
}

#[derive(Clone, Debug, PartialEq)]
enum HistoryPlace {
    File(OutputFile),
    Directory(OutputFile),
}

/// Limits on adding instances.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ScaleOut {
    /// The least time between two orders. Default: none, since pending instances are counted.
    pub cooldown: Delay,
    /// The most instances added at once. Default: no limit.
    pub max_step: Option<NonZeroU32>,
}

/// Limits on removing instances.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ScaleIn {
    /// The fleet shrinks only to the highest answer within this time.
    pub window: Delay,
    /// Nothing is removed for this long after new instances became warm. Default: `window`.
    pub protect: Option<Delay>,
    /// The least time from any change to a removal. Default: none.
    pub cooldown: Delay,
    /// The most instances removed at once. Default: half of them.
    pub max_step: Option<NonZeroU32>,
}

impl Default for ScaleIn {
    fn default() -> Self {
        Self {
            window: Delay::from_secs(300),
            protect: None,
            cooldown: Delay::default(),
            max_step: None,
        }
    }
}

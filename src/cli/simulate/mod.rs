//! `shardgate simulate`.

mod chart;
mod report;

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use self::report::Report;
use crate::autoscale::simulation::{Shape, Simulation};
use crate::autoscale::trace::{self, DateOrder, DecimalMark, TimeUnit, Trace};
use crate::config::autoscale::{Autoscale, Metric, Target, Zone};
use crate::config::{Config, Delay, Source};

#[derive(Debug, clap::Args)]
pub struct Simulate {
    /// A CSV file with a time and the whole fleet's load in each row; `-` is standard input
    trace: Option<PathBuf>,
    /// A built-in load, in place of a trace [default: surges]
    #[arg(long, conflicts_with = "trace")]
    shape: Option<Shape>,
    /// The time from an order to a warm instance [default: the policy's `lag`, or 7m]
    #[arg(long, value_name = "DURATION")]
    lag: Option<Delay>,

    /// Takes the policy from this configuration file
    #[arg(long, short, value_name = "FILE", help_heading = "Policy")]
    config: Option<PathBuf>,
    /// The cluster whose policy to take, if several have one
    #[arg(long, value_name = "NAME", requires = "config", help_heading = "Policy")]
    cluster: Option<String>,
    /// The load that one instance should carry [default: the policy's, or 100]
    #[arg(long, value_name = "LOAD", value_parser = positive, help_heading = "Policy")]
    target: Option<f64>,
    /// The load that one instance can carry [default: the target plus the tolerance]
    #[arg(long, value_name = "LOAD", value_parser = positive, help_heading = "Policy")]
    capacity: Option<f64>,
    /// The fewest instances [default: the policy's, or 1]
    #[arg(long, help_heading = "Policy")]
    min: Option<u32>,
    /// The most instances [default: the policy's, or 1000]
    #[arg(long, help_heading = "Policy")]
    max: Option<u32>,
    /// Turns prediction on
    #[arg(long, help_heading = "Policy")]
    predict: bool,
    /// The cooldown of the plain rule that is compared
    #[arg(long, value_name = "DURATION", default_value = "5m", help_heading = "Policy")]
    cooldown: Delay,

    /// The column of load, by name or number; repeat it to add several up
    #[arg(long, requires = "trace", help_heading = "Trace")]
    column: Vec<String>,
    /// The column of times, by name or number
    #[arg(long, value_name = "COLUMN", requires = "trace", help_heading = "Trace")]
    time_column: Option<String>,
    /// For dates such as 01/02/2025
    #[arg(long, value_name = "ORDER", requires = "trace", help_heading = "Trace")]
    date_order: Option<DateOrder>,
    /// For times that are plain numbers
    #[arg(long, value_name = "UNIT", requires = "trace", help_heading = "Trace")]
    time_unit: Option<TimeUnit>,
    /// For times with no offset [default: UTC]
    #[arg(long, value_name = "ZONE", requires = "trace", help_heading = "Trace")]
    time_zone: Option<Zone>,
    /// For numbers such as 1,234
    #[arg(long, value_name = "MARK", requires = "trace", help_heading = "Trace")]
    decimal: Option<DecimalMark>,

    /// Also draws the chart into this SVG file
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    chart: Option<PathBuf>,
    /// Lists each of shardgate's decisions, with its arithmetic
    #[arg(long, help_heading = "Output")]
    decisions: bool,
    /// Prints JSON
    #[arg(long, help_heading = "Output")]
    json: bool,
}

impl Simulate {
    pub fn run(self) -> Result<()> {
        let mut notes = Vec::new();
        let simulation = self.simulation(&mut notes)?;
        let trace = match &self.trace {
            Some(path) => {
                self.read(path).with_context(|| format!("cannot read {}", path.display()))?
            }
            None => {
                let settings = &simulation.settings;
                // Every shape stays within five times its base, which leaves room to overshoot.
                let instances = (settings.max / 5).clamp(1, 8).max(settings.min);
                let base = 0.96 * simulation.target.value * f64::from(instances);
                let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
                self.shape.unwrap_or(Shape::Surges).trace(base, 0.03, &mut rng)
            }
        };
        if !trace.is_dated() && !simulation.settings.schedules.is_empty() {
            notes.push("the load has no dates, so it is taken to begin on a Monday".into());
        }

        let outcomes = simulation.run(&trace);
        if let Some(path) = &self.chart {
            let svg = chart::draw(&simulation, &trace, &outcomes)?;
            std::fs::write(path, svg)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        let report = Report { simulation, trace, outcomes, notes, decisions: self.decisions };
        let text = if self.json { format!("{:#}", report.json()) } else { report.to_string() };
        super::print(text.trim_end())
    }

    fn simulation(&self, notes: &mut Vec<String>) -> Result<Simulation> {
        let mut settings = self.policy()?;
        settings.min = self.min.unwrap_or(settings.min);
        settings.max = self.max.unwrap_or(settings.max);
        ensure!(
            settings.min <= settings.max,
            "min is {}, above max, which is {}",
            settings.min,
            settings.max
        );
        settings.lag = self.lag.map_or(settings.lag, Delay::get);
        // The model's lag is the whole of it.
        settings.warm_up = Default::default();
        if self.predict {
            settings.predict.get_or_insert_default();
        }

        let target = match (settings.load_target().cloned(), self.target) {
            (Some(own), value) => Target { value: value.unwrap_or(own.value), ..own },
            (None, Some(value)) => {
                let metric = settings.steps.first().map(|steps| steps.metric.clone());
                Target {
                    metric: metric.filter(Metric::is_load).unwrap_or(Metric::RequestsPerSecond),
                    value,
                }
            }
            (None, None) => bail!(
                "this policy has no target on load; give one with --target, to compare the rules by"
            ),
        };
        for metric in settings.metrics().filter(|metric| **metric != target.metric) {
            notes
                .push(format!("the policy on {metric} is left out: the load is {}", target.metric));
        }
        settings.steps.retain(|steps| steps.metric == target.metric);
        settings.targets.retain(|own| own.metric == target.metric);
        if let Some(own) = settings.targets.first_mut() {
            own.value = target.value;
        }
        Ok(Simulation {
            capacity: self.capacity.unwrap_or(target.value * (1.0 + settings.tolerance)),
            lag: settings.lag,
            cooldown: self.cooldown.get(),
            settings: Arc::new(settings),
            target,
        })
    }

    fn policy(&self) -> Result<Autoscale> {
        let config = match &self.config {
            Some(path) => {
                let source = Source::read(path)?;
                source.parse().map_err(|problem| anyhow!(source.explain(&problem)))?
            }
            None => Config::from_toml(DEFAULT_POLICY)?,
        };
        let policies = config
            .clusters
            .iter()
            .filter_map(|(name, cluster)| Some((name, cluster.autoscale.as_ref()?)));
        let names: Vec<_> = policies.clone().map(|(name, _)| name.as_str()).collect();
        let mut chosen =
            policies.filter(|(name, _)| self.cluster.as_ref().is_none_or(|wanted| wanted == *name));
        match (chosen.next(), chosen.next()) {
            (Some((_, policy)), None) => Ok(policy.clone()),
            _ if names.is_empty() => bail!("no cluster in this configuration has `autoscale`"),
            _ => bail!("give --cluster one of those that have `autoscale`: {}", names.join(", ")),
        }
    }

    fn read(&self, path: &Path) -> Result<Trace> {
        let input: Box<dyn Read> =
            if path == "-" { Box::new(io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
        let mut bytes = Vec::new();
        input.take(LARGEST_TRACE + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= LARGEST_TRACE,
            "it is larger than 256 MiB; export it with a longer step"
        );
        let options = trace::Options {
            columns: self.column.clone(),
            time_column: self.time_column.clone(),
            date_order: self.date_order,
            time_unit: self.time_unit,
            time_zone: self.time_zone.clone().map(|zone| zone.0),
            decimal: self.decimal,
        };
        Ok(Trace::from_csv(&bytes, &options)?)
    }
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|load: &f64| load.is_finite() && *load > 0.0)
        .ok_or("it must be a number above zero")
}

const DEFAULT_POLICY: &str = r#"
[clusters.default.autoscale]
max = 1000
lag = "7m"
target = { metric = "requests_per_second", value = 100 }
"#;
const LARGEST_TRACE: u64 = 256 << 20;

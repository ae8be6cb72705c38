//! `histogram`: the shards' HdrHistograms, for people or in HdrHistogram's own formats.

use std::fmt::Write;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow};
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use super::client::Admin;
use super::table::{latency, table};
use crate::control::status::{Histograms, ShardHistograms};
use crate::metrics::{Buckets, Latency, ShardTotals};

#[derive(Debug, clap::Args)]
pub struct Histogram {
    /// Only this shard
    #[arg(long, value_name = "N")]
    shard: Option<usize>,
    /// The wait for the backend, rather than the whole request
    #[arg(long)]
    backend: bool,
    /// The last ten seconds, rather than all since the start
    #[arg(long, conflicts_with = "backend")]
    recent: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    admin: Admin,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum Format {
    /// Percentiles for each shard, and a chart
    #[default]
    Text,
    /// HdrHistogram's percentile distribution, in milliseconds, as its plotter reads it
    Hgrm,
    /// HdrHistogram's interval log, in nanoseconds, with a tagged line for each shard
    Hlog,
}

impl Histogram {
    pub async fn run(self) -> anyhow::Result<()> {
        let all: Histograms = self.admin.get("/histogram").await?;
        let mut shards: Vec<_> = all.shards.iter().enumerate().collect();
        if let Some(id) = self.shard {
            let last = shards.len().saturating_sub(1);
            let shard = shards.get(id).with_context(|| format!("the shards are 0 to {last}"))?;
            shards = vec![*shard];
        }

        let (mut merged, mut rows) = (Latency::default(), Vec::new());
        for (id, shard) in shards {
            let mut one = Latency::default();
            one.add(self.samples(shard));
            merged.add(self.samples(shard));
            rows.push((id.to_string(), one));
        }
        super::print(match self.format {
            Format::Text => text(rows, merged),
            Format::Hgrm => percentile_distribution(&merged),
            Format::Hlog => {
                let (start, end): (SystemTime, SystemTime) =
                    (all.started_at.try_into()?, all.time.try_into()?);
                let start = if self.recent { start.max(end - ShardTotals::RECENT) } else { start };
                interval_log(&rows, &merged, start, end.duration_since(start).unwrap_or_default())?
            }
        })
    }

    fn samples<'a>(&self, shard: &'a ShardHistograms) -> &'a [(u64, u64)] {
        match (self.backend, self.recent) {
            (true, _) => &shard.backend,
            (_, true) => &shard.recent,
            _ => &shard.total,
        }
    }
}

fn text(mut rows: Vec<(String, Latency)>, merged: Latency) -> String {
    let chart = chart(&merged.buckets());
    if rows.len() > 1 {
        rows.push(("all".into(), merged));
    }
    let row = |(name, histogram): (String, Latency)| {
        let at = histogram.percentiles();
        let figures = [at.p50, at.p90, at.p99, at.p999, at.max].map(latency);
        [name, histogram.count().to_string()].into_iter().chain(figures).collect()
    };
    let headings = ["SHARD", ">REQUESTS", ">p50", ">p90", ">p99", ">p99.9", ">MAX"];
    format!("{}\n\n{chart}", table(&headings, rows.into_iter().map(row)))
}

fn chart(buckets: &Buckets) -> String {
    let counts = &buckets.counts;
    let first = counts.iter().position(|&count| count > 0);
    let Some((first, last)) = first.zip(counts.iter().rposition(|&count| count > 0)) else {
        return "No requests yet.".into();
    };
    let (most, total) = (counts.iter().max().copied().unwrap_or(1), buckets.count() as f64);
    let row = |index: usize| {
        let (count, bound) = (counts[index], Buckets::BOUNDS_US.get(index));
        vec![
            bound.map_or("longer".into(), |&micros| latency(micros)),
            count.to_string(),
            format!("{:.2}%", 100.0 * count as f64 / total),
            "█".repeat((count * BAR_WIDTH).div_ceil(most) as usize),
        ]
    };
    table(&[">UP TO", ">REQUESTS", ">SHARE", ""], (first..=last).map(row))
}

fn percentile_distribution(latency: &Latency) -> String {
    let histogram = latency.hdr();
    let mut text = "       Value     Percentile TotalCount 1/(1-Percentile)\n\n".to_owned();
    let mut count = 0;
    for step in histogram.iter_quantiles(5) {
        let (millis, quantile) =
            (step.value_iterated_to() as f64 / 1e3, step.quantile_iterated_to());
        count += step.count_since_last_iteration();
        let _ = write!(text, "{millis:12.3} {quantile:2.12} {count:10}");
        let _ = match quantile < 1.0 {
            true => writeln!(text, " {:14.2}", 1.0 / (1.0 - quantile)),
            false => writeln!(text),
        };
    }
    let [mean, deviation, max] =
        [histogram.mean(), histogram.stdev(), histogram.max() as f64].map(|micros| micros / 1e3);
    let sub_buckets = histogram.distinct_values() * 2 / (usize::from(histogram.buckets()) + 1);
    let _ = write!(
        text,
        "#[Mean    = {mean:12.3}, StdDeviation   = {deviation:12.3}]\n\
         #[Max     = {max:12.3}, Total count    = {count:12}]\n\
         #[Buckets = {:12}, SubBuckets     = {sub_buckets:12}]",
        histogram.buckets(),
    );
    text
}

/// The merged histogram has no tag, which is the one that tools read unless told otherwise.
fn interval_log(
    shards: &[(String, Latency)],
    merged: &Latency,
    start: SystemTime,
    length: Duration,
) -> anyhow::Result<String> {
    let (mut log, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
    let mut writer = IntervalLogWriterBuilder::new()
        .with_start_time(start)
        .with_base_time(start)
        .with_max_value_divisor(1e6)
        .begin_log_with(&mut log, &mut serializer)?;
    let tagged = shards.iter().map(|(id, latency)| (Some(format!("shard-{id}")), latency));
    for (tag, latency) in tagged.chain([(None, merged)]) {
        let mut nanos = hdrhistogram::Histogram::<u64>::new(3)?;
        for (micros, times) in latency.samples() {
            nanos.record_n(micros * 1_000, times)?;
        }
        writer
            .write_histogram(&nanos, Duration::ZERO, length, tag.as_deref().and_then(Tag::new))
            .map_err(|error| anyhow!("cannot encode a histogram: {error:?}"))?;
    }
    Ok(String::from_utf8(log)?.trim_end().into())
}

const BAR_WIDTH: u64 = 40;

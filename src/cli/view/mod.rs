//! `/status` as text, for `status`, `status --watch` and `demo`.

mod cluster;

use std::cmp::Reverse;
use std::time::Duration;

use console::style;

use self::cluster::Cluster;
use super::table::{first_line, latency, printable, table};
use crate::control::status::{ShardStatus, Status};
use crate::control::{Entry, Phase};
use crate::event::Severity;

/// Each part takes the most `rows` that a table may have, and keeps the worst of a longer one.
pub struct View<'a> {
    now: &'a Status,
    before: Option<&'a Status>,
    counting: Counting,
    clusters: Vec<Cluster<'a>>,
}

impl<'a> View<'a> {
    /// All since the start.
    pub fn totals(now: &'a Status) -> Self {
        Self::new(now, None, Counting::Totals)
    }

    /// Rates since `before`, or else since the start, and the latency of the last ten seconds.
    pub fn live(now: &'a Status, before: Option<&'a Status>) -> Self {
        let before = before.filter(|before| before.started_at == now.started_at);
        let since = before.map_or(now.started_at, |before| before.time);
        let seconds = now.time.duration_since(since).as_secs_f64().max(0.001);
        Self::new(now, before, Counting::Rates { seconds })
    }

    fn new(now: &'a Status, before: Option<&'a Status>, counting: Counting) -> Self {
        let clusters = now.clusters.iter().map(|(name, status)| {
            let before = before.and_then(|before| before.clusters.get(name));
            Cluster::new(name, status, before, counting)
        });
        Self { now, before, counting, clusters: clusters.collect() }
    }

    pub fn whole(&self) -> String {
        self.everything(usize::MAX)
    }

    /// The fullest rendering that has at most `height` lines, if any has.
    pub fn fit(&self, height: usize, render: impl Fn(&Self, usize) -> String) -> String {
        let rows: Vec<usize> = (1..=height).collect();
        let most = rows.partition_point(|&rows| render(self, rows).lines().count() <= height);
        render(self, most.max(1))
    }

    /// With little room, the clusters matter most.
    pub fn everything(&self, rows: usize) -> String {
        let minor = rows / 3;
        let parts =
            [self.summary(minor), self.shards(minor), self.clusters(rows), self.events(minor)];
        paragraphs(parts)
    }

    pub fn shards(&self, rows: usize) -> String {
        let figures = |shard: &ShardStatus| match self.counting {
            Counting::Totals => shard.traffic.since_start.latency_us,
            Counting::Rates { .. } => shard.traffic.recent.latency_us,
        };
        let row = |shard: &&ShardStatus| {
            let before = self.before.and_then(|before| before.shards.get(shard.id));
            let before = before.map_or(0, |before| before.traffic.since_start.requests);
            let requests = self.counting.cell(shard.traffic.since_start.requests, before);
            let name = format!("{}{}", shard.id, if shard.stuck { " STUCK" } else { "" });
            let at = figures(shard);
            let at = [at.p50, at.p99, at.p999, at.max].map(latency);
            [name, shard.traffic.connections.to_string(), requests].into_iter().chain(at).collect()
        };
        if rows == 0 {
            return String::new();
        }
        let shown = worst(&self.now.shards, rows, |shard| (shard.stuck, figures(shard).p99));
        let headings = ["SHARD", ">CONNECTIONS", ">REQUESTS", ">p50", ">p99", ">p99.9", ">MAX"];
        let tones = shown.iter().map(|shard| if shard.stuck { Tone::Bad } else { Tone::Plain });
        painted(&table(&headings, shown.iter().map(row)), tones)
            + &more(self.now.shards.len() - shown.len(), "shards")
    }

    pub fn clusters(&self, rows: usize) -> String {
        let shown = worst(&self.clusters, rows.div_ceil(ROWS_PER_CLUSTER), |it| it.tone);
        paragraphs(shown.iter().map(|cluster| cluster.render(rows)))
            + &more(self.clusters.len() - shown.len(), "clusters")
    }

    fn summary(&self, rows: usize) -> String {
        let Status { version, pid, config, listeners, .. } = self.now;
        let state = match self.now.phase {
            Phase::Serving if self.now.ready => "ready",
            Phase::Serving => "not ready yet",
            _ => "shutting down",
        };
        let seconds = self.now.time.duration_since(self.now.started_at).as_secs().unsigned_abs();
        let uptime = humantime::format_duration(Duration::from_secs(seconds));
        let mut lines = vec![
            Tone::Plain.line(&format!("shardgate {version}, process {pid}: {state}, up {uptime}")),
        ];
        lines.extend(config.last_error.iter().map(|error| {
            Tone::Bad.line(&format!("the last change was REJECTED: {}", first_line(error)))
        }));
        let source = format!("configuration: {}, version {}", config.source, config.version);
        let listeners = listeners.iter().map(|listener| {
            let addresses: Vec<_> = listener.addresses.iter().map(ToString::to_string).collect();
            format!("listener {} on {}", listener.name, addresses.join(", "))
        });
        lines.extend([source].into_iter().chain(listeners).take(rows).map(|it| printable(&it)));
        lines.join("\n")
    }

    fn events(&self, rows: usize) -> String {
        let row = |Entry { time, event, .. }: &Entry| {
            let about: Vec<_> =
                event.cluster.iter().chain(&event.backend).map(|it| &**it).collect();
            let time = time.strftime("%b %d %H:%M:%S").to_string();
            vec![time, about.join(" "), first_line(&event.message).into()]
        };
        let events = &self.now.events;
        let latest = &events[events.len().saturating_sub(rows.min(EVENTS_SHOWN))..];
        if latest.is_empty() {
            return String::new();
        }
        let text = table(&["TIME (UTC)", "ABOUT", "EVENT"], latest.iter().map(row));
        painted(&text, latest.iter().map(|entry| entry.event.severity.into()))
    }
}

/// How much is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Plain,
    Warning,
    Bad,
}

impl Tone {
    /// Coloured only for a terminal.
    pub fn line(self, text: &str) -> String {
        let text = style(printable(text));
        match self {
            Self::Plain => text,
            Self::Warning => text.yellow(),
            Self::Bad => text.red(),
        }
        .to_string()
    }
}

impl From<Severity> for Tone {
    fn from(severity: Severity) -> Self {
        match severity {
            Severity::Info => Self::Plain,
            Severity::Warning => Self::Warning,
        }
    }
}

/// Joins those that are not empty, with a blank line between.
pub fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

#[derive(Clone, Copy)]
enum Counting {
    Totals,
    Rates { seconds: f64 },
}

impl Counting {
    fn figure(self, now: u64, before: u64) -> String {
        let Self::Rates { seconds } = self else { return now.to_string() };
        // Anything at all must not look like nothing.
        let rate = now.saturating_sub(before) as f64 / seconds;
        format!("{rate:.*}", usize::from(rate > 0.0 && rate < 1.0))
    }

    fn cell(self, now: u64, before: u64) -> String {
        self.figure(now, before) + if self.is_live() { "/s" } else { "" }
    }

    fn is_live(self) -> bool {
        matches!(self, Self::Rates { .. })
    }
}

/// All of `items` in their own order if they fit, so that rows stay put; else the worst first.
fn worst<T, K: Ord>(items: &[T], rows: usize, badness: impl Fn(&T) -> K) -> Vec<&T> {
    let mut items: Vec<_> = items.iter().collect();
    // A row takes no more room than a line about it.
    if items.len() > rows.saturating_add(1) {
        items.sort_by_key(|item| Reverse(badness(item)));
        items.truncate(rows);
    }
    items
}

fn more(count: usize, what: &str) -> String {
    match count {
        0 => String::new(),
        _ => format!("\n{}", style(format!("and {count} more {what}")).dim()),
    }
}

/// Colours a table, given each row's tone.
fn painted(table: &str, tones: impl Iterator<Item = Tone>) -> String {
    let mut lines = table.lines();
    let heading = lines.next().map(|heading| style(heading).dim().to_string());
    let rows = lines.zip(tones).map(|(line, tone)| tone.line(line));
    heading.into_iter().chain(rows).collect::<Vec<_>>().join("\n")
}

const EVENTS_SHOWN: usize = 10;
/// A further cluster is shown only once those before it have this many backends shown.
const ROWS_PER_CLUSTER: usize = 3;

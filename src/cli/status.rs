//! `status`: a running balancer at a glance.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::client::Admin;
use super::table::{latency, printable, table};
use crate::balance::BackendStatus;
use crate::control::status::{self, ShardStatus};
use crate::control::{Entry, Phase};
use crate::{cluster, discovery, scaling};

#[derive(Debug, clap::Args)]
pub struct Status {
    /// Print the whole of /status
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    admin: Admin,
}

impl Status {
    pub async fn run(self) -> anyhow::Result<()> {
        let document: Value = self.admin.get("/status").await?;
        super::print(match self.json {
            true => serde_json::to_string_pretty(&document)?,
            false => render(&status::Status::deserialize(&document)?, &document),
        })
    }
}

fn render(status: &status::Status, document: &Value) -> String {
    let mut sections = vec![summary(status), shards(&status.shards)];
    for (name, status) in &status.clusters {
        let added = &document["clusters"][name];
        let source = discovery::Status::deserialize(&added["discovery"]);
        let scaling = scaling::Status::deserialize(&added["autoscale"]);
        let mut parts = vec![cluster(name, status)];
        parts.extend(source.map(|source| printable(&source.to_string())));
        parts.extend(scaling.map(|scaling| autoscale(name, &scaling)));
        sections.push(parts.join("\n"));
    }
    sections.push(events(&status.events));
    sections.join("\n\n")
}

fn summary(status: &status::Status) -> String {
    let state = match status.phase {
        Phase::Serving if status.ready => "ready",
        Phase::Serving => "not ready yet",
        _ => "shutting down",
    };
    let seconds = status.time.duration_since(status.started_at).as_secs().unsigned_abs();
    let uptime = humantime::format_duration(Duration::from_secs(seconds));
    let config = &status.config;
    let mut lines = vec![
        format!("shardgate {}, process {}: {state}, up {uptime}", status.version, status.pid),
        format!("configuration: {}, version {}", config.source, config.version),
    ];
    if let Some(error) = &config.last_error {
        lines.push(format!("the last change was REJECTED: {}", first_line(error)));
    }
    for listener in &status.listeners {
        let addresses: Vec<_> = listener.addresses.iter().map(ToString::to_string).collect();
        lines.push(format!("listener {} on {}", listener.name, addresses.join(", ")));
    }
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

fn shards(shards: &[ShardStatus]) -> String {
    let row = |shard: &ShardStatus| {
        let (traffic, stuck) = (&shard.traffic, if shard.stuck { " STUCK" } else { "" });
        let at = traffic.since_start.latency_us;
        let counts = [traffic.connections, traffic.since_start.requests].map(|it| it.to_string());
        let figures = [at.p50, at.p99, at.p999, at.max].map(latency);
        [format!("{}{stuck}", shard.id)].into_iter().chain(counts).chain(figures).collect()
    };
    let headings = ["SHARD", ">CONNECTIONS", ">REQUESTS", ">p50", ">p99", ">p99.9", ">MAX"];
    table(&headings, shards.iter().map(row))
}

fn cluster(name: &str, status: &cluster::Status) -> String {
    let counts = &status.counts;
    let heading = format!(
        "cluster {name}: {} in flight, limit {}, circuit {}; {} requests, {} shed, {} retries, \
         {} hedges{}",
        status.in_flight,
        status.limit.map_or("none".into(), |limit| limit.to_string()),
        status.circuit.as_str(),
        counts.arrivals,
        counts.shed.iter().sum::<u64>(),
        counts.retries,
        counts.hedges,
        if status.balance.panic {
            "; PANIC: backends that fail their check are in use"
        } else {
            ""
        },
    );
    let row = |backend: &BackendStatus| {
        vec![
            match backend.name == backend.address {
                true => backend.name.clone(),
                false => format!("{} ({})", backend.name, backend.address),
            },
            backend.state.as_str().into(),
            backend.weight.to_string(),
            backend.in_flight.to_string(),
            backend.requests.to_string(),
            backend.errors.to_string(),
            backend.latency_us.map_or("-".into(), latency),
            backend.reason.clone().unwrap_or_default(),
        ]
    };
    let headings =
        ["BACKEND", "STATE", ">WEIGHT", ">IN FLIGHT", ">REQUESTS", ">ERRORS", ">LATENCY", "REASON"];
    let backends = match &status.balance.backends[..] {
        [] => "no backends".into(),
        backends => table(&headings, backends.iter().map(row)),
    };
    format!("{}\n{backends}", printable(&heading))
}

fn autoscale(name: &str, status: &scaling::Status) -> String {
    let scaling::Status { driver, min, max, ready, pending, .. } = status;
    let desired = status.desired.map_or("?".into(), |desired| desired.to_string());
    let mut lines = vec![format!(
        "autoscale {name}: {desired} desired, {ready} ready, {pending} pending; {min} to {max}, driver {driver}{}",
        if status.leader == Some(false) { " (another replica acts)" } else { "" },
    )];
    lines.extend(status.last_decision.iter().map(|last| format!("  {}", last.summary)));
    lines.extend(status.error.iter().map(|error| format!("  FAILING: {error}")));
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

fn events(events: &[Entry]) -> String {
    let row = |Entry { time, event, .. }: &Entry| {
        let subject: Vec<_> = event.cluster.iter().chain(&event.backend).map(|it| &**it).collect();
        let time = time.strftime("%b %d %H:%M:%S").to_string();
        vec![time, subject.join(" "), first_line(&event.message).into()]
    };
    let latest = &events[events.len().saturating_sub(EVENTS_SHOWN)..];
    table(&["TIME (UTC)", "ABOUT", "EVENT"], latest.iter().map(row))
}

fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}

const EVENTS_SHOWN: usize = 10;

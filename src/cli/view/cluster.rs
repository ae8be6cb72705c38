//! One cluster: its limits, its backends, and where they come from.

use std::collections::HashMap;

use super::{Counting, Tone, more, painted, worst};
use crate::balance::{BackendStatus, State};
use crate::cli::table::{latency, table};
use crate::cluster::{Counts, Status};
use crate::control::status::{ClusterStatus, DiscoveryStatus, ScalingStatus};
use crate::http::Criticality;
use crate::policy::breaker;

pub(super) struct Cluster<'a> {
    /// The worst that there is in it.
    pub(super) tone: Tone,
    name: &'a str,
    status: &'a Status,
    backends: Vec<&'a BackendStatus>,
    counts_before: Counts,
    backends_before: HashMap<&'a str, &'a BackendStatus>,
    discovery: Option<&'a DiscoveryStatus>,
    scaling: Option<&'a ScalingStatus>,
    counting: Counting,
}

impl<'a> Cluster<'a> {
    pub(super) fn new(
        name: &'a str,
        now: &'a ClusterStatus,
        before: Option<&'a ClusterStatus>,
        counting: Counting,
    ) -> Self {
        let (status, before) = (&now.balancer, before.map(|before| &before.balancer));
        let backends_before = before.into_iter().flat_map(|before| &before.balance.backends);
        let mut backends: Vec<_> = status.balance.backends.iter().collect();
        // The shorter first, so that app-10 follows app-9.
        backends.sort_by_key(|&backend| (backend.name.len(), &backend.name));
        let mut cluster = Self {
            tone: Tone::Plain,
            name,
            status,
            backends,
            counts_before: before.map(|before| before.counts).unwrap_or_default(),
            backends_before: backends_before.map(|backend| (&*backend.address, backend)).collect(),
            discovery: now.discovery.as_ref(),
            scaling: now.autoscale.as_ref(),
            counting,
        };
        let lines = cluster.heading().into_iter().chain(cluster.sources()).map(|line| line.0);
        let tones = status.balance.backends.iter().map(tone).chain(lines);
        cluster.tone = tones.fold(Tone::Plain, Tone::max);
        cluster
    }

    pub(super) fn render(&self, rows: usize) -> String {
        let paint = |(tone, text): Line| tone.line(&text);
        let lines = self.heading().into_iter().map(paint).chain([self.backends(rows)]);
        lines.chain(self.sources().into_iter().map(paint)).collect::<Vec<_>>().join("\n")
    }

    fn heading(&self) -> Vec<Line> {
        let Status { in_flight, queued, limit, circuit, counts, balance, .. } = self.status;
        let limits = format!(
            "cluster {}: {in_flight} in flight, {queued} queued, limit {}, circuit {}",
            self.name,
            limit.map_or("none".into(), |limit| limit.to_string()),
            circuit.as_str(),
        );
        let tone = match (circuit, limit) {
            (breaker::State::Closed, None) => Tone::Plain,
            (breaker::State::Closed, Some(_)) => Tone::Warning,
            _ => Tone::Bad,
        };
        let figure = |count: &dyn Fn(&Counts) -> u64| {
            self.counting.figure(count(counts), count(&self.counts_before))
        };
        let shed = Criticality::ALL.into_iter().filter_map(|level| {
            let shed = figure(&|counts| counts.shed[level as usize]);
            (shed != "0").then(|| format!("{shed} {}", level.as_str()))
        });
        let shed: Vec<_> = shed.collect();
        let traffic = format!(
            "{} requests, {} retries, {} hedges{}; shed: {}",
            figure(&|counts| counts.arrivals),
            figure(&|counts| counts.retries),
            figure(&|counts| counts.hedges),
            if self.counting.is_live() { " a second" } else { "" },
            if shed.is_empty() { "none".into() } else { shed.join(", ") },
        );
        let is_shedding = self.counting.is_live() && !shed.is_empty();
        let mut lines =
            vec![(tone, limits), (if is_shedding { Tone::Warning } else { Tone::Plain }, traffic)];
        if balance.panic {
            lines.push((Tone::Bad, "PANIC: backends that fail their check are in use".into()));
        }
        lines
    }

    fn backends(&self, rows: usize) -> String {
        if self.backends.is_empty() {
            return "no backends".into();
        }
        let row = |backend: &&BackendStatus| {
            let before = self.backends_before.get(&*backend.address);
            let (requests, errors) = before.map_or((0, 0), |it| (it.requests, it.errors));
            self.narrowed(vec![
                match backend.name == backend.address || self.counting.is_live() {
                    true => backend.name.clone(),
                    false => format!("{} ({})", backend.name, backend.address),
                },
                backend.state.as_str().into(),
                backend.weight.to_string(),
                backend.in_flight.to_string(),
                self.counting.cell(backend.requests, requests),
                self.counting.cell(backend.errors, errors),
                backend.latency_us.map_or("-".into(), latency),
                backend.reason.clone().unwrap_or_default(),
            ])
        };
        let shown = worst(&self.backends, rows, |backend| tone(backend));
        let text = table(&self.narrowed(HEADINGS.into()), shown.iter().copied().map(row));
        painted(&text, shown.iter().map(|backend| tone(backend)))
            + &more(self.backends.len() - shown.len(), "backends")
    }

    /// A screen's width is better spent on the reason than on the weight.
    fn narrowed<T>(&self, mut cells: Vec<T>) -> Vec<T> {
        if self.counting.is_live() {
            cells.remove(WEIGHT_COLUMN);
        }
        cells
    }

    fn sources(&self) -> Vec<Line> {
        let mut lines = Vec::new();
        if let Some(source) = &self.discovery {
            let tone = if source.error.is_some() { Tone::Bad } else { Tone::Plain };
            lines.push((tone, source.to_string()));
        }
        if let Some(scaling) = &self.scaling {
            let ScalingStatus { driver, min, max, ready, pending, .. } = scaling;
            let counts = format!(
                "autoscale {}: {} desired, {ready} ready, {pending} pending; {min} to {max}, \
                 driver {driver}{}",
                self.name,
                scaling.desired.map_or("?".into(), |desired| desired.to_string()),
                if scaling.leader == Some(false) { " (another replica acts)" } else { "" },
            );
            lines.push((Tone::Plain, counts));
            let decision = scaling.last_decision.iter();
            lines.extend(decision.map(|last| (Tone::Plain, format!("  {}", last.summary))));
            lines.extend(scaling.error.iter().map(|why| (Tone::Bad, format!("  FAILING: {why}"))));
        }
        lines
    }
}

type Line = (Tone, String);

fn tone(backend: &BackendStatus) -> Tone {
    match backend.state {
        State::Down | State::Ejected | State::NotReady => Tone::Bad,
        _ if backend.reason.is_some() => Tone::Warning,
        _ => Tone::Plain,
    }
}

const HEADINGS: [&str; 8] =
    ["BACKEND", "STATE", ">WEIGHT", ">IN FLIGHT", ">REQUESTS", ">ERRORS", ">LATENCY", "REASON"];
const WEIGHT_COLUMN: usize = 2;

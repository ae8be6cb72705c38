//! The body of `/metrics`.

use std::sync::Arc;

use indexmap::IndexMap;
use rustix::time::{ClockId, clock_gettime};

use super::{Control, Loaded, blocking, lock, machine};
use crate::balance::BackendStatus;
use crate::cluster::{self, Counts, Refusal, RouteStatus};
use crate::http::Criticality;
use crate::metrics::{Close, Counter, Exposition, Totals};
use crate::policy::{breaker, limit};

impl Control {
    pub async fn metrics(self: &Arc<Self>) -> String {
        self.shards.collect().await;
        let (control, clusters) = (Arc::clone(self), self.merge.status().await);
        let mut out = blocking(move || {
            let (mut out, loaded) = (Exposition::default(), control.loaded());
            let mut totals = control.shards.totals();
            totals.shards[0]
                .counters
                .add(Counter::LogLinesDropped, control.access_log.lost_lines());
            control.process(&mut out, &loaded);
            requests(&mut out, &totals, &loaded);
            shards(&mut out, &totals, &control.shards.stuck());
            limits(&mut out, &clusters);
            policies(&mut out, &clusters);
            backends(&mut out, &clusters);
            out
        })
        .await;
        self.services.iter().for_each(|service| service.metrics(&mut out));
        out.finish()
    }

    fn process(&self, out: &mut Exposition, loaded: &Loaded) {
        let build = [
            ("version", env!("CARGO_PKG_VERSION")),
            ("kernel_features", self.shards.feature_level()),
        ];
        out.gauge("build_info", "The version, and the io_uring features in use").int(&build, 1);
        out.gauge("start_time_seconds", "When this process started")
            .float(&[], self.started_at.as_second() as f64);
        out.gauge("ready", "Whether /ready answers 200").int(&[], self.ready().is_ok().into());
        out.gauge("descriptor_limit", "The most files and sockets that may be open")
            .int(&[], loaded.plan.resources.descriptors as u64);

        let cpu = clock_gettime(ClockId::ProcessCPUTime);
        out.counter("cpu_seconds_total", "CPU time used, in user space and in the kernel")
            .float(&[], cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9);
        if let Some(bytes) = machine::resident_bytes() {
            out.gauge("resident_memory_bytes", "Memory in use").int(&[], bytes);
        }

        let history = lock(&self.history);
        let mut reloads = out.counter("config_reloads_total", "Reloads and pushes");
        reloads.int(&[("result", "applied")], history.applied);
        reloads.int(&[("result", "rejected")], history.rejected);
        out.gauge("config_last_reload_successful", "Whether the latest reload or push was applied")
            .int(&[], history.last_error.is_none().into());
        drop(history);
        out.gauge("config_loaded_timestamp_seconds", "When the configuration in force was loaded")
            .float(&[], loaded.at.as_second() as f64);

        let expiries =
            loaded.plan.certificates().map(|one| (one.file.to_string_lossy(), one.not_after));
        let mut family =
            out.gauge("certificate_expiry_timestamp_seconds", "When a certificate expires");
        for (file, not_after) in expiries.collect::<IndexMap<_, _>>() {
            family.float(&[("file", &file)], not_after.as_second() as f64);
        }

        let mut events = out.counter("events_total", "Changes of state");
        for (kind, count) in self.journal.counts() {
            events.int(&[("kind", &kind)], count);
        }
    }
}

type Clusters = IndexMap<String, cluster::Status>;

/// A metric's name, its help, and where its value is.
type Metric<Of, Value> = (&'static str, &'static str, fn(&Of) -> Value);

/// The same, for one with a value for each value of a label.
type Split = (&'static str, &'static str, fn(&RouteStatus) -> &[u64]);

fn requests(out: &mut Exposition, totals: &Totals, loaded: &Loaded) {
    let named =
        || totals.series.iter().filter_map(|(id, sums)| Some((loaded.names.of(*id)?, sums)));
    let mut family = out.counter("requests_total", "Finished requests, by the status sent");
    for ((route, cluster), sums) in named() {
        for (code, count) in &sums.codes {
            family.int(
                &[("route", route), ("cluster", cluster), ("code", &code.to_string())],
                *count,
            );
        }
    }
    let mut family =
        out.histogram("request_duration_seconds", "From a request's head to its response's end");
    for ((route, cluster), sums) in named() {
        family.buckets(&[("route", route), ("cluster", cluster)], &sums.latency);
    }
}

fn shards(out: &mut Exposition, totals: &Totals, stuck: &[usize]) {
    let each = || totals.shards.iter().enumerate().map(|(id, shard)| (id.to_string(), shard));
    let mut family = out.histogram("shard_request_duration_seconds", "Whole requests, by shard");
    each().for_each(|(id, shard)| family.buckets(&[("shard", &id)], &shard.total.buckets()));
    let mut family =
        out.histogram("shard_backend_duration_seconds", "The wait for a backend's response head");
    each().for_each(|(id, shard)| family.buckets(&[("shard", &id)], &shard.backend.buckets()));
    let mut family = out.gauge("connections", "Open client connections");
    each().for_each(|(id, shard)| family.int(&[("shard", &id)], shard.counters.open_connections()));
    out.gauge("stuck_shards", "Shards that have stopped answering").int(&[], stuck.len() as u64);

    let counters = totals.counters();
    for &counter in Counter::ALL {
        out.counter(&format!("{}_total", counter.name()), counter.help())
            .int(&[], counters[counter]);
    }
    let mut family = out.counter("connections_closed_total", "Client connections that ended");
    for &reason in Close::ALL {
        family.int(&[("reason", reason.name())], counters[reason]);
    }
}

fn limits(out: &mut Exposition, clusters: &Clusters) {
    let gauges: [Metric<cluster::Status, u64>; _] = [
        ("in_flight", "Attempts and tunnels that backends have", |of| of.in_flight),
        ("queued", "Requests that wait for room", |of| of.queued),
        ("pending", "Requests that have no response yet", |of| of.pending),
        ("max_pending", "The most requests that may be pending", |of| of.max_pending),
        ("cluster_panic", "Whether backends that fail their check are in use", |of| {
            of.balance.panic.into()
        }),
        ("cluster_backends", "Backends that are known", |of| of.balance.backends.len() as u64),
        ("cluster_serving_backends", "Backends that are given new work", |of| {
            of.balance.backends.iter().filter(|backend| backend.serving).count() as u64
        }),
    ];
    for (name, help, value) in gauges {
        let mut family = out.gauge(name, help);
        clusters.iter().for_each(|(name, status)| family.int(&[("cluster", name)], value(status)));
    }

    let gauges: [Metric<limit::Status, Option<f64>>; _] = [
        ("concurrency_limit", "The adaptive limit; +Inf while there is no overload", |of| {
            Some(of.limit.map_or(f64::INFINITY, |limit| limit as f64))
        }),
        ("limiter_no_load_latency_seconds", "Latency's lower quartile when nothing queues", |of| {
            of.no_load_seconds
        }),
        ("limiter_current_latency_seconds", "Latency's lower quartile, as last measured", |of| {
            of.current_seconds
        }),
    ];
    for (name, help, value) in gauges {
        let mut family = out.gauge(name, help);
        for (cluster, status) in clusters {
            value(&status.limiter)
                .into_iter()
                .for_each(|it| family.float(&[("cluster", cluster)], it));
            for route in &status.routes {
                let own = route.limiter.as_ref().and_then(value).into_iter();
                own.for_each(|it| {
                    family.float(&[("cluster", cluster), ("route", &route.name)], it)
                });
            }
        }
    }
}

fn policies(out: &mut Exposition, clusters: &Clusters) {
    let lists_idle =
        clusters.values().map(|status| status.routes.len()).sum::<usize>() <= FEW_ROUTES;
    let routes: Vec<([_; 2], &RouteStatus)> = (clusters.iter())
        .flat_map(|(cluster, status)| status.routes.iter().map(move |route| (cluster, route)))
        .filter(|(_, route)| lists_idle || route.counts.arrivals > 0)
        .map(|(cluster, route)| ([("route", &*route.name), ("cluster", &**cluster)], route))
        .collect();

    let counters: [Metric<Counts, u64>; _] = [
        ("arrivals_total", "Requests and TCP connections offered to a cluster", |of| of.arrivals),
        ("retries_total", "Retries that the budget paid for", |of| of.retries),
        ("retries_denied_total", "Retries that the budget refused", |of| of.retries_denied),
        ("failovers_total", "Attempts after one that reached no backend", |of| of.failovers),
        ("resends_total", "Attempts after a pooled connection proved closed", |of| of.resends),
        ("hedges_total", "Hedges sent", |of| of.hedges),
        ("hedges_won_total", "Hedges that were answered first", |of| of.hedges_won),
        ("hedges_denied_total", "Hedges that a budget refused", |of| of.hedges_denied),
    ];
    for (name, help, value) in counters {
        let mut family = out.counter(name, help);
        routes.iter().for_each(|(labels, route)| family.int(labels, value(&route.counts)));
    }

    let mut split = |(name, help, values): Split, label, names: &[&str]| {
        let mut family = out.counter(name, help);
        for &([route, cluster], status) in &routes {
            for (name, value) in names.iter().zip(values(status)) {
                family.int(&[route, cluster, (label, name)], *value);
            }
        }
    };
    split(
        ("shed_total", "Requests refused for want of room", |of| &of.counts.shed),
        "criticality",
        &Criticality::ALL.map(Criticality::as_str),
    );
    split(
        ("refused_total", "Requests that reached no backend", |of| &of.counts.refused),
        "reason",
        &Refusal::ALL.map(Refusal::as_str),
    );
    split(
        ("attempted_requests_total", "Requests by the attempts made", |of| &of.counts.by_attempts),
        "attempts",
        &["1", "2", "3", "4+"],
    );
    split(
        ("circuit_transitions_total", "Changes of a breaker's state", |of| &of.circuit_transitions),
        "to",
        &breaker::State::ALL.map(breaker::State::as_str),
    );

    let mut family = out.gauge("circuit_state", "0 closed, 1 half open, 2 open");
    routes.iter().for_each(|(labels, route)| family.int(labels, route.circuit as u64));
    let mut family = out.gauge("hedge_delay_seconds", "The wait before a hedge is sent");
    for (labels, route) in &routes {
        route.hedge_delay_seconds.into_iter().for_each(|delay| family.float(labels, delay));
    }
}

fn backends(out: &mut Exposition, clusters: &Clusters) {
    let each = || {
        clusters.iter().flat_map(|(cluster, status)| {
            let labels = |name| [("cluster", cluster.as_str()), ("backend", name)];
            status.balance.backends.iter().map(move |backend| (labels(&*backend.name), backend))
        })
    };
    let metrics: [Metric<BackendStatus, u64>; _] = [
        ("backend_serving", "Whether a backend is given new work", |of| of.serving.into()),
        ("backend_in_flight", "Attempts and tunnels that a backend has", |of| of.in_flight.into()),
        ("backend_requests_total", "Attempts that ended in an answer or a failure", |of| {
            of.requests
        }),
        ("backend_errors_total", "Attempts that counted against a backend", |of| of.errors),
        ("ejections_total", "Times that a backend was ejected as an outlier", |of| of.ejections),
    ];
    for (name, help, value) in metrics {
        let mut family =
            if name.ends_with("_total") { out.counter(name, help) } else { out.gauge(name, help) };
        each().for_each(|(labels, backend)| family.int(&labels, value(backend)));
    }
    let mut family = out.gauge("backend_state", "1 for the state that a backend is in");
    for ([cluster, name], backend) in each() {
        family.int(&[cluster, name, ("state", backend.state.as_str())], 1);
    }
    let mut family = out.gauge("backend_latency_seconds", "A backend's latency of late");
    for (labels, backend) in each() {
        backend
            .latency_us
            .into_iter()
            .for_each(|micros| family.float(&labels, micros as f64 / 1e6));
    }
}

/// With more than this many, a route has no series until its first request.
const FEW_ROUTES: usize = 200;

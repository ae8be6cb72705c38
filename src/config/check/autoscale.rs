use std::collections::HashSet;
use std::time::Duration;

use crate::config::autoscale::{Autoscale, Driver, Metric};
use crate::config::{Cluster, Config, KeyPath, Problem};

pub(super) fn check_all(config: &Config) -> Result<(), Problem> {
    let mut history_files = HashSet::new();
    for (name, cluster) in &config.clusters {
        let Some(autoscale) = &cluster.autoscale else { continue };
        let at = KeyPath::cluster(name).key("autoscale");
        check_counts(autoscale, &at)?;
        check_policies(autoscale, &at)?;
        check_driver(autoscale, cluster, config.receives_traffic(name), &at)?;
        for store in autoscale.metrics().filter_map(Metric::store) {
            if !config.stores.contains_key(store) {
                let known = config.stores.keys().map(String::as_str);
                return Err(Problem::unknown(at.key("backlog"), "store", store, known));
            }
        }
        if autoscale.history_file(name).is_some_and(|file| !history_files.insert(file)) {
            return Err(Problem::new(at.key("history"), "another cluster keeps its history here"));
        }
    }
    Ok(())
}

fn check_counts(autoscale: &Autoscale, at: &KeyPath) -> Result<(), Problem> {
    let Autoscale { min, max, .. } = *autoscale;
    if min > max {
        return Err(Problem::new(at.key("min"), format!("`min` is above `max`, which is {max}")));
    }
    if let Some(schedule) = autoscale.schedules.iter().find(|schedule| schedule.min > max) {
        let message = format!("a schedule asks for {}, but `max` is {max}", schedule.min);
        return Err(Problem::new(at.key("schedule"), message));
    }
    if autoscale.interval < SHORTEST_INTERVAL {
        let message = format!("`interval` must be at least {SHORTEST_INTERVAL:?}");
        return Err(Problem::new(at.key("interval"), message));
    }
    Ok(())
}

fn check_policies(autoscale: &Autoscale, at: &KeyPath) -> Result<(), Problem> {
    let has_policy = autoscale.metrics().next().is_some() || !autoscale.schedules.is_empty();
    if !has_policy && autoscale.min != autoscale.max {
        return Err(Problem::new(at.clone(), "nothing here says how many instances to run").help(
            "add a `target`, `steps`, `backlog` or `schedule`; for a fixed count, make `min` equal `max`",
        ));
    }
    if autoscale.predict.is_some() && autoscale.load_target().is_none() {
        return Err(Problem::new(at.key("predict"), "there is no load to predict").help(
            "add a `target` on a metric that grows with the load, such as requests_per_second",
        ));
    }
    let has_query = autoscale.metrics().any(|metric| metric.query().is_some());
    match (has_query, &autoscale.prometheus) {
        (true, None) => Err(Problem::new(at.clone(), "a `query` needs a server to answer it")
            .help("add `prometheus.url = \"http://prometheus:9090\"`")),
        (false, Some(_)) => Err(Problem::new(at.key("prometheus"), "no policy here has a `query`")),
        _ => Ok(()),
    }
}

fn check_driver(
    autoscale: &Autoscale,
    cluster: &Cluster,
    receives_traffic: bool,
    at: &KeyPath,
) -> Result<(), Problem> {
    let driver = &autoscale.driver;
    let knows_cpu = matches!(driver, Driver::Process(_) | Driver::Kubernetes(_));
    if !knows_cpu && autoscale.metrics().any(|metric| *metric == Metric::Cpu) {
        return Err(Problem::new(
            at.clone(),
            "only the `process` and `kubernetes` drivers can read cpu",
        )
        .help("read it from Prometheus, with a `query` in place of `metric`"));
    }
    if let Driver::Process(process) = driver {
        let path = process.liveness.get().and_then(|liveness| liveness.path.as_deref());
        if path.is_some_and(|path| {
            !path.starts_with('/') || !path.bytes().all(|byte| byte.is_ascii_graphic())
        }) {
            let key = at.key("process").key("liveness").key("path");
            return Err(Problem::new(key, "a path starts with `/`, and is ASCII with no spaces"));
        }
        return Ok(());
    }
    if cluster.lists_backends() {
        return Ok(());
    }
    if receives_traffic {
        return Err(Problem::new(
            at.clone(),
            "traffic is sent to this cluster, but it has no backends",
        )
        .help("give it `backends`, `discovery` or `autoscale.process`"));
    }
    if matches!(driver, Driver::Command(commands) if commands.count.is_none()) {
        return Err(Problem::new(
            at.key("command"),
            "with no backends, nothing shows how many run",
        )
        .help("add `command.count`, a command that prints the number"));
    }
    Ok(())
}

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use regex::Regex;
use serde_json::Value;

use super::*;

fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy/monitoring").join(name)
}

/// A balancer with something of everything: a good cluster, a failing one, one with no backend
/// left, an odd name, a certificate that is about to expire, and a rejected reload.
fn bad_day() -> (Proxy, [Backend; 2]) {
    let (dir, down) = (Dir::new(), Port::reserve());
    let (good, failing) = (Backend::named("a"), Backend::start(|_| Reply::status(503)));
    write_expired_certificate(&dir);
    let config = format!(
        r#"
        listeners = [
            {{ address = '127.0.0.1:0' }},
            {{ address = '127.0.0.1:0', tls.certificates = [{{ cert = 'site.pem', key = 'site.key' }}] }},
        ]
        routes = [
            {{ path = '/failing', cluster = 'failing' }},
            {{ path = '/down', cluster = 'down' }},
            {{ path = '/', cluster = 'app', name = 'a "quoted" \ name' }},
        ]
        clusters.app.backends = ['{good}']
        clusters.failing.backends = ['{failing}']
        clusters.down = {{ backends = ['{down}'], health_check = true }}
        "#
    );
    let proxy = Proxy::start_in(&dir, &config);
    proxy.reload("not toml").failure();
    (proxy, [good, failing])
}

fn send_traffic(proxy: &Proxy) {
    for target in ["/", "/failing", "/down", "/nowhere"] {
        proxy.get(target);
    }
}

#[test]
fn metrics_pass_promtool_and_count_what_happened() {
    let (proxy, _backends) = bad_day();
    send_traffic(&proxy);
    let metrics = wait_for("the requests are counted", || {
        Some(proxy.metrics()).filter(|it| it.sum("shardgate_requests_total", &[]) == 4.0)
    });
    let name = r#"a \"quoted\" \\ name"#;
    for labels in [
        [("route", name), ("cluster", "app"), ("code", "200")],
        [("route", "=/down"), ("cluster", "down"), ("code", "503")],
        [("route", ""), ("cluster", ""), ("code", "404")],
    ] {
        assert_eq!(metrics.sum("shardgate_requests_total", &labels), 1.0, "{labels:?}");
    }
    assert_eq!(metrics.sum("shardgate_request_duration_seconds_count", &[("route", name)]), 1.0);
    assert_eq!(
        metrics.sum("shardgate_shard_request_duration_seconds_count", &[("shard", "0")]),
        4.0
    );
    assert_eq!(metrics.sum("shardgate_connections_accepted_total", &[]), 4.0);
    wait_until("no connection is open", || {
        proxy.metrics().sum("shardgate_connections", &[]) == 0.0
    });

    let Some(promtool) = program("promtool") else { return };
    let text = std::fs::File::open(proxy.dir().write("metrics", &metrics.text)).unwrap();
    run(promtool.command().args(["check", "metrics"]).stdin(text)).success();
}

#[test]
fn the_manual_lists_every_metric_and_the_shipped_queries_use_no_other() {
    let (proxy, _backends) = bad_day();
    let text = proxy.metrics().text;
    let exported: BTreeSet<_> =
        text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();

    let docs = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs")).unwrap();
    let pages = docs.filter_map(|entry| std::fs::read_to_string(entry.unwrap().path()).ok());
    let manual: String = pages.collect();
    for name in &exported {
        assert!(manual.contains(name.trim_start_matches("shardgate_")), "{name} is not in docs/");
    }
    let metric = Regex::new("shardgate_[a-z_]+").unwrap();
    for file in ["alerts.yml", "dashboard.json"] {
        let queries = std::fs::read_to_string(shipped(file)).unwrap();
        for name in metric.find_iter(&queries) {
            assert!(exported.contains(name.as_str().trim_end_matches("_bucket")), "{name:?}");
        }
    }
}

#[test]
fn a_real_prometheus_raises_the_right_alerts_and_fills_every_panel() {
    let (proxy, _backends) = bad_day();
    let Some(prometheus) = Prometheus::start(&[proxy.admin()], &[&shipped("alerts.yml")]) else {
        return;
    };
    let expected =
        ["BackendDown", "CertificateExpiring", "CircuitOpen", "HighErrorRate", "NoServingBackend"];
    let expected = expected.into_iter().chain(["ReloadFailed"]);
    let expected: BTreeSet<_> = expected.map(|name| format!("Shardgate{name}")).collect();
    let raised = wait_for("the alerts for this bad day are pending", || {
        (0..5).for_each(|_| send_traffic(&proxy));
        let alerts = prometheus.get("/api/v1/alerts")["alerts"].take();
        let alerts = alerts.as_array()?.iter().map(|alert| &alert["labels"]);
        let names = alerts.map(|labels| {
            assert_ne!(labels["cluster"], "app", "{labels}");
            labels["alertname"].as_str().unwrap().to_owned()
        });
        Some(names.collect::<BTreeSet<_>>()).filter(|raised| raised.is_superset(&expected))
    });
    let unexpected = raised.difference(&expected).find(|name| !name.ends_with("RetryBudgetSpent"));
    assert_eq!(unexpected, None);
    let rules = prometheus.get("/api/v1/rules");
    for rule in rules["groups"][0]["rules"].as_array().unwrap() {
        assert_eq!(rule["health"], "ok", "{rule}");
    }

    let dashboard = std::fs::read_to_string(shipped("dashboard.json")).unwrap();
    let dashboard = dashboard.replace("$__rate_interval", "1m").replace("$instance", ".*");
    let dashboard: Value = serde_json::from_str(&dashboard.replace("$cluster", ".*")).unwrap();
    for panel in dashboard["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().unwrap() {
            // With no overload the limit is infinite, and its panel leaves that out.
            let query = target["expr"].as_str().unwrap().replace("< +Inf", "<= +Inf");
            wait_until(&format!("{query} has data"), || !prometheus.query(&query).is_empty());
        }
    }
}

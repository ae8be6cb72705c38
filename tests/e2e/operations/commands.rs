use base64::Engine;
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use serde_json::Value;

use super::*;

/// Two shards that have served twenty requests, each of which took 3 ms or more.
fn after_twenty_requests() -> (Proxy, Backend) {
    let backend = Backend::start(|_| {
        thread::sleep(Duration::from_millis(3));
        Reply::ok("")
    });
    let proxy = Proxy::start(&format!("shards = 2\n{}", to(&backend)));
    (0..20).for_each(|_| drop(proxy.get("/").expect(200)));
    wait_until("all are counted", || proxy.status()["total"]["requests"] == 20);
    (proxy, backend)
}

#[test]
fn check_binds_nothing_and_warns_of_a_route_that_cannot_match() {
    let busy = Listener::start();
    let output = Proxy::check(
        &Dir::new(),
        &format!(
            "listeners = [{{ address = '{0}' }}]\n{1}\
             routes = [{{ cluster = 'app' }}, {{ path_prefix = '/late', cluster = 'app' }}]",
            busy.address(),
            to(&Port::reserve()),
        ),
    );
    assert_has(&output.stderr, &["warning:", "/late"]);
    assert_has(&output.success(), &["is valid", "2 route(s)"]);
}

#[test]
fn check_fails_on_an_expired_certificate_that_run_only_warns_of() {
    let (dir, config) = (Dir::new(), TLS.to_owned() + &to(&Port::reserve()));
    assert_has(&Proxy::check(&dir, &config).failure(), &["cannot read", "site.pem"]);

    write_expired_certificate(&dir);
    assert_has(&Proxy::check(&dir, &config).failure(), &["site.pem expired at 2020-01-01"]);

    let proxy = Proxy::start_in(&dir, &config);
    proxy.wait_for_log("site.pem expired");
    let expiry = proxy.metrics().sum("shardgate_certificate_expiry_timestamp_seconds", &[]);
    assert_eq!(expiry, 1_577_836_800.0);
}

#[test]
fn status_shows_shards_backends_and_events() {
    let (proxy, backend) = after_twenty_requests();
    let text = proxy.cli(&["status"]).success();
    assert_has(&text, &["ready", "SHARD", "cluster app", "circuit closed", "is serving"]);
    assert_has(
        text.lines().find(|line| line.starts_with(&backend.to_string())).unwrap(),
        &["healthy"],
    );

    let status: Value = serde_json::from_str(&proxy.cli(&["status", "--json"]).success()).unwrap();
    assert_eq!(status["pid"], proxy.pid());
    assert_eq!(status["routes"][0]["codes"]["200"], 20);
    let shards = status["shards"].as_array().unwrap();
    assert_eq!(shards.iter().map(|shard| shard["requests"].as_u64().unwrap()).sum::<u64>(), 20);
    for latency in ["latency_us", "backend_latency_us"] {
        assert!(status["total"][latency]["p50"].as_u64() >= Some(3_000), "{latency}");
    }
}

#[test]
fn histogram_writes_what_hdrhistogram_reads() {
    let (proxy, _backend) = after_twenty_requests();
    let text = proxy.cli(&["histogram"]).success();
    let all = text.lines().find(|line| line.starts_with("all")).unwrap();
    assert_eq!(all.split_whitespace().nth(1), Some("20"));
    assert!(!proxy.cli(&["histogram", "--shard", "1"]).success().contains("all"));
    assert_has(&proxy.cli(&["histogram", "--shard", "2"]).failure(), &["0 to 1"]);
    let hgrm = proxy.cli(&["histogram", "--format", "hgrm"]).success();
    assert_has(&hgrm, &["1.000000000000         20\n", "SubBuckets     =         2048]"]);

    let log = proxy.cli(&["histogram", "--format", "hlog"]).success();
    let counts = IntervalLogIterator::new(log.as_bytes()).filter_map(|entry| {
        let LogEntry::Interval(interval) = entry.unwrap() else { return None };
        let bytes = base64::prelude::BASE64_STANDARD.decode(interval.encoded_histogram()).unwrap();
        let histogram = Deserializer::new().deserialize::<u64, _>(&mut &bytes[..]).unwrap();
        assert!(histogram.is_empty() || histogram.min() >= 2_990_000);
        Some(histogram.len())
    });
    let counts: Vec<_> = counts.collect();
    assert_eq!((counts[0] + counts[1], counts[2]), (20, 20));
}

#[test]
fn drain_waits_for_the_work_in_flight() {
    let backend = Listener::start();
    let name = backend.address().to_string();
    let proxy = Proxy::start(&to(&name));
    let (mut client, mut server) = hold_request(&proxy, &backend);

    let admin = proxy.admin().to_string();
    let waiting = Process::start(shardgate().args(["drain", &name, "--wait", "--admin", &admin]));
    wait_until("it drains", || proxy.state("app", &name).unwrap() == "draining");
    assert_eq!(waiting.exit_status(), None);
    server.send(ANSWER);
    assert_eq!(client.read_message().text(), "done");
    assert_has(&waiting.finish().success(), &[&name, "drained"]);

    proxy.cli(&["undrain", &name, "--cluster", "app"]).success();
    assert_eq!(proxy.state("app", &name).unwrap(), "healthy");
    assert_has(&proxy.cli(&["drain", "nobody"]).failure(), &["nobody"]);
}

#[test]
fn a_balancer_that_is_not_there_is_explained() {
    let port = Port::reserve();
    for command in ["status", "histogram", "reload", "upgrade"] {
        let message = run(shardgate().args([command, "--admin", &port.to_string()])).failure();
        assert_has(&message, &[&port.to_string(), "refused", "--admin"]);
    }
}

#[test]
fn completions_and_the_schema_are_usable() {
    let schema: Value = serde_json::from_str(&run(shardgate().arg("schema")).success()).unwrap();
    assert!(schema["properties"]["listeners"].is_object());

    let Some(bash) = program("bash") else { return };
    let script = run(shardgate().args(["completions", "bash"])).success();
    let complete = "COMP_WORDS=(shardgate hist); COMP_CWORD=1; _shardgate shardgate hist shardgate";
    let offered = bash.run(&["-c", &format!("{script}\n{complete}; echo \"${{COMPREPLY[@]}}\"")]);
    assert_eq!(offered.success(), "histogram\n");
}

#[test]
fn check_takes_a_bare_file_and_warns_of_what_run_would_miss() {
    let config = "access_log.path = 'no/log'\n\
                  clusters.app.autoscale = { max = 1, process.command = ['./nope'] }\n\
                  clusters.jobs.autoscale = { max = 1, process.command = ['sleep'] }";
    let dir = Dir::new();
    let file = dir.write("a.toml", Proxy::complete(config));
    let output = shardgate().arg("check").arg(file).output().unwrap();
    let warnings = String::from_utf8_lossy(&output.stderr);
    assert_has(&warnings, &["there is no directory", "/nope"]);
    assert!(output.status.success() && !warnings.contains("sleep"), "{warnings}");
}

#[test]
fn a_bad_flag_is_named() {
    let refusal =
        run(shardgate().args(["run", "--listen", "127.0.0.1:0", "--to", ":3000"])).failure();
    assert_has(&refusal, &["--to: \":3000\" needs a host"]);
}

#[test]
fn the_admin_address_may_be_a_bare_port() {
    let proxy = Proxy::to(&[&Port::reserve()]);
    let port = proxy.admin().port().to_string();
    assert_has(&run(shardgate().args(["status", "--admin", &port])).success(), &["cluster app"]);
}

#[test]
fn draining_the_last_backend_draws_a_warning() {
    let [a, b] = ["a", "b"].map(Backend::named);
    let proxy = Proxy::to(&[&a, &b]);
    let drain = |backend: &Backend| {
        let target = format!("/drain?backend={backend}");
        Connection::open(proxy.admin()).request("POST", &target, &[], "").expect(200).text()
    };
    assert!(!drain(&a).contains("warning"));
    assert_has(&drain(&b), &["no backend of cluster app is serving"]);
}

#[test]
fn a_wrong_token_is_told_from_none() {
    let proxy = Proxy::start(&format!("admin.token = 'right'\n{}", to(&Port::reserve())));
    assert_has(&proxy.cli(&["status"]).failure(), &["needs its token"]);
    assert_has(&proxy.cli(&["status", "--token", "wrong"]).failure(), &["refused this token"]);
}

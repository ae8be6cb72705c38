//! Active checks, panic, outlier ejection and drains.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use crate::support::*;

/// Answers `/ready` with a status that can be changed, and anything else with its name.
struct Patient {
    backend: Backend,
    status: Arc<AtomicU16>,
}

impl Patient {
    fn new(name: &'static str, status: u16) -> Self {
        let status = Arc::new(AtomicU16::new(status));
        let shared = Arc::clone(&status);
        let backend = Backend::start(move |request| match request.target() {
            "/ready" => Reply::status(shared.load(Ordering::SeqCst)),
            _ => Reply::ok(name),
        });
        Self { backend, status }
    }

    fn turn(&self, status: u16) {
        self.status.store(status, Ordering::SeqCst);
    }
}

impl Display for Patient {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.backend.fmt(f)
    }
}

fn cluster(backends: &[&dyn Display], settings: &str) -> String {
    let backends: Vec<_> = backends.iter().map(ToString::to_string).collect();
    format!(
        "[clusters.app]\nbackends = {backends:?}\nbalance = 'round_robin'\nslow_start = false\n{settings}"
    )
}

#[track_caller]
fn await_state(proxy: &Proxy, backend: &dyn Display, state: &str) {
    let has_state = || proxy.state("app", backend).as_deref() == Some(state);
    wait_until(&format!("{backend} is {state}"), has_state);
}

fn reason(proxy: &Proxy, backend: usize) -> String {
    proxy.backends("app")[backend]["reason"].as_str().unwrap_or_default().into()
}

/// The distinct answers to a dozen requests, in order.
fn answering(proxy: &Proxy, path: &str) -> String {
    let mut client = proxy.connect();
    let names = (0..12).map(|_| client.get(path).expect(200).text());
    names.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

const QUICK: &str = "health_check = { path = '/ready', interval = '30ms' }";
const REQUEST: &str = "GET / HTTP/1.1\r\nHost: app\r\n\r\n";

#[test]
fn readiness_waits_for_one_first_check_of_each_backend_whatever_the_shards() {
    let (slow, dead, dir) = (Listener::start(), Port::reserve(), Dir::new());
    let check = "health_check = { path = '/ready', interval = '1h', timeout = '1m' }";
    let config = format!("shards = 3\n{}", cluster(&[&slow, &dead], check));
    let proxy = Proxy::launch(&dir, &mut Proxy::command(&dir, &config));
    let mut check = slow.accept();
    assert_eq!(check.read_message().start, "GET /ready HTTP/1.1");
    await_state(&proxy, &dead, "down");
    assert_eq!(proxy.state("app", &slow).unwrap(), "checking");
    proxy.admin_get("/ready").expect(503);

    check.send("HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n");
    let proxy = proxy.ready();
    assert_eq!(proxy.state("app", &slow).unwrap(), "healthy");
    assert_eq!(reason(&proxy, 1), "health check failed: the connection was refused");
    assert!(slow.accept_within(Duration::from_millis(100)).is_none());
}

#[test]
fn a_backend_that_is_not_ready_gets_nothing_even_after_a_reload_and_returns() {
    let (a, b) = (Patient::new("a", 200), Patient::new("b", 200));
    let proxy = Proxy::start(&cluster(&[&a, &b], QUICK));
    a.turn(503);
    await_state(&proxy, &a, "not_ready");
    assert!(proxy.wait_for_log("health check failed: status 503").contains(&a.to_string()));

    proxy.reload(&cluster(&[&b, &a], &format!("{QUICK}\ntimeout = '9s'"))).success();
    assert_eq!(answering(&proxy, "/"), "b");
    a.turn(200);
    wait_until("both answer", || answering(&proxy, "/") == "ab");
}

#[test]
fn a_check_that_never_ends_fails_at_its_timeout() {
    let dripping = Backend::raw(|mut check| {
        check.send("HTTP/1.1 200 OK\r\n");
        while std::io::Write::write_all(&mut check, b"X-More: 1\r\n").is_ok() {
            std::thread::sleep(Duration::from_millis(20));
        }
    });
    let check = "health_check = { path = '/', timeout = '300ms' }";
    let proxy = Proxy::start(&cluster(&[&dripping, &BlackHole::start()], check));
    assert_eq!(reason(&proxy, 0), "health check failed: no answer within 300ms");
    assert_eq!(reason(&proxy, 1), "health check failed: no connection within 300ms");
    proxy.get("/").expect(503);
}

#[test]
fn a_check_has_its_own_port_method_host_fields_status_and_tls() {
    let (authority, dir) = (Authority::new("checks"), Dir::new());
    dir.write("ca.pem", authority.pem());
    dir.write("token", "Bearer secret\r\n");
    let listener = Listener::start().with_tls(authority.issue(&["127.0.0.1"]).server());
    let (agent, app) = (listener.serve(|_| Reply::status(418)), Backend::named("app"));
    let check = format!(
        "[clusters.app.health_check]
         port = {}
         tls.ca = 'ca.pem'
         path = '/up?deep=1'
         method = 'HEAD'
         host = 'agent.example'
         headers.Authorization.file = 'token'
         expected_status = [200, '410-420']",
        agent.address().port()
    );
    let proxy = Proxy::start_in(&dir, &cluster(&[&app], &check));
    assert_eq!((proxy.get("/").text(), app.hits()), ("app".into(), 1));
    let seen = agent.last_request();
    assert_eq!(seen.start, "HEAD /up?deep=1 HTTP/1.1");
    assert_eq!(seen.field("host"), Some("agent.example"));
    assert_eq!(seen.field("authorization"), Some("Bearer secret"));
}

#[test]
fn a_connect_check_finds_a_backend_as_soon_as_it_listens() {
    let port = Port::reserve();
    let proxy = Proxy::start(&cluster(&[&port], "health_check.interval = '1h'"));
    proxy.get("/").expect(503);
    let backend = Listener::on(port.address()).serve(|_| Reply::ok("up"));
    wait_until("it serves", || proxy.get("/").text() == "up");
    assert_eq!(backend.hits(), 1);
}

#[test]
fn a_backend_can_be_out_for_one_route_alone() {
    let (a, b) = (Patient::new("a", 503), Patient::new("b", 200));
    let routes = format!(
        "[[routes]]\npath = '/search'\ncluster = 'app'\n{QUICK}\n[[routes]]\ncluster = 'app'"
    );
    let proxy = Proxy::start(&cluster(&[&a, &b], &routes));
    assert_eq!((answering(&proxy, "/search"), answering(&proxy, "/")), ("b".into(), "ab".into()));
}

#[test]
fn panic_keeps_using_backends_that_fail_together() {
    let [a, b, c] = ["a", "b", "c"].map(|name| Patient::new(name, 200));
    let proxy = Proxy::start(&cluster(&[&a, &b, &c], QUICK));
    a.turn(500);
    b.turn(500);
    proxy.wait_for_log("panic: 1 of 3 backends pass");
    assert_eq!(proxy.status()["clusters"]["app"]["panic"], true);
    wait_until("all answer", || answering(&proxy, "/") == "abc");

    b.turn(200);
    proxy.wait_for_log("panic is over");
    wait_until("those that pass answer", || answering(&proxy, "/") == "bc");
}

#[test]
fn a_demoted_primary_loses_its_connections_and_gets_no_more() {
    let (old, new) = (Patient::new("old", 200), Patient::new("new", 503));
    let settings = "health_check = { path = '/ready', interval = '30ms', on_unhealthy = 'close' }
         [[listeners]]\naddress = '127.0.0.1:0'\nprotocol = 'tcp'\ncluster = 'app'";
    let proxy = Proxy::start(&cluster(&[&old, &new], settings));
    let mut session = proxy.connect();
    assert_eq!(session.get("/").text(), "old");

    old.turn(503);
    session.expect_closed();
    assert!(proxy.connect().try_request("GET", "/", &[], "").is_err());
    new.turn(200);
    await_state(&proxy, &new, "healthy");
    assert_eq!(proxy.get("/").text(), "new");
}

#[test]
fn a_failing_backend_is_ejected_and_stays_so_over_a_reload() {
    let (bad, good) = (Backend::start(|_| Reply::status(502)), Backend::named("good"));
    let config = cluster(&[&bad, &good], "outlier.cool_down = '1m'");
    let proxy = Proxy::start(&config);
    wait_until("it is ejected", || {
        proxy.connect().request("POST", "/", &[], "");
        proxy.state("app", &bad).unwrap() == "ejected"
    });
    proxy.wait_for_log("ejected for 1m: ");
    assert_eq!(proxy.metrics().sum("shardgate_ejections_total", &[("cluster", "app")]), 1.0);

    proxy.reload(&format!("{config}\nretry = false")).success();
    assert_eq!(answering(&proxy, "/"), "good");
}

#[test]
fn clients_that_give_up_do_not_count_against_a_backend() {
    let (slow, other) = (Listener::start(), Backend::named("other"));
    let proxy = Proxy::start(&cluster(&[&slow, &other], "outlier.consecutive_failures = 1"));
    for _ in 0..6 {
        let mut client = proxy.connect();
        client.send(REQUEST);
        let mut held = slow.accept();
        held.read_message();
        client.reset();
        held.expect_closed();
        assert_eq!(proxy.get("/").text(), "other");
    }
    wait_until("all is reported", || proxy.backends("app")[1]["requests"] == 6);
    let status = &proxy.backends("app")[0];
    assert_eq!((&status["state"], &status["errors"]), (&"healthy".into(), &0.into()));
}

#[test]
fn drain_waits_for_work_in_flight_and_undrain_restores() {
    let (leaving, staying) = (Listener::start(), Backend::named("b"));
    let (proxy, name) = (Proxy::start(&cluster(&[&leaving, &staying], "")), leaving.to_string());
    let mut client = proxy.connect();
    client.send(REQUEST);
    let mut held = leaving.accept();
    held.read_message();

    let admin = proxy.admin().to_string();
    let drain = Process::start(shardgate().args(["drain", &name, "--wait", "--admin", &admin]));
    await_state(&proxy, &leaving, "draining");
    assert_eq!((answering(&proxy, "/"), drain.exit_status()), ("b".into(), None));
    held.send("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
    client.read_message().expect(200);
    drain.finish().success();
    held.expect_closed();
    assert_eq!(proxy.state("app", &leaving).unwrap(), "drained");

    let _back = leaving.serve(|_| Reply::ok("a"));
    proxy.cli(&["undrain", &name]).success();
    assert_eq!(answering(&proxy, "/"), "ab");
    assert!(proxy.cli(&["drain", "nobody"]).failure().contains("nobody"));
}

#[test]
fn a_removed_backends_work_is_ended_at_the_deadline_and_it_is_forgotten() {
    let (stuck, next) = (Listener::start(), Backend::named("next"));
    let delay = "deregistration_delay = '300ms'";
    let proxy = Proxy::start(&cluster(&[&stuck], delay));
    let mut client = proxy.connect();
    client.send("POST / HTTP/1.1\r\nHost: app\r\nContent-Length: 0\r\n\r\n");
    let mut held = stuck.accept();
    held.read_message();

    proxy.reload(&cluster(&[&next], delay)).success();
    assert_eq!(answering(&proxy, "/"), "next");
    held.expect_closed();
    assert!(client.read_message().status() >= 502);
    wait_until("it is forgotten", || proxy.state("app", &stuck).is_none());
}

#[test]
fn settings_that_would_do_nothing_or_harm_are_refused() {
    for (settings, complaint) in [
        ("health_check.host = 'a'", "`host` needs a `path`"),
        ("health_check.path = 'ready'", "must start with `/`"),
        ("health_check = { path = '/', grpc = true }", "does not apply to a gRPC check"),
        ("health_check = { path = '/', expected_status = '299-200' }", "a range such as"),
        ("health_check = { path = '/', headers.X = \"a\\nb: c\" }", "no line break"),
        ("outlier.max_ejected = 0.9", "0.5 at most"),
        ("hash_ring.load_bound = 2", "needs `balance = \"hash\"`"),
        ("affinity.cookie = 'a; Domain=b'", "must be a name"),
    ] {
        let output = Proxy::check(&Dir::new(), &cluster(&[&"127.0.0.1:1"], settings)).failure();
        assert!(output.contains(complaint), "{settings}: {output}");
    }
}

#[test]
fn a_check_speaks_what_the_cluster_speaks() {
    let listener = Listener::start();
    let (dir, settings) = (Dir::new(), "proxy_protocol = 'v1'\nhealth_check.path = '/'");
    let _proxy = Proxy::launch(&dir, &mut Proxy::command(&dir, &cluster(&[&listener], settings)));
    let mut check = listener.accept();
    assert_eq!(check.read_bytes(15), b"PROXY UNKNOWN\r\n");
    assert_eq!(check.read_message().field("host"), Some(&*listener.to_string()));

    let Some(nginx) = Nginx::start(&dir, "http2", "location = /ready { return 204; }") else {
        return;
    };
    let http2 = |path| format!("protocol = 'http2'\nhealth_check.path = '{path}'");
    let proxy = Proxy::start(&cluster(&[&nginx.address()], &http2("/ready")));
    assert_eq!(proxy.state("app", &nginx.address()).unwrap(), "healthy");
    proxy
        .reload(&cluster(
            &[&nginx.address()],
            &(http2("/absent") + "\nhealth_check.unhealthy_threshold = 1"),
        ))
        .success();
    wait_until("it fails", || reason(&proxy, 0).contains("status 404"));
}

#[test]
fn a_backend_that_cannot_be_reached_says_why_until_it_can() {
    let port = Port::reserve();
    let proxy = Proxy::to(&[&port.address()]);
    let reason = || proxy.backends("app")[0]["reason"].as_str().unwrap_or_default().to_owned();
    (0..3).for_each(|_| drop(proxy.get("/").expect(502)));
    wait_until("the cause is shown", || reason().contains("the connection was refused"));
    proxy.wait_for_log("cannot connect: the connection was refused");

    let _backend = Listener::on(port.address()).serve(|_| Reply::ok("up"));
    proxy.get("/").expect(200);
    wait_until("the cause is gone", || !reason().contains("refused"));
    assert_eq!(proxy.log().matches("cannot connect").count(), 1);
}

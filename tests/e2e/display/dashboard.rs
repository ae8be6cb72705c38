//! The dashboard, in Chromium.

use serde_json::json;

use super::browser::Browser;
use super::large_config;
use crate::support::*;

#[test]
fn shows_a_cluster_as_it_changes_and_keeps_text_as_text() {
    let Some(mut browser) = Browser::start() else { return };
    let (good, bad, dir) =
        (Backend::named("a"), Backend::start(|_| Reply::status(503)), Dir::new());
    let targets = json!([{ "targets": [good.to_string(), bad.to_string()] }]);
    dir.write("app.json", targets.to_string());
    let config = format!(
        "shards = 2\n\
         routes = [{{ name = '{MARKUP}', cluster = 'app' }}]\n\
         [clusters.app]\n\
         discovery.file = 'app.json'\n\
         health_check = {{ path = '/', interval = '100ms', panic_threshold = 0 }}\n\
         [clusters.app.autoscale]\n\
         max = 9\n\
         interval = '200ms'\n\
         target = {{ metric = 'requests_per_second', value = 100000 }}\n\
         [clusters.'{MARKUP}']\n\
         backends = [{{ address = '{good}', name = '{MARKUP}' }}]"
    );
    let proxy = Proxy::start_in(&dir, &config);
    let origin = format!("http://{}/", proxy.admin());
    browser.open(&origin);

    browser.wait_for_text("#process", "ready");
    browser.wait_for_text("#backends", &format!("{bad} not ready"));
    assert_has(&browser.text("#backends"), &["1 of 2 backends serving", "503"]);
    assert_has(&browser.text("#breakers"), &[MARKUP, "closed"]);
    assert_has(&browser.text("#discovery"), &["file", "age"]);
    assert_has(&browser.text("#timeline"), &["backend not ready", "is serving"]);
    browser.wait_for_text("#autoscaler", "/ 100000 =");

    assert_eq!(browser.count("#shards figure"), 2);
    assert_eq!(browser.count("#shards rect"), 0);
    wait_until("traffic shows", || {
        proxy.get("/").expect(200);
        browser.text("[data-series=served] b").parse().is_ok_and(|rate: f64| rate > 0.0)
    });
    wait_until("the histogram has a bar", || browser.count("#shards rect") != 0);

    browser.click("#clusters tr:last-child button");
    browser.wait_for_text("#backends", MARKUP);
    assert_has(&browser.text("#cluster .title"), &[MARKUP]);
    proxy.reload(&format!("'{MARKUP}' = 1")).failure();
    browser.wait_for_text("#rejected", MARKUP);
    assert_eq!(browser.count("marquee"), 0);

    proxy.signal(Signal::KILL);
    browser.wait_for_text("#lost", "Connection lost");
    assert_has(&browser.text("#process"), &["disconnected"]);
    let _again = Proxy::start(&format!(
        "admin.address = '{}'\nclusters.next.backends = ['{good}']",
        proxy.admin()
    ));
    browser.wait_for_text("#cluster .title", "next");
    assert_eq!(browser.text("#alerts"), "");

    assert_eq!(browser.complaints, [""; 0]);
    assert!(browser.requests.iter().all(|url| url.starts_with(&origin)), "{:?}", browser.requests);
}

#[test]
fn shows_shedding_by_criticality_behind_a_token() {
    let Some(mut browser) = Browser::start() else { return };
    let (backend, port) = (Listener::start(), Port::reserve());
    let proxy = Proxy::start(&format!(
        "admin.token = 'open-sesame'\n\
         listeners = [{{ address = '{port}' }}]\n\
         routes = [{{ cluster = 'app', criticality = 'low' }}]\n\
         clusters.app = {{ backends = ['{}'], max_in_flight = 1, queue_timeout = '1ms' }}",
        backend.address()
    ));
    for path in ["/", "/dashboard/main.js", "/dashboard/latency"] {
        proxy.admin_get(path).expect(401);
    }
    browser.open(&format!("http://me:open-sesame@{}/", proxy.admin()));

    let mut held = Connection::open(port.address());
    held.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
    let _unanswered = backend.accept();
    browser.wait_for_text("#concurrency", "1 in flight");
    wait_until("shedding shows", || {
        Connection::open(port.address()).get("/").expect(503);
        browser.text("[data-series=low] b").parse().is_ok_and(|rate: f64| rate > 0.0)
    });
    assert_has(&browser.text("#shed"), &["0 normal 0 high 0 critical"]);
    assert_eq!(browser.complaints, [""; 0]);
}

#[test]
fn draws_the_worst_of_a_large_fleet_and_finds_the_rest() {
    let Some(mut browser) = Browser::start() else { return };
    let proxy = Proxy::start(&large_config(6));
    proxy.cli(&["drain", "127.0.0.1:777"]).success();
    proxy.cli(&["drain", "127.0.0.1:1", "--cluster", "a57"]).success();
    browser.open(&format!("http://{}/#cluster=big", proxy.admin()));

    browser.wait_for_text("#clusters tbody tr", "a57 no backend");
    assert_has(&browser.text("#clusters"), &["93 more"]);
    assert_has(&browser.text("#backends tbody tr"), &["127.0.0.1:777", "drained by an operator"]);
    assert_has(&browser.text("#backends"), &["975 more"]);
    assert_eq!(browser.count("#shards figure"), 4);
    browser.click("#all-shards");
    assert_eq!(browser.count("#shards figure"), 6);

    browser.fill("#filter", ":999");
    browser.wait_for_text("#backends tbody tr", "127.0.0.1:999");
    assert_eq!(browser.count("#clusters tbody tr, #backends tbody tr"), 2);
    browser.fill("#filter", "A99");
    browser.wait_for_text("#cluster .title", "a99");
    browser.fill("#filter", "nothing");
    browser.wait_for_text("#clusters", "No cluster or backend matches");
    assert_eq!(browser.complaints, [""; 0]);
}

#[test]
fn the_page_has_a_strict_policy_and_is_only_on_the_admin_address() {
    let (backend, metrics) = (Backend::named("a"), Port::reserve());
    let proxy = Proxy::start(&format!(
        "admin.metrics_address = '{metrics}'\nclusters.app.backends = ['{backend}']"
    ));
    let page = proxy.admin_get("/").expect(200);
    let policy = page.field("content-security-policy").unwrap();
    assert_has(policy, &["default-src 'none'", "require-trusted-types-for 'script'"]);
    assert!(!policy.contains("unsafe"), "{policy}");
    Connection::open(metrics.address()).get("/").expect(404);
}

const MARKUP: &str = "<marquee>&amp;";

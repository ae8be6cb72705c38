//! Retries, the breaker, hedging, deadlines, bulkheads and shedding. How well they do their job
//! is for the simulations and `bench/`; these tests show that they are wired to real sockets.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crate::support::*;

#[test]
fn retries_a_get_on_another_backend_and_never_a_post() {
    let failures = [Reply::status(503), Reply::raw("").then_close()];
    for (failure, status) in failures.into_iter().zip([503, 502]) {
        let failing = [(); 2].map(|()| answering(failure.clone()));
        let proxy = Proxy::to(&[&failing[0], &failing[1]]);
        let hits = || failing.each_ref().map(Backend::hits);

        proxy.connect().request("POST", "/orders", &[], b"one").expect(status);
        assert_eq!(hits().iter().sum::<usize>(), 1);

        let before = hits();
        proxy.get("/").expect(status);
        assert!(hits()[0] > before[0] && hits()[1] > before[1], "{:?}", hits());
        wait_for_metric(&proxy, "shardgate_retries_total", &[("cluster", "app")], 2.0);
    }
}

#[test]
fn a_route_can_opt_in_to_repeating_a_post() {
    let backend = failing_first(Reply::status(503));
    let proxy = Proxy::start(&format!(
        "routes = [{{ cluster = 'app', retry.non_idempotent = true }}]
         clusters.app.backends = ['{backend}']"
    ));

    let response = proxy.connect().request("POST", "/", &[], b"order").expect(200);
    assert_eq!((response.text().as_str(), backend.hits()), ("order", 2));
}

#[test]
fn retries_keep_within_the_budget_over_all_shards() {
    let backend = answering(Reply::status(503));
    let proxy = Proxy::start(&format!(
        "shards = 4
         clusters.app = {{ backends = ['{backend}'], circuit_breaker = false, retry.backoff = '0s' }}"
    ));

    for _ in 0..200 {
        proxy.get("/").expect(503);
    }
    assert!((210..=230).contains(&backend.hits()), "{} attempts", backend.hits());
    wait_for_metric(&proxy, "shardgate_retries_total", &[], backend.hits() as f64 - 200.0);
    assert!(proxy.metrics().sum("shardgate_retries_denied_total", &[]) > 100.0);
}

#[test]
fn waits_as_long_as_retry_after_asks_or_passes_it_on() {
    let backend = failing_first(Reply::status(503).field("Retry-After", 1));
    let (proxy, start) = (Proxy::to(&[&backend]), Instant::now());
    proxy.get("/").expect(200);
    assert!(start.elapsed() >= Duration::from_secs(1));

    for later in ["120", "Fri, 31 Dec 2100 23:59:59 GMT"] {
        let backend = failing_first(Reply::status(503).field("Retry-After", later));
        let response = Proxy::to(&[&backend]).get("/").expect(503);
        assert_eq!((response.field("retry-after"), backend.hits()), (Some(later), 1));
    }
}

#[test]
fn an_attempt_that_outlasts_its_own_timeout_is_cancelled_and_retried() {
    let backend = Listener::start();
    let proxy = Proxy::start(&format!(
        "clusters.app = {{ backends = ['{}'], retry.per_try_timeout = '1s' }}",
        backend.address()
    ));
    let mut client = proxy.connect();
    client.send(GET);

    let mut first = backend.accept();
    first.read_message();
    first.expect_closed();
    answer(&mut backend.accept());
    client.read_message().expect(200);
}

#[test]
fn the_breaker_opens_for_one_route_and_closes_when_probes_succeed() {
    let is_broken = Arc::new(AtomicBool::new(true));
    let backend = Backend::start({
        let is_broken = Arc::clone(&is_broken);
        move |request| match request.target() == "/broken" && is_broken.load(Ordering::SeqCst) {
            true => Reply::status(503),
            false => Reply::ok(""),
        }
    });
    let proxy = Proxy::start(&format!(
        "shards = 2
         routes = [{{ name = 'broken', path = '/broken', cluster = 'app' }}, {{ cluster = 'app' }}]
         clusters.app = {{ backends = ['{backend}'], retry = false }}"
    ));

    let refusal = wait_for("the breaker refuses a request", || {
        let mut responses = (0..20).map(|_| proxy.get("/broken").expect(503));
        responses.find(|response| response.field("proxy-status").is_some())
    });
    assert_eq!(refusal.field("retry-after"), Some("1"));
    assert_ne!(proxy.status()["clusters"]["app"]["circuit"], "closed");
    proxy.get("/other").expect(200);

    is_broken.store(false, Ordering::SeqCst);
    wait_until("the breaker closes", || {
        proxy.get("/broken");
        proxy.status()["clusters"]["app"]["circuit"] == "closed"
    });
    let closed = [("route", "broken"), ("to", "closed")];
    wait_for_metric(&proxy, "shardgate_circuit_transitions_total", &closed, 1.0);
    proxy.wait_for_log("route broken: the circuit is closed");
}

#[test]
fn a_hedge_goes_to_another_backend_and_the_loser_is_cancelled() {
    let (slow_ones, cancelled) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let backends = [(); 2].map(|()| {
        let (slow_ones, cancelled) = (Arc::clone(&slow_ones), Arc::clone(&cancelled));
        Backend::raw(move |mut connection| {
            while let Ok(request) = connection.try_read() {
                if request.target() == "/slow" && slow_ones.fetch_add(1, Ordering::SeqCst) == 0 {
                    connection.expect_closed();
                    cancelled.fetch_add(1, Ordering::SeqCst);
                    return;
                }
                connection.send(OK);
            }
        })
    });
    let proxy = Proxy::start(&format!(
        "clusters.app = {{ backends = ['{}', '{}'], hedge = {{ delay = '500ms', budget = 1.0 }} }}",
        backends[0], backends[1]
    ));
    let mut client = proxy.connect();
    wait_until("the route may hedge", || {
        client.get("/").expect(200);
        proxy.status()["clusters"]["app"]["routes"][0]["hedge_delay_seconds"] == 0.5
    });
    // The shard hears of it a moment after the status does.
    (0..20).for_each(|_| drop(client.get("/").expect(200)));

    client.get("/slow").expect(200);
    wait_until("the loser is cancelled", || cancelled.load(Ordering::SeqCst) == 1);
    wait_for_metric(&proxy, "shardgate_hedges_won_total", &[], 1.0);
}

#[test]
fn the_time_left_is_passed_on_and_shrinks_with_each_hop_and_attempt() {
    let backend = failing_first(Reply::status(503).field("Retry-After", 1));
    let inner = Proxy::to(&[&backend]);
    let outer = Proxy::start(&format!(
        "clusters.app = {{ backends = ['{}'], timeout = '15s' }}",
        inner.address()
    ));
    let time_left = |request: &Message| -> u64 {
        request.field("x-request-timeout-ms").expect("the time left").parse().unwrap()
    };

    outer.get("/").expect(200);
    let [first, second] = [0, 1].map(|index| time_left(&backend.requests()[index]));
    assert!(first <= 15_000 && second <= first - 1000, "{first} ms, then {second} ms");

    for (asked, at_most) in [("9000", 9000), ("600000", 15_000)] {
        outer.connect().request("GET", "/", &[("X-Request-Timeout-Ms", asked)], b"").expect(200);
        assert!((1..=at_most).contains(&time_left(&backend.last_request())));
    }
}

#[test]
fn a_caller_s_own_deadline_counts_against_nobody() {
    let backend = Backend::start(|request| {
        if request.target() == "/slow" {
            thread::sleep(Duration::from_secs(1));
        }
        Reply::ok("")
    });
    let proxy = Proxy::to(&[&backend]);
    for _ in 0..30 {
        proxy.connect().request("GET", "/slow", &[("X-Request-Timeout-Ms", "5")], b"").expect(504);
    }

    wait_for_metric(&proxy, "shardgate_arrivals_total", &[], 30.0);
    proxy.get("/").expect(200);
    assert_eq!(proxy.metrics().sum("shardgate_circuit_transitions_total", &[]), 0.0);
    assert_eq!(proxy.metrics().sum("shardgate_retries_total", &[]), 0.0);
}

#[test]
fn a_cluster_that_hangs_is_refused_at_its_cap_and_another_is_served() {
    let (hanging, healthy) = (Listener::start(), Backend::named("healthy"));
    let proxy = Proxy::start(&format!(
        "routes = [{{ path = '/healthy', cluster = 'healthy' }}, {{ cluster = 'hanging' }}]
         clusters.hanging = {{ backends = ['{}'], max_pending = 3 }}
         clusters.healthy.backends = ['{healthy}']",
        hanging.address()
    ));
    let mut held: Vec<_> = (0..3).map(|_| hold(&proxy, &hanging)).collect();

    assert_eq!(proxy.get("/").expect(503).field("retry-after"), Some("1"));
    proxy.get("/healthy").expect(200);
    wait_for_metric(&proxy, "shardgate_refused_total", &[("reason", "max_pending")], 1.0);

    let (client, backend) = &mut held[0];
    backend.send(OK);
    client.read_message().expect(200);
    client.send(GET);
    answer(backend);
    client.read_message().expect(200);
}

#[test]
fn what_another_shardgate_shed_is_not_retried_or_held_against_it() {
    let hanging = Listener::start();
    let inner = Proxy::start(&format!(
        "clusters.app = {{ backends = ['{}'], max_pending = 1 }}",
        hanging.address()
    ));
    let outer = Proxy::to(&[&inner.address()]);
    let _held = hold(&inner, &hanging);

    for _ in 0..60 {
        outer.get("/").expect(503);
    }
    wait_for_metric(&outer, "shardgate_arrivals_total", &[], 60.0);
    wait_for_metric(&inner, "shardgate_shed_total", &[("criticality", "normal")], 60.0);
    assert_eq!(outer.status()["clusters"]["app"]["circuit"], "closed");
}

#[test]
fn requests_wait_for_max_in_flight_and_the_most_important_go_first() {
    let backend = Listener::start();
    let config = |wait: &str| {
        format!(
            "routes = [{{ path = '/pay', cluster = 'app', criticality = 'critical' }}, {{ cluster = 'app' }}]
             clusters.app = {{ backends = ['{}'], max_in_flight = 1, queue_timeout = '{wait}' }}",
            backend.address()
        )
    };
    let proxy = Proxy::start(&config("1m"));
    let (_client, mut upstream) = hold(&proxy, &backend);
    let _waiting = ["/browse", "/pay"].into_iter().zip(1..).map(|(target, queued)| {
        let mut client = proxy.connect();
        client.send(format!("GET {target} HTTP/1.1\r\nHost: shop\r\n\r\n"));
        wait_until("it is queued", || proxy.status()["clusters"]["app"]["queued"] == queued);
        client
    });
    let _waiting: Vec<_> = _waiting.collect();

    for target in ["/pay", "/browse"] {
        assert_eq!(upstream.send(OK).read_message().target(), target);
    }
    proxy.reload(&config("50ms"));
    proxy.get("/").expect(503);
    wait_for_metric(&proxy, "shardgate_refused_total", &[("reason", "max_in_flight")], 1.0);
}

#[test]
fn an_overload_behind_two_shardgates_sheds_the_least_important() {
    let worker = Mutex::new(());
    let backend = Backend::start(move |request| {
        let _busy = worker.lock().unwrap();
        thread::sleep(Duration::from_millis(15));
        Reply::ok(request.field("x-criticality").unwrap())
    });
    let inner = Proxy::start(&format!(
        "shards = 2
         listeners = [{{ address = '127.0.0.1:0', trusted_proxies = ['127.0.0.0/8'] }}]
         clusters.app.backends = ['{backend}']"
    ));
    let outer = Proxy::start(&format!(
        "routes = [{{ path = '/pay', cluster = 'app', criticality = 'critical' }},
                   {{ cluster = 'app', criticality = 'low' }}]
         clusters.app = {{ backends = ['{}'], concurrency_limit = false }}",
        inner.address()
    ));
    let pay = || assert_eq!(outer.get("/pay").expect(200).text(), "critical");
    wait_until("the no-load latency is known", || {
        pay();
        inner.status()["clusters"]["app"]["limiter"]["no_load_seconds"].is_number()
    });

    let (is_over, gives_up) = (AtomicBool::new(false), Instant::now() + 3 * PATIENCE);
    let shed = |level| inner.metrics().sum("shardgate_shed_total", &[("criticality", level)]);
    thread::scope(|scope| {
        for _ in 0..60 {
            scope.spawn(|| {
                let mut client = outer.connect();
                while !is_over.load(Ordering::SeqCst) && Instant::now() < gives_up {
                    // A client's own claim counts for nothing at the edge.
                    let response =
                        client.request("GET", "/", &[("X-Criticality", "critical")], b"");
                    if response.status() == 503 {
                        thread::sleep(Duration::from_millis(100));
                    } else {
                        assert_eq!(response.expect(200).text(), "low");
                    }
                }
            });
        }
        wait_within(2 * PATIENCE, "requests are shed", || (shed("low") > 50.0).then_some(()));
        (0..10).for_each(|_| pay());
        is_over.store(true, Ordering::SeqCst);
    });

    assert_eq!(shed("critical"), 0.0);
    assert_eq!(outer.metrics().sum("shardgate_retries_total", &[]), 0.0);
    inner.wait_for_log("the backends are saturated");
    wait_until("the limit is lifted", || {
        pay();
        inner.status()["clusters"]["app"]["limit"].is_null()
    });
}

fn answering(reply: Reply) -> Backend {
    Backend::start(move |_| reply.clone())
}

/// Gives `failure` once, and then echoes.
fn failing_first(failure: Reply) -> Backend {
    let has_failed = AtomicBool::new(false);
    Backend::start(move |request| match has_failed.swap(true, Ordering::SeqCst) {
        true => Reply::ok(request.text()),
        false => failure.clone(),
    })
}

/// A request that the backend has read and not answered: the client's end, and the backend's.
fn hold(proxy: &Proxy, backend: &Listener) -> (Connection, Connection) {
    let mut client = proxy.connect();
    client.send(GET);
    let mut upstream = backend.accept();
    upstream.read_message();
    (client, upstream)
}

fn answer(upstream: &mut Connection) {
    upstream.read_message();
    upstream.send(OK);
}

#[track_caller]
fn wait_for_metric(proxy: &Proxy, name: &str, labels: &[(&str, &str)], value: f64) {
    wait_until(&format!("{name} is {value}"), || proxy.metrics().sum(name, labels) == value);
}

const GET: &str = "GET / HTTP/1.1\r\nHost: shop\r\n\r\n";
const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

//! Which backend a request goes to.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use crate::support::*;

fn named<const N: usize>(names: [&str; N]) -> [Backend; N] {
    names.map(Backend::named)
}

fn answers(connection: &mut Connection, count: usize) -> String {
    (0..count).map(|_| connection.get("/").expect(200).text()).collect()
}

#[test]
fn round_robin_follows_weights_and_keeps_its_place_over_reloads() {
    let [a, b] = named(["a", "b"]);
    let config = format!(
        "[clusters.app]
         balance = 'round_robin'
         backends = ['{a}', {{ address = '{b}', weight = 2 }}]"
    );
    let proxy = Proxy::start(&config);
    let mut client = proxy.connect();
    assert_eq!(answers(&mut client, 6), "abbabb");

    let between_reloads = |seconds| {
        proxy.reload(&format!("{config}\nslow_start = '{seconds}s'")).success();
        answers(&mut client, 1)
    };
    assert_eq!((1..=3).map(between_reloads).collect::<String>(), "abb");
}

#[test]
fn least_connections_passes_over_a_busy_backend() {
    let (busy, free) = (Listener::start(), Backend::named("free"));
    let proxy = Proxy::start(&format!(
        "clusters.app = {{ balance = 'least_connections', backends = ['{busy}', '{free}'] }}"
    ));
    let _held = wait_for("a request is held", || {
        let mut client = proxy.connect();
        client.send("GET / HTTP/1.1\r\nHost: app\r\n\r\n");
        let held = wait_for("it is held or answered", || {
            let moment = Duration::from_millis(10);
            busy.accept_within(moment)
                .map(Some)
                .or_else(|| (!client.is_silent_for(moment)).then_some(None))
        });
        held.map(|held| (client, held))
    });
    wait_until("the other is idle", || proxy.backends("app")[1]["in_flight"] == 0);
    assert_eq!(answers(&mut proxy.connect(), 20), "free".repeat(20));
}

#[test]
fn p2c_avoids_a_backend_that_turns_slow_and_gives_its_share_back() {
    let delay = Arc::new(AtomicUsize::new(0));
    let slow = Backend::start({
        let delay = Arc::clone(&delay);
        move |_| {
            thread::sleep(Duration::from_millis(delay.load(Ordering::SeqCst) as u64));
            Reply::ok("s")
        }
    });
    let [a, b] = named(["a", "b"]);
    let proxy = Proxy::to(&[&slow, &a, &b]);
    let mut client = proxy.connect();
    answers(&mut client, 100);

    delay.store(400, Ordering::SeqCst);
    wait_until("it is avoided", || {
        answers(&mut client, 5);
        proxy.backends("app")[0]["reason"].as_str().is_some_and(|why| why.starts_with("avoided"))
    });
    assert!(answers(&mut client, 100).matches('s').count() <= 5);

    delay.store(0, Ordering::SeqCst);
    wait_until("it has its share again", || answers(&mut client, 60).matches('s').count() >= 15);
}

#[test]
fn p2c_is_not_drawn_to_a_backend_that_fails_fast() {
    let failing = Backend::start(|_| Reply::status(503));
    let [a, b] = [(); 2].map(|()| {
        Backend::start(|_| {
            thread::sleep(Duration::from_millis(10));
            Reply::ok("")
        })
    });
    let proxy = Proxy::start(&format!(
        "clusters.app = {{ backends = ['{failing}', '{a}', '{b}'], outlier = false, retry = false }}"
    ));
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| (0..40).for_each(|_| drop(proxy.get("/"))));
        }
    });
    assert!(failing.hits() < 240 / 6, "it got {} of 240", failing.hits());
}

#[test]
fn instances_hash_alike_and_only_a_missing_backends_keys_move() {
    let [a, b, c] = named(["a", "b", "c"]);
    let placement = |shards: usize, backends: &str| {
        let proxy = Proxy::start(&format!(
            "shards = {shards}
             clusters.app = {{ balance = 'hash', hash_key = 'query:user', backends = {backends} }}"
        ));
        (0..90).map(|user| proxy.get(&format!("/?user={user}")).text()).collect::<Vec<_>>()
    };
    let all = placement(1, &format!("['{a}', '{b}', '{c}']"));
    assert!(["a", "b", "c"].iter().all(|name| all.iter().any(|placed| placed == name)));
    assert_eq!(placement(2, &format!("['{c}', '{a}', '{b}']")), all);

    let fewer = placement(1, &format!("['{c}', '{a}']"));
    assert!(all.iter().zip(&fewer).all(|(before, after)| before == after || before == "b"));
}

#[test]
fn a_cookie_holds_across_instances_and_a_drain_and_moves_when_its_backend_is_gone() {
    let mut backends = Vec::from(named(["0", "1"]));
    let config = format!(
        "clusters.app = {{ backends = ['{}', '{}'], affinity.cookie = 'stay' }}",
        backends[0], backends[1]
    );
    let first = Proxy::start(&config).get("/");
    let (cookie, attributes) = first.field("set-cookie").unwrap().split_once("; ").unwrap();
    assert!(cookie.starts_with("stay=") && attributes == "Path=/; HttpOnly; SameSite=Lax");

    let proxy = Proxy::start(&config);
    let visit =
        || proxy.connect().request("GET", "/", &[("Cookie", &format!("a=b; {cookie}"))], "");
    let home = backends.remove(first.text().parse().unwrap());
    proxy.cli(&["drain", &home.to_string()]).success();
    for _ in 0..10 {
        let again = visit();
        assert_eq!((again.text(), again.field("set-cookie")), (first.text(), None));
    }

    drop(home);
    let moved = visit().expect(200);
    assert_ne!(moved.text(), first.text());
    assert!(!moved.field("set-cookie").unwrap().starts_with(cookie));
}

#[test]
fn a_backend_that_joins_starts_slowly() {
    let [old, new] = named(["o", "n"]);
    let config = |backends| {
        format!(
            "clusters.app = {{ balance = 'round_robin', slow_start = '1h', backends = {backends} }}"
        )
    };
    let proxy = Proxy::start(&config(format!("['{old}']")));
    proxy.reload(&config(format!("['{old}', '{new}']"))).success();
    assert!((4..=6).contains(&answers(&mut proxy.connect(), 55).matches('n').count()));
    assert_eq!(proxy.backends("app")[1]["reason"], "slow start, at 10% of its weight");
}

#[test]
fn max_in_flight_holds_across_shards_and_everyone_is_served() {
    let (open, peak) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let backend = Backend::start({
        let peak = Arc::clone(&peak);
        move |_| {
            peak.fetch_max(open.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
            thread::sleep(Duration::from_millis(10));
            open.fetch_sub(1, Ordering::SeqCst);
            Reply::ok("")
        }
    });
    let proxy = Proxy::start(&format!(
        "shards = 4\nclusters.app = {{ backends = ['{backend}'], max_in_flight = 2 }}"
    ));
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| answers(&mut proxy.connect(), 5));
        }
    });
    assert_eq!((backend.hits(), peak.load(Ordering::SeqCst)), (40, 2));
}

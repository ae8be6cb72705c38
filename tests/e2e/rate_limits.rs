//! Rate limits in one process, and across several through a real Redis.

use crate::support::*;

/// A route that allows `requests` an hour for each `X-Key`, so that no test sees a refill.
fn config(requests: u32, store: Option<&str>) -> String {
    let mut text = format!(
        "shards = 2
        [[routes]]
        reply.status = 200
        rate_limit.requests = {requests}
        rate_limit.per = '1h'
        rate_limit.key = 'header:X-Key'\n"
    );
    if let Some(store) = store {
        text += &format!("rate_limit.store = 'fleet'\n[stores.fleet]\n{store}\n");
    }
    text
}

/// A store that is given all the time that a loaded machine needs.
fn patient(url: &str) -> String {
    format!("url = '{url}'\ntimeout = '10s'")
}

fn get(proxy: &Proxy, key: &str) -> Message {
    proxy.connect().request("GET", "/", &[("X-Key", key)], "")
}

/// Sends `each` requests to every proxy, all at once and on connections of their own.
fn admitted(proxies: &[Proxy], key: &str, each: usize) -> usize {
    let request = format!("GET / HTTP/1.1\r\nHost: h\r\nX-Key: {key}\r\n\r\n");
    let mut connections: Vec<_> =
        (0..each).flat_map(|_| proxies.iter().map(Proxy::connect)).collect();
    for connection in &mut connections {
        connection.send(&request);
    }
    let statuses: Vec<_> = connections.iter_mut().map(|it| it.read_message().status()).collect();
    assert!(statuses.iter().all(|status| [200, 429].contains(status)), "{statuses:?}");
    statuses.iter().filter(|status| **status == 200).count()
}

fn wait_for_store(proxies: &[Proxy], state: &str) {
    wait_until(&format!("the store is {state}"), || {
        proxies.iter().all(|proxy| proxy.status()["stores"]["fleet"]["state"] == state)
    });
}

#[test]
fn a_refusal_says_when_to_return_and_reaches_no_backend() {
    let backend = Backend::named("a");
    let proxy = Proxy::start(&format!(
        "clusters.app.backends = ['{backend}']
        routes = [{{ cluster = 'app', rate_limit = {{ requests = 2, per = '1h', key = 'client_ip' }} }}]"
    ));
    let mut connection = proxy.connect();
    let first = connection.get("/").expect(200);
    assert_eq!(first.field("ratelimit-policy"), Some("\"shardgate\";q=2;w=3600"));
    assert_eq!(first.field("ratelimit"), Some("\"shardgate\";r=1;t=1800"));
    connection.get("/").expect(200);
    let refused =
        connection.request("GET", "/", &[("X-Forwarded-For", "10.0.0.1")], "").expect(429);
    let wait: u32 = refused.field("retry-after").unwrap().parse().unwrap();
    assert!((1700..=1800).contains(&wait), "{wait}");
    assert_eq!(refused.field("ratelimit"), Some(&*format!("\"shardgate\";r=0;t={wait}")));
    assert!(refused.field("proxy-status").unwrap().contains("error=http_request_error"));
    connection.get("/").expect(429);
    assert_eq!(backend.hits(), 2);
    wait_until("the refusals are counted", || {
        proxy.metrics().sum("shardgate_rate_limited_total", &[]) == 2.0
    });
}

#[test]
fn a_limit_is_exact_across_shards_and_survives_reloads_and_upgrades() {
    let proxies = [Proxy::start(&config(5, None))];
    assert_eq!(admitted(&proxies, "ann", 30), 5);
    assert_eq!(admitted(&proxies, "bob", 30), 5);
    proxies[0].reload(&config(7, None)).success();
    assert_eq!(admitted(&proxies, "ann", 30), 2);
    assert_eq!(proxies[0].metrics().sum("shardgate_rate_limit_keys", &[]), 2.0);

    proxies[0].rewrite(&config(7, None).replace("shards = 2", "shards = 2\nshutdown.delay = '0s'"));
    proxies[0].cli(&["upgrade"]).success();
    wait_until("the old process has gone", || proxies[0].exit_status().is_some());
    assert_eq!(admitted(&proxies, "ann", 30), 0);
    assert_eq!(admitted(&proxies, "bob", 30), 2);
}

#[test]
fn a_fleet_shares_a_limit_and_outlives_its_store() {
    let Some(mut redis) = Redis::start() else { return };
    let proxies = [(); 3].map(|()| Proxy::start(&config(5, Some(&patient(&redis.url())))));
    assert_eq!(admitted(&proxies, "ann", 10), 5);
    redis.cli(&["script", "flush"]);
    let one_by_one = (0..9).filter(|n| get(&proxies[n % 3], "bob").status() == 200);
    assert_eq!(one_by_one.count(), 5);
    assert!(!redis.cli(&["keys", "*"]).contains("ann"));

    redis.stop();
    assert_eq!(admitted(&proxies, "cat", 10), 15);
    wait_for_store(&proxies, "down");
    proxies[0].wait_for_log("store fleet is down");
    wait_until("the fallback is counted", || {
        proxies[0].metrics().sum("shardgate_rate_limit_fallbacks_total", &[]) == 10.0
    });
    assert_eq!(proxies[0].metrics().sum("shardgate_store_up", &[("store", "fleet")]), 0.0);

    redis.restart();
    wait_for_store(&proxies, "up");
    proxies[0].wait_for_log("store fleet is back");
    assert_eq!(admitted(&proxies, "dan", 10), 5);
}

#[test]
fn a_busy_key_leases_its_tokens_in_batches() {
    let Some(redis) = Redis::start() else { return };
    let proxy = Proxy::start(&config(1_000_000, Some(&patient(&redis.url()))));
    let mut connection = proxy.connect();
    connection.send("GET / HTTP/1.1\r\nHost: h\r\n\r\n".repeat(1000));
    (0..1000).for_each(|_| drop(connection.read_message().expect(200)));
    let calls = proxy.metrics().sum("shardgate_store_calls_total", &[]);
    assert!((1.0..100.0).contains(&calls), "{calls}");
}

#[test]
fn the_bucket_in_the_store_refills_and_expires() {
    let Some(redis) = Redis::start() else { return };
    let proxy = Proxy::start(&config(2, Some(&patient(&redis.url()))).replace("1h", "500ms"));
    wait_until("the key is refused", || get(&proxy, "ann").status() == 429);
    wait_until("it is admitted again", || get(&proxy, "ann").status() == 200);
    wait_until("its bucket expires", || redis.cli(&["keys", "shardgate:default:*"]).is_empty());
}

#[test]
fn a_store_that_hangs_holds_up_no_request() {
    let Some(redis) = Redis::start() else { return };
    let proxies = [Proxy::start(&config(5, Some(&format!("url = '{}'", redis.url()))))];
    redis.process.signal(Signal::STOP);
    assert_eq!(admitted(&proxies, "ann", 10), 5);
    wait_for_store(&proxies, "down");
    redis.process.signal(Signal::CONT);
    wait_for_store(&proxies, "up");
}

#[test]
fn a_store_takes_tls_and_a_password_that_a_reload_can_correct() {
    let (dir, authority, port) = (Dir::new(), Authority::new("store"), Port::reserve());
    authority.issue(&["127.0.0.1"]).write(&dir, "redis");
    dir.write("ca.pem", authority.pem());
    dir.write("other.pem", Authority::new("other").pem());
    dir.write("password", "mistaken\n");
    let [cert, key] = ["redis.pem", "redis.key"].map(|name| dir.join(name).display().to_string());
    let Some(_redis) = Redis::start_with(&[
        "--requirepass",
        "hunter2",
        "--tls-port",
        &port.number().to_string(),
        "--tls-cert-file",
        &cert,
        "--tls-key-file",
        &key,
        "--tls-auth-clients",
        "no",
    ]) else {
        return;
    };
    let trusting = |ca| {
        let url = patient(&format!("rediss://{port}"));
        config(5, Some(&format!("{url}\npassword.file = 'password'\nca = '{ca}'")))
    };
    let proxies = [Proxy::start_in(&dir, &trusting("other.pem"))];
    let proxy = &proxies[0];
    let reason = || proxy.status()["stores"]["fleet"]["reason"].to_string().to_lowercase();
    assert!(reason().contains("certificate"), "{}", reason());
    get(proxy, "ann").expect(200);

    proxy.reload(&trusting("ca.pem")).success();
    wait_until("the password is blamed", || reason().contains("password"));
    dir.write("password", "hunter2\n");
    proxy.reload(&trusting("ca.pem")).success();
    wait_for_store(&proxies, "up");
    assert_eq!(admitted(&proxies, "bob", 10), 5);
    assert!(!proxy.log().contains("hunter2") && !proxy.log().contains("mistaken"));
}

//! Metrics from real Redis and Prometheus servers.

use super::*;

fn on_backlog(redis: &Redis, backlog: &str) -> String {
    let keys = format!("min = 0\nmax = 100\nbacklog = {{ store = 'queue', {backlog} }}");
    format!("routes = []\nstores.queue.url = '{}'\n{}", redis.url(), scaled(&keys))
}

#[test]
fn a_list_gives_the_count_and_an_outage_never_scales_in() {
    let Some(mut redis) = Redis::start() else { return };
    redis.cli(&["EVAL", "for n = 1, 120000 do redis.call('RPUSH', KEYS[1], n) end", "1", "jobs"]);
    let proxy = Proxy::start(&on_backlog(&redis, "list = 'jobs', per_instance = 2000"));
    proxy.wait_for_log("0 → 60 (0 warm, 0 pending): depth of `jobs` 120000 / 2000 = 60");

    redis.process.signal(Signal::STOP);
    proxy.wait_for_log("depth of `jobs` is missing (no answer within 1s)");
    redis.stop();
    wait_for_evaluations(&proxy, 4);
    assert_eq!(autoscale(&proxy)["desired"], 60);

    redis.restart();
    wait_until_shown(&proxy, "desired", 0);
}

#[test]
fn a_stream_counts_what_its_group_has_not_finished() {
    let Some(redis) = Redis::start() else { return };
    let proxy =
        Proxy::start(&on_backlog(&redis, "stream = 'jobs', group = 'workers', per_instance = 1"));
    let after = |command: &str, depth: u32| {
        redis.cli(&command.split(' ').collect::<Vec<_>>());
        wait_for_evaluations(&proxy, 1);
        wait_for_decision(&proxy, &format!("depth of `jobs` {depth} / 1"));
    };
    after("PING", 0);
    for id in 1..5 {
        redis.cli(&["XADD", "jobs", &format!("{id}-0"), "job", "x"]);
    }
    after("XADD jobs 5-0 job x", 5);
    redis.cli(&["XGROUP", "CREATE", "jobs", "workers", "0"]);
    redis.cli(&["XREADGROUP", "GROUP", "workers", "one", "COUNT", "2", "STREAMS", "jobs", ">"]);
    after("XACK jobs workers 1-0", 4);
    // Redis no longer knows the lag after this.
    after("XDEL jobs 4-0", 3);

    proxy.reload(&on_backlog(&redis, "stream = 'jobs', per_instance = 1")).success();
    wait_for_decision(&proxy, "depth of `jobs` 4 / 1");
    proxy
        .reload(&on_backlog(&redis, "stream = 'jobs', group = 'wrokers', per_instance = 1"))
        .success();
    wait_for_decision(&proxy, "none named `wrokers`");
}

#[test]
fn age_scales_for_an_old_message_and_not_for_many_new_ones() {
    let Some(redis) = Redis::start() else { return };
    let now = jiff::Timestamp::now().as_second();
    let fill = "for n = 1, 5000 do redis.call('XADD', 'fresh', '*', 'job', n) end";
    redis.cli(&["EVAL", fill, "0"]);
    redis.cli(&["XADD", "stale", &format!("{}-0", (now - 7200) * 1000), "job", "x"]);
    for time in [now - 7200, now] {
        redis.cli(&["LPUSH", "list", &format!(r#"{{"enqueued_at": {time}.5}}"#)]);
    }
    for (queue, outcome) in [
        ("stream = 'fresh'", "stays at 1"),
        ("stream = 'stale'", "1 → 2 (1 warm, 0 pending): age of `stale` 1 × 72"),
        (
            "list = 'list', enqueued_at = 'enqueued_at'",
            "1 → 2 (1 warm, 0 pending): age of `list` 1 × 7",
        ),
        ("list = 'list', enqueued_at = 'time'", "not JSON with a time in `time`"),
        ("list = 'stale', enqueued_at = 'time'", "WRONGTYPE"),
    ] {
        let config = on_backlog(&redis, &format!("{queue}, max_age = '1h'"));
        let proxy = Proxy::start(&config.replace("min = 0", "min = 1"));
        wait_for_evaluations(&proxy, 1);
        let seen = autoscale(&proxy)["last_decision"]["summary"].to_string() + &proxy.log();
        assert!(seen.contains(outcome), "{seen}");
    }
}

#[test]
fn any_prometheus_query_can_be_the_metric() {
    let Some(prometheus) = Prometheus::start(&[], &[]) else { return };
    let config = |policy: &str| {
        let keys =
            format!("min = 10\nmax = 100\nprometheus.url = '{}/'\n{policy}", prometheus.url());
        format!("routes = []\n{}", scaled(&keys))
    };
    let proxy = Proxy::start(&config("target = { query = 'vector(80)', value = 40 }"));
    proxy.wait_for_log("10 → 20 (10 warm, 0 pending): `vector(80)` 10 × 80 / 40 = 20");

    let two_series = r#"vector(300) or label_replace(vector(900), "a", "b & c", "", "")"#;
    for (policy, outcome) in [
        (
            format!("target = {{ query = '{two_series}', kind = 'total', value = 40 }}"),
            "1200 / 40 = 30",
        ),
        (
            format!(
                "steps = {{ query = '{two_series}', rules = [{{ above = 700, change = 1 }}] }}"
            ),
            "600 calls for no step",
        ),
        ("backlog = { query = '120000', per_instance = 2000 }".into(), "120000 / 2000 = 60"),
        ("target = { query = 'absent_metric', value = 1 }".into(), "the query gives no value"),
        ("target = { query = 'sum(', value = 1 }".into(), "parse error"),
        ("target = { query = 'up[1m]', value = 1 }".into(), "an instant vector or a scalar"),
    ] {
        proxy.reload(&config(&policy)).success();
        wait_for_decision(&proxy, outcome);
    }
}

#[test]
fn prometheus_gets_its_token_over_tls_and_no_message_shows_it() {
    let (authority, dir) = (Authority::new("metrics"), Dir::new());
    let answer = r#"{"status":"success","data":{"resultType":"scalar","result":[0,"7"]}}"#;
    let listener = Listener::start().with_tls(authority.issue(&["127.0.0.1"]).server());
    let server = listener.serve(move |request| match request.field("authorization") {
        Some("Bearer rotated") => Reply::ok(answer),
        _ => Reply::status(401),
    });
    let keys = format!(
        "max = 9\nbacklog = {{ query = 'depth', per_instance = 1 }}\n\
         prometheus = {{ url = 'https://{server}/prefix', ca = 'ca.pem', token.file = 'token' }}"
    );
    let config = format!("routes = []\n{}", scaled(&keys));
    dir.write("ca.pem", authority.pem());
    assert!(Proxy::check(&dir, &config).failure().contains("cannot read the file"));

    dir.write("token", "expired\n");
    let proxy = Proxy::start_in(&dir, &config);
    proxy.wait_for_log("401 Unauthorized");
    dir.write("token", "rotated\n");
    wait_until_shown(&proxy, "desired", 7);
    assert_eq!(server.last_request().target(), "/prefix/api/v1/query?query=depth");
    assert!(!(proxy.log() + &proxy.status().to_string()).contains("expired"));
}

//! The `command` driver, and none.

use std::fs;

use super::*;

const BY_CONCURRENCY: &str = "max = 9\ntarget = { metric = 'concurrency', value = 2 }";

fn in_front_of(backend: &Backend, keys: &str) -> String {
    format!("[clusters.app]\nbackends = '{backend}'\n{}", scaled(keys))
}

#[test]
fn with_no_driver_the_count_is_published() {
    let backend = silent_backend();
    let proxy = Proxy::start(&in_front_of(&backend, BY_CONCURRENCY));
    let requests = hold_requests(&proxy, 7);
    wait_for_decision(&proxy, "stays at 4 (1 warm, 3 pending): concurrency 7 / 2 = 4");

    assert_eq!(proxy.status()["clusters"]["app"]["desired_replicas"], 4);
    assert_eq!(proxy.admin_get("/autoscale/app").expect(200).json()["desired"], 4);
    proxy.admin_get("/autoscale/other").expect(404);
    assert_eq!(proxy.metrics().sum("shardgate_desired_replicas", &[("cluster", "app")]), 4.0);
    let shown = proxy.cli(&["status"]).success();
    assert!(shown.contains("autoscale app: 4 desired, 1 ready, 3 pending"), "{shown}");
    assert!(proxy.wait_for_log("→ 4").contains("/ 2 = 4"));

    requests.into_iter().for_each(Connection::reset);
    wait_until_shown(&proxy, "desired", 1);
}

#[test]
fn an_ejected_backend_is_not_taken_for_one_that_is_on_its_way() {
    let ([a, b], bad) = (["a", "b"].map(Backend::named), Backend::start(|_| Reply::status(503)));
    let proxy = Proxy::start(&format!(
        "[clusters.app]\nbackends = ['{a}', '{b}', '{bad}']\nbalance = 'round_robin'\n\
         outlier.cool_down = '5m'\n{}",
        scaled("min = 3\nmax = 3")
    ));
    wait_until("it is ejected", || {
        proxy.get("/");
        proxy.state("app", &bad).as_deref() == Some("ejected")
    });
    wait_for_evaluations(&proxy, 2);
    let status = autoscale(&proxy);
    assert!(status["ready"] == 3 && status["pending"] == 0, "{status}");
}

#[test]
fn requests_that_are_refused_count_as_demand() {
    let backend = silent_backend();
    let keys = "max = 3\ntarget = { metric = 'requests_per_second', value = 1 }";
    let proxy = Proxy::start(
        &in_front_of(&backend, keys)
            .replace("backends", "max_pending = 1\nmax_in_flight = 1\nbackends"),
    );
    let _held = hold_requests(&proxy, 1);
    wait_until("it is full", || backend.connections() == 1);
    wait_for_evaluations(&proxy, 2);
    wait_until_shown(&proxy, "desired", 1);
    wait_until("refusals alone raise the count", || {
        proxy.get("/").expect(503);
        autoscale(&proxy)["desired"] == 3
    });
}

#[test]
fn latency_and_saturation_come_from_the_traffic() {
    let slow = Backend::start(|_| {
        thread::sleep(Duration::from_millis(30));
        Reply::ok("")
    });
    let proxy = Proxy::start(&in_front_of(
        &slow,
        "max = 9\ntarget = { metric = 'latency', value = '5ms' }",
    ));
    wait_until("the latency is seen", || {
        proxy.get("/").expect(200);
        proxy.log().contains("at most doubling to 2")
    });

    let silent = silent_backend();
    let config = in_front_of(&silent, "max = 9\ntarget = { metric = 'saturation', value = 0.5 }");
    let proxy = Proxy::start(&config.replace("backends", "max_in_flight = 4\nbackends"));
    let _held = hold_requests(&proxy, 3);
    wait_for_decision(&proxy, "saturation 1 × 0.75 / 0.5 = 2");
}

#[test]
fn a_command_that_fails_or_hangs_is_reported_and_retried_while_traffic_flows() {
    let (backend, dir) = (Backend::named("one"), Dir::new());
    dir.write("scale.sh", "echo 'over quota' >&2; exit 3");
    let keys = "min = 3\nmax = 3\ncommand = { scale = ['sh', 'scale.sh', '--to={desired}'], timeout = '1s' }";
    let proxy = Proxy::start_in(&dir, &in_front_of(&backend, keys));
    let line = proxy.wait_for_log("the command driver failed, and will be tried again");
    assert!(line.contains("exit status: 3") && line.contains("over quota"), "{line}");

    dir.write("scale.sh", "sleep 60 & echo $! >>hung; wait");
    let hung = wait_for("it hangs", || dir.read("hung").lines().next().map(str::to_owned));
    proxy.get("/").expect(200);
    wait_until_shown(&proxy, "error", "`scale`: it was killed after 1s");
    wait_until("what it started is gone", || {
        fs::read(format!("/proc/{hung}/cmdline")).unwrap_or_default().is_empty()
    });

    dir.write("scale.sh", "echo $1 $SHARDGATE_DESIRED $SHARDGATE_CLUSTER >>done");
    proxy.wait_for_log("the command driver works again");
    wait_for_evaluations(&proxy, 2);
    assert_eq!(dir.read("done"), "--to=3 3 app\n");
    assert!(proxy.metrics().sum("shardgate_autoscale_driver_failures_total", &[]) >= 2.0);
    assert_eq!(proxy.log().matches("1 → 3").count(), 1);
}

#[test]
fn the_count_command_says_what_is_ordered_and_ready() {
    let dir = Dir::new();
    dir.write("count", "None");
    let keys = "min = 5\nmax = 9\nschedule = { cron = '* * * * *', duration = '1h', min = 8 }\n\
                command.count = ['cat', 'count']\n\
                command.scale = ['sh', '-c', 'echo {desired} 6 >next; mv next count']";
    let proxy = start_workers(&dir, &scaled(keys));
    proxy.wait_for_log("`count` printed \"None\"");
    proxy.admin_get("/autoscale/app").expect(503);

    dir.write("count", "6\t6\r\n");
    wait_for_decision(&proxy, "stays at 8 (6 warm, 2 pending): schedule \"* * * * *\" wants 8");
    dir.write("count", "8 8");
    assert!(wait_until_shown(&proxy, "pending", 0)["launch_seconds"].is_f64());
}

#[test]
fn history_is_opened_kept_through_a_restart_and_never_overwritten_unread() {
    let (backend, dir) = (Backend::named("one"), Dir::new());
    let keys = "max = 9\npredict = true\ntarget = { metric = 'requests_per_second', value = 100 }";
    let config = in_front_of(&backend, keys);
    let run_once = |check: &dyn Fn(&Proxy)| {
        let proxy = Proxy::start_in(&dir, &config);
        wait_for_evaluations(&proxy, 2);
        check(&proxy);
        proxy.signal(Signal::INT);
        proxy.finish().success();
    };

    dir.write("app.history.json", include_str!("../../../src/autoscale/tests/history-v1.json"));
    for _ in 0..2 {
        run_once(&|proxy| {
            assert_eq!(autoscale(proxy)["warm_up_seconds"], 120.5);
            assert!(autoscale(proxy)["history_seconds"].as_u64() >= Some(7 * 300));
        });
        assert!(dir.read("app.history.json").contains("[1736240400,1240.0],["));
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 2);

    dir.write("app.history.json", r#"{"version": 2}"#);
    run_once(&|proxy| _ = proxy.wait_for_log("it has format version 2"));
    assert_eq!(dir.read("app.history.json"), r#"{"version": 2}"#);
}

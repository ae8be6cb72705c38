use std::collections::BTreeSet;
use std::fs;

use rustix::process::{Pid, kill_process};

use super::*;

/// `instance.py` under the process driver; `cluster` holds keys of the cluster itself.
fn servers(cluster: &str, keys: &str) -> Option<String> {
    let python = program("python3")?.command().get_program().to_owned();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/autoscale/instance.py");
    let command = format!("process.command = [{python:?}, {script:?}, '{{port}}']");
    let cluster = format!("shutdown.delay = '0s'\n[clusters.app]\nslow_start = '0s'\n{cluster}");
    Some(format!("{cluster}\n{}", scaled(&format!("{command}\n{keys}"))))
}

fn pids(proxy: &Proxy, state: &str) -> BTreeSet<u32> {
    let status = autoscale(proxy);
    let instances = status["instances"].as_array().unwrap().iter();
    let pid = |instance: &Value| Some(instance["pid"].as_u64()? as u32);
    instances.filter(|instance| instance["state"] == state).filter_map(pid).collect()
}

#[track_caller]
fn wait_for_ready(proxy: &Proxy, count: usize) -> BTreeSet<u32> {
    wait_for(&format!("{count} are ready"), || {
        Some(pids(proxy, "ready")).filter(|pids| pids.len() == count)
    })
}

/// The field after the name in `/proc/PID/stat`: 0 is the state and 1 the parent.
fn stat(pid: u32, field: usize) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(stat.rsplit_once(") ")?.1.split(' ').nth(field)?.into())
}

fn is_alive(pid: u32) -> bool {
    stat(pid, 0).is_some_and(|state| state != "Z")
}

fn keeper_of(pid: u32) -> u32 {
    stat(pid, 1).unwrap().parse().unwrap()
}

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

#[track_caller]
fn wait_until_gone(pids: impl IntoIterator<Item = u32>) {
    for pid in pids {
        wait_until(&format!("process {pid} is gone"), || !is_alive(pid));
    }
}

#[test]
fn follows_a_fourfold_load_within_two_evaluations_and_back_without_a_failure() {
    let keys = "max = 8\ntarget = { metric = 'requests_per_second', value = 20 }";
    let Some(config) = servers("", keys) else { return };
    let proxy = Proxy::start(&config.replace("'200ms'", "'1s'"));
    let load = Load::start(proxy.address(), 19);
    wait_for_evaluations(&proxy, 1);

    load.set(4 * 19);
    wait_for_evaluations(&proxy, 2);
    assert!(autoscale(&proxy)["ordered"].as_u64() >= Some(4), "{}", proxy.log());
    wait_until("four take traffic", || {
        proxy
            .backends("app")
            .iter()
            .filter(|backend| backend["requests"].as_u64() > Some(0))
            .count()
            >= 4
    });
    let all = pids(&proxy, "ready");

    load.set(19);
    wait_until("one is left", || all.iter().filter(|pid| is_alive(**pid)).count() == 1);
    load.finish();
    let status = proxy.status();
    let events = status["events"].as_array().unwrap().iter();
    for event in events.filter(|event| event["kind"] == "scale_out") {
        let count: u32 =
            event["message"].as_str().unwrap().split(' ').nth(2).unwrap().parse().unwrap();
        assert!(count <= 5, "{event}");
    }
    assert!(autoscale(&proxy)["launch_seconds"].as_f64() > Some(0.0));
}

#[test]
fn the_first_instances_join_together_so_that_none_slow_starts() {
    let Some(config) = servers("", "min = 2\nmax = 2") else { return };
    let proxy = Proxy::start(&config.replace("slow_start = '0s'", "slow_start = '1h'"));
    let warmth: Vec<_> = proxy.backends("app").iter().map(|it| it["warmth"].as_f64()).collect();
    assert_eq!(warmth, [Some(1.0); 2]);
}

#[test]
fn an_open_port_is_not_readiness() {
    for (cluster, path) in [("", "/"), ("health_check.path = '/ready'", "/ready")] {
        let (Some(config), dir) = (servers(cluster, "max = 1"), Dir::new()) else { return };
        let obstacle = dir.write("not-ready", "");
        let proxy = Proxy::launch(&dir, &mut Proxy::command(&dir, &config));
        wait_until("it has been asked twice", || {
            dir.read("asked").starts_with(&format!("{path}\n{path}\n"))
        });
        assert_eq!(proxy.backends("app").len(), 0);
        assert_eq!(
            (&autoscale(&proxy)["ready"], &autoscale(&proxy)["pending"]),
            (&0.into(), &1.into())
        );
        proxy.admin_get("/ready").expect(503);

        fs::remove_file(obstacle).unwrap();
        proxy.ready().get("/").expect(200);
    }
}

#[test]
fn an_instance_is_drained_before_it_is_stopped() {
    let Some(config) = servers("balance = 'round_robin'", "min = 2\nmax = 2") else { return };
    let proxy = Proxy::start(&config);
    let requests = hold_requests(&proxy, 2);
    wait_until("each has a request", || {
        proxy.backends("app").iter().all(|backend| backend["in_flight"] == 1)
    });

    proxy.reload(&config.replace("min = 2\nmax = 2", "max = 1")).success();
    let leaving = wait_for("one drains", || pids(&proxy, "draining").pop_first());
    wait_for_evaluations(&proxy, 2);
    assert!(is_alive(leaving));
    proxy.dir().write("release", "");
    for mut request in requests {
        request.read_message().expect(200);
    }
    wait_until_gone([leaving]);
}

#[test]
fn an_instance_that_dies_or_hangs_is_replaced_but_not_one_that_is_unready() {
    let keys = "max = 1\nprocess.liveness = { interval = '50ms', timeout = '1s', failures = 2 }";
    let Some(config) = servers("", keys) else { return };
    let proxy = Proxy::start(&config);
    let replace = |harm: &dyn Fn(u32), report: &str| {
        let pid = wait_for_ready(&proxy, 1).pop_first().unwrap();
        harm(pid);
        proxy.wait_for_log(report);
        wait_until_gone([pid]);
        wait_until("another serves", || proxy.get("/").status() == 200);
    };
    replace(&|pid| signal(pid, Signal::KILL), "the instance ended (signal 9); another starts now");
    replace(&|pid| signal(keeper_of(pid), Signal::KILL), "its keeper was killed");
    replace(&|pid| signal(pid, Signal::STOP), "failed 2 liveness checks (no answer within 1s)");

    let before = pids(&proxy, "ready");
    proxy.dir().write("not-ready", "");
    proxy.dir().write("asked", "");
    wait_until("it has said no several times", || proxy.dir().read("asked").lines().count() > 4);
    assert_eq!(pids(&proxy, "ready"), before);

    proxy.reload(&config.replace("failures = 2", "failures = 1, path = '/live'")).success();
    proxy.wait_for_log("failed 1 liveness checks (status 503)");
    assert!(proxy.dir().read("asked").contains("/live"));
}

#[test]
fn a_command_that_keeps_failing_is_retried_ever_more_slowly() {
    let proxy = Proxy::start(&scaled("max = 1\nprocess.command = ['./missing', '{port}']"));
    for wait in ["now", "in 250ms", "in 750ms"] {
        let line = proxy.wait_for_log(&format!("another starts {wait}"));
        assert!(line.contains("missing: No such file"), "{line}");
    }
    proxy.get("/").expect(503);

    let never_ready = "max = 1\nprocess = { command = ['sleep', '60'], start_timeout = '200ms' }";
    proxy.reload(&scaled(never_ready)).success();
    proxy.wait_for_log("the instance was not ready after 200ms");
}

#[test]
fn instances_outlive_a_reload_and_upgrades_but_not_a_shutdown() {
    let Some(config) = servers("", "min = 2\nmax = 2") else { return };
    let proxy = Proxy::start(&config);
    let instances = wait_for_ready(&proxy, 2);
    let load = Load::start(proxy.address(), 50);

    proxy.reload(&format!("name = 'renamed'\n{config}")).success();
    for _ in 0..2 {
        let old = proxy.status()["pid"].as_u64().unwrap() as u32;
        proxy.cli(&["upgrade"]).success();
        wait_until_gone([old]);
        wait_for_evaluations(&proxy, 1);
        assert_eq!(pids(&proxy, "ready"), instances);
    }
    load.finish();

    let last = proxy.status()["pid"].as_u64().unwrap() as u32;
    signal(last, Signal::TERM);
    wait_until_gone([last]);
    assert!(!instances.into_iter().any(is_alive));
}

#[test]
fn a_changed_command_replaces_the_instances_and_a_broken_one_does_not() {
    let Some(config) = servers("", "min = 2\nmax = 2") else { return };
    let proxy = Proxy::start(&config);
    let first = wait_for_ready(&proxy, 2);
    let load = Load::start(proxy.address(), 50);

    proxy.reload(&config.replace("'{port}'", "'no port'")).success();
    proxy.wait_for_log("the instance ended (exit code 1)");
    assert_eq!(pids(&proxy, "ready"), first);

    proxy.reload(&format!("{config}process.env.VERSION = 'two'")).success();
    wait_until_gone(first);
    load.finish();
    wait_for_ready(&proxy, 2);
    assert!(proxy.get("/").text().ends_with(" two"));
}

#[test]
fn nothing_outlives_a_balancer_that_is_killed() {
    let keys = "max = 1\nprocess.env.FAMILY = 'yes'\nprocess.stop_timeout = '200ms'";
    let Some(config) = servers("", keys) else { return };
    for keeper_too in [false, true] {
        let proxy = Proxy::start(&if keeper_too {
            config.replace("FAMILY", "SINGLE")
        } else {
            config.clone()
        });
        let pid = wait_for_ready(&proxy, 1).pop_first().unwrap();
        let (keeper, child) =
            (keeper_of(pid), proxy.dir().read(&format!("child-of-{pid}")).parse().ok());
        assert_eq!(child.is_some_and(is_alive), !keeper_too);
        if keeper_too {
            signal(keeper, Signal::STOP);
            proxy.signal(Signal::KILL);
            signal(keeper, Signal::KILL);
        } else {
            proxy.signal(Signal::KILL);
        }
        wait_until_gone([pid, keeper].into_iter().chain(child));
    }
}

#[test]
fn a_reload_that_removes_the_driver_stops_its_instances() {
    let Some(config) = servers("deregistration_delay = '100ms'", "max = 1") else { return };
    let (proxy, backend) = (Proxy::start(&config), Backend::named("fixed"));
    let instances = wait_for_ready(&proxy, 1);
    proxy.reload(&format!("clusters.app.backends = '{backend}'")).success();
    wait_until_gone(instances);
    assert_eq!((proxy.get("/").text(), autoscale(&proxy)), ("fixed".into(), Value::Null));
}

#[test]
fn scales_on_the_cpu_of_its_instances() {
    let Some(config) = servers("", "max = 2\ntarget = { metric = 'cpu', value = 2 }") else {
        return;
    };
    let proxy = Proxy::start(&config.replace("'200ms'", "'1s'"));
    let burning = proxy.dir().write("burn", "");
    wait_until_shown(&proxy, "desired", 2);
    fs::remove_file(burning).unwrap();
    wait_until_shown(&proxy, "desired", 1);
}

#[test]
fn workers_start_from_zero_for_a_backlog_and_return_to_it() {
    let (Some(redis), dir) = (Redis::start(), Dir::new()) else { return };
    let keys = "min = 0\nmax = 4\nbacklog = { store = 'queue', list = 'jobs', per_instance = 2 }\n\
                process.command = ['sh', '-c', 'echo $SHARDGATE_INSTANCE >>started; exec sleep 60']";
    let proxy =
        start_workers(&dir, &format!("stores.queue.url = '{}'\n{}", redis.url(), scaled(keys)));
    wait_for_decision(&proxy, "stays at 0");

    redis.cli(&["RPUSH", "jobs", "a", "b", "c"]);
    let workers = wait_for_ready(&proxy, 2);
    assert_eq!(dir.read("started").lines().collect::<BTreeSet<_>>(), ["app-1", "app-2"].into());
    assert!(proxy.backends("app").is_empty());

    redis.cli(&["DEL", "jobs"]);
    wait_until_gone(workers);
}

#[test]
fn listed_backends_serve_until_the_first_instances_take_their_place() {
    let Some(config) = servers("", "min = 2\nmax = 2") else { return };
    let listed = Backend::named("listed");
    let proxy = Proxy::to(&[&listed]);
    proxy.reload(&config).success();
    wait_until("an instance answers", || proxy.get("/").expect(200).text() != "listed");
}

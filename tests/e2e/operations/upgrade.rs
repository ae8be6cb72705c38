use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixDatagram;

use super::*;

fn pid(proxy: &Proxy) -> u64 {
    proxy.status()["pid"].as_u64().unwrap()
}

#[test]
fn upgrades_under_load_lose_nothing_whatever_the_new_shard_count() {
    let backend = Backend::named("a");
    let config = |shards| format!("shards = {shards}\n{}", to(&backend));
    let proxy = Proxy::start(&config(2));
    let load = Load::start(proxy.address());
    for shards in [2, 5, 1, 3] {
        let before = pid(&proxy);
        proxy.rewrite(&config(shards));
        assert_has(&proxy.cli(&["upgrade"]).success(), &["took over"]);
        proxy.admin_get("/ready").expect(200);
        assert_ne!(pid(&proxy), before);
        wait_until("every new shard serves", || {
            let status = proxy.status();
            assert_eq!(status["shards"].as_array().unwrap().len(), shards);
            (0..shards).all(|shard| status["shards"][shard]["requests"].as_u64() > Some(0))
        });
        load.wait_for_more();
    }
    load.finish();
    proxy.finish().success();
}

#[test]
fn the_old_process_finishes_its_work() {
    let backend = Listener::start();
    let proxy = Proxy::start(&to(&backend.address()));
    let (mut client, mut server) = hold_request(&proxy, &backend);

    proxy.signal(Signal::USR2);
    proxy.wait_for_log("no longer accepting");
    assert_ne!(pid(&proxy), u64::from(proxy.pid()));
    assert_eq!(proxy.exit_status(), None);

    server.send(ANSWER);
    let response = client.read_message();
    assert!(response.text() == "done" && response.closes());
    drop(client);
    proxy.finish().success();
    proxy.admin_get("/ready").expect(200);
}

#[test]
fn drains_health_events_and_a_pushed_configuration_go_along() {
    let [local, drained, good] = ["local", "drained", "good"].map(Backend::named);
    let is_sick = Arc::new(AtomicBool::new(false));
    let flag = is_sick.clone();
    let sick = Backend::start(move |_| Reply::status(if flag.load(Relaxed) { 503 } else { 200 }));
    let proxy = Proxy::start(&to(&local));
    let pushed = Proxy::complete(&format!(
        "[clusters.app]\nbackends = ['{drained}', '{good}', '{sick}']\n\
         health_check = {{ path = '/', interval = '50ms', healthy_threshold = 1000 }}"
    ));
    Connection::open(proxy.admin()).request("PUT", "/config", &[], pushed).expect(200);
    let state = |backend: &Backend| proxy.state("app", backend).unwrap();
    wait_until("all pass", || [&drained, &good, &sick].map(state) == ["healthy"; 3]);

    // It recovers, which a fresh process would believe at once and this one has yet to.
    is_sick.store(true, Relaxed);
    wait_until("one fails", || state(&sick) == "not_ready");
    is_sick.store(false, Relaxed);
    proxy.cli(&["drain", "--wait", &drained.to_string()]).success();

    proxy.cli(&["upgrade"]).success();
    wait_until("the drain is seen to be over", || state(&drained) == "drained");
    assert_eq!([&good, &sick].map(state), ["healthy", "not_ready"]);
    (0..10).for_each(|_| assert_eq!(proxy.get("/").text(), "good"));
    assert_has(&proxy.status()["events"].to_string(), &["applied a pushed configuration"]);
}

#[test]
fn a_new_binary_that_fails_leaves_the_old_one_serving() {
    let (dir, backend) = (Dir::new(), Backend::named("a"));
    let (link, real) = (dir.join("shardgate"), env!("CARGO_BIN_EXE_shardgate"));
    let release = |target: &std::path::Path| {
        let _ = fs::remove_file(&link);
        symlink(target, &link).unwrap();
    };
    release(real.as_ref());
    let mut command = Command::new(&link);
    command.args(Proxy::command(&dir, &to(&backend)).get_args());
    let proxy = Proxy::launch(&dir, &mut command).ready();
    let load = Load::start(proxy.address());

    proxy.rewrite("listners = []");
    assert_has(&proxy.cli(&["upgrade"]).failure(), &["carries on", "`listeners`"]);
    proxy.rewrite(&to(&backend));
    release(&dir.join("missing"));
    assert_has(&proxy.cli(&["upgrade"]).failure(), &["cannot run"]);
    let unrunnable = dir.write("unrunnable", "");
    fs::set_permissions(&unrunnable, fs::Permissions::from_mode(0o644)).unwrap();
    release(&unrunnable);
    assert_has(&proxy.cli(&["upgrade"]).failure(), &["Permission denied"]);
    release("/bin/false".as_ref());
    assert_has(&proxy.cli(&["upgrade"]).failure(), &["exit status: 1"]);

    load.wait_for_more();
    assert_eq!((load.finish(), pid(&proxy)), (0, proxy.pid().into()));
    release(real.as_ref());
    proxy.cli(&["upgrade"]).success();
    assert_eq!(proxy.get("/").text(), "a");
}

#[test]
fn process_one_refuses_and_says_why() {
    let Some(unshare) = program("unshare") else { return };
    let namespaces = ["--map-root-user", "--pid", "--fork"];
    if run(unshare.command().args(namespaces).arg("true")).code != Some(0) {
        return skip("no process namespace can be made");
    }
    let (dir, backend) = (Dir::new(), Backend::named("a"));
    let mut command = unshare.command();
    command.args(namespaces);
    let proxy = Proxy::launch(&dir, &mut wrapped(command, &dir, &to(&backend))).ready();
    assert_has(&proxy.cli(&["upgrade"]).failure(), &["process 1", "Replace the container"]);
    assert_eq!(proxy.get("/").text(), "a");
}

#[test]
fn the_service_manager_is_told_of_each_step() {
    let (dir, config) = (Dir::new(), format!("shutdown.delay = '0s'\n{}", to(&Port::reserve())));
    let manager = UnixDatagram::bind(dir.join("notify")).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let next = || {
        let mut message = [0; 256];
        let length = manager.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).trim_end().to_owned()
    };
    let proxy =
        Proxy::launch(&dir, Proxy::command(&dir, &config).env("NOTIFY_SOCKET", dir.join("notify")));
    assert_eq!(next(), "READY=1");

    proxy.reload("not toml").failure();
    assert!(next().starts_with("RELOADING=1\nMONOTONIC_USEC="));
    assert_eq!(next(), "READY=1");

    proxy.rewrite(&config);
    proxy.cli(&["upgrade"]).success();
    let successor = pid(&proxy);
    assert_eq!(next(), format!("MAINPID={successor}\nREADY=1"));
    proxy.finish().success();

    // Had the old process said that it was stopping, systemd would have stopped the new one too.
    proxy.cli(&["reload"]).success();
    assert!(next().starts_with("RELOADING=1") && next() == "READY=1");
    let successor = rustix::process::Pid::from_raw(successor.try_into().unwrap()).unwrap();
    rustix::process::kill_process(successor, Signal::TERM).unwrap();
    assert_eq!(next(), "STOPPING=1");
}

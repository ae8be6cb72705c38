use std::fs;
use std::os::unix::fs::symlink;

use super::*;

fn reload_is_good(proxy: &Proxy) -> bool {
    proxy.metrics().sum("shardgate_config_last_reload_successful", &[]) == 1.0
}

#[test]
fn the_command_the_api_and_the_signal_each_reload_on_a_kept_connection() {
    let [a, b] = ["a", "b"].map(Backend::named);
    let proxy = Proxy::start(&to(&a));
    let mut client = proxy.connect();
    assert_eq!(client.get("/").text(), "a");

    assert_has(&proxy.reload(&to(&b)).success(), &["reloaded"]);
    assert_eq!(client.get("/").text(), "b");

    proxy.rewrite(&to(&a));
    Connection::open(proxy.admin()).request("POST", "/reload", &[], "").expect(200);
    assert_eq!(client.get("/").text(), "a");

    proxy.rewrite(&to(&b));
    proxy.signal(Signal::HUP);
    wait_until("the signal has taken effect", || client.get("/").expect(200).text() == "b");
}

#[test]
fn reloads_under_load_fail_no_request_and_close_no_connection() {
    let [a, b] = ["a", "b"].map(Backend::named);
    let proxy = Proxy::start(&format!("shards = 2\n{}", to(&a)));
    let load = Load::start(proxy.address());
    for round in 0..12 {
        // The backends of a cluster change, and then the route moves to a new one with a check.
        let backend = [&a, &b][round % 2];
        let config = match round % 3 {
            2 => {
                format!("[clusters.new{round}]\nbackends = ['{backend}']\nhealth_check.path = '/'")
            }
            _ => to(backend),
        };
        proxy.reload(&format!("shards = 2\n{config}")).success();
        load.wait_for_more();
    }
    assert_eq!(load.finish(), 0);
}

#[test]
fn a_new_cluster_is_checked_before_a_route_leads_to_it() {
    let old = Backend::named("old");
    let new = Backend::start(|request| {
        if request.target() == "/ready" {
            thread::sleep(Duration::from_millis(300));
        }
        Reply::ok("new")
    });
    let proxy = Proxy::start(&to(&old));
    let load = Load::start(proxy.address());
    let config = format!("[clusters.green]\nbackends = ['{new}']\nhealth_check.path = '/ready'");
    proxy.reload(&config).success();
    assert_eq!(proxy.get("/").text(), "new");
    load.finish();
}

#[test]
fn a_bad_file_changes_nothing_and_its_caller_is_told_why() {
    let [a, b] = ["a", "b"].map(Backend::named);
    let proxy = Proxy::start(&to(&a));
    let (version, busy) = (proxy.status()["config"]["version"].take(), Listener::start());

    let misspelt = proxy.reload(&format!("clusters.app.backens = ['{b}']")).failure();
    assert_has(&misspelt, &["shardgate.toml:", "`backends`"]);
    let taken = format!("listeners = [{{ address = '{}' }}]\n{}", busy.address(), to(&b));
    assert_has(&proxy.reload(&taken).failure(), &["already in use"]);
    fs::remove_file(proxy.dir().join("shardgate.toml")).unwrap();
    assert_has(&proxy.cli(&["reload"]).failure(), &["cannot read"]);

    assert_eq!(proxy.get("/").text(), "a");
    assert_eq!(proxy.status()["config"]["version"], version);
    assert_has(&proxy.cli(&["status"]).success(), &["REJECTED"]);
    assert!(!reload_is_good(&proxy));
    proxy.reload(&to(&b)).success();
    assert!(reload_is_good(&proxy));
}

#[test]
fn listeners_come_and_go_and_their_connections_stay() {
    let (backend, [first, second]) = (Backend::named("a"), [Port::reserve(), Port::reserve()]);
    let on = |port: &Port| format!("listeners = [{{ address = '{port}' }}]\n{}", to(&backend));
    let proxy = Proxy::start(&on(&first));
    let mut client = proxy.connect();
    client.get("/").expect(200);

    proxy.reload(&on(&second)).success();
    assert_eq!(Connection::open(second.address()).get("/").text(), "a");
    wait_until("the old port refuses", || Connection::try_open(first.address()).is_err());
    assert_eq!(client.get("/").text(), "a");

    proxy.reload(&on(&first)).success();
    assert_eq!(proxy.get("/").text(), "a");
}

#[test]
fn a_listener_and_the_admin_server_can_widen_to_every_address_on_their_ports() {
    in_own_network(|| {
        let backend = Backend::named("a");
        let on = |address| format!("listeners = [{{ address = '{address}' }}]\n{}", to(&backend));
        let proxy = Proxy::start(&on("127.0.0.1:8080"));
        let port = proxy.admin().port();
        let admin = format!("admin = {{ address = '0.0.0.0:{port}', token = 'secret' }}\n");
        proxy.reload(&(admin + &on("0.0.0.0:8080"))).success();
        Connection::open(([192, 0, 2, 1], port).into()).get("/status").expect(401);
        assert_eq!(Connection::open(([192, 0, 2, 1], 8080).into()).get("/").text(), "a");
    });
}

#[test]
fn the_admin_server_moves_after_answering() {
    let (config, port) = (to(&Port::reserve()), Port::reserve());
    let proxy = Proxy::start(&config);
    proxy.reload(&format!("admin.address = '{port}'\n{config}")).success();
    Connection::open(port.address()).get("/status").expect(200);
    wait_until("the old address refuses", || Connection::try_open(proxy.admin()).is_err());
}

#[test]
fn a_change_of_shards_is_pointed_to_upgrade() {
    let config = to(&Port::reserve());
    let output = Proxy::start(&config).reload(&format!("shards = 3\n{config}"));
    assert_has(&output.stderr, &["warning:", "`shards`", "shardgate upgrade"]);
    output.success();
}

#[test]
fn a_tunnel_outlives_a_reload_and_its_backend_until_the_deadline() {
    let (backend, other) = (Listener::start(), Backend::named("other"));
    let config = |backend: &dyn Display| to(backend) + "clusters.app.deregistration_delay = '2s'\n";
    let proxy = Proxy::start(&config(&backend.address()));
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let mut client = proxy.connect();
    client.send(format!("GET / HTTP/1.1\r\nHost: a\r\n{upgrade}"));
    let mut server = backend.accept();
    server.read_head();
    server.send(format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}"));
    assert_eq!(client.read_head().status(), 101);

    let routes = "routes = [{ host = 'new.example', cluster = 'app' }, { cluster = 'app' }]";
    proxy.reload(&(config(&backend.address()) + routes)).success();
    client.send("ping");
    assert_eq!(server.read_bytes(4), b"ping");

    let removed = std::time::Instant::now();
    proxy.reload(&config(&other)).success();
    client.expect_closed();
    assert!(removed.elapsed() >= Duration::from_secs(2));
}

#[test]
fn counters_and_drains_carry_on_and_removed_series_go() {
    let [a, b, c] = ["a", "b", "c"].map(Backend::named);
    let kept = "{ name = 'kept', cluster = 'app' }";
    let proxy = Proxy::start(&format!(
        "clusters.app.backends = ['{a}', '{b}', '{c}']\n\
         routes = [{{ name = 'gone', path = '/gone', cluster = 'app' }}, {kept}]"
    ));
    proxy.cli(&["drain", &b.to_string()]).success();
    for target in ["/", "/", "/gone"] {
        proxy.get(target).expect(200);
    }
    let requests = |route| proxy.metrics().sum("shardgate_requests_total", &[("route", route)]);
    wait_until("they are counted", || (requests("kept"), requests("gone")) == (2.0, 1.0));

    proxy.reload(&format!("clusters.app.backends = ['{a}', '{b}']\nroutes = [{kept}]")).success();
    assert_eq!(proxy.get("/").text(), "a");
    wait_until("the count goes on", || requests("kept") == 3.0);
    assert_eq!(proxy.state("app", &b).unwrap(), "drained");
    wait_until("no series names what was removed", || {
        let text = proxy.metrics().text;
        !text.contains("\"gone\"") && !text.contains(&format!("\"{c}\""))
    });
}

#[test]
fn a_watched_file_that_is_empty_or_missing_keeps_the_last_good_one() {
    let [a, b] = ["a", "b"].map(Backend::named);
    let watched = |backend: &Backend| format!("watch = true\n{}", to(backend));
    let proxy = Proxy::start(&watched(&a));
    let file = proxy.dir().join("shardgate.toml");

    fs::write(&file, "").unwrap();
    wait_until("the empty file is rejected", || !reload_is_good(&proxy));
    assert_eq!(proxy.get("/").text(), "a");
    fs::write(&file, Proxy::complete(&watched(&b))).unwrap();
    wait_until("the edit in place is seen", || proxy.get("/").expect(200).text() == "b");

    fs::remove_file(&file).unwrap();
    wait_until("the missing file is noticed", || !reload_is_good(&proxy));
    proxy.rewrite(&watched(&a));
    wait_until("the rename is seen", || proxy.get("/").expect(200).text() == "a");
}

#[test]
fn a_watched_file_is_tried_again_when_its_certificate_arrives() {
    let config = format!("watch = true\n{}", to(&Port::reserve()));
    let proxy = Proxy::start(&config);
    proxy.rewrite(&(config + TLS));
    wait_until("it is rejected", || !reload_is_good(&proxy));
    Authority::new("root").issue(&["a.example"]).write(proxy.dir(), "site");
    wait_until("it is applied", || proxy.status()["listeners"][0]["tls"] == true);
}

#[test]
fn a_config_map_swap_and_a_renewed_certificate_are_noticed() {
    let (dir, backend) = (Dir::new(), Backend::named("a"));
    let [old, new] = ["old", "new"].map(Authority::new);
    let publish = |release: &str| {
        let config = format!(
            "watch = true\n{}routes = [{{ name = '{release}', cluster = 'app' }}]\n\
             [[listeners]]\naddress = '127.0.0.1:0'\n\
             tls.certificates = [{{ cert = 'site.pem', key = 'site.key' }}]",
            to(&backend)
        );
        fs::create_dir(dir.join(release)).unwrap();
        fs::write(dir.join(release).join("lb.toml"), Proxy::complete(&config)).unwrap();
        symlink(release, dir.join("..data_tmp")).unwrap();
        fs::rename(dir.join("..data_tmp"), dir.join("..data")).unwrap();
    };
    old.issue(&["a.example"]).write(&dir, "site");
    publish("first");
    symlink("..data/lb.toml", dir.join("lb.toml")).unwrap();
    let proxy =
        Proxy::launch(&dir, shardgate().args(["run", "-c"]).arg(dir.join("lb.toml"))).ready();
    let mut kept = proxy.connect().tls_client(old.client(), "a.example");
    kept.get("/").expect(200);

    publish("second");
    wait_until("the swap is seen", || {
        proxy.status()["clusters"]["app"].to_string().contains("second")
    });
    new.issue(&["a.example"]).write(&dir, "site");
    wait_until("the new certificate is served", || {
        let mut client = proxy.connect().tls_client(new.client(), "a.example");
        client.try_request("GET", "/", &[], "").is_ok()
    });
    kept.get("/").expect(200);
}

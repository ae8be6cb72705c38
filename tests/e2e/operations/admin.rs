use std::io::Write;

use super::*;

fn ask(address: SocketAddr, line: &str, fields: &[(&str, &str)]) -> u16 {
    let (method, target) = line.split_once(' ').unwrap();
    Connection::open(address).request(method, target, fields, "").status()
}

#[test]
fn any_address_but_loopback_needs_a_token() {
    let config = format!("admin.address = '0.0.0.0:0'\n{}", to(&Port::reserve()));
    assert_has(&Proxy::check(&Dir::new(), &config).failure(), &["needs a token"]);
}

#[test]
fn a_token_guards_all_but_the_probes_and_can_be_rotated() {
    let dir = Dir::new();
    let file = dir.write("token", "first\r\n");
    let config = format!("admin.token.file = 'token'\n{}", to(&Port::reserve()));
    let proxy = Proxy::start_in(&dir, &config);
    let admin = proxy.admin();

    assert_eq!(["GET /live", "GET /ready"].map(|line| ask(admin, line, &[])), [200; 2]);
    for line in
        ["GET /", "GET /status", "GET /metrics", "POST /upgrade", "PUT /config", "GET /live/"]
    {
        assert_eq!(ask(admin, line, &[]), 401, "{line}");
        assert_eq!(ask(admin, line, &[("Authorization", "Bearer wrong")]), 401, "{line}");
    }
    assert_has(&proxy.cli(&["status"]).failure(), &["SHARDGATE_TOKEN"]);
    let status = proxy.cli(&["status", "--json", "--token-file", file.to_str().unwrap()]).success();
    assert!(!status.contains("first"));

    dir.write("token", "second");
    proxy.cli(&["reload", "--token", "first"]).success();
    let named =
        |token| ask(admin, "GET /status", &[("Host", "lb.example"), ("Authorization", token)]);
    assert_eq!(["Bearer first", "Bearer second"].map(named), [401, 200]);
}

#[test]
fn a_page_of_another_site_can_neither_read_nor_act() {
    let proxy = Proxy::start(&to(&Port::reserve()));
    let admin = proxy.admin();
    let rebound = [("Host", "rebound.example"), ("Origin", "http://rebound.example")];
    for line in ["GET /status", "GET /metrics", "POST /reload", "PUT /config"] {
        assert_eq!(ask(admin, line, &rebound), 403, "{line}");
        assert_eq!(ask(admin, line, &[("Origin", "https://other.example")]), 403, "{line}");
        assert_eq!(ask(admin, line, &[("Sec-Fetch-Site", "cross-site")]), 403, "{line}");
    }
    assert_eq!(ask(admin, "GET /reload", &[]), 405);
    assert_eq!(proxy.metrics().sum("shardgate_config_reloads_total", &[]), 0.0);

    let answer = proxy.admin_get("/status");
    assert_eq!(answer.field("access-control-allow-origin"), None);
    assert_has(answer.field("content-security-policy").unwrap(), &["frame-ancestors 'none'"]);
    assert_eq!(ask(admin, "POST /reload", &[("Origin", &format!("http://{admin}"))]), 200);
}

#[test]
fn the_metrics_address_serves_three_paths_with_no_token() {
    let port = Port::reserve();
    let admin = format!("admin = {{ token = 'secret', metrics_address = '{port}' }}\n");
    let _proxy = Proxy::start(&(admin + &to(&Port::reserve())));
    let status = |line| ask(port.address(), line, &[]);
    assert_eq!(["GET /metrics", "GET /live", "GET /ready"].map(status), [200; 3]);
    assert_eq!(["GET /", "GET /status", "POST /reload", "PUT /config"].map(status), [404; 4]);
}

#[test]
fn stalled_clients_are_bounded_and_do_not_fail_a_probe() {
    let proxy = Proxy::start(&to(&Port::reserve()));
    let before = proxy.open_descriptors();
    let stall = |_| {
        let mut connection = Connection::open(proxy.admin());
        connection.send("GET /status HTTP/1.1\r\nHo");
        connection
    };
    let mut stalled: Vec<_> = (0..200).map(stall).collect();
    proxy.admin_get("/live").expect(200);
    stalled[0].expect_closed();
    wait_until("the oldest have gone", || proxy.open_descriptors() <= before + 130);
}

#[test]
fn an_oversized_push_is_refused() {
    let proxy = Proxy::start(&to(&Port::reserve()));
    let (mut client, length) = (Connection::open(proxy.admin()), (16 << 20) + 1);
    client.send(format!(
        "PUT /config HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
    ));
    client.write_all(&vec![b'#'; length]).unwrap();
    assert_has(&client.read_message().expect(413).text(), &["16 MiB"]);
}

#[test]
fn ready_waits_for_the_first_round_of_checks() {
    let (dir, backend) = (Dir::new(), Listener::start());
    let check = "clusters.app.health_check = { path = '/', interval = '1m', timeout = '1m' }";
    let proxy = Proxy::launch(&dir, &mut Proxy::command(&dir, &(to(&backend.address()) + check)));
    let mut probe = backend.accept();
    assert_has(&proxy.admin_get("/ready").expect(503).text(), &["first round"]);
    proxy.admin_get("/live").expect(200);
    probe.read_message();
    probe.send(ANSWER);
    wait_until("it is ready", || proxy.admin_get("/ready").status() == 200);
}

#[test]
fn live_fails_while_a_shard_is_stuck() {
    // Starts the balancer, and on each SIGUSR1 freezes or frees one thread, as a debugger would.
    const FREEZER: &str = r"
import ctypes, pathlib, signal, subprocess, sys
child = subprocess.Popen(sys.argv[1:])
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
signal.sigwait([signal.SIGUSR1])
threads = pathlib.Path(f'/proc/{child.pid}/task').iterdir()
shard = min(int(one.name) for one in threads if (one / 'comm').read_text() == 'shard-1\n')
ATTACH, DETACH, ptrace = 16, 17, ctypes.CDLL(None).ptrace
assert ptrace(ATTACH, shard, None, None) == 0
signal.sigwait([signal.SIGUSR1])
assert ptrace(DETACH, shard, None, None) == 0
child.wait()";
    let Some(python) = program("python3") else { return };
    let (dir, mut freezer) = (Dir::new(), python.command());
    freezer.args(["-c", FREEZER]);
    let config = format!("shards = 2\n{}", to(&Port::reserve()));
    let proxy = Proxy::launch(&dir, &mut wrapped(freezer, &dir, &config)).ready();
    proxy.admin_get("/live").expect(200);

    proxy.signal(Signal::USR1);
    wait_until("it is noticed", || proxy.admin_get("/live").text() == "shard 1 is stuck\n");
    proxy.admin_get("/live").expect(503);
    assert_eq!(proxy.metrics().sum("shardgate_stuck_shards", &[]), 1.0);
    proxy.signal(Signal::USR1);
    wait_until("it has recovered", || proxy.admin_get("/live").status() == 200);
}

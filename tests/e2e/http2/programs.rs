//! curl, nghttp2's tools, nginx, Chromium and the httpwg conformance suite.

use std::fmt::Display;

use super::to_http2;
use crate::support::*;

/// A balancer with a plain listener and then a TLS one, for `localhost`. Writes `root.pem`.
fn with_tls(dir: &Dir, authority: &Authority, backend: &dyn Display, cluster: &str) -> Proxy {
    authority.issue(&["localhost", "127.0.0.1"]).write(dir, "site");
    dir.write("root.pem", authority.pem());
    let config = format!(
        "[[listeners]]
         address = '127.0.0.1:0'
         [[listeners]]
         address = '127.0.0.1:0'
         tls.certificates = [{{ cert = 'site.pem', key = 'site.key' }}]
         [clusters.app]
         backends = ['{backend}']
         {cluster}"
    );
    Proxy::start_in(dir, &config)
}

/// Serves `dir` and echoes uploads. `tls` is its key and certificate, or `--no-tls`.
fn nghttpd(dir: &Dir, options: &[&str], tls: &[&str]) -> Option<(Process, Port)> {
    let (program, port) = (program("nghttpd")?, Port::reserve());
    let mut command = program.command();
    command.current_dir(dir.path()).args(["--address=127.0.0.1", "--echo-upload"]).args(options);
    let process = Process::start(command.arg(port.number().to_string()).args(tls));
    process.wait_for_start(|| Connection::try_open(port.address()).ok());
    Some((process, port))
}

#[test]
fn curl_sees_a_reply_that_comes_before_its_upload_has_ended() {
    let Some(curl) = program("curl") else { return };
    let (dir, down) = (Dir::new(), Port::reserve());
    let routes = "[[routes]]\npath = '/401'\nreply = { status = 401, body = 'no' }
                  [[routes]]\npath = '/200'\nreply.body = 'yes'
                  [[routes]]\npath = '/413'\ncluster = 'app'\nmax_request_body = 10
                  [[routes]]\npath = '/502'\ncluster = 'app'";
    let proxy = with_tls(&dir, &Authority::new("root"), &down, routes);
    for status in ["200", "401", "404", "413", "502"] {
        let size = if status == "200" { 30_000 } else { 2_000_000 };
        let upload = format!("@{}", dir.write("upload", pattern(size)).display());
        let url = format!("https://{}/{status}", proxy.listener(1));
        let shown = ["-sSk", "--http2", "-o", "/dev/null", "-w", "%{http_code}"];
        let sent = ["--data-binary", &upload, &url];
        assert_eq!(curl.run(&[&shown[..], &sent].concat()).success(), status);
    }
}

#[test]
fn curl_moves_large_bodies_over_every_pairing() {
    let (dir, authority) = (Dir::new(), Authority::new("root"));
    authority.issue(&["127.0.0.1"]).write(&dir, "backend");
    let Some(curl) = program("curl") else { return };
    let Some((_plain, plain)) = nghttpd(&dir, &[], &["--no-tls"]) else { return };
    let Some((_tls, tls)) = nghttpd(&dir, &[], &["backend.key", "backend.pem"]) else { return };
    let (http1, body) = (Backend::echo(), pattern(5_000_000));
    dir.write("upload", &body);
    for (backend, cluster) in [
        (http1.address(), ""),
        (plain.address(), "protocol = 'http2'"),
        (tls.address(), "protocol = 'http2'\ntls.ca = 'root.pem'"),
    ] {
        let proxy = with_tls(&dir, &authority, &backend, cluster);
        for (option, url, version) in [
            ("--http1.1", proxy.url("/"), "1.1"),
            ("--http2-prior-knowledge", proxy.url("/"), "2"),
            ("--http2", format!("https://{}/", proxy.listener(1)), "2"),
        ] {
            let mut command = curl.command();
            command.current_dir(dir.path()).args(["-sSf", "--cacert", "root.pem", option, &url]);
            command.args(["--data-binary", "@upload", "-o", "echo", "-w", "%{http_version}"]);
            assert_eq!(run(&mut command).success(), version);
            assert!(std::fs::read(dir.join("echo")).unwrap() == body, "{option} to {cluster}");
        }
    }
}

#[test]
fn nghttp_and_nghttpd_agree_with_us_on_their_odd_settings() {
    let dir = Dir::new();
    dir.write("upload", "0123456789".repeat(10_000));
    let odd = ["--window-bits=10", "--header-table-size=0", "--padding=100", "--trailer=x-sum: 1"];
    let Some(nghttp) = program("nghttp") else { return };
    let Some((_process, port)) = nghttpd(&dir, &odd, &["--no-tls"]) else { return };
    let proxy = to_http2(&port, "");
    let mut command = nghttp.command();
    command.current_dir(dir.path()).args(odd).args(["--continuation", "--data=upload"]);
    assert!(run(command.arg(proxy.url("/"))).success() == dir.read("upload"));
    let frames = nghttp.run(&["--verbose", "--null-out", &proxy.url("/upload")]).success();
    assert!(frames.contains(") x-sum: 1"), "{frames}");
}

#[test]
fn h2load_loses_no_post_to_nginx_retiring_its_connections() {
    let dir = Dir::new();
    let server =
        "http2 on; keepalive_requests 100; http2_max_concurrent_streams 16; return 200 ok;";
    let Some(h2load) = program("h2load") else { return };
    let Some(nginx) = Nginx::start(&dir, "", server) else { return };
    let proxy = to_http2(&nginx, "concurrency_limit = false");
    let mut command = h2load.command();
    command.args(["-n2000", "-c4", "-m10", "-d"]).arg(dir.write("upload", "body"));
    let report = run(command.arg(proxy.url("/"))).success();
    assert!(report.contains("status codes: 2000 2xx"), "{report}");
}

#[test]
fn every_case_of_httpwg_passes() {
    let Some(httpwg) = program("httpwg") else { return };
    // Its cases assume a server that answers only whole requests, with a body of several bytes.
    let backend = Backend::named("a body to hold back");
    let proxy = Proxy::to(&[&backend]);
    let (address, patience) = (proxy.address().to_string(), PATIENCE.as_millis().to_string());
    let mut command = httpwg.command();
    command.env("SEQUENTIAL", "1").env("BUFFET_NUM_BUFS", "4096").args(["--address", &address]);
    let output = run(command.args(["--connect-timeout", &patience, "--frame-timeout", &patience]));
    assert!(output.code == Some(0) && output.stderr.contains("107/107"), "{}", output.stderr);
}

#[test]
fn chromium_loads_a_page_over_http2() {
    let Some(chromium) = program("chromium") else { return };
    let backend = Backend::start(|request| match request.target() {
        "/" => {
            let scripts: String = (0..20).map(|n| format!("<script src=/{n}></script>")).collect();
            let page = format!("<script>let loaded = 0</script>{scripts}<script>{REPORT}</script>");
            Reply::ok(page).field("Content-Type", "text/html").field("Connection", "keep-alive")
        }
        _ => Reply::ok("loaded++").field("Content-Type", "text/javascript"),
    });
    let dir = Dir::new();
    let proxy = with_tls(&dir, &Authority::new("root"), &backend, "");
    let mut command = chromium.command();
    command.args(CHROMIUM_FLAGS).arg(format!("--user-data-dir={}", dir.join("profile").display()));
    if rustix::process::geteuid().is_root() {
        command.arg("--no-sandbox");
    }
    let page = run(command.arg(format!("https://{}/", proxy.listener(1)))).success();
    assert!(page.contains("<title>20 over h2</title>"), "{page}");
}

const REPORT: &str = "document.title = \
    `${loaded} over ${performance.getEntriesByType('navigation')[0].nextHopProtocol}`";
const CHROMIUM_FLAGS: [&str; 10] = [
    "--headless",
    "--dump-dom",
    "--ignore-certificate-errors",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

#[test]
fn a_few_heavy_connections_are_spread_evenly_over_the_shards() {
    let Some(h2load) = program("h2load") else { return };
    let (dir, authority, backend) = (Dir::new(), Authority::new("root"), Backend::named("a"));
    authority.issue(&["127.0.0.1"]).write(&dir, "site");
    let tls = "tls.certificates = [{ cert = 'site.pem', key = 'site.key' }]";
    for (scheme, listener) in [("http", ""), ("https", tls)] {
        let config = format!(
            "shards = 4\nclusters.app.backends = ['{backend}']
             [[listeners]]\naddress = '127.0.0.1:0'\n{listener}"
        );
        let proxy = Proxy::start_in(&dir, &config);
        let url = format!("{scheme}://{}/", proxy.address());
        // Pacing keeps each connection open until all have come.
        let output = run(h2load.command().args(["-c8", "-n80", "--rps=10", &url]));
        assert!(output.stdout.contains("80 succeeded"), "{}", output.stdout);
        wait_until("each shard has served two connections", || {
            let status = proxy.status();
            status["shards"].as_array().unwrap().iter().all(|shard| shard["requests"] == 20)
        });
    }
}

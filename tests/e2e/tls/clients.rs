//! Handshakes and records from clients.

use std::io::Read;
use std::thread;

use super::*;
use crate::http1::{A_MOMENT, CHUNKED_OK, GET, streaming, wait_for_close_reason};

#[test]
fn curl_uploads_and_downloads_over_both_versions() {
    let Some(curl) = program("curl") else { return };
    let (site, backend) = (Site::new(), Backend::echo());
    let proxy = site.serve(&backend, "");
    let (body, port) = (pattern(3_000_000), proxy.address().port());
    site.dir.write("body", &body);
    for version in ["--tls-max 1.2", "--tlsv1.3"] {
        let arguments = format!(
            "-qsS --fail --http1.1 {version} --cacert ca.pem --resolve a.test:{port}:127.0.0.1 \
             -H Expect: --data-binary @body -o echo https://a.test:{port}/"
        );
        run(curl.command().current_dir(site.dir.path()).args(arguments.split(' '))).success();
        assert!(std::fs::read(site.dir.join("echo")).unwrap() == body, "{version}");
        assert_eq!(backend.last_request().field("x-forwarded-proto"), Some("https"));
    }
}

#[test]
fn openssl_agrees_on_version_and_protocol() {
    let Some(openssl) = program("openssl") else { return };
    let (site, backend) = (Site::new(), Backend::named("hello"));
    let proxy = site.serve(&backend, "");
    let connect = |arguments| site.s_client(&openssl, proxy.address(), arguments);
    assert_has(
        &connect("-tls1_2 -alpn http/1.1"),
        &["TLSv1.2", "ALPN protocol: http/1.1", "hello"],
    );
    assert_has(&connect("-tls1_3"), &["TLSv1.3", "No ALPN", "Verification: OK", "hello"]);
    assert_has(&connect("-alpn http/1.1,h2"), &["ALPN protocol: "]);
    assert_has(&connect("-alpn imap"), &["no application protocol"]);
    assert_has(&connect("-tls1_1 -cipher DEFAULT@SECLEVEL=0"), &["alert", "Cipher is (NONE)"]);
}

#[test]
fn a_session_resumes_on_every_shard_and_after_a_reload() {
    let Some(openssl) = program("openssl") else { return };
    let (site, backend) = (Site::new(), Backend::named("hello"));
    let config = format!("shards = 2\n{}", config(&backend, ""));
    let proxy = Proxy::start_in(&site.dir, &config);
    for version in ["-tls1_2", "-tls1_3"] {
        let connect = |session| {
            let arguments = format!("{version} -servername a.test {session} session");
            site.s_client(&openssl, proxy.address(), &arguments)
        };
        assert_has(&connect("-sess_out"), &["New, "]);
        for _ in 0..6 {
            assert_has(&connect("-sess_in"), &["Reused, ", "hello"]);
        }
        proxy.reload(&config).success();
        assert_has(&connect("-sess_in"), &["Reused, "]);
    }
    wait_until("resumptions are counted", || {
        proxy.metrics().sum("shardgate_tls_resumptions_total", &[]) == 14.0
    });
}

#[test]
fn client_certificates_are_required_or_optional_but_never_bad() {
    let (site, backend) = (Site::new(), Backend::named("hello"));
    let ours = site.root.issue(&["client.test"]);
    let foreign = Authority::new("root").issue(&["client.test"]);
    for (mode, admits_anonymous) in [("required", false), ("optional", true)] {
        let proxy =
            site.serve(&backend, &format!("tls.client_ca = 'ca.pem'\ntls.client_auth = '{mode}'"));
        let is_admitted = |config| {
            proxy.connect().tls_client(config, "a.test").try_request("GET", "/", &[], "").is_ok()
        };
        assert!(is_admitted(site.root.client_as(&ours)));
        assert!(!is_admitted(site.root.client_as(&foreign)));
        assert_eq!(is_admitted(site.root.client()), admits_anonymous);
    }
    assert_eq!(backend.hits(), 3);
}

#[test]
fn a_resumed_session_cannot_skip_a_demand_for_a_certificate() {
    let Some(openssl) = program("openssl") else { return };
    let (site, backend) = (Site::new(), Backend::named("hello"));
    let strict = "tls.client_ca = 'ca.pem'";
    let second = format!(
        "[[listeners]]\naddress = '127.0.0.1:0'\nname = 'strict'\n{SITE_CERTIFICATE}\n{strict}"
    );
    let proxy = Proxy::start_in(&site.dir, &(config(&backend, "") + &second));
    let connect = |listener, arguments: String| {
        site.s_client(
            &openssl,
            proxy.listener(listener),
            &format!("-servername a.test {arguments}"),
        )
    };
    for version in ["tls1_2", "tls1_3"] {
        connect(0, format!("-{version} -sess_out {version}"));
        assert_has(&connect(1, format!("-{version} -sess_in {version}")), &["alert"]);
    }
    proxy.reload(&config(&backend, strict)).success();
    for version in ["tls1_2", "tls1_3"] {
        assert_has(&connect(0, format!("-{version} -sess_in {version}")), &["alert"]);
    }
    assert_eq!(backend.hits(), 2);
}

#[test]
fn a_bad_or_stalled_handshake_ends_that_connection_alone() {
    let (site, backend) = (Site::new(), Backend::named("hello"));
    let proxy = site.serve(&backend, "head_timeout = '1s'");
    let mut established = site.connect(&proxy);
    established.get("/").expect(200);
    for (bytes, reason) in [
        (GET.as_bytes(), "tls_failed"),
        (b"\x16\x03\x01\x00\x04\xff\xff\xff\xff", "tls_failed"),
        (b"\x16\x03\x01\x02\x00\x01\x00", "tls_timeout"),
    ] {
        proxy.connect().send(bytes).read_until_closed();
        wait_for_close_reason(&proxy, reason);
        established.get("/").expect(200);
    }
}

#[test]
fn a_large_last_response_is_flushed_and_ends_with_close_notify() {
    let body = pattern(2_000_000);
    let (site, reply) = (Site::new(), Reply::ok(&body));
    let backend = Backend::start(move |_| reply.clone().then_close());
    let proxy = site.serve(&backend, "");
    let mut client = site.connect(&proxy);
    client.send("GET / HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n");
    thread::sleep(A_MOMENT);
    assert!(client.read_message().body == body);
    assert_eq!(client.read(&mut [0]).expect("a close_notify"), 0);
}

#[test]
fn pipelining_and_streaming_work_inside_records() {
    let (site, backend) = (Site::new(), Listener::start());
    let proxy = site.serve(&backend, "");
    let mut client = site.connect(&proxy);
    client.send(GET.repeat(2));
    let mut server = backend.accept();
    for _ in 0..2 {
        server.read_head();
        server.send(CHUNKED_OK).send(chunk("tick"));
        let head = client.read_head();
        assert_eq!(client.read_chunked(4), b"tick");
        server.send(chunk(""));
        client.read_body(head);
    }
}

#[test]
fn a_client_that_stops_reading_stops_the_backend() {
    const SIZE: usize = 128 << 20;
    let (site, backend) = (Site::new(), Listener::start());
    let proxy = site.serve(&backend, "");
    let mut client = site.connect(&proxy);
    client.send(GET);
    let mut server = backend.accept();
    server.read_head();
    server.send(streaming::ok_of(SIZE));
    client.read_head();
    let before = proxy.memory("VmHWM");
    streaming::relay_after_a_stall(&mut server, &mut client, SIZE);
    assert!(proxy.memory("VmHWM") - before < 16 << 20);
}

#[test]
fn a_record_that_never_ends_does_not_hold_off_the_timeouts() {
    let (site, backend) = (Site::new(), Backend::named("ok"));
    let proxy = site.serve(&backend, "idle_timeout = '1s'");
    let mut client = site.connect(&proxy);
    client.get("/").expect(200);
    let mut raw = Connection::from_socket(client.socket().try_clone().unwrap());
    raw.send([23, 3, 3, 0x40, 0]);
    wait_until("the proxy gives up", || {
        raw.socket().send(b"x").is_err() || !raw.is_silent_for(crate::http1::A_MOMENT)
    });
    crate::http1::wait_for_close_reason(&proxy, "idle_timeout");
}

#[test]
fn plain_http_is_told_to_use_tls() {
    let (site, backend) = (Site::new(), Backend::named("ok"));
    let proxy = site.serve(&backend, "");
    let mut client = proxy.connect();
    assert_has(&client.request("POST", "/", &[], pattern(100_000)).expect(400).text(), &["https"]);
    client.expect_closed();
    assert_eq!(backend.hits(), 0);
}

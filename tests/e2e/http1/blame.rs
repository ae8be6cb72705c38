//! Which failures count against a backend, and which move a request on.

use std::io::Write;
use std::thread;

use super::streaming::{ok_of, post_of};
use super::*;

#[test]
fn a_backend_that_gives_up_on_a_silent_uploader_is_not_to_blame() {
    let stage = Stage::new();
    for (body, errors) in [("sta", 0), ("start", 1)] {
        let (mut client, mut server, _) = stage.open(post_of(5) + body);
        server.read_bytes(body.len());
        thread::sleep(A_LONG_PAUSE);
        drop(server);
        assert_own_reply(&client.read_message(), 502, "connection_terminated");
        assert_errors(&stage.proxy, errors);
    }
}

#[test]
fn a_backend_that_gives_up_on_a_paused_download_is_not_to_blame() {
    let stage = Stage::new();
    let (mut client, mut server, _) = stage.open(GET);
    server.send(ok_of(1 << 30)).socket().set_write_timeout(Some(A_LONG_PAUSE)).unwrap();
    while server.write(&[0; 1 << 16]).is_ok() {}
    drop(server);
    client.read_until_closed();
    assert_errors(&stage.proxy, 0);
}

#[test]
fn a_100_that_never_comes_is_a_504_and_a_body_that_does_not_follow_one_a_408() {
    let expecting = post_of(5).replace("Host", "Expect: 100-continue\r\nHost");
    for (listener, cluster) in [("", "timeout = '300ms'"), ("body_timeout = '300ms'", "")] {
        let stage = Stage::with(listener, cluster);
        let (mut client, _hangs, _) = stage.open(&expecting);
        assert_own_reply(&client.read_message(), 504, "http_response_timeout");
        assert_errors(&stage.proxy, 0);
    }
    let stage = Stage::with("body_timeout = '1500ms'", "timeout = '1s'");
    let (mut client, mut server, _) = stage.open(&expecting);
    server.send("HTTP/1.1 100 Continue\r\n\r\n");
    client.read_head().expect(100);
    assert_own_reply(&client.read_message(), 408, "http_request_error");
}

#[test]
fn a_timeout_in_the_queue_for_a_connection_is_no_fault_of_the_backend() {
    let stage = Stage::with("", "max_connections = 1\ntimeout = '500ms'\nconnect_timeout = '1m'");
    let (mut first, mut server, _) = stage.open(GET);
    server.send(ok_of(2));
    let head = first.read_head();
    assert_own_reply(&stage.proxy.get("/"), 504, "http_response_timeout");
    server.send("ok");
    first.read_body(head);
    assert_errors(&stage.proxy, 0);

    let hanging = BlackHole::start();
    let proxy = forgiving(&hanging, "", "timeout = '500ms'\nconnect_timeout = '1m'");
    assert_own_reply(&proxy.get("/"), 504, "http_response_timeout");
    assert_errors(&proxy, 1);
}

#[test]
fn an_ipv6_backend_on_a_host_with_no_ipv6_is_passed_over() {
    in_own_network(|| {
        std::fs::write("/proc/sys/net/ipv6/conf/lo/disable_ipv6", "1").unwrap();
        let working = Backend::named("ok");
        let proxy = Proxy::start(&format!(
            "[clusters.app]\nbackends = ['[::1]:{}', '{working}']\nbalance = 'round_robin'",
            working.address().port()
        ));
        for _ in 0..4 {
            proxy.connect().request("POST", "/", &[], "order").expect(200);
        }
    });
}

#[test]
fn a_get_on_a_backend_that_is_cut_off_moves_on_and_a_post_does_not() {
    let hanging = Backend::start(|_| {
        thread::sleep(PATIENCE);
        Reply::ok("late")
    });
    let working = Backend::named("ok");
    let config = |backend: &Backend| {
        format!("[clusters.app]\nbackends = '{backend}'\nderegistration_delay = '300ms'")
    };
    let proxy = Proxy::start(&config(&hanging));
    let (mut get, mut post) = (proxy.connect(), proxy.connect());
    get.send(GET);
    post.send(post_of(0));
    wait_until("both have arrived", || hanging.hits() == 2);
    proxy.reload(&config(&working)).success();
    assert_eq!(get.read_message().expect(200).text(), "ok");
    assert_own_reply(&post.read_message(), 502, "connection_terminated");
    assert_eq!(working.hits(), 1);
}

#[track_caller]
fn assert_errors(proxy: &Proxy, errors: u64) {
    wait_until_nothing_is_in_flight(proxy);
    // Nothing may have been reported yet, and no error is to come later either.
    thread::sleep(A_MOMENT);
    wait_until("the errors are as expected", || proxy.backends("app")[0]["errors"] == errors);
}

/// Longer than a client may pause with the backend still answerable for what follows.
const A_LONG_PAUSE: Duration = Duration::from_millis(1500);

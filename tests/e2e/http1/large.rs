//! Bodies large enough to be spliced, and the memory that large bodies leave behind.

use std::io::Write;
use std::thread;

use super::streaming::{ok_of, post_of};
use super::*;

/// Under BBR only the largest bodies are spliced, so these run with another congestion control.
pub fn with_reno(body: impl FnOnce()) {
    in_own_network(|| {
        std::fs::write("/proc/sys/net/ipv4/tcp_congestion_control", "reno").unwrap();
        body();
    });
}

fn message(start: &str, body: &[u8]) -> Vec<u8> {
    [format!("{start}\r\nHost: a\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body]
        .concat()
}

#[test]
fn pipelined_bodies_of_every_size_end_where_their_lengths_say() {
    with_reno(|| {
        let backend = Backend::start(|request| Reply::ok(&request.body));
        let proxy = Proxy::to(&[&backend]);
        let sizes = [300_000, 65_536, 70_001, 5, 5_000_000, 4096, 200_000, 9000, 1 << 20, 0];
        let bodies = sizes.map(|size| pattern(size + size % 7).split_off(size % 7));
        let mut client = proxy.connect();
        let mut sender = client.socket().try_clone().unwrap();
        thread::scope(|scope| {
            let requests = bodies.iter().map(|body| message("POST / HTTP/1.1", body));
            scope.spawn(move || sender.write_all(&requests.collect::<Vec<_>>().concat()).unwrap());
            for body in &bodies {
                assert!(client.read_message().expect(200).body == *body, "{} bytes", body.len());
            }
        });
        assert_eq!((backend.hits(), backend.connections()), (sizes.len(), 1));
    });
}

#[test]
fn a_large_body_that_is_cut_short_does_not_pass_for_a_whole_one() {
    with_reno(|| {
        let stage = Stage::new();
        let (mut client, mut server, _) = stage.open("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
        let response = message("HTTP/1.1 200 OK", &pattern(3_000_000));
        thread::scope(|scope| {
            scope.spawn(move || server.write_all(&response[..2_000_000]).unwrap());
            client.read_head().expect(200);
            let got = client.read_until_closed();
            assert!(got.len() < 2_000_000 && pattern(3_000_000).starts_with(&got));
        });
    });
}

#[test]
fn large_bodies_cross_a_unix_socket_whole_and_are_logged_to_the_byte() {
    with_reno(|| {
        let dir = Dir::new();
        let _backend =
            Listener::unix(&dir.join("app.sock")).serve(|request| Reply::ok(&request.body[7..]));
        let config = "access_log.path = 'access.log'\nclusters.app.backends = 'unix:app.sock'";
        let proxy = Proxy::start_in(&dir, config);
        let body = pattern(9_000_001);
        assert!(proxy.connect().request("POST", "/", &[], &body).expect(200).body == body[7..]);
        let line: serde_json::Value =
            wait_for("it is logged", || serde_json::from_str(&dir.read("access.log")).ok());
        assert_eq!([&line["bytes_received"], &line["bytes_sent"]], [body.len(), body.len() - 7]);
    });
}

#[test]
fn a_large_upload_that_has_begun_to_cross_is_not_sent_again() {
    with_reno(|| {
        let stage = Stage::new();
        let (mut client, mut server, _) = stage.open(post_of(3_000_000).replace("POST", "PUT"));
        thread::scope(|scope| {
            scope.spawn(|| client.send(pattern(2_000_000)));
            assert!(server.read_bytes(2_000_000) == pattern(2_000_000));
        });
        server.reset();
        client.read_message().expect(502);
        assert!(stage.backend.accept_within(A_MOMENT).is_none());
    });
}

#[test]
fn a_refusal_in_the_middle_of_a_large_upload_reaches_the_client() {
    with_reno(|| {
        let stage = Stage::new();
        let (mut client, mut server, _) = stage.open(post_of(30_000_000));
        let mut upload = client.socket().try_clone().unwrap();
        thread::scope(|scope| {
            scope.spawn(move || upload.write_all(&pattern(30_000_000)));
            assert!(server.read_bytes(1_000_000) == pattern(1_000_000));
            server.send(message("HTTP/1.1 403 Forbidden", &pattern(500_000)));
            assert!(client.read_message().expect(403).body == pattern(500_000));
        });
        assert!(pattern(30_000_000)[1_000_000..].starts_with(&server.read_until_closed()));
    });
}

#[test]
fn a_large_body_keeps_its_timeout_away_only_while_it_moves() {
    with_reno(|| {
        let stage = Stage::with("", "body_timeout = '1s'");
        let (mut client, mut server, _) = stage.open(GET);
        server.send(ok_of(1 << 30));
        client.read_head();
        let part = pattern(100_000);
        for _ in 0..15 {
            server.send(&part);
            assert!(client.read_bytes(part.len()) == part);
            assert!(client.is_silent_for(A_MOMENT));
        }
        client.expect_closed();
    });
}

#[test]
fn memory_returns_to_the_system_after_a_burst() {
    const MIB: usize = 1 << 20;
    // Chunks are copied, so each client that does not read holds buffers.
    let response = [
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n".to_vec(),
        chunk(pattern(16 * MIB)),
    ]
    .concat();
    let backend = Backend::raw(move |mut server| {
        server.read_head();
        server.write_all(&response).ok();
    });
    let proxy = Proxy::to(&[&backend]);
    let (at_rest, mut clients) = (proxy.memory("RssAnon"), Vec::new());
    wait_until("the burst has taken memory", || {
        for _ in 0..(300 - clients.len()).min(4) {
            clients.push(proxy.connect());
            clients.last_mut().unwrap().send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").read_head();
        }
        proxy.memory("RssAnon") > at_rest + 40 * MIB
    });
    drop(clients);
    wait_until("it has been given back", || proxy.memory("RssAnon") < at_rest + 16 * MIB);
}

//! Bodies large enough to be spliced, and the memory that large bodies leave behind.

use std::io::Write;
use std::thread;

use super::*;

/// Under BBR only the largest bodies are spliced, so these run with another congestion control.
fn with_reno(body: impl FnOnce()) {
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
        if clients.len() < 80 {
            clients.push(proxy.connect());
            clients.last_mut().unwrap().send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").read_head();
        }
        proxy.memory("RssAnon") > at_rest + 40 * MIB
    });
    drop(clients);
    wait_until("it has been given back", || proxy.memory("RssAnon") < at_rest + 16 * MIB);
}

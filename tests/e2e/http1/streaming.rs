//! Bodies flow as they come, both ways at once, and no faster than they are read.

use std::io::{self, Read, Write};
use std::thread;

use super::*;

#[test]
fn a_head_and_each_piece_of_a_response_are_sent_at_once() {
    let stage = Stage::new();
    let event = "data: tick\n\n";
    for (framing, piece) in [
        ("Transfer-Encoding: chunked\r\n", chunk(event)),
        ("Content-Length: 100000\r\n", event.into()),
        ("", event.into()),
    ] {
        let (mut client, mut server, _) = stage.open(GET);
        server.send(format!("HTTP/1.1 200 OK\r\n{framing}\r\n"));
        let is_chunked = client.read_head().field("transfer-encoding").is_some();
        for _ in 0..3 {
            server.send(&piece);
            let read = if is_chunked { Connection::read_chunked } else { Connection::read_bytes };
            assert_eq!(read(&mut client, event.len()), event.as_bytes());
        }
    }
}

#[test]
fn part_of_a_chunk_is_not_held_back() {
    let stage = Stage::new();
    let (mut client, mut server, _) = stage.open(GET);
    server.send(format!("{CHUNKED_OK}100\r\nfirst"));
    client.read_head();
    let mut seen = Vec::new();
    while !seen.ends_with(b"first") {
        seen.extend(client.read_bytes(1));
    }
}

#[test]
fn both_directions_flow_at_once() {
    let stage = Stage::new();
    let (mut client, mut server, _) = stage.open(CHUNKED_POST);
    server.send(CHUNKED_OK);
    client.read_head().expect(200);
    for word in ["one", "two", "three"] {
        client.send(chunk(word));
        let heard = server.read_chunked(word.len());
        server.send(chunk(heard.to_ascii_uppercase()));
        assert_eq!(client.read_chunked(word.len()), word.to_uppercase().as_bytes());
    }
    client.send(LAST_CHUNK);
    assert_eq!(server.read_bytes(LAST_CHUNK.len()), LAST_CHUNK.as_bytes());
    server.send(LAST_CHUNK);
    assert_eq!(client.read_bytes(LAST_CHUNK.len()), LAST_CHUNK.as_bytes());
}

#[test]
fn a_backend_that_echoes_as_it_reads_does_not_deadlock() {
    const SIZE: usize = 32 << 20;
    let stage = Stage::new();
    let (mut client, mut server, _) = stage.open(post_of(SIZE));
    let (body, mut upload) = (pattern(SIZE), client.socket().try_clone().unwrap());
    thread::scope(|scope| {
        scope.spawn(|| upload.write_all(&body).unwrap());
        scope.spawn(|| {
            let mut echo = server.send(ok_of(SIZE)).socket().try_clone().unwrap();
            io::copy(&mut (&mut server).take(SIZE as u64), &mut echo).unwrap();
        });
        assert!(client.read_message().body == body);
    });
}

#[test]
fn a_reader_that_stops_stops_the_sender_and_memory_stays_flat() {
    const SIZE: usize = 256 << 20;
    let stage = Stage::new();
    let (mut client, mut server, _) = stage.open(GET);
    server.send(OK);
    client.read_message();
    let before = stage.proxy.memory("VmHWM");

    client.send(post_of(SIZE));
    server.read_head();
    relay_after_a_stall(&mut client, &mut server, SIZE);
    server.send(ok_of(SIZE));
    client.read_head().expect(200);
    relay_after_a_stall(&mut server, &mut client, SIZE);

    assert_reusable(&mut client, &mut server);
    let growth = stage.proxy.memory("VmHWM") - before;
    assert!(growth < 16 << 20, "memory grew by {growth} bytes");
}

#[test]
fn a_client_that_pipelines_and_never_reads_is_held_back() {
    let backend = Backend::start(|_| Reply::ok(vec![b'x'; 1 << 20]));
    let proxy = Proxy::to(&[&backend]);
    let mut client = proxy.connect();
    let sent = send_until_blocked(&mut client, GET.repeat(2000).as_bytes());
    assert!(
        sent < KERNEL_BUFFERS && backend.hits() < 64,
        "{sent} bytes, {} requests",
        backend.hits()
    );
    proxy.get("/").expect(200);
}

pub fn relay_after_a_stall(sender: &mut Connection, reader: &mut Connection, size: usize) {
    let block = vec![b'x'; 1 << 18];
    let sent = send_until_blocked(sender, &block);
    assert!(sent < KERNEL_BUFFERS, "{sent} bytes were taken in with nobody reading");
    thread::scope(|scope| {
        scope.spawn(|| {
            for start in (sent..size).step_by(block.len()) {
                sender.send(&block[..block.len().min(size - start)]);
            }
        });
        let mut buffer = vec![0; block.len()];
        for _ in 0..size / block.len() {
            reader.read_exact(&mut buffer).unwrap();
        }
    });
}

/// Resets a connection that the proxy has stopped reading, and has the proxy write to it.
pub fn reset_unnoticed(mut sender: Connection, cause_write: impl FnOnce()) {
    send_until_blocked(&mut sender, &vec![b'x'; 1 << 18]);
    sender.reset();
    cause_write();
    thread::sleep(A_MOMENT);
}

/// Repeats `block`, and gives up at [`KERNEL_BUFFERS`].
fn send_until_blocked(sender: &mut Connection, block: &[u8]) -> usize {
    sender.socket().set_write_timeout(Some(A_MOMENT)).unwrap();
    let mut sent = 0;
    while sent < KERNEL_BUFFERS {
        let Ok(count) = sender.write(&block[sent % block.len()..]) else { break };
        sent += count;
    }
    sender.socket().set_write_timeout(Some(PATIENCE)).unwrap();
    sent
}

pub fn post_of(size: usize) -> String {
    format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {size}\r\n\r\n")
}

pub fn ok_of(size: usize) -> String {
    format!("HTTP/1.1 200 OK\r\nContent-Length: {size}\r\n\r\n")
}

/// More than the four sockets on the way can hold between them.
const KERNEL_BUFFERS: usize = 100 << 20;

#[test]
fn open_streams_keep_no_old_configuration_alive() {
    let backend = Listener::start();
    let config = |round: usize| {
        let ballast = "x".repeat(2 << 20);
        format!(
            "clusters.app.backends = ['{backend}']
             [[routes]]\npath = '/{round}'\nreply.body = '{ballast}'
             [[routes]]\ncluster = 'app'"
        )
    };
    let proxy = Proxy::start(&config(0));
    let (mut streams, mut memory) = (Vec::new(), Vec::new());
    for round in 1..=25 {
        let mut client = proxy.connect();
        client.send(GET);
        let mut server = backend.accept();
        server.read_head();
        server.send(ok_of(1));
        client.read_head().expect(200);
        streams.push((client, server));
        proxy.reload(&config(round)).success();
        memory.push(proxy.memory("VmRSS"));
    }
    // Twenty configurations would be at least 80 MiB.
    assert!(memory[24] < memory[4] + (40 << 20), "{memory:?}");
}

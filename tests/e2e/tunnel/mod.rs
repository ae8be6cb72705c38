//! Bytes relayed as they are: TCP listeners and WebSocket, and the PROXY protocol around them.

mod passthrough;
mod proxy_protocol;
mod tcp;
mod websocket;

use std::fmt::Display;
use std::io::Write;

use crate::support::*;

/// A TCP listener for one cluster, with more keys for each.
fn tcp_config(backends: &[&dyn Display], listener: &str, cluster: &str) -> String {
    let backends: Vec<_> = backends.iter().map(ToString::to_string).collect();
    format!(
        "[[listeners]]\naddress = '127.0.0.1:0'\nprotocol = 'tcp'\ncluster = 'app'\n{listener}
         [clusters.app]\nbackends = {backends:?}\n{cluster}"
    )
}

fn tcp_proxy(backends: &[&dyn Display], listener: &str, cluster: &str) -> Proxy {
    Proxy::start(&tcp_config(backends, listener, cluster))
}

/// Speaks first, with one byte that names it, and then echoes.
fn greeter(name: char) -> Backend {
    Listener::start().serve_raw(greet(name))
}

fn greet(name: char) -> impl Fn(Connection) {
    move |mut connection| {
        let mut out = connection.socket().try_clone().unwrap();
        out.write_all(&[name as u8]).and_then(|()| std::io::copy(&mut connection, &mut out)).ok();
    }
}

fn greeting(client: &mut Connection) -> char {
    client.read_bytes(1)[0].into()
}

#[track_caller]
fn assert_echoes(client: &mut Connection) {
    assert_eq!(client.send("ping").read_bytes(4), b"ping");
}

#[track_caller]
fn assert_reset(connection: &mut Connection) {
    let end = std::io::copy(connection, &mut std::io::sink()).map_err(|error| error.kind());
    assert_eq!(end, Err(std::io::ErrorKind::ConnectionReset));
}

/// The proxy finds a message and a reset waiting together, after a run of small messages.
#[track_caller]
fn assert_last_bytes_cross(proxy: &Proxy, mut sender: Connection, mut reader: Connection) {
    for _ in 0..8 {
        sender.send("x");
        reader.read_bytes(1);
    }
    proxy.signal(Signal::STOP);
    std::thread::sleep(crate::http1::A_MOMENT / 2);
    sender.send("bye");
    sender.reset();
    proxy.signal(Signal::CONT);
    assert_eq!(reader.read_bytes(3), b"bye");
    assert_reset(&mut reader);
}

//! Starting, changing, watching and stopping a balancer.

mod access_log;
mod admin;
mod commands;
mod monitoring;
mod push;
mod reload;
mod shutdown;
mod start;
mod upgrade;

use std::fmt::Display;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::support::*;

/// A configuration whose only cluster has this backend.
fn to(backend: &dyn Display) -> String {
    format!("clusters.app.backends = ['{backend}']\n")
}

/// Sends a request, and returns the client's and the backend's connection once it has arrived.
fn hold_request(proxy: &Proxy, backend: &Listener) -> (Connection, Connection) {
    let mut client = proxy.connect();
    client.send("GET /held HTTP/1.1\r\nHost: a\r\n\r\n");
    let mut server = backend.accept();
    server.read_message();
    (client, server)
}

/// `wrapper`, followed by the command line that runs `config`.
fn wrapped(mut wrapper: Command, dir: &Dir, config: &str) -> Command {
    let inner = Proxy::command(dir, config);
    wrapper.arg(inner.get_program()).args(inner.get_args());
    wrapper
}

/// Writes `site.pem` and `site.key`, for a certificate that expired when 2020 began.
fn write_expired_certificate(dir: &Dir) {
    let key = rcgen::KeyPair::generate().unwrap();
    let lapse = |params: &mut rcgen::CertificateParams| {
        params.not_after = rcgen::date_time_ymd(2020, 1, 1);
    };
    Authority::new("root").issue_with(&["a.example"], key, lapse).write(dir, "site");
}

const TLS: &str = "listeners = [{ address = '127.0.0.1:0', tls.certificates = \
                   [{ cert = 'site.pem', key = 'site.key' }] }]\n";

const ANSWER: &str = "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\ndone";

/// Clients that send POSTs, which nobody may repeat: half keep their connection, and half open one
/// for each request. Any failure fails the test.
struct Load {
    is_over: Arc<AtomicBool>,
    answered: Arc<AtomicUsize>,
    clients: Vec<JoinHandle<usize>>,
}

impl Load {
    fn start(address: SocketAddr) -> Self {
        let (is_over, answered) = (Arc::<AtomicBool>::default(), Arc::<AtomicUsize>::default());
        let client = |keeps_alive: bool| {
            let (is_over, answered) = (is_over.clone(), answered.clone());
            thread::spawn(move || {
                let (mut connection, mut told_to_close) = (Connection::open(address), 0);
                for _ in (0..MOST_REQUESTS).take_while(|_| !is_over.load(Relaxed)) {
                    let response = connection.request("POST", "/", &[], "order").expect(200);
                    answered.fetch_add(1, Relaxed);
                    told_to_close += usize::from(response.closes());
                    if response.closes() || !keeps_alive {
                        connection = Connection::open(address);
                    }
                    thread::sleep(Duration::from_millis(2));
                }
                told_to_close
            })
        };
        let clients = [true, false, true, false].map(client).into();
        Self { is_over, answered, clients }
    }

    fn wait_for_more(&self) {
        let target = self.answered.load(Relaxed) + 20;
        wait_until("more requests are answered", || self.answered.load(Relaxed) >= target);
    }

    /// Returns how many responses announced the end of their connection.
    fn finish(self) -> usize {
        self.is_over.store(true, Relaxed);
        self.clients.into_iter().map(|client| client.join().expect("a request failed")).sum()
    }
}

const MOST_REQUESTS: usize = 10_000;

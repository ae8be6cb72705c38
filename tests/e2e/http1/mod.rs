//! The HTTP/1.1 proxy, by RFC 9110 and RFC 9112. Where those allow a choice, any safe one passes.

mod blame;
mod bodies;
mod connections;
mod crowds;
mod fields;
mod framing;
pub mod large;
mod limits;
mod mutations;
mod peers;
mod pool;
pub mod streaming;
mod targets;

use std::fmt::Display;
use std::time::Duration;

use crate::support::*;

/// A proxy whose backend the test plays, step by step.
pub struct Stage {
    pub proxy: Proxy,
    pub backend: Listener,
}

impl Stage {
    pub fn new() -> Self {
        Self::with("", "")
    }

    /// With more keys for the listener and for the cluster.
    pub fn with(listener: &str, cluster: &str) -> Self {
        let backend = Listener::start();
        Self { proxy: forgiving(&backend, listener, cluster), backend }
    }

    /// Sends bytes on a new connection. Returns both ends, and the head that the backend got.
    #[track_caller]
    pub fn open(&self, request: impl AsRef<[u8]>) -> (Connection, Connection, Message) {
        let mut client = self.proxy.connect();
        client.send(request);
        let mut server = self.backend.accept();
        let head = server.read_head();
        (client, server, head)
    }
}

/// A proxy that goes on using its backend however often it fails.
pub fn forgiving(backend: &dyn Display, listener: &str, cluster: &str) -> Proxy {
    Proxy::start(&format!(
        "[[listeners]]\naddress = '127.0.0.1:0'\n{listener}
         [clusters.app]\nbackends = '{backend}'\noutlier = false\ncircuit_breaker = false\n{cluster}"
    ))
}

/// Asserts that both connections carry one more exchange, and nothing else.
#[track_caller]
pub fn assert_reusable(client: &mut Connection, server: &mut Connection) {
    client.send("GET /next HTTP/1.1\r\nHost: a\r\n\r\n");
    assert_eq!(server.read_message().start, "GET /next HTTP/1.1");
    server.send("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nnext");
    assert_eq!(client.read_message().expect(200).text(), "next");
}

/// Asserts a reply of the proxy's own: it says why, and shows no internal address.
#[track_caller]
pub fn assert_own_reply(reply: &Message, status: u16, error: &str) {
    assert_eq!(reply.status(), status, "{reply:?}");
    let reason = reply.field("proxy-status").unwrap_or_default();
    assert!(reason.contains(&format!("error={error}")), "{reply:?}");
    assert!(
        reply.field("content-type").is_some_and(|kind| kind.starts_with("text/plain")),
        "{reply:?}"
    );
    assert!(!reply.body.is_empty() && !format!("{reply:?}").contains("127.0.0.1"), "{reply:?}");
}

#[track_caller]
pub fn wait_for_close_reason(proxy: &Proxy, reason: &str) {
    wait_until(&format!("a connection is counted as {reason}"), || {
        proxy.metrics().sum("shardgate_connections_closed_total", &[("reason", reason)]) >= 1.0
    });
}

#[track_caller]
pub fn wait_until_nothing_is_in_flight(proxy: &Proxy) {
    wait_until("nothing is in flight", || proxy.status()["clusters"]["app"]["in_flight"] == 0);
}

/// How long to watch for something that must not happen.
pub const A_MOMENT: Duration = Duration::from_millis(100);
pub const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
pub const CHUNKED_POST: &str = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";
pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
pub const CHUNKED_OK: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
pub const LAST_CHUNK: &str = "0\r\n\r\n";

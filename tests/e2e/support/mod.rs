//! Fixtures for the end-to-end tests, on plain threads and blocking sockets.
//!
//! ```ignore
//! use crate::support::*;
//!
//! #[test]
//! fn relays_a_request() {
//!     let backend = Backend::start(|_request| Reply::ok("hello"));
//!     let proxy = Proxy::start(&format!("clusters.app.backends = ['{backend}']"));
//!
//!     assert_eq!(proxy.get("/greeting").text(), "hello");
//!     assert_eq!(backend.requests()[0].target(), "/greeting");
//!     wait_until("the request is counted", || {
//!         proxy.metrics().sum("shardgate_requests_total", &[("code", "200")]) == 1.0
//!     });
//! }
//! ```
//!
//! Everything here panics on failure, gives up after [`PATIENCE`], and stops when dropped. A
//! failing test shows the output of every process that it started.

mod backend;
mod certificate;
mod connection;
mod kubernetes;
mod message;
mod metrics;
mod port;
mod process;
mod program;
mod proxy;
mod servers;

use std::time::{Duration, Instant};

pub use backend::{Backend, Listener, Reply};
pub use certificate::{Authority, Identity};
pub use connection::Connection;
pub use kubernetes::Kubernetes;
pub use message::Message;
pub use metrics::{Metrics, Sample};
pub use port::{BlackHole, Port};
pub use process::{Dir, Output, Process, run};
pub use program::{Program, in_own_network, program, skip};
pub use proxy::{Proxy, shardgate};
pub use rustix::process::Signal;
pub use servers::{Nginx, Prometheus, Redis};

/// The longest that any wait lasts. It is generous, for only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// Polls until `condition` holds. `what` completes the sentence "gave up waiting until ...".
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Polls until `poll` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, poll: impl FnMut() -> Option<T>) -> T {
    wait_within(PATIENCE, what, poll)
}

/// Like [`wait_for`], for the few things that are slow by nature.
#[track_caller]
pub fn wait_within<T>(limit: Duration, what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(start.elapsed() < limit, "gave up waiting until {what}");
        let pause = start.elapsed() / 8;
        std::thread::sleep(pause.clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

/// Bytes with a long, odd period, so that a lost, doubled or misplaced piece shows.
pub fn pattern(length: usize) -> Vec<u8> {
    const PERIOD: usize = 65_521;
    let period: Vec<u8> =
        (0..PERIOD as u32).map(|index| (index.wrapping_mul(0x9E37_79B1) >> 24) as u8).collect();
    let mut bytes = period.repeat(length.div_ceil(PERIOD));
    bytes.truncate(length);
    bytes
}

/// `data` as one chunk of a chunked body.
pub fn chunk(data: impl AsRef<[u8]>) -> Vec<u8> {
    let data = data.as_ref();
    [format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat()
}

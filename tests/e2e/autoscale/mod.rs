mod command;
mod kubernetes;
mod process;
mod simulate;
mod sources;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::*;

/// The keys of `app`'s `autoscale`, with waits short enough for a test.
fn scaled(keys: &str) -> String {
    format!(
        "[clusters.app.autoscale]\ninterval = '200ms'\nlag = '0s'\nscale_in.window = '400ms'\n{keys}\n"
    )
}

/// For workers, which need neither a listener nor a route.
fn start_workers(dir: &Dir, config: &str) -> Proxy {
    Proxy::start_in(dir, &format!("routes = []\n{config}"))
}

fn autoscale(proxy: &Proxy) -> Value {
    proxy.status()["clusters"]["app"]["autoscale"].take()
}

/// Waits until a field of `app`'s `autoscale` in `/status` has this value.
#[track_caller]
fn wait_until_shown(proxy: &Proxy, field: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    wait_for(&format!("{field} is {value}"), || {
        Some(autoscale(proxy)).filter(|status| status[field] == value)
    })
}

/// Waits for a decision whose arithmetic holds `text`.
#[track_caller]
fn wait_for_decision(proxy: &Proxy, text: &str) -> Value {
    wait_for(&format!("a decision says {text:?}"), || {
        let decision = autoscale(proxy)["last_decision"].take();
        decision["summary"].as_str()?.contains(text).then_some(decision)
    })
}

#[track_caller]
fn wait_for_evaluations(proxy: &Proxy, count: usize) {
    for _ in 0..count {
        let last = || autoscale(proxy)["last_decision"]["time"].take();
        let before = last();
        wait_until("it has evaluated again", || last() != before);
    }
}

/// POSTs, which are never repeated, at a set rate however slow the answers are.
struct Load {
    rate: Arc<AtomicU32>,
    pacer: JoinHandle<Vec<JoinHandle<u16>>>,
}

impl Load {
    const MOST_REQUESTS: usize = 3000;

    fn start(address: SocketAddr, per_second: u32) -> Self {
        let rate = Arc::new(AtomicU32::new(per_second));
        let wanted = Arc::clone(&rate);
        let pacer = thread::spawn(move || {
            let (mut due, mut requests) = (Instant::now(), Vec::new());
            while let (rate @ 1.., ..Self::MOST_REQUESTS) =
                (wanted.load(Ordering::Relaxed), requests.len())
            {
                requests.push(thread::spawn(move || {
                    let answer = Connection::try_open(address)
                        .and_then(|mut to| to.try_request("POST", "/", &[], ""));
                    answer.map_or(0, |answer| answer.status())
                }));
                due += Duration::from_secs(1) / rate;
                thread::sleep(due.saturating_duration_since(Instant::now()));
            }
            requests
        });
        Self { rate, pacer }
    }

    fn set(&self, per_second: u32) {
        self.rate.store(per_second, Ordering::Relaxed);
    }

    /// Ends it, and asserts that every request succeeded.
    #[track_caller]
    fn finish(self) {
        self.set(0);
        let statuses =
            self.pacer.join().unwrap().into_iter().map(|request| request.join().unwrap());
        assert_eq!(statuses.filter(|status| *status != 200).collect::<Vec<_>>(), [0u16; 0]);
    }
}

/// Requests that a backend holds until it is dropped: a load that does not depend on timing.
fn hold_requests(proxy: &Proxy, count: usize) -> Vec<Connection> {
    let open = |_| {
        let mut connection = proxy.connect();
        connection.send("GET /slow HTTP/1.1\r\nHost: test\r\n\r\n");
        connection
    };
    (0..count).map(open).collect()
}

fn silent_backend() -> Backend {
    Backend::raw(|mut connection| while connection.try_read().is_ok() {})
}

//! Backends from DNS, files and Kubernetes.

mod dns;
mod file;
mod kubernetes;

use std::collections::BTreeSet;
use std::fmt::Display;

use serde_json::Value;

use crate::support::*;

/// Waits until requests reach exactly the backends that answer with these names. None may fail.
#[track_caller]
fn wait_for_answers(proxy: &Proxy, names: &[&str]) {
    let mut client = proxy.connect();
    wait_until(&format!("the answers are {names:?}"), || {
        let answers: BTreeSet<_> = (0..12).map(|_| client.get("/").expect(200).text()).collect();
        answers.iter().eq(names)
    });
}

#[track_caller]
fn wait_until_listed(proxy: &Proxy, backend: &dyn Display) {
    wait_until(&format!("{backend} is listed"), || proxy.state("app", backend).is_some());
}

fn source(proxy: &Proxy) -> Value {
    proxy.status()["clusters"]["app"]["discovery"].take()
}

#[track_caller]
fn wait_for_error(proxy: &Proxy, text: &str) {
    wait_until(&format!("the source's error says {text:?}"), || {
        source(proxy)["error"].as_str().is_some_and(|error| error.contains(text))
    });
}

#[track_caller]
fn wait_for_recovery(proxy: &Proxy) {
    wait_until("the source has no error", || source(proxy)["error"].is_null());
}

/// Even turns, so that a dozen requests show every backend.
const CLUSTER: &str = "[clusters.app]\nbalance = 'round_robin'\nslow_start = '0s'";

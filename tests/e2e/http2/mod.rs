//! HTTP/2 on both sides, and gRPC: frame by frame with `peer`, and against outside programs.

mod backends;
mod clients;
mod grpc;
pub mod peer;
mod programs;
mod relay;

use std::fmt::Display;

use crate::support::*;

/// A balancer over one HTTP/2 backend. `more` is further configuration.
#[track_caller]
fn to_http2(backend: &dyn Display, more: &str) -> Proxy {
    Proxy::start(&format!("[clusters.app]\nbackends = ['{backend}']\nprotocol = 'http2'\n{more}"))
}

#[track_caller]
fn wait_for_close(proxy: &Proxy, reason: &str) {
    wait_until(&format!("a connection is counted as {reason}"), || {
        proxy.metrics().sum("shardgate_connections_closed_total", &[("reason", reason)]) == 1.0
    });
}

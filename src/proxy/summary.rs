//! What became of an exchange or a TCP connection, for the metrics and the access log.

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use super::{Failure, Plan, ShardContext};
use crate::metrics::access_log::{Format, Phase, Record};
use crate::metrics::{Counter, Series};
use crate::policy::rate_limit::Verdict;
use crate::pool::Host;
use crate::time::Time;

pub(super) struct Summary {
    pub(super) started: Time,
    pub(super) client: IpAddr,
    pub(super) series: Series,
    /// Its index in the plan.
    pub(super) route: Option<usize>,
    pub(super) rate_limit: Option<Verdict>,
    /// The last one tried.
    pub(super) backend: Option<Rc<Host>>,
    pub(super) attempts: u32,
    pub(super) phase: Phase,
    /// Of the head that the client was sent.
    pub(super) status: Option<u16>,
    pub(super) grpc_status: Option<u8>,
    pub(super) backend_time: Option<Duration>,
    pub(super) bytes_received: u64,
    pub(super) bytes_sent: u64,
    /// When a tunnel opened or a stream began. How long that lasts is not latency.
    pub(super) streaming_since: Option<Time>,
}

impl Summary {
    #[inline]
    pub(super) fn new(started: Time, client: IpAddr, phase: Phase) -> Self {
        Self {
            started,
            client,
            series: Series::UNROUTED,
            route: None,
            rate_limit: None,
            backend: None,
            attempts: 0,
            phase,
            status: None,
            grpc_status: None,
            backend_time: None,
            bytes_received: 0,
            bytes_sent: 0,
            streaming_since: None,
        }
    }

    #[inline]
    pub(super) fn count_bytes(&self, context: &ShardContext) {
        context.count(Counter::BytesReceived, self.bytes_received);
        context.count(Counter::BytesSent, self.bytes_sent);
    }

    /// Its line in the access log, if there is one.
    #[inline]
    pub(super) fn record<'a>(
        &'a self,
        labels: &'a Labels,
        protocol: &'static str,
        ended: Time,
        failure: Option<Failure>,
    ) -> Option<(Format, Record<'a>)> {
        let format = labels.format?;
        let record = Record {
            host: &labels.host,
            target: &labels.target,
            grpc_status: self.grpc_status,
            bytes_received: self.bytes_received,
            bytes_sent: self.bytes_sent,
            route: &labels.route,
            cluster: &labels.cluster,
            backend: self.backend.as_ref().map_or("", |host| &host.name),
            attempts: self.attempts,
            duration: ended - self.started,
            backend_time: self.backend_time,
            ending: failure.map(|failure| failure.ending(self.phase)),
            ..Record::new(self.started, self.client, protocol)
        };
        Some((format, record))
    }
}

/// What the access log will need, copied while the plan is at hand and the request is unedited.
#[derive(Default)]
pub(super) struct Labels {
    /// `None` if there is no log, and then nothing is copied.
    format: Option<Format>,
    host: Vec<u8>,
    target: Vec<u8>,
    route: String,
    cluster: String,
}

impl Labels {
    #[inline]
    pub(super) fn begin(&mut self, plan: &Plan, host: &[u8], target: &[u8]) {
        self.format = plan.config.access_log.get().map(|log| log.format);
        if self.format.is_some() {
            host.clone_into(&mut self.host);
            target.clone_into(&mut self.target);
            self.route.clear();
            self.cluster.clear();
        }
    }

    #[inline]
    pub(super) fn set_route(&mut self, plan: &Plan, route: usize) {
        if self.format.is_some() {
            self.route.push_str(&plan.config.routes[route].name);
        }
    }

    #[inline]
    pub(super) fn set_cluster(&mut self, plan: &Plan, cluster: usize) {
        if self.format.is_some() {
            self.cluster.clone_from(&plan.clusters[cluster].name);
        }
    }
}

//! What became of an exchange or a TCP connection, for the metrics and the access log.

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use super::{Failure, Plan};
use crate::metrics::access_log::{Phase, Record};
use crate::metrics::{CLIENT_GONE, Series};
use crate::policy::rate_limit::Verdict;
use crate::pool::Host;
use crate::time::Time;

pub(super) struct Summary {
    pub(super) started: Time,
    pub(super) client: IpAddr,
    /// Indexes in the plan.
    pub(super) route: Option<usize>,
    pub(super) rate_limit: Option<Verdict>,
    pub(super) cluster: Option<usize>,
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
            route: None,
            rate_limit: None,
            cluster: None,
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
    pub(super) fn series(&self, plan: &Plan) -> (Series, u16) {
        let cluster = self.cluster.map(|cluster| plan.clusters[cluster].id);
        let series = self
            .route
            .map_or(Series::UNROUTED, |route| Series::new(plan.routes[route].id, cluster));
        (series, self.status.unwrap_or(CLIENT_GONE))
    }

    pub(super) fn record<'a>(
        &'a self,
        plan: &'a Plan,
        protocol: &'static str,
        ended: Time,
        failure: Option<Failure>,
    ) -> Record<'a> {
        Record {
            status: self.status,
            grpc_status: self.grpc_status,
            bytes_received: self.bytes_received,
            bytes_sent: self.bytes_sent,
            route: self.route.map_or("", |route| &plan.config.routes[route].name),
            cluster: self.cluster.map_or("", |cluster| &plan.clusters[cluster].name),
            backend: self.backend.as_ref().map_or("", |host| &host.name),
            attempts: self.attempts,
            duration: ended - self.started,
            backend_time: self.backend_time,
            ending: failure.map(|failure| failure.ending(self.phase)),
            ..Record::new(self.started, self.client, protocol)
        }
    }
}

//! What passes between control and a shard.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::Plan;
use crate::cluster;
use crate::id::ClusterId;
use crate::metrics::Delta;
use crate::probe::Check;
use crate::time::Time;

pub enum Command {
    /// Serves by this plan, on exactly these sockets. One that it already has carries on.
    Configure { plan: Arc<Plan>, sockets: Vec<ListenSocket>, reply: oneshot::Sender<()> },
    /// A view of a cluster that the shard does not know waits for the plan that brings it.
    Views(Vec<(ClusterId, cluster::View)>),
    /// Health checks to run now.
    Checks(Vec<Check>),
    /// All that was counted since the last time.
    Collect(oneshot::Sender<Delta>),
    /// Goes on accepting, but tells each client that its connection is closing.
    Closing,
    /// Stops accepting, closes connections that stay idle for `idle_grace`, and cuts what is left
    /// at `deadline`. Replies, once none is open, with how many were cut.
    Stop { idle_grace: Duration, deadline: Time, reply: oneshot::Sender<usize> },
}

/// A listening socket in blocking mode. The shard drops its reference once it stops accepting.
pub struct ListenSocket {
    /// The listener's index in the plan.
    pub listener: usize,
    /// The address that it is bound to.
    pub address: SocketAddr,
    pub fd: Arc<OwnedFd>,
}

/// What one shard has seen of its clusters since its last report.
pub struct Report {
    pub shard: usize,
    pub clusters: Vec<(ClusterId, cluster::Report)>,
}

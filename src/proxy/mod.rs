//! The one request path: route, admit, attempt, relay. Every protocol on either side comes
//! through here, and every decision on the way is the core's.

mod call;
mod context;
mod dispatch;
mod exchange;
mod failure;
mod forward;
mod forwarding;
mod log;
mod plan;
mod rate_limit;
mod relay;
mod reply;
mod respond;
pub mod room;
mod shard_cluster;
mod summary;
mod tcp;
mod upload;

pub use context::{Client, Entrance, Routing, ShardContext};
pub use exchange::{Exchange, refuse, serve};
pub use failure::Failure;
pub use plan::{ClusterPlan, ListenerPlan, Plan, Resources, RoutePlan};
pub use shard_cluster::ShardCluster;
pub use tcp::serve_tcp;

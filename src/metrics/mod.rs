//! What shards count, and its merged form.
//!
//! Each shard writes to its own [`Recorder`]. Control asks for a [`Delta`] and adds it to the
//! [`Totals`], which therefore outlive any one configuration.

pub mod access_log;
mod buckets;
mod counters;
mod exposition;
mod latency;
mod recorder;
mod totals;

pub use buckets::Buckets;
pub use counters::{Close, Counter, Counters};
pub use exposition::{Exposition, Family};
pub use latency::{Latency, Percentiles};
pub use recorder::{CLIENT_GONE, Delta, Recorder, Series};
pub use totals::{SeriesTotals, ShardTotals, Totals};

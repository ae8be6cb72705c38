//! Who wants how much, and the division of the limit that follows.

use super::Summary;
use crate::policy::decay;

/// Arrivals and queues, by shard and criticality.
#[derive(Debug)]
pub struct Demand {
    shards: Vec<ShardDemand>,
}

impl Demand {
    pub fn new(shards: usize) -> Self {
        Self { shards: vec![ShardDemand::default(); shards] }
    }

    pub fn absorb(&mut self, shard: usize, summary: &Summary) {
        let shard = &mut self.shards[shard];
        for (arrived, more) in shard.arrived.iter_mut().zip(summary.arrivals) {
            *arrived += f64::from(more);
        }
        shard.queued = summary.queued.map(f64::from);
    }

    /// Times are in seconds.
    pub fn tick(&mut self, elapsed: f64, latency: f64) {
        let memory = SHORTEST_MEMORY.max(4.0 * latency);
        let kept = decay(elapsed, memory);
        for shard in &mut self.shards {
            for (rate, arrived) in shard.rates.iter_mut().zip(&mut shard.arrived) {
                *rate = *rate * kept + std::mem::take(arrived) / memory;
            }
        }
    }

    /// Per second.
    pub fn critical_rate(&self) -> f64 {
        self.shards.iter().map(|shard| shard.rates[0]).sum()
    }

    pub fn queued(&self) -> f64 {
        self.shards.iter().flat_map(|shard| shard.queued).sum()
    }

    /// Hands out the limit one criticality at a time, in proportion to each shard's demand, so a
    /// shard with all the traffic gets all of it.
    pub fn divide(&self, limit: f64, latency: f64, shedding: bool, shares: &mut [f64]) {
        shares.fill(0.0);
        let mut left = limit;
        for level in 0..4 {
            // A queue that is about to be shed is no demand.
            let backlog = if shedding && level > 0 { 0.0 } else { BACKLOG_WEIGHT };
            let wants =
                |shard: &ShardDemand| shard.rates[level] * latency + shard.queued[level] * backlog;
            let wanted: f64 = self.shards.iter().map(wants).sum();
            let given = wanted.min(left);
            if given > 0.0 {
                left -= given;
                for (share, shard) in shares.iter_mut().zip(&self.shards) {
                    *share += given * wants(shard) / wanted;
                }
            }
        }
        let (given, even) = (limit - left, limit / shares.len() as f64);
        for share in shares {
            *share = if given > f64::EPSILON { *share * limit / given } else { even };
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct ShardDemand {
    arrived: [f64; 4],
    rates: [f64; 4],
    queued: [f64; 4],
}

const SHORTEST_MEMORY: f64 = 0.75;
const BACKLOG_WEIGHT: f64 = 0.25;

//! Who wants how much, and the division of the limit that follows.

use super::Summary;
use crate::policy::decay;

/// Arrivals and queues, by shard and criticality. A tick visits only the shards that reported.
#[derive(Debug)]
pub struct Demand {
    shards: Vec<ShardDemand>,
    /// Since the last tick, by shard.
    arrived: Vec<(usize, [u32; 4])>,
    /// Multiplies the shards' rates, so that one store fades them all.
    faded: f64,
    rate: f64,
}

impl Demand {
    pub fn new(shards: usize) -> Self {
        let shards = vec![ShardDemand::default(); shards];
        Self { shards, arrived: Vec::new(), faded: 1.0, rate: 0.0 }
    }

    pub fn absorb(&mut self, shard: usize, summary: &Summary) {
        self.arrived.push((shard, summary.arrivals));
        self.shards[shard].queued = summary.queued.map(f64::from);
    }

    /// Times are in seconds.
    pub fn tick(&mut self, elapsed: f64, latency: f64) {
        let to_count = ARRIVALS_PER_SHARD * self.shards.len() as f64 / self.rate;
        let memory = to_count.clamp(SHORTEST_MEMORY, LONGEST_MEMORY).max(4.0 * latency);
        let kept = decay(elapsed, memory);
        (self.faded, self.rate) = (self.faded * kept, self.rate * kept);
        if self.faded < FAINTEST {
            let faded = std::mem::replace(&mut self.faded, 1.0);
            self.shards.iter_mut().flat_map(|shard| &mut shard.rates).for_each(|it| *it *= faded);
        }
        for (shard, arrived) in self.arrived.drain(..) {
            for (rate, count) in self.shards[shard].rates.iter_mut().zip(arrived) {
                let more = f64::from(count) / memory;
                *rate += more / self.faded;
                self.rate += more;
            }
        }
    }

    pub fn pressure(&self) -> Pressure {
        let rates = self.shards.iter().map(|shard| shard.rates.iter().sum::<f64>() * self.faded);
        let squares: f64 = rates.map(|rate| rate * rate).sum();
        Pressure {
            rates: std::array::from_fn(|level| {
                self.shards.iter().map(|shard| shard.rates[level] * self.faded).sum()
            }),
            queued: self.shards.iter().flat_map(|shard| shard.queued).sum(),
            critical_queued: self.shards.iter().map(|shard| shard.queued[0]).sum(),
            busy_shards: (self.rate.powi(2) / squares).max(1.0),
        }
    }

    /// Hands out the limit one criticality at a time, in proportion to each shard's demand, so a
    /// shard with all the traffic gets all of it.
    pub fn divide(&self, limit: f64, latency: f64, shedding: bool, shares: &mut [f64]) {
        shares.fill(0.0);
        let mut left = limit;
        for level in 0..4 {
            // A queue that is about to be shed is no demand.
            let backlog = if shedding && level > 0 { 0.0 } else { BACKLOG_WEIGHT };
            let wants = |shard: &ShardDemand| {
                shard.rates[level] * self.faded * latency + shard.queued[level] * backlog
            };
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

/// The demand of all shards together. Rates are per second.
#[derive(Clone, Copy, Debug)]
pub struct Pressure {
    /// By criticality.
    pub rates: [f64; 4],
    /// Requests that wait for the limit.
    pub queued: f64,
    pub critical_queued: f64,
    /// As many evenly loaded shards would spread the traffic as thinly.
    pub busy_shards: f64,
}

impl Pressure {
    pub fn rate(&self) -> f64 {
        self.rates.iter().sum()
    }

    pub fn critical_rate(&self) -> f64 {
        self.rates[0]
    }

    /// How many levels of criticality, from the top, fit wholly within `throughput`.
    pub fn levels_within(&self, throughput: f64) -> usize {
        (1..=4).take_while(|&levels| self.rates[..levels].iter().sum::<f64>() < throughput).count()
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct ShardDemand {
    rates: [f64; 4],
    queued: [f64; 4],
}

/// Rates are averaged over the time that this many take to arrive, within bounds.
const ARRIVALS_PER_SHARD: f64 = 40.0;
const SHORTEST_MEMORY: f64 = 0.25;
const LONGEST_MEMORY: f64 = 1.0;
/// Past this the fading is applied, long before the rates could overflow.
const FAINTEST: f64 = 1e-30;
const BACKLOG_WEIGHT: f64 = 0.25;

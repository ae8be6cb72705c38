//! When a slow request gets a second copy.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::time::Duration;

use super::decay;
use super::samples::{Samples, quantile};
use crate::config::Hedge;
use crate::time::Time;

/// What a shard saw of a route in one tick.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// Of successful requests. One that a hedge rescued counts at the time it had taken by then.
    pub latencies: Samples,
    pub failed: u32,
}

/// A route's hedge delay, or that it must not hedge now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Order(pub Option<Duration>);

/// Follows a route's p95, and stops hedging when slowness is the rule: copies would only add load.
#[derive(Debug)]
pub struct Timing {
    latencies: VecDeque<f64>,
    delay: Option<Duration>,
    /// Counts that fade over about a second.
    requests: f64,
    late: f64,
    failed: f64,
    refreshed: Time,
    order: Order,
    shards: usize,
    due: BTreeSet<usize>,
}

impl Timing {
    pub fn new(shards: usize) -> Self {
        Self {
            latencies: VecDeque::new(),
            delay: None,
            requests: 0.0,
            late: 0.0,
            failed: 0.0,
            refreshed: Time::ZERO,
            order: Order(None),
            shards,
            due: BTreeSet::new(),
        }
    }

    pub fn absorb(&mut self, summary: &Summary) {
        let delay = self.delay.unwrap_or(Duration::MAX).as_secs_f64();
        let (seen, kept) = (summary.latencies.seen(), summary.latencies.seconds().count());
        let late = summary.latencies.seconds().filter(|&latency| latency > delay).count();
        self.requests += f64::from(seen + summary.failed);
        self.late += f64::from(seen) * late as f64 / kept.max(1) as f64;
        self.failed += f64::from(summary.failed);

        self.latencies.extend(summary.latencies.seconds());
        self.latencies.drain(..self.latencies.len().saturating_sub(MOST_SAMPLES));
    }

    /// `calm` says that neither the limiter nor the breaker sees trouble.
    pub fn tick(&mut self, settings: &Hedge, calm: bool, now: Time) {
        if now >= self.refreshed + REFRESH || self.delay.is_none() {
            let kept = decay((now - mem::replace(&mut self.refreshed, now)).as_secs_f64(), 1.0);
            [self.requests, self.late, self.failed] =
                [self.requests, self.late, self.failed].map(|count| count * kept);
            self.delay = settings.delay.map(|delay| delay.get()).or_else(|| self.measure());
        }
        let rare = |count: f64, share: f64| count <= share * self.requests + NOISE;
        let healthy = calm && rare(self.late, MOST_LATE) && rare(self.failed, MOST_FAILED);
        let order = Order(self.delay.filter(|_| healthy));
        if mem::replace(&mut self.order, order) != order {
            self.due = (0..self.shards).collect();
        }
    }

    pub fn recipients(&self) -> impl Iterator<Item = usize> {
        self.due.iter().copied()
    }

    pub fn order(&mut self, shard: usize) -> Option<Order> {
        self.due.remove(&shard).then_some(self.order)
    }

    pub fn delay(&self) -> Option<Duration> {
        self.order.0
    }

    /// Where nearly all responses take the same time, p95 is inside the crowd, and hedging there
    /// would spend the budget on requests that are about to finish. So it stays clear of the median.
    fn measure(&self) -> Option<Duration> {
        if self.latencies.len() < LEAST_SAMPLES {
            return None;
        }
        let mut latencies = Vec::from(self.latencies.clone());
        let delay = quantile(&mut latencies, 0.95).max(1.15 * quantile(&mut latencies, 0.5));
        Some(Duration::from_secs_f64(delay).max(SHORTEST_DELAY))
    }
}

/// Whether enough of a cluster is up to take copies.
pub fn can_spare(usable: usize, members: usize) -> bool {
    usable >= 2 && 4 * usable >= 3 * members
}

const REFRESH: Duration = Duration::from_millis(200);
const SHORTEST_DELAY: Duration = Duration::from_millis(2);
const LEAST_SAMPLES: usize = 40;
const MOST_SAMPLES: usize = 1000;
const MOST_LATE: f64 = 0.2;
const MOST_FAILED: f64 = 0.1;
/// So few requests say nothing about a rate.
const NOISE: f64 = 3.0;

//! One measurement: enough responses, over enough time, to act on.

use super::Summary;
use crate::policy::samples::quantile;
use crate::time::Time;

#[derive(Debug, Default)]
pub struct Round {
    pub number: u32,
    started: Time,
    /// Under a limit, only the requests sent during the round are measured.
    limited: bool,
    no_load: Option<f64>,
    latencies: Vec<f64>,
    gross_latencies: Vec<f64>,
    sent: f64,
    measured: f64,
    ended: f64,
    /// Of any response, with less weight on earlier rounds.
    slowest: f64,
    flow: Flow,
}

impl Round {
    /// Starts the next round. Without a limit they share a number, so no shard need be told.
    pub fn restart(&mut self, limited: bool, no_load: Option<f64>, now: Time) {
        let [latencies, gross_latencies] =
            [&mut self.latencies, &mut self.gross_latencies].map(|samples| {
                samples.clear();
                std::mem::take(samples)
            });
        let slowest = if self.limited { self.slowest / 2.0 } else { 0.0 };
        let number = self.number.wrapping_add(u32::from(limited));
        *self = Self {
            number,
            started: now,
            limited,
            no_load,
            latencies,
            gross_latencies,
            slowest,
            ..Self::default()
        };
    }

    pub fn absorb(&mut self, summary: &Summary) {
        self.flow.add(Flow {
            arrived: f64::from(summary.arrivals.iter().sum::<u32>()),
            finished: f64::from(summary.finished),
            lost: f64::from(summary.lost),
            shed: f64::from(summary.shed),
            total_latency: summary.total_latency.as_secs_f64(),
            seconds: 0.0,
        });
        self.slowest = self.slowest.max(summary.slowest.as_secs_f64());
        if self.limited && summary.round != self.number {
            return;
        }
        self.sent += f64::from(summary.sent);
        self.ended += f64::from(summary.ended);
        self.measured += f64::from(summary.latencies.seen());
        if self.latencies.len() < MOST_SAMPLES {
            self.latencies.extend(summary.latencies.seconds());
            self.gross_latencies.extend(summary.gross_latencies.seconds());
        }
    }

    pub fn flow(&self, now: Time) -> Flow {
        Flow { seconds: (now - self.started).as_secs_f64(), ..self.flow }
    }

    pub fn sent(&self) -> f64 {
        self.sent
    }

    /// The result, once there is enough to go on.
    pub fn read(&mut self, shortest: f64, now: Time) -> Option<Reading> {
        let seconds = self.flow(now).seconds;
        let enough = (ENOUGH * (USUAL / seconds).min(1.0)).max(FEWEST);
        if seconds < SHORTEST.max(shortest) || self.measured < enough {
            return None;
        }
        // Fast responses come back first, so most must be in, and those still out are taken to be
        // slower than the quartile. Long polls would stay out for good.
        let unanswered = if self.limited { (self.sent - self.ended).max(0.0) } else { 0.0 };
        let is_overdue = seconds > OVERDUE * self.slowest.max(SHORTEST);
        if unanswered > self.measured * MOST_UNANSWERED && !is_overdue {
            return None;
        }
        let share = if is_overdue { 0.25 } else { 0.25 * (1.0 + unanswered / self.measured) };
        // A shard's lag may explain a rise, but is no proof that the backends have got faster.
        // Until their speed is known, the fastest response stands for it.
        let known = self.no_load.unwrap_or_else(|| quantile(&mut self.gross_latencies, 0.0));
        let least = quantile(&mut self.gross_latencies, share).min(known);
        let total: f64 = self.latencies.iter().sum();
        let (net, flow) = (quantile(&mut self.latencies, share), self.flow(now));
        let is_busy = flow.arrival_rate().max(flow.throughput()) > BUSY;
        Some(Reading {
            low: net.max(least),
            doubt: if is_busy { (least - net).max(0.0) } else { 0.0 },
            mean: (total / self.latencies.len() as f64).max(least),
            samples: self.latencies.len() as f64,
            flow,
        })
    }
}

/// Times are in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// The lower quartile. A queue delays the fast requests too, while a change of mix does not.
    pub low: f64,
    /// How much of `low` may be the lag of shards that are full of work.
    pub doubt: f64,
    pub mean: f64,
    pub samples: f64,
    pub flow: Flow,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Flow {
    pub arrived: f64,
    pub finished: f64,
    pub lost: f64,
    pub shed: f64,
    pub total_latency: f64,
    pub seconds: f64,
}

impl Flow {
    pub fn add(&mut self, other: Self) {
        self.arrived += other.arrived;
        self.finished += other.finished;
        self.lost += other.lost;
        self.shed += other.shed;
        self.total_latency += other.total_latency;
        self.seconds += other.seconds;
    }

    pub fn throughput(&self) -> f64 {
        self.finished / self.seconds
    }

    pub fn arrival_rate(&self) -> f64 {
        self.arrived / self.seconds
    }

    pub fn shed_share(&self) -> f64 {
        (self.shed / self.arrived.max(1.0)).min(1.0)
    }
}

const SHORTEST: f64 = 0.075;
const ENOUGH: f64 = 32.0;
/// A round that lasts longer than this makes do with fewer responses, down to the fewest.
const USUAL: f64 = 0.1;
const FEWEST: f64 = 10.0;
/// Per response.
const MOST_UNANSWERED: f64 = 0.75;
/// A multiple of the slowest response.
const OVERDUE: f64 = 4.0;
/// Requests per second. With fewer, a shard's lag is not of its own making.
const BUSY: f64 = 2000.0;
const MOST_SAMPLES: usize = 2048;

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::policy::limit::baseline::Baseline;

    fn read(no_load: Option<f64>, rate: u32, net_millis: u64, gross_millis: u64) -> Reading {
        let mut round = Round::default();
        let mut summary = Summary { finished: rate, ..Summary::default() };
        for _ in 0..32 {
            summary.latencies.record(Duration::from_millis(net_millis));
            summary.gross_latencies.record(Duration::from_millis(gross_millis));
        }
        round.restart(false, no_load, Time::ZERO);
        round.absorb(&summary);
        round.read(0.0, Time::ZERO + Duration::from_secs(1)).unwrap()
    }

    #[test]
    fn lag_explains_a_rise_but_never_shows_a_fall() {
        let low = |no_load, net, gross| read(no_load, 100, net, gross).low;
        assert_eq!(low(Some(0.04), 50, 300), 0.05);
        assert_eq!(low(Some(0.04), 0, 300), 0.04);
        assert_eq!(low(Some(0.04), 0, 30), 0.03);
        assert_eq!(low(None, 0, 30), 0.03);
    }

    #[test]
    fn only_a_busy_shard_s_lag_can_hide_a_near_free_backend() {
        let is_near_free = |rate| Baseline::new(&read(None, rate, 1, 30)).is_near_free();
        assert!(is_near_free(20_000) && !is_near_free(100));
    }
}

//! The token bucket. The store's script keeps the same two numbers.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::RateLimit;
use crate::time::Time;

/// A bucket, stored as what it lacks, which stays meaningful when the rate changes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Bucket {
    spent: f64,
    at: Time,
    rate: Rate,
}

impl Bucket {
    pub fn full(rate: Rate) -> Self {
        Self { spent: 0.0, at: Time::ZERO, rate }
    }

    /// Adds what has accrued, and goes on at `rate`. Shards' clocks differ a little, so `now` may
    /// be in the past.
    pub fn refill(&mut self, rate: Rate, now: Time) {
        let spent = self.spent_at(now).min(f64::from(rate.burst));
        *self = Self { spent, at: self.at.max(now), rate };
    }

    /// Takes as many of `wanted` as there are.
    pub fn take(&mut self, wanted: u32) -> u32 {
        let taken = wanted.min(self.tokens());
        self.spent += f64::from(taken);
        taken
    }

    pub fn tokens(&self) -> u32 {
        (f64::from(self.rate.burst) - self.spent) as u32
    }

    /// How long until it holds this many.
    pub fn wait_for(&self, tokens: u32) -> Duration {
        self.rate.time_for(self.spent + f64::from(tokens) - f64::from(self.rate.burst))
    }

    /// From 0 when full to 1 when empty.
    pub fn emptiness(&self, now: Time) -> f64 {
        self.spent_at(now) / f64::from(self.rate.burst)
    }

    pub fn last_used(&self) -> Time {
        self.at
    }

    fn spent_at(&self, now: Time) -> f64 {
        (self.spent - self.rate.tokens_in(now - self.at)).max(0.0)
    }
}

/// One token per interval, at most `burst` saved up.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    pub seconds_per_token: f64,
    pub burst: u32,
}

impl Rate {
    pub(super) fn of(limit: &RateLimit) -> Self {
        Self {
            seconds_per_token: limit.per.get().as_secs_f64() / f64::from(limit.requests.get()),
            burst: limit.burst.unwrap_or(limit.requests).get(),
        }
    }

    pub(super) fn tokens_in(self, time: Duration) -> f64 {
        time.as_secs_f64() / self.seconds_per_token
    }

    pub(super) fn time_for(self, tokens: f64) -> Duration {
        Duration::from_nanos((tokens * self.seconds_per_token * 1e9).ceil() as u64)
    }
}

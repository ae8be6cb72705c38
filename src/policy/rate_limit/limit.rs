//! One route's limit, and its verdict on a request.

use std::sync::Arc;
use std::time::Duration;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::table::Entry;
use super::{Link, Rate, Table};
use crate::config::{DeploymentName, RateLimit};
use crate::http::{Fields, Name};
use crate::time::Time;

#[derive(Debug)]
pub struct Limit {
    pub(super) route: String,
    pub(super) rate: Rate,
    /// Sets this route's keys apart in the table.
    salt: u64,
    /// How many tokens a shard takes at once.
    batch: u32,
    table: Arc<Table>,
    /// With how long a request may wait for it.
    store: Option<(Arc<Link>, Duration)>,
    policy_field: String,
    /// The `RateLimit` field as far as its first number.
    quota_field: String,
    advertises: bool,
}

impl Limit {
    pub(super) fn new(
        route: &str,
        settings: &RateLimit,
        deployment: &DeploymentName,
        table: Arc<Table>,
        store: Option<(Arc<Link>, Duration)>,
    ) -> Self {
        let rate = Rate::of(settings);
        let batch = (rate.tokens_in(BATCH_TIME) as u32).min(rate.burst / 16).max(1);
        let (name, per) = (deployment.as_str(), settings.per.get());
        // The field's window is in whole seconds.
        let window = whole_seconds(per);
        let quota = f64::from(settings.requests.get()) * window as f64 / per.as_secs_f64();
        Self {
            route: route.into(),
            rate,
            salt: xxh3_64(route.as_bytes()),
            batch: if settings.key.is_empty() { batch } else { 1 },
            table,
            store,
            policy_field: format!("\"{name}\";q={};w={window}", quota.round().min(LARGEST_INTEGER)),
            quota_field: format!("\"{name}\";r="),
            advertises: settings.advertise,
        }
    }

    /// Judges a request. `memo` is this shard's, for this limit.
    #[inline]
    pub fn check(
        self: &Arc<Self>,
        key: u64,
        memo: &mut Memo,
        now: Time,
    ) -> Result<Verdict, Waiter> {
        if memo.key != key || (memo.tokens == 0 && now >= memo.recheck_at) {
            *memo = self.draw(key, self.batch, Turn::First, now).ok_or_else(|| {
                let patience = self.store.as_ref().map(|(_, patience)| *patience);
                Waiter {
                    limit: Arc::clone(self),
                    key,
                    now,
                    deadline: now.after(patience),
                    pause: FIRST_PAUSE,
                }
            })?;
        }
        Ok(memo.spend(self.rate, now))
    }

    /// Adds the `RateLimit` fields to the response, and `Retry-After` to a refusal.
    pub fn describe(&self, verdict: Verdict, fields: &mut Fields) {
        let mut digits = itoa::Buffer::new();
        let Verdict { is_admitted, quota, .. } = verdict;
        if !is_admitted {
            fields.set(Name::RetryAfter, digits.format(quota.seconds).as_bytes());
        } else if !self.advertises {
            return;
        }
        fields.add_with(Name::Other, b"RateLimit-Policy", |out| {
            out.extend_from_slice(self.policy_field.as_bytes());
        });
        fields.add_with(Name::Other, b"RateLimit", |out| {
            out.extend_from_slice(self.quota_field.as_bytes());
            out.extend_from_slice(digits.format(quota.remaining).as_bytes());
            out.extend_from_slice(b";t=");
            out.extend_from_slice(digits.format(quota.seconds).as_bytes());
        });
    }

    pub(super) fn with<T>(&self, key: u64, now: Time, action: impl FnOnce(&mut Entry) -> T) -> T {
        self.table.with(xxh3_64_with_seed(&key.to_le_bytes(), self.salt), self.rate, now, action)
    }

    /// Visits the table. `None` means that the request has to wait for the store.
    fn draw(self: &Arc<Self>, key: u64, wanted: u32, turn: Turn, now: Time) -> Option<Memo> {
        let link = self.store.as_ref().map(|(link, _)| link).filter(|link| link.is_up());
        self.with(key, now, |entry| {
            let Some(link) = link else { return Some(self.draw_locally(entry, key, wanted, now)) };
            let lease = &mut entry.lease;
            let tokens = lease.take(wanted, self.rate, now);
            if turn == Turn::First {
                lease.count(tokens.max(1));
            }
            let is_stuck = lease.begin_ask(tokens, now) && !link.push(self, key);
            if is_stuck {
                lease.settle(0, None, self.rate, now);
            }
            let recheck_at = if tokens > 0 { Some(now) } else { lease.refusal(self.rate, now) };
            let Some(recheck_at) = recheck_at else {
                if is_stuck || turn == Turn::Last {
                    return Some(self.draw_locally(entry, key, wanted, now));
                }
                lease.waiting += u32::from(turn == Turn::First);
                return None;
            };
            // The local bucket keeps step, so that losing the store grants no second burst.
            entry.bucket.take(tokens);
            Some(Memo { key, tokens, elsewhere: lease.remaining(), recheck_at, is_fallback: false })
        })
    }

    fn draw_locally(&self, entry: &mut Entry, key: u64, wanted: u32, now: Time) -> Memo {
        let tokens = entry.bucket.take(wanted);
        let wait = if tokens == 0 { entry.bucket.wait_for(wanted) } else { Duration::ZERO };
        let is_fallback = self.store.is_some();
        Memo { key, tokens, elsewhere: entry.bucket.tokens(), recheck_at: now + wait, is_fallback }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub is_admitted: bool,
    /// The limit has a store, but this process had to judge alone.
    pub is_fallback: bool,
    pub quota: Quota,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    pub remaining: u32,
    /// Until there is more, rounded up.
    pub seconds: u32,
}

/// What a shard knows of the key that it last saw on a route.
#[derive(Clone, Copy, Debug, Default)]
pub struct Memo {
    key: u64,
    tokens: u32,
    /// The tokens that were left in the table.
    elsewhere: u32,
    /// With no token, the key is refused until then.
    recheck_at: Time,
    is_fallback: bool,
}

impl Memo {
    #[inline]
    fn spend(&mut self, rate: Rate, now: Time) -> Verdict {
        let is_admitted = self.tokens > 0;
        self.tokens -= u32::from(is_admitted);
        let (remaining, wait) = match is_admitted {
            true => (self.tokens.saturating_add(self.elsewhere), rate.time_for(1.0)),
            false => (0, self.recheck_at - now),
        };
        let quota = Quota { remaining, seconds: whole_seconds(wait) };
        Verdict { is_admitted, is_fallback: self.is_fallback, quota }
    }
}

/// A request whose key has no token here, while the store is asked. It looks again at growing
/// intervals, so that no other thread has to wake its shard.
#[derive(Debug)]
pub struct Waiter {
    limit: Arc<Limit>,
    key: u64,
    now: Time,
    deadline: Time,
    pause: Duration,
}

impl Waiter {
    /// When to call [`Waiter::resume`].
    pub fn until(&self) -> Time {
        (self.now + self.pause).min(self.deadline)
    }

    /// Gives a verdict by the store's timeout at the latest. Drop the waiter once it has.
    pub fn resume(&mut self, now: Time) -> Option<Verdict> {
        (self.now, self.pause) = (now, (self.pause * 2).min(LONGEST_PAUSE));
        let turn = if now >= self.deadline { Turn::Last } else { Turn::Again };
        Some(self.limit.draw(self.key, 1, turn, now)?.spend(self.limit.rate, now))
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.limit.with(self.key, self.now, |entry| {
            entry.lease.waiting = entry.lease.waiting.saturating_sub(1);
        });
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    First,
    Again,
    Last,
}

fn whole_seconds(time: Duration) -> u32 {
    let seconds = time.as_secs() + u64::from(time.subsec_nanos() > 0);
    u32::try_from(seconds).unwrap_or(u32::MAX).max(1)
}

/// A shard holds at most this much of the refill, so limits under 2,000 a second are exact.
const BATCH_TIME: Duration = Duration::from_millis(1);
const FIRST_PAUSE: Duration = Duration::from_micros(250);
const LONGEST_PAUSE: Duration = Duration::from_millis(8);
/// In a Structured Field.
const LARGEST_INTEGER: f64 = 999_999_999_999_999.0;

//! One key's tokens from the store, and when to ask for more.
//!
//! A quiet key asks for one token per waiting request, so it is exact across the fleet. A busy key
//! asks ahead for what it will soon use. A key over its limit asks at intervals, and is refused in
//! between without waiting.

use std::time::Duration;

use super::Rate;
use crate::time::Time;

#[derive(Debug, Default)]
pub(super) struct Lease {
    tokens: u32,
    /// Requests that are waiting for the store.
    pub waiting: u32,
    /// Tokens sought since the last ask.
    demand: u32,
    /// How many of the tokens last asked for were for requests yet to come.
    ahead: u32,
    /// What the store last said it had left.
    in_store: u32,
    /// Whether the store last gave less than was asked.
    is_short: bool,
    asked_at: Time,
    /// An ask is under way until then; one that is lost is not waited for forever.
    asking_until: Time,
    /// The store has nothing worth asking for before then.
    next_ask: Time,
}

impl Lease {
    /// Takes as many of `wanted` as there are.
    pub fn take(&mut self, wanted: u32, rate: Rate, now: Time) -> u32 {
        // By now the store has made these tokens anew.
        if now - self.asked_at > rate.time_for(f64::from(rate.burst)).max(LONGEST_ASK) {
            self.tokens = 0;
        }
        let taken = wanted.min(self.tokens);
        self.tokens -= taken;
        taken
    }

    /// Notes tokens that were sought, whether or not they were had.
    pub fn count(&mut self, sought: u32) {
        self.demand = self.demand.saturating_add(sought);
    }

    /// Whether to ask the store now, having just taken `taken`. If so, the ask counts as begun.
    pub fn begin_ask(&mut self, taken: u32, now: Time) -> bool {
        let is_low = taken == 0 || (self.tokens < self.ahead / 2 && self.waiting == 0);
        let is_due = is_low && now >= self.next_ask.max(self.asking_until);
        if is_due {
            self.asking_until = now + LONGEST_ASK;
        }
        is_due
    }

    /// With no token here: until when to refuse, or `None` to wait for the store.
    pub fn refusal(&self, rate: Rate, now: Time) -> Option<Time> {
        if now < self.next_ask {
            return Some(self.next_ask);
        }
        let pause = pause(rate);
        let is_overrun =
            self.is_short && rate.tokens_in(pause) > 1.0 && now < self.next_ask + pause;
        is_overrun.then_some(now)
    }

    /// How many tokens to ask for, as the ask leaves.
    pub fn size_ask(&mut self, rate: Rate, now: Time) -> u32 {
        let demand = f64::from(std::mem::take(&mut self.demand));
        let elapsed = now - std::mem::replace(&mut self.asked_at, now);
        let expected = demand * HORIZON.div_duration_f64(elapsed).min(2.0);
        // What is leased and never used is lost to the fleet, so it must be little to lose.
        let refill = rate.tokens_in(HORIZON).min(f64::from(rate.burst / 4));
        self.ahead = expected.min(refill.max(f64::from(self.in_store / 128))) as u32;
        self.waiting.saturating_sub(self.tokens).saturating_add(self.ahead)
    }

    /// Ends the ask; with no grant, it failed.
    pub fn settle(&mut self, asked: u32, grant: Option<Grant>, rate: Rate, now: Time) {
        self.asking_until = Time::ZERO;
        let Some(grant) = grant else { return };
        self.tokens = self.tokens.saturating_add(grant.tokens);
        self.in_store = grant.remaining;
        self.is_short = grant.tokens < asked;
        let wait = if self.is_short { grant.wait.max(pause(rate)) } else { grant.wait };
        // Not `now`, which a shard's clock may not have reached yet.
        self.next_ask = if wait.is_zero() { Time::ZERO } else { now + wait };
    }

    /// What the whole fleet has left, as far as is known here.
    pub fn remaining(&self) -> u32 {
        self.in_store.saturating_add(self.tokens)
    }

    /// On the scale of a bucket's emptiness. The store remembers what was spent, so only an ask
    /// under way is worth much.
    pub fn worth(&self, now: Time) -> f64 {
        if now < self.asking_until || (self.waiting > 0 && now < self.asked_at + LONGEST_ASK) {
            2.0
        } else if now < self.next_ask.max(self.asked_at + HORIZON) && self.asked_at != Time::ZERO {
            f64::EPSILON
        } else {
            0.0
        }
    }
}

/// The store's answer to an ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub tokens: u32,
    /// What is left in the store.
    pub remaining: u32,
    /// How long until the store has another token.
    pub wait: Duration,
}

/// The time between asks while over the limit: short enough that the bucket never overflows.
fn pause(rate: Rate) -> Duration {
    rate.time_for(f64::from(rate.burst) / 2.0).min(LONGEST_PAUSE)
}

/// How far ahead a busy key leases.
const HORIZON: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(40);
const LONGEST_ASK: Duration = Duration::from_secs(2);

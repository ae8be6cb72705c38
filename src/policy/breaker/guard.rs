use std::mem;
use std::time::Duration;

use super::{Client, Order, Tally};
use crate::policy::ORDER_LIFETIME;
use crate::time::Time;

/// A shard's half of a breaker.
#[derive(Debug, Default)]
pub struct Guard {
    order: Order,
    expires: Time,
    /// Until when one request is waiting for a permit.
    asking_until: Time,
    tally: Tally,
}

impl Guard {
    /// `asking` says that this request got [`Pass::Ask`] before.
    #[inline]
    pub fn check(&mut self, client: Client, asking: bool, now: Time) -> Pass {
        if !self.refuses(client, now) {
            return Pass::Go;
        }
        if mem::take(&mut self.order.permit) {
            self.asking_until = Time::ZERO;
            return Pass::Go;
        }
        // Permits go to where a request is waiting: one dealt in advance could lie on an idle
        // shard while all the traffic is refused on the others.
        if !asking && self.order.offers_permits && now >= self.asking_until {
            self.asking_until = now + LONGEST_ASK;
            self.tally.wants_permit = true;
        } else if !asking || now >= self.asking_until {
            self.tally.refused += 1;
            return Pass::Refuse;
        }
        Pass::Ask { again: now + POLL }
    }

    #[inline]
    pub fn refuses(&self, client: Client, now: Time) -> bool {
        self.order.refused_clients.0 & client.alone().0 != 0 && now < self.expires
    }

    /// To be noted when a request is let through, and handed back with its outcome.
    #[inline]
    pub fn epoch(&self) -> u16 {
        self.order.epoch
    }

    #[inline]
    pub fn record(&mut self, epoch: u16, client: Client, failed: bool) {
        if epoch != self.order.epoch {
            return;
        }
        if failed {
            self.tally.failures += 1;
            self.tally.failed_clients.add(client.alone());
        } else {
            self.tally.successes += 1;
        }
    }

    /// Turns a success that was recorded into a failure.
    pub fn retract(&mut self, epoch: u16, client: Client) {
        self.tally.successes -= i32::from(epoch == self.order.epoch);
        self.record(epoch, client, true);
    }

    pub fn report(&mut self) -> Option<Tally> {
        let tally = mem::take(&mut self.tally);
        (tally != Tally::default()).then_some(Tally { epoch: self.order.epoch, ..tally })
    }

    pub fn apply(&mut self, order: Order, now: Time) {
        let same_epoch = order.epoch == self.order.epoch;
        if !same_epoch {
            self.tally = Tally::default();
        }
        self.order = Order { permit: order.permit || (same_epoch && self.order.permit), ..order };
        self.expires = now + ORDER_LIFETIME;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    Go,
    /// It may become a probe.
    Ask {
        again: Time,
    },
    Refuse,
}

const LONGEST_ASK: Duration = Duration::from_millis(100);
const POLL: Duration = Duration::from_millis(5);

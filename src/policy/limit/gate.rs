//! A shard's half of the limit.

use std::mem;
use std::time::Duration;

use rand::{Rng, RngExt};

use super::slots::{Cohort, Slots};
use super::{Order, Share, Summary};
use crate::http::Criticality;
use crate::policy::ORDER_LIFETIME;
use crate::policy::queue::{Ticket, WaitQueue};
use crate::time::Time;

/// Admits requests up to this shard's share, and queues the rest by criticality.
#[derive(Debug, Default)]
pub struct Gate {
    share: Option<Share>,
    expires: Time,
    slots: Slots,
    /// Slots given to waiting requests that have not run yet.
    promised: u32,
    /// Use above the share, in slots held for one latency. It makes a share of 0.3 work.
    debt: f64,
    /// The most slots that this gate has let be held. What it found in flight is not its debt.
    answerable: u32,
    stamp: Time,
    queue: WaitQueue,
    summary: Summary,
    reported_queue: bool,
}

impl Gate {
    #[inline]
    pub fn arrive(&mut self, criticality: Criticality, now: Time) -> Admission {
        self.summary.arrivals[criticality as usize] += 1;
        let Some(share) = self.share else { return Admission::Enter };
        self.accrue(now);
        let borrows = criticality == Criticality::Critical
            && share.shedding.is_some_and(|shedding| shedding.spares_critical)
            && self.used() < share.slots + BORROWED + share.slots.sqrt()
            && self.debt < MOST_DEBT + share.slots;
        if borrows || (self.queue.is_empty() && self.has_room()) {
            return Admission::Enter;
        }
        Admission::Queue
    }

    pub fn enqueue(&mut self, criticality: Criticality, token: u32) -> Ticket {
        self.queue.push(criticality, token)
    }

    /// Counts a request that was refused for lack of room.
    pub fn note_shed(&mut self) {
        self.summary.shed += 1;
    }

    /// Whether it has yet to be given a slot.
    pub fn is_waiting(&self, ticket: Ticket) -> bool {
        self.queue.contains(ticket)
    }

    /// Ends a wait, served or not. A slot that was promised is free for the caller to take.
    pub fn leave(&mut self, ticket: Ticket, now: Time) {
        self.accrue(now);
        if !self.queue.remove(ticket) {
            self.promised -= 1;
        }
    }

    /// When a request that has waited since `since` is shed. It is woken if this changes.
    pub fn gives_up_at(&self, criticality: Criticality, since: Time) -> Time {
        since.after(self.share.and_then(|share| share.shedding).map(|shedding| {
            let spared = criticality == Criticality::Critical && shedding.spares_critical;
            if spared { CRITICAL_WAIT } else { shedding.wait }
        }))
    }

    /// Takes a slot whether or not there is room: retries, which the budget bounds, do not queue.
    #[inline]
    pub fn dispatch(&mut self, now: Time) -> Slot {
        self.accrue(now);
        let cohort = self.slots.take();
        self.answerable = self.slots.held();
        self.summary.sent += 1;
        Slot { cohort, round: self.summary.round }
    }

    /// `latency` is left out for a quick failure, which says nothing about queueing.
    #[inline]
    pub fn finish(&mut self, slot: Slot, latency: Option<Duration>, now: Time) {
        self.abandon(slot, now);
        self.summary.finished += 1;
        let Some(latency) = latency else { return };
        if slot.round == self.summary.round {
            self.summary.latencies.record(latency);
        }
        if latency > self.summary.slowest && latency < LONG_POLL {
            self.summary.slowest = latency;
        }
    }

    #[inline]
    pub fn abandon(&mut self, slot: Slot, now: Time) {
        self.accrue(now);
        self.slots.free(slot.cohort);
    }

    /// Gives the room there is to those who wait.
    #[inline]
    pub fn serve(&mut self, now: Time, mut wake: impl FnMut(u32)) {
        if self.queue.is_empty() {
            return;
        }
        self.accrue(now);
        // Of those that cannot all be served, the newest has waited least and is likeliest to be
        // still wanted.
        let shedding = self.share.and_then(|share| share.shedding);
        let newest_first = |level| {
            shedding.is_some_and(|it| level != Criticality::Critical || !it.spares_critical)
        };
        while self.has_room()
            && let Some(token) = self.queue.pop(newest_first)
        {
            self.promised += 1;
            wake(token);
        }
    }

    /// Where among the backends to look first. Shards with a slot or two each cannot see how busy
    /// a backend is, so each keeps to its own arc of them, and the arcs cover them evenly.
    #[inline]
    pub fn first_draw(&self, rng: &mut impl Rng) -> Option<f64> {
        let (start, width) = self.share?.arc;
        Some((start + width * rng.random::<f64>()).fract())
    }

    #[inline]
    pub fn is_limiting(&self) -> bool {
        self.share.is_some()
    }

    pub fn is_active(&self) -> bool {
        self.slots.held() > 0 || !self.queue.is_empty() || self.reported_queue
    }

    pub fn report(&mut self, now: Time, wake: impl FnMut(u32)) -> Option<Summary> {
        self.accrue(now);
        self.slots.close_cohort(now);
        self.slots.park(now - self.share.map_or(PARK_UNLIMITED, |share| share.park_after));
        self.serve(now, wake);

        let next = Summary { round: self.summary.round, ..Summary::default() };
        let summary = mem::replace(&mut self.summary, next);
        let had_queue = mem::replace(&mut self.reported_queue, !self.queue.is_empty());
        let eventful = summary.arrivals != [0; 4] || summary.finished + summary.shed > 0;
        (eventful || had_queue || self.reported_queue)
            .then(|| Summary { queued: self.queue.len_by_criticality(), ..summary })
    }

    pub fn apply(&mut self, order: Order, now: Time, mut wake: impl FnMut(u32)) {
        self.accrue(now);
        let share = match order {
            Order::Lift => None,
            Order::Limit(share) => Some(share),
        };
        let waits = |share: Option<Share>| Some(share?.shedding?.spares_critical);
        if waits(share) != waits(self.share) {
            self.queue.tokens().for_each(&mut wake);
        }
        if self.share.is_none() {
            (self.debt, self.answerable, self.stamp) = (0.0, 0, now);
        }
        if let Some(Share { round, .. }) = share.filter(|it| it.round != self.summary.round) {
            self.summary.round = round;
            self.summary.sent = 0;
            self.summary.latencies = Default::default();
        }
        (self.share, self.expires) = (share, now + ORDER_LIFETIME);
        self.serve(now, wake);
    }

    fn has_room(&self) -> bool {
        self.share.is_none_or(|share| self.used() + self.debt <= share.slots)
    }

    fn used(&self) -> f64 {
        f64::from(self.slots.held() + self.promised)
    }

    #[inline]
    fn accrue(&mut self, now: Time) {
        let Some(share) = &self.share else { return };
        let excess = f64::from(self.slots.held().min(self.answerable)) - share.slots;
        let latencies = (now - mem::replace(&mut self.stamp, now)).as_secs_f64() / share.latency;
        self.debt = (self.debt + excess * latencies).clamp(0.0, 2.0 * MOST_DEBT + share.slots);
        if now >= self.expires {
            self.share = None;
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Enter,
    Queue,
}

/// An attempt's place under the limit, from when it is sent until its response head.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    cohort: Cohort,
    round: u32,
}

/// Slots that a critical request may take beyond the share; the less important repay them.
const BORROWED: f64 = 2.0;
const MOST_DEBT: f64 = 6.0;
const CRITICAL_WAIT: Duration = Duration::from_secs(10);
/// A response this slow is taken to have waited for an event, not for a worker.
const LONG_POLL: Duration = Duration::from_secs(10);
const PARK_UNLIMITED: Duration = Duration::from_secs(60);

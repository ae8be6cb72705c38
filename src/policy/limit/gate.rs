//! A shard's half of the limit.

use std::mem;
use std::time::Duration;

use rand::{Rng, RngExt};

use super::slots::{Cohort, Slots};
use super::{Order, Share, Summary};
use crate::http::Criticality;
use crate::policy::ORDER_LIFETIME;
use crate::policy::lag::Latency;
use crate::policy::queue::{Ticket, WaitQueue};
use crate::time::Time;

/// Admits requests up to this shard's share, and queues the rest by criticality.
#[derive(Debug, Default)]
pub struct Gate {
    share: Option<Share>,
    expires: Time,
    slots: Slots,
    /// Of attempts whose bodies are still coming. One keeps its slot only as long as a usual
    /// request does, so that clients that stall cannot use up the limit.
    uploads: Slots,
    /// Slots given to waiting requests that have not run yet.
    promised: u32,
    /// Use above the share, in slots held for one latency. It makes a share of 0.3 work.
    debt: f64,
    /// The most slots that this gate has let be held. What it found in flight is not its debt.
    answerable: u32,
    stamp: Time,
    queue: WaitQueue,
    /// Clients are giving up, and the oldest in the queue would be the next to.
    hurried_until: Time,
    summary: Summary,
    reported_queue: bool,
}

impl Gate {
    #[inline]
    pub fn arrive(&mut self, criticality: Criticality, now: Time) -> Admission {
        self.summary.arrivals[criticality as usize] += 1;
        let Some(share) = self.share else { return Admission::Enter };
        self.accrue(now);
        let treatment = share.treatments[criticality as usize];
        if treatment.longest_wait == Some(Duration::ZERO) {
            return Admission::Refuse;
        }
        let credit = if criticality == Criticality::Critical { 1.0 } else { 0.6 };
        let borrows = treatment.borrows
            && self.used() < share.slots + credit * (BORROWED + share.slots.sqrt())
            && self.debt < share.slots + credit * MOST_DEBT;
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

    pub fn has_critical_waiting(&self) -> bool {
        self.queue.len_by_criticality()[Criticality::Critical as usize] > 0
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

    /// When a request that has waited since `since` is shed. It is woken if this comes much sooner.
    pub fn gives_up_at(&self, criticality: Criticality, since: Time) -> Time {
        since
            .after(self.share.and_then(|share| share.treatments[criticality as usize].longest_wait))
    }

    /// Takes a slot whether or not there is room: retries, which the budget bounds, do not queue.
    #[inline]
    pub fn dispatch(&mut self, is_uploading: bool, now: Time) -> Slot {
        self.accrue(now);
        let cohort = self.slots_of(is_uploading).take();
        self.answerable = self.held();
        self.summary.sent += u32::from(!is_uploading);
        Slot { cohort, round: self.summary.round, is_uploading }
    }

    /// The backend has all of the request, which counts again if it had given its slot back.
    #[inline]
    pub fn uploaded(&mut self, slot: &mut Slot, now: Time) {
        if slot.is_uploading {
            self.accrue(now);
            self.uploads.free(slot.cohort);
            *slot = self.dispatch(false, now);
        }
    }

    #[inline]
    pub fn finish(&mut self, slot: Slot, ending: Ending, now: Time) {
        self.accrue(now);
        self.slots_of(slot.is_uploading).free(slot.cohort);
        let summary = &mut self.summary;
        match ending {
            Ending::Served(_) | Ending::Failed => summary.finished += 1,
            Ending::TimedOut(_) | Ending::Abandoned => {
                summary.lost += 1;
                self.hurried_until = now + HURRY;
            }
            Ending::Unsent => {}
        }
        summary.ended += u32::from(slot.round == summary.round && !slot.is_uploading);
        let (Ending::Served(latency) | Ending::TimedOut(latency)) = ending else { return };
        if slot.round == summary.round {
            summary.latencies.record(latency.net);
            summary.gross_latencies.record(latency.gross);
        }
        if latency.net < LONG_POLL {
            summary.slowest = summary.slowest.max(latency.net);
            summary.total_latency += latency.net;
        }
    }

    /// Gives the room there is to those who wait.
    #[inline]
    pub fn serve(&mut self, now: Time, mut wake: impl FnMut(u32)) {
        if self.queue.is_empty() {
            return;
        }
        self.accrue(now);
        let (share, is_hurried) = (self.share, now < self.hurried_until);
        let newest_first = |level: Criticality| {
            share.is_some_and(|it| is_hurried || it.treatments[level as usize].newest_first)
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

    pub fn is_active(&self) -> bool {
        self.held() > 0 || !self.queue.is_empty() || self.reported_queue
    }

    pub fn report(&mut self, now: Time, wake: impl FnMut(u32)) -> Option<Summary> {
        self.accrue(now);
        let ages = |share: Share| [share.park_after, Duration::from_secs_f64(share.latency)];
        let ages = self.share.map_or([PARK_UNLIMITED; 2], ages);
        for (slots, age) in [&mut self.slots, &mut self.uploads].into_iter().zip(ages) {
            slots.close_cohort(now);
            slots.park(now - age);
        }
        self.serve(now, wake);

        let next = Summary { round: self.summary.round, ..Summary::default() };
        let summary = mem::replace(&mut self.summary, next);
        let had_queue = mem::replace(&mut self.reported_queue, !self.queue.is_empty());
        let eventful =
            summary.arrivals != [0; 4] || summary.finished + summary.lost + summary.shed > 0;
        (eventful || had_queue || self.reported_queue)
            .then(|| Summary { queued: self.queue.len_by_criticality(), ..summary })
    }

    pub fn apply(&mut self, order: Order, now: Time, mut wake: impl FnMut(u32)) {
        self.accrue(now);
        let share = match order {
            Order::Lift => None,
            Order::Limit(share) => Some(share),
        };
        let wait = |share: Option<Share>, level: Criticality| {
            share.and_then(|it| it.treatments[level as usize].longest_wait)
        };
        let is_cut_short = |level| {
            wait(share, level)
                .is_some_and(|new| wait(self.share, level).is_none_or(|old| new < old / 2))
        };
        if Criticality::ALL.into_iter().any(is_cut_short) {
            self.queue.tokens().for_each(&mut wake);
        }
        if let (None, Some(Share { slots, arc, .. })) = (self.share, share) {
            // Shards with less than a slot each must take turns from the start.
            self.debt = (1.0 - slots).max(0.0) * (arc.0 * TURNS).fract();
            (self.answerable, self.stamp) = (0, now);
        }
        if let Some(Share { round, .. }) = share.filter(|it| it.round != self.summary.round) {
            self.summary.round = round;
            (self.summary.sent, self.summary.ended) = (0, 0);
            (self.summary.latencies, self.summary.gross_latencies) = Default::default();
        }
        (self.share, self.expires) = (share, now + ORDER_LIFETIME);
        self.serve(now, wake);
    }

    fn has_room(&self) -> bool {
        self.share.is_none_or(|share| self.used() + self.debt <= share.slots)
    }

    fn used(&self) -> f64 {
        f64::from(self.held() + self.promised)
    }

    #[inline]
    fn held(&self) -> u32 {
        self.slots.held() + self.uploads.held()
    }

    #[inline]
    fn slots_of(&mut self, is_uploading: bool) -> &mut Slots {
        if is_uploading { &mut self.uploads } else { &mut self.slots }
    }

    #[inline]
    fn accrue(&mut self, now: Time) {
        let Some(share) = &self.share else { return };
        let excess = f64::from(self.held().min(self.answerable)) - share.slots;
        let latencies = (now - mem::replace(&mut self.stamp, now)).as_secs_f64() / share.latency;
        // Old debt fades, or a shard with a small share would be locked out for seconds.
        let faded = (self.debt - 1.0).max(0.0) * (latencies / DEBT_FADES).min(1.0);
        let most = (1.0 + DEBT_FADES * share.slots).min(MOST_DEBT + BORROWED) + share.slots;
        self.debt = (self.debt - faded + excess * latencies).clamp(0.0, most);
        if now >= self.expires {
            self.share = None;
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Enter,
    Queue,
    Refuse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Served(Latency),
    /// How fast a failure comes says nothing about queueing.
    Failed,
    TimedOut(Latency),
    Abandoned,
    /// It never reached a backend.
    Unsent,
}

/// An attempt's place under the limit, from when it is sent until its response head.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    cohort: Cohort,
    round: u32,
    is_uploading: bool,
}

/// Slots that a request may borrow beyond the share.
const BORROWED: f64 = 2.0;
const MOST_DEBT: f64 = 12.0;
/// In latencies.
const DEBT_FADES: f64 = 9.0;
/// Spreads neighbouring arcs over all turns.
const TURNS: f64 = 19.0;
/// A response this slow is taken to have waited for an event, not for a worker.
const LONG_POLL: Duration = Duration::from_secs(10);
const HURRY: Duration = Duration::from_millis(500);
const PARK_UNLIMITED: Duration = Duration::from_secs(60);

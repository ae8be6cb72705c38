//! What one shard knows about each backend.

use std::mem::take;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use super::permits::Holding;
use super::silence::Silence;
use super::{Lease, Outcome};
use crate::balance::Backend;
use crate::balance::backend::index;
use crate::balance::message::{Entry, Load, Row};
use crate::health::{AVOIDED, Pace, Tally};
use crate::id::BackendId;
use crate::time::Time;

#[derive(Debug)]
pub(super) struct Slot {
    pub id: BackendId,
    pub backend: Arc<Backend>,
    pub weight: f32,
    pub others: Load,

    pub cuts: u32,
    pub holding: Holding,
    /// Round robin gives a turn to a backend in slow start each time this reaches one.
    pub credit: f32,
    warm_at: Time,
    penalty: f32,
    requests: u32,
    lasting: u32,
    young: Young,
    silence: Silence,
    failures_in_a_row: u32,
    failing_until: Time,
    tally: Tally,
    reported: Load,
    touched: bool,
}

impl Slot {
    pub fn new(entry: &Entry) -> Self {
        Self {
            id: entry.id,
            backend: Arc::clone(&entry.backend),
            weight: 1.0,
            others: Load::default(),

            cuts: entry.cuts,
            holding: Holding::default(),
            credit: 0.0,
            warm_at: Time::ZERO,
            penalty: 1.0,
            requests: 0,
            lasting: 0,
            young: Young::default(),
            silence: Silence::default(),
            failures_in_a_row: 0,
            failing_until: Time::ZERO,
            tally: Tally::default(),
            reported: Load::default(),
            touched: false,
        }
    }

    pub fn learn(&mut self, entry: &Entry) {
        self.weight = entry.weight as f32;
        self.warm_at = entry.warm_at;
        self.penalty = entry.penalty;
        self.others = entry.load.replacing(self.reported, Load::default());
        self.cuts = entry.cuts;
    }

    #[inline]
    pub fn in_flight(&self) -> u32 {
        self.requests + self.lasting
    }

    /// Open tunnels say little about how soon a short request will be answered, so they count
    /// only `with_lasting`.
    #[inline]
    pub fn load(&self, with_lasting: bool, informed: bool) -> f32 {
        let others = if informed { self.others } else { Load::default() };
        let lasting = if with_lasting { self.lasting + others.lasting } else { 0 };
        (self.requests + others.shared + lasting) as f32
    }

    /// The worse of what the view says and what this shard has just seen for itself.
    #[inline]
    pub fn penalty(&self, pace: Pace, informed: bool, now: Time) -> f32 {
        let told = if informed { self.penalty } else { 1.0 };
        let doubted = now < self.failing_until || self.silence.is_alarming(pace, now);
        if doubted { told.max(AVOIDED) } else { told }
    }

    /// The part of its weight that slow start allows.
    #[inline]
    pub fn warmth(&self, slow_start: Duration, now: Time) -> f32 {
        if now >= self.warm_at {
            return 1.0;
        }
        crate::health::warmth(self.warm_at, slow_start, now)
    }

    #[inline]
    pub fn begin(&mut self, lasting: bool, pace: Pace, now: Time) {
        if pace.is_known() {
            self.silence.sent(now);
        }
        if lasting {
            self.lasting += 1;
        } else {
            self.requests += 1;
            self.young.add(now);
        }
    }

    #[inline]
    pub fn record(&mut self, lease: &Lease, outcome: Outcome, pace: Pace, now: Time) {
        let latency = now - lease.sent;
        let prompt = latency <= pace.late_after;
        match outcome {
            Outcome::Success if lease.settled => {}
            Outcome::Success => {
                self.failures_in_a_row = 0;
                self.failing_until = Time::ZERO;
                self.tally.success(latency, prompt.then_some(lease.sent));
            }
            Outcome::ServerError => self.tally.server_error(),
            Outcome::Failure => {
                self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
                if self.failures_in_a_row >= FAILURES_TO_DOUBT {
                    self.failing_until = now + DOUBT;
                }
                self.tally.failure();
            }
            Outcome::Ignored => {}
        }
        if lease.settled || !prompt {
            return;
        }
        match outcome {
            Outcome::Success => self.silence.answered(lease.picked),
            _ => self.silence.withdrawn(lease.picked),
        }
    }

    pub fn failed_to_connect(&mut self, cause: &'static str) {
        self.tally.connect_fault = Some(cause);
    }

    #[inline]
    pub fn end(&mut self, lease: &Lease, now: Time) {
        if lease.lasting {
            self.lasting = self.lasting.saturating_sub(1);
        } else {
            self.requests = self.requests.saturating_sub(1);
            self.young.remove(lease.picked, now);
        }
    }

    fn row(&mut self, pace: Pace, share_young: bool, now: Time) -> Option<Row> {
        if let Some((count, sent)) = self.silence.take_overdue(pace, now) {
            self.tally.overdue(count, sent);
        }
        let young = self.young.count(now);
        let shared = self.requests.saturating_sub(if share_young { 0 } else { young });
        let load = Load { all: self.in_flight(), shared, lasting: self.lasting };
        let load_before = std::mem::replace(&mut self.reported, load);
        let (tally, returned) = (take(&mut self.tally), take(&mut self.holding.returned));
        // Time alone will bring news of these.
        self.touched = young > 0 || self.silence.is_pending(pace);
        let has_news = load != load_before || returned > 0 || !tally.is_empty();
        has_news.then_some(Row { id: self.id, tally, load_before, load, returned })
    }
}

/// Slots by the index in their id, with a list of those that may have something to report.
#[derive(Debug, Default)]
pub(super) struct Slots {
    slots: Vec<Option<Slot>>,
    touched: Vec<BackendId>,
}

impl Slots {
    pub fn insert(&mut self, slot: Slot) {
        let at = index(slot.id);
        self.slots.resize_with(self.slots.len().max(at + 1), || None);
        self.slots[at] = Some(slot);
        // So that a request never makes the list grow.
        self.touched.reserve(self.slots.len().saturating_sub(self.touched.len()));
    }

    pub fn remove(&mut self, id: BackendId) -> Option<Slot> {
        self.slots.get_mut(index(id))?.take_if(|slot| slot.id == id)
    }

    #[inline]
    pub fn get(&self, id: BackendId) -> Option<&Slot> {
        self.slots.get(index(id))?.as_ref().filter(|slot| slot.id == id)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Slot> {
        self.slots.iter_mut().flatten()
    }

    #[inline]
    pub fn touch(&mut self, at: usize) -> &mut Slot {
        if !std::mem::replace(&mut self[at].touched, true) {
            self.touched.push(self[at].id);
        }
        &mut self[at]
    }

    #[inline]
    pub fn touch_id(&mut self, id: BackendId) -> Option<&mut Slot> {
        self.get(id)?;
        Some(self.touch(index(id)))
    }

    pub fn any_touched(&self) -> bool {
        !self.touched.is_empty()
    }

    pub fn rows(&mut self, pace: Pace, share_young: bool, now: Time) -> Vec<Row> {
        let mut rows = Vec::new();
        self.touched.retain(|&id| {
            let slot = self.slots[index(id)].as_mut().filter(|slot| slot.id == id);
            slot.is_some_and(|slot| {
                rows.extend(slot.row(pace, share_young, now));
                slot.touched
            })
        });
        rows
    }
}

impl Index<usize> for Slots {
    type Output = Slot;

    #[inline]
    fn index(&self, at: usize) -> &Slot {
        self.slots[at].as_ref().expect("a roster arrives together with its backends")
    }
}

impl IndexMut<usize> for Slots {
    #[inline]
    fn index_mut(&mut self, at: usize) -> &mut Slot {
        self.slots[at].as_mut().expect("a roster arrives together with its backends")
    }
}

/// Requests in flight that began in this period of about a quarter second, or in the last.
#[derive(Debug, Default)]
struct Young {
    period: u64,
    counts: [u32; 2],
}

impl Young {
    #[inline]
    fn add(&mut self, now: Time) {
        self.roll(now);
        self.counts[0] += 1;
    }

    #[inline]
    fn remove(&mut self, began: Time, now: Time) {
        self.roll(now);
        let age = self.period.saturating_sub(period(began));
        if let Some(count) = self.counts.get_mut(age as usize) {
            *count = count.saturating_sub(1);
        }
    }

    fn count(&mut self, now: Time) -> u32 {
        self.roll(now);
        self.counts[0] + self.counts[1]
    }

    #[inline]
    fn roll(&mut self, now: Time) {
        let passed = period(now).saturating_sub(self.period);
        if passed > 0 {
            self.counts = [0, if passed == 1 { self.counts[0] } else { 0 }];
            self.period += passed;
        }
    }
}

#[inline]
fn period(time: Time) -> u64 {
    time.as_nanos() >> 28
}

const FAILURES_TO_DOUBT: u32 = 2;
/// Long enough for the merged view to take over, and short enough to cost little if wrong.
pub(super) const DOUBT: Duration = Duration::from_millis(250);

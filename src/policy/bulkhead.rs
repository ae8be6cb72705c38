//! The cap on a cluster's pending requests, so that one that hangs cannot starve the others.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use super::{ORDER_LIFETIME, RENEWAL};
use crate::time::Time;

/// What the process may use in all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resources {
    pub descriptors: u64,
    pub memory_bytes: u64,
}

/// How many requests may await a cluster's response, over all shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caps {
    /// Whatever the cluster does.
    pub pending: u32,
    /// While it answers as many in a second as are pending: those it will soon give back.
    pub while_answering: u32,
}

impl Caps {
    pub fn fixed(pending: u32) -> Self {
        Self { pending, while_answering: pending }
    }

    /// A lone cluster may use everything. Of several, each may tie up a part.
    pub fn derive(resources: Resources, clusters: usize) -> Self {
        let by_descriptors = resources.descriptors / DESCRIPTORS_PER_REQUEST;
        let all = by_descriptors.min(resources.memory_bytes / BYTES_PER_REQUEST);
        let all = u32::try_from(all).unwrap_or(u32::MAX).max(MOST_PARTS);
        let parts = if clusters <= 1 { 1 } else { MOST_PARTS.min(clusters as u32 + 1) };
        Self { pending: all / parts, while_answering: all }
    }
}

/// One shard's count and its part of the cap.
#[derive(Debug)]
pub struct Bulkhead {
    even_share: Caps,
    allowance: Option<(u32, Time)>,
    pending: u32,
    refused: u32,
    /// Responses in the second that ends at `second_ends`, and in the one before.
    answered: [u32; 2],
    second_ends: Time,
}

impl Bulkhead {
    pub fn new(caps: Caps, shards: usize) -> Self {
        let mut bulkhead = Self {
            even_share: caps,
            allowance: None,
            pending: 0,
            refused: 0,
            answered: [0; 2],
            second_ends: Time::ZERO,
        };
        bulkhead.reconfigure(caps, shards);
        bulkhead
    }

    pub fn reconfigure(&mut self, caps: Caps, shards: usize) {
        let share = |cap: u32| cap.div_ceil(shards as u32);
        self.even_share =
            Caps { pending: share(caps.pending), while_answering: share(caps.while_answering) };
    }

    #[inline]
    pub fn try_enter(&mut self, now: Time) -> bool {
        if self.pending >= self.allowed(now) && !self.is_answering(now) {
            self.refused += 1;
            return false;
        }
        self.pending += 1;
        true
    }

    #[inline]
    pub fn leave(&mut self, answered: bool) {
        self.pending -= 1;
        self.answered[0] += u32::from(answered);
    }

    /// Whether what room is left should be kept for critical requests.
    pub fn is_nearly_full(&self, now: Time) -> bool {
        self.pending > self.allowed(now) - self.allowed(now) / 4
    }

    pub fn report(&mut self, now: Time) -> Usage {
        if now >= self.second_ends {
            self.answered = [0, self.answered[0]];
            self.second_ends = now + SECOND;
        }
        Usage { pending: self.pending, refused: mem::take(&mut self.refused) }
    }

    pub fn apply(&mut self, allowance: Allowance, now: Time) {
        self.allowance = allowance.0.map(|allowed| (allowed, now + ORDER_LIFETIME));
    }

    #[inline]
    fn allowed(&self, now: Time) -> u32 {
        match self.allowance {
            Some((allowed, expires)) if now < expires => allowed,
            _ => self.even_share.pending,
        }
    }

    fn is_answering(&self, now: Time) -> bool {
        let Caps { pending, while_answering } = self.even_share;
        let answered = self.answered[0].max(self.answered[1]);
        while_answering > pending
            && now < self.second_ends + SECOND
            && self.pending < answered.min(while_answering)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub pending: u32,
    refused: u32,
}

/// A shard's part of the cap. Without a number, it is an even share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allowance(Option<u32>);

/// Moves the unused part of the cap to the shards that need it, once any comes near its share.
#[derive(Debug)]
pub struct Divider {
    shards: Vec<Part>,
    renewed: Time,
    /// Some shard has a number for its allowance.
    is_active: bool,
    /// The most that any shard has reported since the last tick.
    fullest: Usage,
    due: BTreeSet<usize>,
}

impl Divider {
    pub fn new(shards: usize) -> Self {
        Self {
            shards: vec![Part::default(); shards],
            renewed: Time::ZERO,
            is_active: false,
            fullest: Usage::default(),
            due: BTreeSet::new(),
        }
    }

    pub fn absorb(&mut self, shard: usize, usage: Usage) {
        let part = &mut self.shards[shard];
        part.pending = usage.pending;
        part.refused += usage.refused;
        self.fullest.pending = self.fullest.pending.max(part.pending);
        self.fullest.refused = self.fullest.refused.max(part.refused);
    }

    /// Says whether any request was refused since the last tick.
    pub fn tick(&mut self, caps: Caps, now: Time) -> bool {
        let even_share = caps.pending / self.shards.len() as u32;
        let fullest = mem::take(&mut self.fullest);
        let refused = fullest.refused > 0;
        if !self.is_active && !refused && fullest.pending <= even_share / 2 {
            return false;
        }
        let tight = self.shards.len() > 1
            && (refused || self.shards.iter().any(|part| part.pending > even_share / 2));
        self.is_active = tight;
        let renew = tight && now >= self.renewed + RENEWAL;
        if renew {
            self.renewed = now;
        }

        let weight = |part: &Part| u64::from(part.pending) + u64::from(part.refused) + 1;
        let mut free = u64::from(caps.pending.saturating_sub(self.pending()));
        let mut weights: u64 = self.shards.iter().map(weight).sum();
        // While there is room, an idle shard must not refuse its first request. While every shard
        // is within its even share, each may fill it: its count may have been taken at a low point.
        let is_even =
            self.shards.iter().all(|part| part.pending <= even_share && part.refused == 0);
        let least = u32::from(free > 0).max(if is_even { even_share } else { 0 });
        for (shard, part) in self.shards.iter_mut().enumerate() {
            let extra = (free * weight(part) + weights / 2) / weights;
            (free, weights) = (free - extra, weights - weight(part));
            let allowance = Allowance(tight.then(|| (part.pending + extra as u32).max(least)));
            self.due.extend((renew || allowance != part.allowance).then_some(shard));
            (part.allowance, part.refused) = (allowance, 0);
        }
        refused
    }

    pub fn recipients(&self) -> impl Iterator<Item = usize> {
        self.due.iter().copied()
    }

    pub fn allowance(&mut self, shard: usize) -> Option<Allowance> {
        self.due.remove(&shard).then(|| self.shards[shard].allowance)
    }

    pub fn is_active(&self) -> bool {
        self.is_active
    }

    pub fn pending(&self) -> u32 {
        self.shards.iter().map(|part| part.pending).sum()
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Part {
    pending: u32,
    refused: u32,
    allowance: Allowance,
}

/// The client's connection and the backend's.
const DESCRIPTORS_PER_REQUEST: u64 = 2;
/// Its head, its state and the kernel's two sockets, with as much again to spare.
const BYTES_PER_REQUEST: u64 = 64 << 10;
const MOST_PARTS: u32 = 4;
const SECOND: Duration = Duration::from_secs(1);

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(bulkhead: &mut Bulkhead, now: Time) -> usize {
        std::iter::from_fn(|| bulkhead.try_enter(now).then_some(())).count()
    }

    #[test]
    fn the_default_follows_the_scarcer_resource() {
        let resources = Resources { descriptors: 24_000, memory_bytes: 8 << 30 };
        let pending = |clusters| Caps::derive(resources, clusters).pending;
        assert_eq!([1, 2, 3, 500].map(pending), [12_000, 4000, 3000, 3000]);
        let small = Resources { memory_bytes: 64 << 20, ..resources };
        assert_eq!(Caps::derive(small, 1).pending, 1024);
    }

    #[test]
    fn only_a_cluster_that_answers_may_pass_its_part() {
        let mut bulkhead = Bulkhead::new(Caps { pending: 10, while_answering: 30 }, 1);
        bulkhead.report(Time::ZERO);
        for expected in [10, 10, 20, 30, 30] {
            assert_eq!(fill(&mut bulkhead, Time::ZERO), expected);
            (0..expected).for_each(|_| bulkhead.leave(true));
        }
        assert_eq!(fill(&mut bulkhead, Time::ZERO + 3 * SECOND), 10);
    }
}

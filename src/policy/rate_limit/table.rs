//! The bounded table of buckets that all shards share.
//!
//! A key belongs to one small set with a lock of its own, so shards meet only when they use the
//! same key at once. A full set forgets its fullest bucket: that client gains the least.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Rate;
use super::bucket::Bucket;
use super::lease::Lease;
use crate::time::Time;

#[derive(Debug)]
pub struct Table {
    sets: Box<[Mutex<Set>]>,
    seed: u64,
    earlier_evictions: u64,
}

impl Table {
    /// The previous table, or its buckets in one of the new size.
    pub(super) fn following(previous: Option<&Arc<Self>>, keys: usize, seed: u64) -> Arc<Self> {
        let sets = keys.div_ceil(SET_SIZE);
        if let Some(same) = previous.filter(|previous| previous.sets.len() == sets) {
            return Arc::clone(same);
        }
        let sets = (0..sets).map(|_| Mutex::default()).collect();
        let evictions = previous.map_or(0, |previous| previous.evictions());
        let table = Self { sets, seed, earlier_evictions: evictions };
        previous.inspect(|previous| table.restore(&previous.save(Time::ZERO)));
        Arc::new(table)
    }

    /// The buckets that will not be full at `time`.
    pub fn save(&self, time: Time) -> Vec<Saved> {
        let mut saved = Vec::new();
        for set in &self.sets {
            let set = lock(set);
            let spent = set.entries.iter().filter(|entry| entry.bucket.emptiness(time) > 0.0);
            saved.extend(spent.map(|entry| Saved(entry.id, entry.bucket)));
        }
        saved
    }

    /// Where a key has a bucket already, the emptier one stays.
    pub fn restore(&self, saved: &[Saved]) {
        for Saved(id, bucket) in saved {
            let time = bucket.last_used();
            let mut set = self.set_of(*id);
            let entry = set.entry(*id, *bucket, time);
            if entry.bucket.emptiness(time) < bucket.emptiness(time) {
                entry.bucket = *bucket;
            }
        }
    }

    /// How many keys it has something to remember about.
    pub fn keys(&self, now: Time) -> usize {
        let live = |set: &Set| set.entries.iter().filter(|entry| entry.worth(now) > 0.0).count();
        self.sets.iter().map(|set| live(&lock(set))).sum()
    }

    /// How many such keys it has forgotten for want of room.
    pub fn evictions(&self) -> u64 {
        self.earlier_evictions + self.sets.iter().map(|set| lock(set).evictions).sum::<u64>()
    }

    /// Runs `action` on a key's entry, refilled to `now`, under its set's lock.
    pub(super) fn with<T>(
        &self,
        id: u64,
        rate: Rate,
        now: Time,
        action: impl FnOnce(&mut Entry) -> T,
    ) -> T {
        let mut set = self.set_of(id);
        let entry = set.entry(id, Bucket::full(rate), now);
        entry.bucket.refill(rate, now);
        action(entry)
    }

    fn set_of(&self, id: u64) -> MutexGuard<'_, Set> {
        let hash = xxh3_64_with_seed(&id.to_le_bytes(), self.seed);
        lock(&self.sets[((u128::from(hash) * self.sets.len() as u128) >> 64) as usize])
    }
}

/// A bucket on its way to another table, perhaps in the next process on this machine.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Saved(u64, Bucket);

#[derive(Debug, Default)]
struct Set {
    entries: Vec<Entry>,
    evictions: u64,
}

impl Set {
    fn entry(&mut self, id: u64, bucket: Bucket, now: Time) -> &mut Entry {
        if let Some(found) = self.entries.iter().position(|entry| entry.id == id) {
            return &mut self.entries[found];
        }
        let new = Entry { id, bucket, lease: Lease::default() };
        let worths = self.entries.iter().map(|entry| entry.worth(now)).enumerate();
        match worths.min_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((least, worth)) if worth == 0.0 || self.entries.len() == SET_SIZE => {
                self.evictions += u64::from(worth > 0.0);
                self.entries[least] = new;
                &mut self.entries[least]
            }
            _ => self.entries.push_mut(new),
        }
    }
}

#[derive(Debug)]
pub(super) struct Entry {
    id: u64,
    pub bucket: Bucket,
    pub lease: Lease,
}

impl Entry {
    /// What forgetting it would lose; 0 if a new entry would be the same.
    fn worth(&self, now: Time) -> f64 {
        self.bucket.emptiness(now) + self.lease.worth(now)
    }
}

/// What these locks guard is valid at every step, so a panic elsewhere spoils nothing.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

const SET_SIZE: usize = 16;

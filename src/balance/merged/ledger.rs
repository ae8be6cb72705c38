//! Sharing out `max_in_flight`: each backend has that many permits, which move between shards
//! and are never copied.
//!
//! The ledger sets each shard a quota. A shard returns what it holds beyond that as it comes
//! free, and only a returned permit is granted again, so the cap holds at every instant.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::{Rng, RngExt};
use rustc_hash::FxHashMap;

use super::member::Members;
use crate::balance::message::{Demand, Report, Transfer};
use crate::balance::roster::Layout;
use crate::id::BackendId;
use crate::time::Time;

#[derive(Debug)]
pub(super) struct Ledger {
    cap: u32,
    books: FxHashMap<BackendId, Book>,
    /// Books in which a quota or a holding has changed.
    unsettled: Vec<BackendId>,
    shards: Vec<Borrower>,
    /// By shard.
    transfers: BTreeMap<usize, FxHashMap<BackendId, Transfer>>,
    /// Where the next backend's permits start, so that a few are not all on the first shards.
    next_shard: usize,
}

impl Ledger {
    pub fn new(shards: usize) -> Self {
        let shards = (0..shards).map(|_| Borrower::default()).collect();
        Self {
            cap: 0,
            books: FxHashMap::default(),
            unsettled: Vec::new(),
            shards,
            transfers: BTreeMap::new(),
            next_shard: 0,
        }
    }

    /// Gives every member a book under this cap.
    pub fn open(&mut self, cap: Option<u32>, members: &Members) {
        let Some(cap) = cap else {
            *self = Self::new(self.shards.len());
            return;
        };
        let is_new_cap = std::mem::replace(&mut self.cap, cap) != cap;
        let shards = self.shards.len();
        for member in members.iter() {
            if !is_new_cap && self.books.contains_key(&member.id) {
                continue;
            }
            let book =
                self.books.entry(member.id).or_insert(Book(vec![Account::default(); shards]));
            for turn in 0..shards {
                let quota = cap / shards as u32 + u32::from(turn < cap as usize % shards);
                book.0[(self.next_shard + turn) % shards].set_quota(quota);
            }
            self.next_shard = (self.next_shard + cap as usize) % shards;
            self.unsettled.push(member.id);
        }
    }

    pub fn close(&mut self, id: BackendId) {
        self.books.remove(&id);
    }

    pub fn absorb(&mut self, shard: usize, report: &Report) {
        if self.books.is_empty() {
            return;
        }
        self.shards[shard].demand = report.demand.clone();
        for row in &report.rows {
            let Some(book) = self.books.get_mut(&row.id) else { continue };
            let account = &mut book.0[shard];
            account.used = row.load.all;
            account.held = account.held.saturating_sub(row.returned);
            if row.returned > 0 {
                self.unsettled.push(row.id);
            }
        }
    }

    /// Moves quota to the shards where requests wait, and grants the permits that are free.
    pub fn plan(&mut self, layout: &Layout, members: &Members, now: Time, rng: &mut impl Rng) {
        if self.books.is_empty() {
            return self.unsettled.clear();
        }
        let is_due = |shard: &Borrower| shard.demand.waiting > 0 && now >= shard.served_at + PAUSE;
        let mut due: Vec<_> =
            (0..self.shards.len()).filter(|&at| is_due(&self.shards[at])).collect();
        if !due.is_empty() {
            let roster = layout.lanes[0].roster.members.iter();
            let mut serving: Vec<_> =
                roster.filter_map(|&at| Some(members.at(at as usize)?.id)).collect();
            let mut holdings = self.holdings(&serving);
            due.sort_by_key(|&shard| self.shards[shard].served_at);
            for shard in due {
                let start = rng.random_range(0..serving.len().max(1));
                serving.rotate_left(start);
                if self.serve(shard, &serving, &mut holdings) {
                    self.shards[shard].served_at = now;
                }
            }
        }
        self.settle();
    }

    pub fn recipients(&self) -> impl Iterator<Item = usize> {
        self.transfers.keys().copied()
    }

    pub fn take_transfers(&mut self, shard: usize) -> Vec<Transfer> {
        self.transfers.remove(&shard).unwrap_or_default().into_values().collect()
    }

    /// Returns whether any quota moved.
    fn serve(&mut self, shard: usize, serving: &[BackendId], holdings: &mut [u32]) -> bool {
        let Demand { waiting, wanted } = self.shards[shard].demand.clone();
        if wanted.is_empty() {
            return self.take_spare(shard, serving, waiting)
                || self.take_share(shard, serving, waiting, holdings);
        }
        let each = waiting.div_ceil(wanted.len() as u32);
        let mut has_moved = false;
        for backend in wanted.chunks(1) {
            has_moved |= self.take_spare(shard, backend, each)
                || self.take_share(shard, backend, each, &mut self.holdings(backend));
        }
        has_moved
    }

    /// Takes permits that other shards are not using: half of them, or as many as are needed.
    fn take_spare(&mut self, shard: usize, backends: &[BackendId], needed: u32) -> bool {
        let mut missing = needed;
        for id in backends {
            let Some(book) = self.books.get_mut(id) else { continue };
            while missing > 0 {
                let can_lend = |&at: &usize| at != shard && !self.shards[at].demand.wants(*id);
                let lenders = (0..self.shards.len()).filter(can_lend);
                let spares = lenders.map(|at| (book.0[at].spare(), at));
                let Some((spare @ 1.., lender)) = spares.max() else { break };
                let amount = spare.div_ceil(2).max(missing.min(spare));
                book.shift(lender, shard, amount);
                self.unsettled.push(*id);
                missing = missing.saturating_sub(amount);
            }
            if missing == 0 {
                break;
            }
        }
        missing < needed
    }

    /// With every permit in use, evens out how many requests wait per permit. Where there are
    /// fewer permits than shards, they go round.
    fn take_share(
        &mut self,
        shard: usize,
        backends: &[BackendId],
        needed: u32,
        holdings: &mut [u32],
    ) -> bool {
        let waiting = |at: usize| u64::from(self.shards[at].demand.waiting);
        let mut taken = 0;
        for id in backends.iter().cycle().take(MOST_MOVES) {
            let Some(book) = self.books.get_mut(id) else { continue };
            let pressure = |at: usize| waiting(at) * 1024 / u64::from(holdings[at].max(1));
            let lenders = (0..self.shards.len()).filter(|&at| at != shard && book.0[at].is_busy());
            let Some(lender) = lenders.min_by_key(|&at| (pressure(at), self.shards[at].served_at))
            else {
                continue;
            };
            let own = u64::from(holdings[shard]) + 1;
            let theirs = u64::from(holdings[lender].saturating_sub(1));
            // The margin keeps permits from going back and forth, idle on each trip.
            let is_fairer = 4 * waiting(shard) * theirs >= 5 * waiting(lender) * own;
            if taken < needed && (holdings[shard] == 0 || is_fairer) {
                book.shift(lender, shard, 1);
                self.unsettled.push(*id);
                (holdings[shard], holdings[lender]) = (own as u32, theirs as u32);
                taken += 1;
            }
        }
        taken > 0
    }

    /// What each shard holds and may keep. A permit that is promised but still in use elsewhere
    /// does not count, since that use may last long.
    fn holdings(&self, backends: &[BackendId]) -> Vec<u32> {
        let mut holdings = vec![0_u32; self.shards.len()];
        for book in backends.iter().filter_map(|id| self.books.get(id)) {
            for (sum, account) in holdings.iter_mut().zip(&book.0) {
                *sum = sum.saturating_add(account.held.min(account.quota));
            }
        }
        holdings
    }

    fn settle(&mut self) {
        for id in self.unsettled.drain(..) {
            let Some(book) = self.books.get_mut(&id) else { continue };
            let mut free = self.cap.saturating_sub(book.0.iter().map(|account| account.held).sum());
            let mut queue: Vec<_> = book.0.iter_mut().zip(0..).collect();
            queue.sort_by_key(|(account, _)| account.place_in_queue);
            for (account, shard) in queue {
                let granted = account.quota.saturating_sub(account.held).min(free);
                free -= granted;
                account.held += granted;
                if std::mem::take(&mut account.is_quota_new) || granted > 0 {
                    let transfers = self.transfers.entry(shard).or_default();
                    let earlier = transfers.get(&id).map_or(0, |earlier| earlier.granted);
                    let (granted, quota) = (earlier + granted, account.quota);
                    transfers.insert(id, Transfer { id, granted, quota });
                }
            }
        }
    }
}

/// One backend's permits, by shard. The quotas add up to the cap.
#[derive(Debug)]
struct Book(Vec<Account>);

impl Book {
    fn shift(&mut self, from: usize, to: usize, amount: u32) {
        let (less, more) = (self.0[from].quota - amount, self.0[to].quota + amount);
        if self.0[to].held >= self.0[to].quota {
            let last = self.0.iter().map(|account| account.place_in_queue).max();
            self.0[to].place_in_queue = last.unwrap_or(0) + 1;
        }
        self.0[from].set_quota(less);
        self.0[to].set_quota(more);
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Account {
    quota: u32,
    held: u32,
    used: u32,
    is_quota_new: bool,
    /// Of the shards that are owed permits, the lowest is served first.
    place_in_queue: u64,
}

impl Account {
    fn set_quota(&mut self, quota: u32) {
        self.is_quota_new |= quota != self.quota;
        self.quota = quota;
    }

    fn spare(&self) -> u32 {
        self.quota.saturating_sub(self.used)
    }

    /// It has received its whole quota and put it to use, so taking some back wastes no grant.
    fn is_busy(&self) -> bool {
        self.quota > 0 && self.used >= self.quota
    }
}

#[derive(Debug, Default)]
struct Borrower {
    demand: Demand,
    served_at: Time,
}

/// Time for a move to show in the shard's reports, before it is given more.
const PAUSE: Duration = Duration::from_millis(60);
const MOST_MOVES: usize = 32;

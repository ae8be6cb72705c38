//! The four algorithms, and affinity in front of them.

use rand::{Rng, RngExt};

use super::Want;
use super::permits::Permits;
use super::slot::{Slot, Slots};
use crate::balance::backend::index;
use crate::balance::ring::Ring;
use crate::balance::roster::{Layout, Roster};
use crate::config::Balance;
use crate::health::Pace;
use crate::id::BackendId;
use crate::time::Time;

/// One pick in the making.
pub(super) struct Picker<'a> {
    pub layout: &'a Layout,
    pub roster: &'a Roster,
    pub ring: Option<&'a Ring>,
    pub slots: &'a mut Slots,
    pub permits: &'a Permits,
    pub cursor: &'a mut usize,
    pub trials: &'a mut Vec<BackendId>,
    pub pace: Pace,
    /// The view has not expired.
    pub informed: bool,
    pub total_load: u32,
    pub want: &'a Want<'a>,
    pub tried: &'a [BackendId],
    pub now: Time,
}

impl Picker<'_> {
    #[inline]
    pub fn choose(mut self, rng: &mut impl Rng) -> Choice {
        if let Some(at) = self.by_affinity() {
            return self.pinned(at);
        }
        if self.roster.members.is_empty() {
            return Choice::Nobody;
        }
        if !self.tried.is_empty() && self.untried(&self.roster.members, 0).is_none() {
            self.tried = &[];
        }
        if let Some(at) = self.by_hash() {
            return self.pinned(at);
        }
        if self.permits.roomy().is_some_and(<[u32]>::is_empty) {
            return Choice::Full(None);
        }
        if let Some(at) = self.trial() {
            return Choice::Free(at);
        }
        let chosen = match self.layout.setup.algorithm {
            Balance::P2c | Balance::Hash => self.draw(rng).map(|at| self.best_of_two(at, rng)),
            Balance::LeastConnections => self.draw(rng).map(|at| self.least_loaded(at, rng)),
            Balance::RoundRobin => self.next_in_turn(rng),
        };
        match chosen {
            Some(at) => Choice::Free(at),
            // This shard has permits, but not for any backend that this request may use.
            None => Choice::Full(self.untried(&self.roster.members, 0)),
        }
    }

    #[inline]
    fn by_affinity(&self) -> Option<usize> {
        let id = *self.layout.tokens.get(&self.want.affinity?)?;
        (self.roster.serves_pinned(index(id)) && !self.tried.contains(&id)).then(|| index(id))
    }

    #[inline]
    fn by_hash(&self) -> Option<usize> {
        let (ring, key) = (self.ring?, self.want.hash?);
        // The ring may be older than the roster.
        let usable = |id| {
            self.roster.serves(index(id))
                && self.slots.get(id).is_some()
                && !self.tried.contains(&id)
        };
        let spilling = self.layout.setup.load_bound.and_then(|bound| {
            let per_weight = bound * (self.total_load + 1) as f32 / self.roster.total_weight;
            let fits = |slot: &Slot| slot.load(true, self.informed) < per_weight * slot.weight;
            ring.find(key, |id| usable(id) && fits(&self.slots[index(id)]))
        });
        spilling.or_else(|| ring.find(key, usable)).map(index)
    }

    /// A retry has been unlucky once already, and is spared.
    #[inline]
    fn trial(&mut self) -> Option<usize> {
        let at = index(self.trials.pop_if(|_| self.want.tried.is_empty())?);
        (self.roster.serves(at) && self.is_open(&self.slots[at])).then_some(at)
    }

    /// A request that belongs to one backend waits for it rather than go elsewhere.
    fn pinned(&self, at: usize) -> Choice {
        if self.permits.has_room(&self.slots[at]) {
            Choice::Pinned(at)
        } else {
            Choice::Full(Some(at))
        }
    }

    /// An open backend, drawn by weight and warmth.
    #[inline]
    fn draw(&self, rng: &mut impl Rng) -> Option<usize> {
        let schedule = &self.roster.schedule;
        let mut turn = match self.want.first_draw {
            Some(position) => ((position * schedule.len() as f64) as usize).min(schedule.len() - 1),
            None => below(schedule.len(), rng),
        };
        for _ in 0..MAX_DRAWS {
            let at = schedule[turn] as usize;
            if self.is_open(&self.slots[at]) && chance(self.warmth(&self.slots[at]), rng) {
                return Some(at);
            }
            turn = below(schedule.len(), rng);
        }
        self.any_open(rng)
    }

    /// Ties go to `first`, which keeps the weights right when nothing is in flight. While the
    /// better of the two is itself doubtful, further backends are looked at.
    #[inline]
    fn best_of_two(&self, first: usize, rng: &mut impl Rng) -> usize {
        let (mut best, mut best_score) = (first, self.score(&self.slots[first]));
        for at in self.rivals(first, MAX_RIVALS, rng) {
            let rival = &self.slots[at];
            if !self.is_open(rival) {
                continue;
            }
            if best_score.penalty >= DOUBTFUL || self.takes_part(rival, &self.slots[first], rng) {
                let score = self.score(rival);
                if score.total < best_score.total {
                    (best, best_score) = (at, score);
                }
            }
            if best_score.penalty < DOUBTFUL {
                break;
            }
        }
        best
    }

    #[inline]
    fn score(&self, slot: &Slot) -> Score {
        let penalty = slot.penalty(self.pace, self.informed, self.now);
        let load = slot.load(self.want.long_lived, self.informed);
        let relative_load = load * self.roster.mean_weight / self.strength(slot);
        Score { penalty, total: (1.0 + relative_load) * penalty }
    }

    /// A light or cold backend is idle more often, and would win more than its share if it
    /// always took part.
    #[inline]
    fn takes_part(&self, rival: &Slot, first: &Slot, rng: &mut impl Rng) -> bool {
        chance(self.strength(rival) / self.strength(first), rng)
    }

    fn least_loaded(&self, first: usize, rng: &mut impl Rng) -> usize {
        let load = |slot: &Slot| slot.load(true, self.informed) / self.strength(slot);
        let (mut best, mut least) = (first, load(&self.slots[first]));
        for at in self.rivals(first, MAX_COMPARED, rng) {
            if least == 0.0 {
                break;
            }
            let rival = &self.slots[at];
            if load(rival) < least && self.is_open(rival) && chance(self.warmth(rival), rng) {
                (best, least) = (at, load(rival));
            }
        }
        best
    }

    fn next_in_turn(&mut self, rng: &mut impl Rng) -> Option<usize> {
        let schedule = &self.roster.schedule;
        // A retry does not take the next request's turn.
        if !self.tried.is_empty() {
            return self.draw(rng);
        }
        for _ in 0..MAX_DRAWS {
            if *self.cursor >= schedule.len() {
                *self.cursor %= schedule.len();
            }
            let at = schedule[*self.cursor] as usize;
            *self.cursor += 1;
            if !self.is_open(&self.slots[at]) {
                continue;
            }
            let credit = self.slots[at].credit + self.warmth(&self.slots[at]);
            self.slots[at].credit = if credit >= 1.0 { credit - 1.0 } else { credit };
            if credit >= 1.0 {
                return Some(at);
            }
        }
        self.any_open(rng)
    }

    /// Up to `limit` members other than `first`, from a random one on.
    #[inline]
    fn rivals<R: Rng>(
        &self,
        first: usize,
        limit: usize,
        rng: &mut R,
    ) -> impl Iterator<Item = usize> + use<'_, R> {
        let members = &self.roster.members;
        let count = members.len() - 1;
        let start = below(count, rng);
        (start..start + count.min(limit)).map(move |place| {
            let at = members[if place < count { place } else { place - count }] as usize;
            if at == first { members[count] as usize } else { at }
        })
    }

    fn any_open(&self, rng: &mut impl Rng) -> Option<usize> {
        let candidates = self.permits.roomy().unwrap_or(&self.roster.members);
        self.untried(candidates, below(candidates.len(), rng))
    }

    fn untried(&self, candidates: &[u32], start: usize) -> Option<usize> {
        let (before, from) = candidates.split_at(start);
        let usable =
            |&at: &usize| self.roster.serves(at) && !self.tried.contains(&self.slots[at].id);
        from.iter().chain(before).map(|&at| at as usize).find(usable)
    }

    #[inline]
    fn is_open(&self, slot: &Slot) -> bool {
        self.permits.has_room(slot) && !self.tried.contains(&slot.id)
    }

    #[inline]
    fn strength(&self, slot: &Slot) -> f32 {
        slot.weight * self.warmth(slot)
    }

    #[inline]
    fn warmth(&self, slot: &Slot) -> f32 {
        slot.warmth(self.layout.setup.slow_start, self.now)
    }
}

/// Backends are given by their slot's index.
pub(super) enum Choice {
    Free(usize),
    /// Chosen by the request's key or cookie.
    Pinned(usize),
    /// There is no room, at this backend or at any.
    Full(Option<usize>),
    Nobody,
}

#[derive(Clone, Copy)]
struct Score {
    total: f32,
    penalty: f32,
}

/// A number under `bound`, or zero. The bias of skipping the usual rejection step is under 2^-14.
#[inline]
fn below(bound: usize, rng: &mut impl Rng) -> usize {
    ((u64::from(rng.next_u32()) * bound as u64) >> 32) as usize
}

#[inline]
fn chance(probability: f32, rng: &mut impl Rng) -> bool {
    probability >= 1.0 || rng.random::<f32>() < probability
}

/// Enough to get past a set that is almost wholly in slow start.
const MAX_DRAWS: usize = 32;
const MAX_RIVALS: usize = 8;
/// Least connections is exact in a set of up to one more than this, and samples a larger one.
const MAX_COMPARED: usize = 15;
const DOUBTFUL: f32 = 1.5;

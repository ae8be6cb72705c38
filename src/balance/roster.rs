//! The backends that may be picked, laid out once on the merge thread so that a pick is O(1).

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Setup;
use super::backend::index;
use super::ring::Ring;
use crate::id::{BackendId, RouteId};

/// Everything immutable that a shard picks from.
#[derive(Debug)]
pub(super) struct Layout {
    pub setup: Setup,
    /// One for each of the setup's lanes.
    pub lanes: Vec<LaneLayout>,
    /// Backends by affinity token.
    pub tokens: FxHashMap<u64, BackendId>,
    /// Backends that their source lists, usable or not.
    pub listed: usize,
}

impl Layout {
    #[inline]
    pub fn lane_of(&self, route: RouteId) -> usize {
        if self.lanes.len() == 1 {
            return 0;
        }
        self.setup.route_lanes.get(&route).copied().unwrap_or(0)
    }
}

#[derive(Debug)]
pub(super) struct LaneLayout {
    pub roster: Arc<Roster>,
    /// The same with no backend ejected, for a shard whose view has expired.
    pub lenient: Arc<Roster>,
    pub ring: Option<Arc<Ring>>,
}

#[derive(Debug, Default)]
pub(super) struct Roster {
    /// The index of each backend in service, once.
    pub members: Vec<u32>,
    /// The same indexes, each as often as its weight asks and evenly spaced. Walking it is
    /// round robin, and a random entry is a draw by weight.
    pub schedule: Vec<u32>,
    pub total_weight: f32,
    pub mean_weight: f32,
    admissions: Vec<Admission>,
}

impl Roster {
    /// `draining` backends take only the requests that an affinity cookie ties to them.
    pub fn new(serving: &[(BackendId, u32)], draining: &[BackendId]) -> Self {
        let mut admissions = Vec::new();
        let open = serving.iter().map(|&(id, _)| (id, Admission::Open));
        for (id, admission) in draining.iter().map(|&id| (id, Admission::Pinned)).chain(open) {
            admissions.resize(admissions.len().max(index(id) + 1), Admission::Closed);
            admissions[index(id)] = admission;
        }
        let total_weight: u64 = serving.iter().map(|&(_, weight)| u64::from(weight)).sum();
        Self {
            members: serving.iter().map(|&(id, _)| index(id) as u32).collect(),
            schedule: schedule(serving, total_weight),
            total_weight: total_weight as f32,
            mean_weight: total_weight as f32 / serving.len().max(1) as f32,
            admissions,
        }
    }

    #[inline]
    pub fn serves(&self, index: usize) -> bool {
        self.admissions.get(index) == Some(&Admission::Open)
    }

    #[inline]
    pub fn serves_pinned(&self, index: usize) -> bool {
        self.admissions.get(index).is_some_and(|&admission| admission != Admission::Closed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Admission {
    Closed,
    Pinned,
    Open,
}

fn schedule(serving: &[(BackendId, u32)], total_weight: u64) -> Vec<u32> {
    let divisor = u64::from(serving.iter().fold(0, |all, &(_, weight)| gcd(all, weight)).max(1));
    let scale = (MAX_TURNS as f64 / total_weight as f64).min(1.0 / divisor as f64);
    let mut turns = Vec::new();
    for (position, &(id, weight)) in serving.iter().enumerate() {
        let count = ((f64::from(weight) * scale).round() as u32).max(1);
        // Each backend has its own phase, so that those of equal weight do not come in a clump.
        let phase = (position as f32 + 0.5) / serving.len() as f32;
        turns.extend((0..count).map(|turn| ((turn as f32 + phase) / count as f32, index(id))));
    }
    turns.sort_by(|a, b| a.0.total_cmp(&b.0));
    turns.into_iter().map(|(_, index)| index as u32).collect()
}

fn gcd(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Weights that add up to more are rounded to fit.
const MAX_TURNS: u64 = 1 << 17;

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule_of(weights: &[u32]) -> Vec<u32> {
        let serving: Vec<_> = (0..).map(BackendId).zip(weights.iter().copied()).collect();
        Roster::new(&serving, &[]).schedule
    }

    #[test]
    fn turns_follow_the_weights_and_are_spread_out() {
        assert_eq!(schedule_of(&[7, 7, 7]), [0, 1, 2]);
        assert_eq!(schedule_of(&[50, 10, 10]), [0, 0, 0, 1, 0, 0, 2]);
    }

    #[test]
    fn huge_weights_are_rounded_and_leave_nobody_out() {
        let turns = schedule_of(&[u32::MAX, u32::MAX - 1, 1]);
        assert!(turns.len() as u64 <= MAX_TURNS + 3 && turns.contains(&2));
    }
}

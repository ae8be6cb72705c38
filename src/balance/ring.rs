//! A consistent hash ring with several probes per key.
//!
//! A key belongs to the point nearest to any of its probes, in either direction. A point with a
//! wide gap beside it then gains little from the gap, which makes the shares about five times
//! as even as on a plain ring. A key's order of preference depends only on the backends' names,
//! so skipping a backend gives the same placement as building the ring without it.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::id::BackendId;

#[derive(Debug)]
pub(super) struct Ring {
    points: Vec<Point>,
    /// For each value of a position's top bits, the first point at or after it.
    starts: Vec<u32>,
    shift: u32,
}

impl Ring {
    pub fn build(mut nodes: Vec<Node>, per_weight: u32) -> Self {
        // Of two points at one position, the same must come first on every instance.
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        let halvings = Self::size(&nodes, per_weight).div_ceil(MAX_POINTS).next_power_of_two();
        let mut ranked = Vec::new();
        for (rank, node) in nodes.iter().enumerate() {
            let count = (u64::from(node.weight) * u64::from(per_weight)).div_ceil(halvings);
            let position = |seed| xxh3_64_with_seed(node.name.as_bytes(), seed) >> 32;
            ranked.extend((0..count).map(|seed| position(seed) << 32 | rank as u64));
        }
        ranked.sort_unstable();
        let points: Vec<_> = ranked
            .into_iter()
            .map(|key| Point { position: (key >> 32) as u32, owner: nodes[key as u32 as usize].id })
            .collect();

        let bits = points.len().max(2).ilog2() + 1;
        let shift = 32 - bits;
        let mut starts = Vec::with_capacity(1 << bits);
        for (at, point) in points.iter().enumerate() {
            starts.resize((point.position >> shift) as usize + 1, at as u32);
        }
        starts.resize(1 << bits, points.len() as u32);
        Self { points, starts, shift }
    }

    /// How many points these nodes ask for.
    pub fn size(nodes: &[Node], per_weight: u32) -> u64 {
        let weight: u64 = nodes.iter().map(|node| u64::from(node.weight)).sum();
        weight.saturating_mul(per_weight.into())
    }

    /// The backend that `key` prefers among the acceptable ones.
    #[inline]
    pub fn find(&self, key: u64, accept: impl Fn(BackendId) -> bool) -> Option<BackendId> {
        let probes = probes(key).map(|probe| (probe, self.first_from(probe)));
        let owner = self.nearest(&probes, 1, |_| true)?;
        if accept(owner) {
            return Some(owner);
        }
        self.nearest(&probes, self.points.len().min(MAX_STEPS), accept)
    }

    /// May be one past the end.
    #[inline]
    fn first_from(&self, position: u32) -> usize {
        let mut at = self.starts[(position >> self.shift) as usize] as usize;
        while self.points.get(at).is_some_and(|point| point.position < position) {
            at += 1;
        }
        at
    }

    #[inline]
    fn nearest(
        &self,
        probes: &[(u32, usize); PROBES],
        steps: usize,
        accept: impl Fn(BackendId) -> bool,
    ) -> Option<BackendId> {
        let count = self.points.len();
        let point = |at: usize| self.points.get(if at < count { at } else { at - count });
        // The way taken is part of the distance, so that ties always break alike.
        let mut best = (u64::MAX, None);
        for step in 0..steps {
            let mut closest_seen = u64::MAX;
            for (way, &(probe, at)) in (0..).step_by(2).zip(probes) {
                let (ahead, behind) = (point(at + step)?, point(at + count - 1 - step)?);
                let forwards = u64::from(ahead.position.wrapping_sub(probe)) << 8 | way;
                let backwards = u64::from(probe.wrapping_sub(behind.position)) << 8 | (way + 1);
                for (distance, owner) in [(forwards, ahead.owner), (backwards, behind.owner)] {
                    closest_seen = closest_seen.min(distance);
                    if distance < best.0 && accept(owner) {
                        best = (distance, Some(owner));
                    }
                }
            }
            if closest_seen >= best.0 {
                break;
            }
        }
        best.1
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Node {
    pub id: BackendId,
    pub name: Arc<str>,
    pub weight: u32,
}

#[derive(Debug)]
struct Point {
    position: u32,
    owner: BackendId,
}

/// SplitMix64, which also spreads keys that differ in a single bit.
#[inline]
fn probes(key: u64) -> [u32; PROBES] {
    std::array::from_fn(|probe| {
        let mut mixed = key.wrapping_add(0x9e37_79b9_7f4a_7c15_u64.wrapping_mul(probe as u64 + 1));
        mixed = (mixed ^ mixed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed >> 32) as u32
    })
}

const PROBES: usize = 8;
/// How far a search walks from each probe before it gives up.
const MAX_STEPS: usize = 1024;
/// Beyond this, every backend's points are halved until they fit.
const MAX_POINTS: u64 = 1 << 22;

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes(set: u32, count: u32) -> Vec<Node> {
        let name = |n| format!("10.0.{set}.{n}:80").into();
        (0..count).map(|n| Node { id: BackendId(n), name: name(n), weight: 1 }).collect()
    }

    fn counts(ring: &Ring, backends: usize, keys: u64) -> Vec<u32> {
        let mut counts = vec![0; backends];
        for key in 0..keys {
            counts[ring.find(key, |_| true).unwrap().0 as usize] += 1;
        }
        counts
    }

    #[test]
    fn the_busiest_of_ten_is_within_eight_percent_of_the_mean() {
        for set in 0..5 {
            let counts = counts(&Ring::build(nodes(set, 10), 160), 10, 20_000);
            assert!(counts.iter().all(|&count| count <= 2160), "set {set}: {counts:?}");
        }
    }

    /// Instances of two versions run side by side in a rolling upgrade.
    #[test]
    fn placement_is_the_same_in_every_version() {
        let ring = Ring::build(nodes(0, 10), 160);
        let owners: Vec<_> = (0..12).map(|key| ring.find(key, |_| true).unwrap().0).collect();
        assert_eq!(owners, [0, 6, 0, 2, 6, 6, 5, 7, 9, 3, 9, 9]);
    }

    #[test]
    fn shares_follow_weights() {
        let mut nodes = nodes(0, 2);
        nodes[1].weight = 3;
        let counts = counts(&Ring::build(nodes, 160), 2, 10_000);
        assert!((2300..2700).contains(&counts[0]), "{counts:?}");
    }

    #[test]
    fn skipping_backends_equals_leaving_them_out_in_any_order() {
        let stays = |id: BackendId| id.0.is_multiple_of(4);
        let full = Ring::build(nodes(0, 12), 160);
        let fewer = nodes(0, 12).into_iter().rev().filter(|node| stays(node.id)).collect();
        let fewer = Ring::build(fewer, 160);
        for key in 0..5000 {
            let (before, after) = (full.find(key, |_| true), fewer.find(key, |_| true));
            assert_eq!(full.find(key, stays), after);
            assert!(before == after || !stays(before.unwrap()));
        }
    }

    #[test]
    fn finds_nothing_where_nothing_is_acceptable() {
        assert_eq!(Ring::build(Vec::new(), 160).find(1, |_| true), None);
        assert_eq!(Ring::build(nodes(0, 1), 1).find(1, |_| false), None);
    }
}

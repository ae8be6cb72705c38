//! Keeping each lane's hash ring up to date. Large rings are built on another thread.

use std::sync::Arc;

use super::Merged;
use super::member::{Member, Members};
use crate::balance::Setup;
use crate::balance::backend::index;
use crate::balance::ring::{Node, Ring};
use crate::balance::roster::Roster;
use crate::config::Balance;

/// A ring that is too large to build on the merge thread.
#[derive(Debug)]
pub struct RingOrder {
    lane: usize,
    plan: Arc<Plan>,
}

impl RingOrder {
    pub fn build(self) -> BuiltRing {
        BuiltRing { ring: self.plan.build(), order: self }
    }
}

#[derive(Debug)]
pub struct BuiltRing {
    order: RingOrder,
    ring: Arc<Ring>,
}

impl Merged {
    /// Ask after each tick. The old ring serves until [`install_ring`](Self::install_ring).
    pub fn take_ring_order(&mut self) -> Option<RingOrder> {
        self.lanes.iter_mut().enumerate().find_map(|(lane, state)| {
            let state = &mut state.ring;
            let plan = state.plan.clone().filter(|_| state.is_stale && !state.is_building)?;
            state.is_building = true;
            Some(RingOrder { lane, plan })
        })
    }

    pub fn install_ring(&mut self, built: BuiltRing) {
        let Some(lane) = self.lanes.get_mut(built.order.lane) else { return };
        let state = &mut lane.ring;
        state.is_building = false;
        if state.is_stale {
            state.is_stale = state.plan != Some(built.order.plan);
            state.ring = Some(built.ring);
        }
        self.invalidate();
    }
}

#[derive(Debug, Default)]
pub(super) struct RingState {
    plan: Option<Arc<Plan>>,
    ring: Option<Arc<Ring>>,
    /// `ring` was not built from `plan`.
    is_stale: bool,
    is_building: bool,
}

impl RingState {
    pub fn update(
        &mut self,
        setup: &Setup,
        members: &Members,
        roster: &Roster,
    ) -> Option<Arc<Ring>> {
        if setup.algorithm != Balance::Hash {
            *self = Self { is_building: self.is_building, ..Self::default() };
            return None;
        }
        // Backends that are out stay on the ring and are skipped, so that a change of health needs
        // no new ring. Only when most are out is skipping them too slow.
        let is_sparse = roster.members.len() * MOST_SKIPPED < members.iter().count();
        let belongs = |m: &&Member| roster.serves(index(m.id)) || m.is_listed && !is_sparse;
        let node =
            |m: &Member| Node { id: m.id, name: Arc::clone(&m.backend.name), weight: m.weight };
        let nodes = members.iter().filter(belongs).map(node).collect();
        let plan = Plan { nodes, per_weight: setup.virtual_nodes };
        if self.plan.as_deref() != Some(&plan) {
            self.is_stale = Ring::size(&plan.nodes, plan.per_weight) > BUILT_IN_PLACE;
            if !self.is_stale {
                self.ring = Some(plan.build());
            }
            self.plan = Some(Arc::new(plan));
        }
        self.ring.clone()
    }

    pub fn is_awaited(&self) -> bool {
        self.is_stale
    }
}

#[derive(Debug, PartialEq)]
struct Plan {
    nodes: Vec<Node>,
    per_weight: u32,
}

impl Plan {
    fn build(&self) -> Arc<Ring> {
        Arc::new(Ring::build(self.nodes.clone(), self.per_weight))
    }
}

const MOST_SKIPPED: usize = 4;
/// Points that take about a millisecond to place.
const BUILT_IN_PLACE: u64 = 20_000;

//! A shard's part of `max_in_flight`: it may send a backend only as much as it holds permits for.

use super::slot::{Slot, Slots};
use crate::balance::backend::index;
use crate::balance::message::{Demand, Transfer};
use crate::balance::roster::Layout;
use crate::id::BackendId;

#[derive(Debug, Default)]
pub(super) struct Permits {
    capped: bool,
    /// The backends in service for which a permit is free, and each one's place in that list.
    roomy: Vec<u32>,
    places: Vec<Option<u32>>,
    wanted: Vec<BackendId>,
    /// Requests wait, or the merge thread has yet to hear that they no longer do.
    short: bool,
}

impl Permits {
    #[inline]
    pub fn has_room(&self, slot: &Slot) -> bool {
        !self.capped || slot.in_flight() < slot.holding.held
    }

    /// The only backends worth looking at, if there is a cap.
    #[inline]
    pub fn roomy(&self) -> Option<&[u32]> {
        self.capped.then_some(&self.roomy)
    }

    #[inline]
    pub fn taken(&mut self, slot: &mut Slot) {
        if self.capped {
            self.wanted.retain(|&id| id != slot.id);
            self.list(slot);
        }
    }

    #[inline]
    pub fn freed(&mut self, slot: &mut Slot) {
        if !self.capped {
            return;
        }
        let kept = slot.holding.quota.max(slot.in_flight());
        let surplus = slot.holding.held.saturating_sub(kept);
        slot.holding.held -= surplus;
        slot.holding.returned += surplus;
        self.list(slot);
    }

    pub fn transfer(&mut self, slot: &mut Slot, transfer: &Transfer) {
        slot.holding.held += transfer.granted;
        slot.holding.quota = transfer.quota;
        self.freed(slot);
    }

    /// A request found no room at this backend, or at any.
    pub fn want(&mut self, backend: Option<BackendId>) {
        self.short = true;
        let is_new = |id: &BackendId| self.wanted.len() < MAX_WANTED && !self.wanted.contains(id);
        self.wanted.extend(backend.filter(is_new));
    }

    pub fn has_demand(&self) -> bool {
        self.short
    }

    pub fn demand(&mut self, waiting: u32) -> Demand {
        self.short = waiting > 0;
        if !self.short {
            self.wanted.clear();
        }
        Demand { waiting, wanted: self.wanted.clone() }
    }

    pub fn lay_out(&mut self, layout: &Layout, slots: &mut Slots) {
        let capped = layout.setup.max_in_flight.is_some();
        if !std::mem::replace(&mut self.capped, capped) && !capped {
            return;
        }
        self.roomy.clear();
        self.places.clear();
        for slot in slots.iter_mut() {
            if !capped {
                slot.holding = Holding::default();
                continue;
            }
            slot.holding.in_service = layout.lanes[0].roster.serves(index(slot.id));
            self.places.resize(index(slot.id) + 1, None);
            self.list(slot);
        }
        self.roomy.reserve(self.places.len() - self.roomy.len());
        self.wanted.retain(|&id| layout.lanes[0].roster.serves_pinned(index(id)));
    }

    fn list(&mut self, slot: &Slot) {
        let (at, is_roomy) = (index(slot.id), slot.holding.in_service && self.has_room(slot));
        match self.places.get(at) {
            Some(None) if is_roomy => {
                self.places[at] = Some(self.roomy.len() as u32);
                self.roomy.push(at as u32);
            }
            Some(&Some(place)) if !is_roomy => {
                self.roomy.swap_remove(place as usize);
                if let Some(&moved) = self.roomy.get(place as usize) {
                    self.places[moved as usize] = Some(place);
                }
                self.places[at] = None;
            }
            _ => {}
        }
    }
}

/// One shard's permits for one backend.
#[derive(Debug, Default)]
pub(super) struct Holding {
    held: u32,
    quota: u32,
    in_service: bool,
    /// Given up, and not yet reported.
    pub returned: u32,
}

/// Further backends are asked for once some of these have been served.
const MAX_WANTED: usize = 16;

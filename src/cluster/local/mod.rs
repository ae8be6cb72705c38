//! One shard's side of a cluster.

mod admit;
mod hedge;
mod lane;
mod settle;

use std::collections::VecDeque;
use std::sync::Arc;

use self::lane::Lanes;
use super::message::{Load, Report, View};
use super::{Notice, Setup};
use crate::balance::{self, Backend};
use crate::id::{BackendId, Place, RouteId};
use crate::policy::bulkhead::Bulkhead;
use crate::policy::lag::LagGuard;
use crate::policy::queue::WaitQueue;
use crate::time::Time;

/// Decides about requests from its own state alone. It knows no backend until its first [`View`].
#[derive(Debug)]
pub struct Local {
    setup: Arc<Setup>,
    place: Place,
    balance: balance::Local,
    lanes: Lanes,
    bulkhead: Bulkhead,
    lag: LagGuard,
    /// Calls that wait for room under `max_in_flight`.
    parked: WaitQueue,
    queued: u32,
    in_flight: InFlight,
    /// Something has changed since the last report.
    has_news: bool,
    wakes: VecDeque<u32>,
}

impl Local {
    pub fn new(setup: Arc<Setup>, place: Place, now: Time) -> Self {
        let mut lanes = Lanes::default();
        lanes.reconfigure(&setup, place);
        Self {
            place,
            balance: balance::Local::new(place),
            lanes,
            bulkhead: Bulkhead::new(setup.caps, place.shards),
            lag: LagGuard::default(),
            parked: WaitQueue::default(),
            queued: 0,
            in_flight: InFlight { count: 0, nanos: 0, stamp: now },
            has_news: false,
            wakes: VecDeque::new(),
            setup,
        }
    }

    /// Keeps all state, and calls under way stay valid.
    pub fn reconfigure(&mut self, setup: Arc<Setup>) {
        self.lanes.reconfigure(&setup, self.place);
        self.bulkhead.reconfigure(setup.caps, self.place.shards);
        self.setup = setup;
    }

    #[inline]
    pub fn backend(&self, id: BackendId) -> Option<&Arc<Backend>> {
        self.balance.backend(id)
    }

    /// How many backends the route can use.
    #[inline]
    pub fn usable(&self, route: Option<RouteId>) -> usize {
        self.balance.usable(route.unwrap_or(NO_ROUTE))
    }

    #[inline]
    pub fn pop_notice(&mut self) -> Option<Notice> {
        self.wakes.pop_front().map(Notice::Wake).or_else(|| {
            self.balance.pop_notice().map(|notice| match notice {
                balance::Notice::Cut(id) => Notice::Cut(id),
                balance::Notice::Gone(id) => Notice::Gone(id),
            })
        })
    }

    /// Whether [`report`](Self::report) should be called within a [`TICK`](crate::policy::TICK).
    #[inline]
    pub fn wants_tick(&self) -> bool {
        self.has_news
            || self.lanes.any_active()
            || !self.parked.is_empty()
            || self.balance.wants_tick()
    }

    /// Whether it should be called at the budget's [`next_step`](crate::policy::budget::next_step).
    #[inline]
    pub fn is_cooling(&self) -> bool {
        self.lanes.any_cooling()
    }

    pub fn report(&mut self, now: Time) -> Option<Report> {
        let lanes = self.lanes.report(now, &mut self.wakes);
        let balance = self.balance.report(self.parked.len(), now);
        if !std::mem::take(&mut self.has_news) && lanes.is_empty() && balance.is_none() {
            return None;
        }
        self.in_flight.change(0, now);
        let load = Load {
            usage: self.bulkhead.report(now),
            in_flight: self.in_flight.count,
            queued: self.queued + self.parked.len(),
            busy_seconds: self.in_flight.nanos as f64 / 1e9,
            at: now,
        };
        Some(Report { balance, load, lanes })
    }

    pub fn apply(&mut self, view: &View, now: Time) {
        if let Some(view) = &view.balance {
            self.balance.apply(view, now);
            self.wake_parked();
        }
        if let Some(allowance) = view.allowance {
            self.bulkhead.apply(allowance, now);
        }
        view.lanes.iter().for_each(|view| self.lanes.apply(view, now, &mut self.wakes));
    }
}

#[derive(Debug)]
struct InFlight {
    count: u32,
    /// The integral of `count` up to `stamp`.
    nanos: u128,
    stamp: Time,
}

impl InFlight {
    #[inline]
    fn change(&mut self, by: i32, now: Time) {
        let elapsed = now.as_nanos().saturating_sub(self.stamp.as_nanos());
        self.nanos += u128::from(self.count) * u128::from(elapsed);
        self.stamp = now;
        self.count = self.count.saturating_add_signed(by);
    }
}

/// Stands for a TCP connection where `balance` wants a route.
const NO_ROUTE: RouteId = RouteId(u32::MAX);

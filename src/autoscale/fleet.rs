//! Follows instances from the order to full service, and measures how long that takes.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Lapse;
use super::peak::Peak;
use crate::config::autoscale::Autoscale;
use crate::event::{Event, Severity};
use crate::time::Time;

/// The counts that the driver and the balancer report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fleet {
    pub ordered: u32,
    pub ready: u32,
    /// Those of the ready ones that do not get their full share of the load yet.
    pub warming: u32,
    /// Those of the ready ones that are out as outliers. They have arrived, so are not pending.
    pub ejected: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Census {
    pub ordered: u32,
    pub ready: u32,
    pub warm: u32,
    /// Ordered, and not yet warm.
    pub pending: u32,
}

/// The time from an order to warm capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lag {
    pub launch: Duration,
    pub warm_up: Duration,
}

impl Lag {
    pub fn total(self) -> Duration {
        self.launch.saturating_add(self.warm_up)
    }
}

impl fmt::Display for Lag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to launch, {} to warm up", Lapse(self.launch), Lapse(self.warm_up))
    }
}

#[derive(Debug, Default)]
pub(super) struct Launches {
    census: Option<Census>,
    orders: VecDeque<Order>,
    measured: VecDeque<Lag>,
    fewest_ready: Peak<Reverse<u32>>,
    shortfall: Shortfall,
    pub(super) grew_at: Option<Time>,
    pub(super) shrank_at: Option<Time>,
    /// When the instances of an order last became warm.
    pub(super) arrived_at: Option<Time>,
}

impl Launches {
    pub(super) fn new(remembered: Option<Lag>) -> Self {
        Self { measured: remembered.into_iter().collect(), ..Self::default() }
    }

    pub(super) fn observe(
        &mut self,
        fleet: Fleet,
        settings: &Autoscale,
        now: Time,
        events: &mut Vec<Event>,
    ) -> Census {
        let Fleet { ordered, ready, warming, .. } = fleet;
        let Reverse(seasoned) = self.fewest_ready.record(Reverse(ready), settings.warm_up, now);
        let warm = seasoned.min(ready.saturating_sub(warming));
        let census = Census { ordered, ready, warm, pending: ordered.saturating_sub(warm) };

        if let Some(before) = self.census.replace(census) {
            self.note_change(before, ordered, now);
        }
        self.complete_orders(census, now);
        self.watch_shortfall(census, settings, now, events);
        census
    }

    /// The longest of the last few measurements: early capacity costs less than late capacity.
    pub(super) fn lag(&self) -> Option<Lag> {
        self.measured.iter().copied().max_by_key(|lag| lag.total())
    }

    /// How far ahead of the need an order must be decided.
    pub(super) fn lead(&self, settings: &Autoscale) -> Duration {
        self.lag().map_or(settings.lag, Lag::total).saturating_add(settings.interval)
    }

    /// Whether instances are pending that can still be expected.
    pub(super) fn is_waiting(&self) -> bool {
        matches!(self.shortfall, Shortfall::Since(_))
    }

    fn note_change(&mut self, before: Census, ordered: u32, now: Time) {
        if ordered < before.ordered {
            self.shrank_at = Some(now);
            self.orders.clear();
        } else if ordered > before.ordered {
            self.grew_at = Some(now);
            self.shortfall = Shortfall::Since(now);
            // Instances that were broken before this order are no part of it.
            let base = self.orders.back().map_or(before.ready, |order| order.reaches);
            let reaches = base.saturating_add(ordered - before.ordered).min(ordered);
            if self.orders.len() == MAX_ORDERS {
                self.orders.pop_back();
            }
            self.orders.push_back(Order { placed_at: now, ready_at: None, reaches });
        }
    }

    fn complete_orders(&mut self, census: Census, now: Time) {
        for order in self.orders.iter_mut().take_while(|order| order.reaches <= census.ready) {
            order.ready_at.get_or_insert(now);
        }
        while let Some(order) = self.orders.pop_front_if(|order| order.reaches <= census.warm) {
            let ready_at = order.ready_at.unwrap_or(now);
            if self.measured.len() == MEASUREMENTS {
                self.measured.pop_front();
            }
            let lag = Lag { launch: ready_at - order.placed_at, warm_up: now - ready_at };
            self.measured.push_back(lag);
            self.arrived_at = Some(now);
        }
    }

    /// Overdue instances stop holding up other decisions, but no more are ordered in their place:
    /// what keeps them away, such as a quota or a broken image, would keep those away too.
    fn watch_shortfall(
        &mut self,
        census: Census,
        settings: &Autoscale,
        now: Time,
        events: &mut Vec<Event>,
    ) {
        let patience = match self.lag() {
            Some(lag) => lag.total().saturating_mul(2).max(LEAST_PATIENCE),
            None => settings.lag.saturating_mul(2).max(FIRST_PATIENCE),
        };
        self.shortfall = match self.shortfall {
            _ if census.pending == 0 => Shortfall::None,
            Shortfall::None => Shortfall::Since(now),
            Shortfall::Since(since) if now - since > patience.max(settings.warm_up) => {
                let message = format!(
                    "{} of {} instances are still not warm after {}, and are no longer waited for; \
                     look for a quota, a crash at start or a failing health check",
                    census.pending,
                    census.ordered,
                    Lapse(now - since),
                );
                events.push(Event::new(Severity::Warning, "scale_overdue", message));
                self.orders.clear();
                Shortfall::WrittenOff
            }
            unchanged => unchanged,
        };
    }
}

#[derive(Debug)]
struct Order {
    placed_at: Time,
    ready_at: Option<Time>,
    /// The number of ready instances that fulfils it.
    reaches: u32,
}

#[derive(Clone, Copy, Debug, Default)]
enum Shortfall {
    #[default]
    None,
    Since(Time),
    WrittenOff,
}

/// Past this many open orders, the newest grows instead.
const MAX_ORDERS: usize = 256;
const MEASUREMENTS: usize = 5;
const LEAST_PATIENCE: Duration = Duration::from_secs(60);
/// Until a launch has been measured.
const FIRST_PATIENCE: Duration = Duration::from_secs(20 * 60);

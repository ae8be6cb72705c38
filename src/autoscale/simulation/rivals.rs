//! The two rules that shardgate is compared with. They get the same target, bounds and load.

use std::time::Duration;

use super::{Log, Rule, Simulation};
use crate::autoscale::Fleet;
use crate::autoscale::peak::Peak;
use crate::autoscale::target::instances;
use crate::time::Time;

/// Target tracking as it is usually written by hand: the group's size times the average load over
/// the target, and then nothing until a cooldown has passed.
pub(super) struct Cooldown<'a> {
    simulation: &'a Simulation,
    free_at: Time,
}

impl<'a> Cooldown<'a> {
    pub(super) fn new(simulation: &'a Simulation) -> Self {
        Self { simulation, free_at: Time::ZERO }
    }
}

impl Rule for Cooldown<'_> {
    fn name(&self) -> &'static str {
        "cooldown"
    }

    fn interval(&self) -> Duration {
        self.simulation.settings.interval
    }

    fn decide(&mut self, load: Option<f64>, fleet: Fleet, now: Time, _: &mut Log) -> u32 {
        let Some(load) = load.filter(|_| now >= self.free_at) else { return fleet.ordered };
        let ratio = load / f64::from(fleet.ready.max(1)) / self.simulation.target.value;
        let desired = self.simulation.bounded(instances(f64::from(fleet.ordered.max(1)) * ratio));
        if desired != fleet.ordered {
            self.free_at = now + self.simulation.cooldown;
        }
        desired
    }
}

/// The Kubernetes Horizontal Pod Autoscaler with its documented defaults, on a per-pod metric
/// that reaches it with no delay.
pub(super) struct Hpa<'a> {
    simulation: &'a Simulation,
    recommended: Option<Peak<u32>>,
}

impl<'a> Hpa<'a> {
    const PERIOD: Duration = Duration::from_secs(15);
    const TOLERANCE: f64 = 0.1;
    const WINDOW: Duration = Duration::from_secs(300);

    pub(super) fn new(simulation: &'a Simulation) -> Self {
        Self { simulation, recommended: None }
    }

    /// Unready pods count as idle when scaling up, and are left out when scaling down.
    fn recommend(&self, load: f64, fleet: Fleet) -> u32 {
        let exact = load / self.simulation.target.value;
        let over_ready = exact / f64::from(fleet.ready.max(1));
        let ratio =
            if over_ready > 1.0 { exact / f64::from(fleet.ordered.max(1)) } else { over_ready };
        let reversed = over_ready > 1.0 && ratio < 1.0;
        let tolerated = fleet.ordered > 0 && (reversed || (ratio - 1.0).abs() <= Self::TOLERANCE);
        if tolerated { fleet.ordered } else { instances(exact) }
    }
}

impl Rule for Hpa<'_> {
    fn name(&self) -> &'static str {
        "hpa"
    }

    fn interval(&self) -> Duration {
        Self::PERIOD
    }

    fn decide(&mut self, load: Option<f64>, fleet: Fleet, now: Time, _: &mut Log) -> u32 {
        let Some(load) = load else { return fleet.ordered };
        let recommendation = self.recommend(load, fleet);
        let recommended = self.recommended.get_or_insert_with(|| {
            let mut first = Peak::default();
            first.record(fleet.ordered, Self::WINDOW, now);
            first
        });
        let highest = recommended.record(recommendation, Self::WINDOW, now);
        let stabilised = fleet.ordered.clamp(recommendation, highest);
        let limit = fleet.ordered.saturating_add(fleet.ordered.max(4));
        self.simulation.bounded(stabilised.min(limit))
    }
}

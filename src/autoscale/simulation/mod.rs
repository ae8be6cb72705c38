//! Replays a load against a model fleet, under the real autoscaler and under two common rules.

mod rivals;
mod shape;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

pub use self::shape::Shape;

use self::rivals::{Cooldown, Hpa};
use super::target::instances;
use super::trace::Trace;
use super::{Autoscaler, Fleet, History, Observation, Traffic};
use crate::config::autoscale::{Autoscale, Metric, Nature, Target};
use crate::event::Event;
use crate::time::Time;

#[derive(Clone, Debug)]
pub struct Simulation {
    pub settings: Arc<Autoscale>,
    /// The trace is the whole fleet's total of this target's metric.
    pub target: Target,
    /// The load that one instance can really carry.
    pub capacity: f64,
    /// From an order to an instance that carries load.
    pub lag: Duration,
    /// That of the plain cooldown rule.
    pub cooldown: Duration,
}

impl Simulation {
    /// shardgate's outcome, the cooldown rule's and the HPA rule's.
    pub fn run(&self, trace: &Trace) -> [Outcome; 3] {
        let autoscaler = Autoscaler::new(self.settings.clone(), History::default());
        [
            self.replay(trace, Real { autoscaler, simulation: self, start: trace.start() }),
            self.replay(trace, Cooldown::new(self)),
            self.replay(trace, Hpa::new(self)),
        ]
    }

    /// The count that would meet the target, between `min` and `max`.
    pub fn needed(&self, load: f64) -> u32 {
        self.bounded(instances(load / self.target.value))
    }

    fn bounded(&self, count: u32) -> u32 {
        count.clamp(self.settings.min, self.settings.max)
    }

    /// Steps by whole seconds, from a fleet that is just right for the first load.
    fn replay(&self, trace: &Trace, mut rule: impl Rule) -> Outcome {
        let first = self.needed(trace.loads().flatten().next().unwrap_or(0.0));
        let mut fleet = Model { ready: first, ordered: first, launching: VecDeque::new() };
        let mut outcome = Outcome { rule: rule.name(), peak: first, ..Outcome::default() };
        let interval = rule.interval().as_secs().max(1);
        let (mut sum, mut samples, mut instance_seconds) = (0.0, 0u32, 0u64);

        for (second, load) in (0..).zip(trace.loads()) {
            let now = Time::ZERO + Duration::from_secs(second);
            fleet.advance(now);
            if second > 0 && second % interval == 0 {
                let mean = (samples > 0).then(|| sum / f64::from(samples));
                (sum, samples) = (0.0, 0);
                let desired = rule.decide(mean, fleet.counts(), now, &mut outcome.events);
                if desired > fleet.ordered {
                    let excess =
                        desired.saturating_sub(self.needed_around(trace, second, interval));
                    outcome.overshoot = outcome.overshoot.max(excess);
                }
                outcome.changes += u32::from(desired != fleet.ordered);
                fleet.order(desired, now + self.lag);
                fleet.advance(now);
            }
            if outcome.record(second, fleet.counts()) {
                rule.observe(fleet.counts(), now, &mut outcome.events);
            }
            instance_seconds += u64::from(fleet.ordered);
            if let Some(load) = load {
                (sum, samples) = (sum + load, samples + 1);
                if load > f64::from(fleet.ready) * self.capacity {
                    outcome.record_shortage(second);
                }
            }
        }
        Outcome { instance_hours: instance_seconds as f64 / 3600.0, ..outcome }
    }

    /// The most that an order at `second` could be in answer to, or in time for.
    fn needed_around(&self, trace: &Trace, second: u64, interval: u64) -> u32 {
        let until = second + self.lag.as_secs() + interval;
        self.needed(trace.highest(second.saturating_sub(interval)..until + 1))
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Outcome {
    pub rule: &'static str,
    /// Instances are paid for from their order.
    pub instance_hours: f64,
    pub seconds_under_capacity: u64,
    /// The most by which an order exceeded the highest need until it arrived.
    pub overshoot: u32,
    pub peak: u32,
    pub changes: u32,
    /// The fleet at each second at which it changed.
    #[serde(skip)]
    pub course: Vec<(u64, Fleet)>,
    #[serde(skip)]
    shortages: Vec<Range<u64>>,
    #[serde(skip)]
    pub events: Vec<(Time, Event)>,
}

impl Outcome {
    pub fn fleet_at(&self, second: u64) -> Fleet {
        let changes = self.course.partition_point(|(at, _)| *at <= second);
        self.course[changes.saturating_sub(1)].1
    }

    /// Whether it was under capacity in any of these seconds.
    pub fn falls_short(&self, seconds: &Range<u64>) -> bool {
        let earlier = self.shortages.partition_point(|shortage| shortage.end <= seconds.start);
        self.shortages.get(earlier).is_some_and(|shortage| shortage.start < seconds.end)
    }

    fn record_shortage(&mut self, second: u64) {
        self.seconds_under_capacity += 1;
        match self.shortages.last_mut() {
            Some(shortage) if shortage.end == second => shortage.end += 1,
            _ => self.shortages.push(second..second + 1),
        }
    }

    fn record(&mut self, second: u64, fleet: Fleet) -> bool {
        let changed = self.course.last().is_none_or(|(_, last)| *last != fleet);
        if changed {
            self.course.push((second, fleet));
            self.peak = self.peak.max(fleet.ordered);
        }
        changed
    }
}

trait Rule {
    fn name(&self) -> &'static str;

    fn interval(&self) -> Duration;

    /// `load` is the fleet's total, averaged over the interval.
    fn decide(&mut self, load: Option<f64>, fleet: Fleet, now: Time, log: &mut Log) -> u32;

    fn observe(&mut self, _: Fleet, _: Time, _: &mut Log) {}
}

type Log = Vec<(Time, Event)>;

struct Real<'a> {
    autoscaler: Autoscaler,
    simulation: &'a Simulation,
    start: Timestamp,
}

impl Rule for Real<'_> {
    fn name(&self) -> &'static str {
        "shardgate"
    }

    fn interval(&self) -> Duration {
        self.simulation.settings.interval
    }

    fn decide(&mut self, load: Option<f64>, fleet: Fleet, now: Time, log: &mut Log) -> u32 {
        let date = self.start.checked_add(now - Time::ZERO).unwrap_or(self.start);
        let mut seen =
            Observation { fleet, date, traffic: None, readings: Vec::new(), is_advice: false };
        match (&self.simulation.target.metric, load) {
            (Metric::RequestsPerSecond | Metric::Concurrency, Some(load)) => {
                let (arrivals, served, concurrency) = (load, load, load);
                seen.traffic =
                    Some(Traffic { arrivals, served, concurrency, ..Traffic::default() });
            }
            (metric, load) => {
                let shared_by =
                    if metric.nature() == Nature::Average { fleet.ready.max(1) } else { 1 };
                let reading = load.map(|load| load / f64::from(shared_by));
                seen.readings
                    .push((metric.clone(), reading.ok_or_else(|| "a gap in the trace".into())));
            }
        }
        let mut events = Vec::new();
        let decision = self.autoscaler.evaluate(&seen, now, &mut events);
        log.extend(events.into_iter().map(|event| (now, event)));
        decision.desired
    }

    fn observe(&mut self, fleet: Fleet, now: Time, log: &mut Log) {
        let mut events = Vec::new();
        self.autoscaler.observe(fleet, now, &mut events);
        log.extend(events.into_iter().map(|event| (now, event)));
    }
}

/// A fleet whose instances all take the same time to start, and none to stop.
struct Model {
    ordered: u32,
    ready: u32,
    /// When each open order arrives, and its size.
    launching: VecDeque<(Time, u32)>,
}

impl Model {
    fn counts(&self) -> Fleet {
        Fleet { ordered: self.ordered, ready: self.ready, ..Fleet::default() }
    }

    fn advance(&mut self, now: Time) {
        while let Some((_, count)) = self.launching.pop_front_if(|(arrival, _)| *arrival <= now) {
            self.ready += count;
        }
    }

    /// A lower count cancels the newest orders before it stops anything.
    fn order(&mut self, desired: u32, arrival: Time) {
        if desired > self.ordered {
            self.launching.push_back((arrival, desired - self.ordered));
        }
        let mut surplus = self.ordered.saturating_sub(desired);
        while let Some((_, count)) = self.launching.pop_back_if(|(_, count)| *count <= surplus) {
            surplus -= count;
        }
        match self.launching.back_mut() {
            Some((_, count)) => *count -= surplus,
            None => self.ready -= surplus,
        }
        self.ordered = desired;
    }
}

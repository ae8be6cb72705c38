mod ahead;
mod policies;
mod stability;

use std::time::Duration;

use jiff::Timestamp;

use super::*;

/// An autoscaler whose decisions are carried out at once, and become ready when a test says so.
struct Bench {
    autoscaler: Autoscaler,
    seen: Observation,
    now: Time,
    events: Vec<Event>,
}

impl Bench {
    fn new(keys: &str, running: u32) -> Self {
        let autoscaler = Autoscaler::new(Autoscale::from_toml(keys), History::default());
        let fleet = Fleet { ordered: running, ready: running, ..Fleet::default() };
        let seen = Observation {
            fleet,
            date: Timestamp::UNIX_EPOCH,
            traffic: None,
            readings: Vec::new(),
            is_advice: false,
        };
        Self { autoscaler, seen, now: Time::ZERO, events: Vec::new() }
    }

    fn rate(&mut self, arrivals: f64) -> &mut Self {
        self.traffic(Traffic { arrivals, served: arrivals, ..Traffic::default() })
    }

    fn traffic(&mut self, traffic: Traffic) -> &mut Self {
        self.seen.traffic = Some(traffic);
        self
    }

    /// Sets the last metric that comes from outside.
    fn reading(&mut self, reading: Reading) -> &mut Self {
        let metric =
            self.autoscaler.settings.metrics().filter(|metric| !metric.is_traffic()).last();
        self.seen.readings = vec![(metric.unwrap().clone(), reading)];
        self
    }

    fn arrive(&mut self) -> &mut Self {
        self.seen.fleet.ready = self.seen.fleet.ordered;
        self.autoscaler.observe(self.seen.fleet, self.now, &mut self.events);
        self
    }

    fn decide(&mut self) -> Decision {
        let interval = self.autoscaler.settings.interval;
        self.now += interval;
        self.seen.date += interval;
        let decision = self.autoscaler.evaluate(&self.seen, self.now, &mut self.events);
        let fleet = &mut self.seen.fleet;
        (fleet.ordered, fleet.ready) = (decision.desired, fleet.ready.min(decision.desired));
        self.autoscaler.observe(*fleet, self.now, &mut self.events);
        decision
    }

    fn step(&mut self) -> u32 {
        self.decide().desired
    }

    /// The counts ordered over that time, without repeats.
    fn run(&mut self, seconds: u64) -> Vec<u32> {
        let (end, mut counts) = (self.now + Duration::from_secs(seconds), Vec::new());
        while self.now < end {
            counts.push(self.step());
        }
        counts.dedup();
        counts
    }

    fn messages(&self, kind: &str) -> Vec<&str> {
        let of_kind = self.events.iter().filter(|event| event.kind == kind);
        of_kind.map(|event| event.message.as_str()).collect()
    }
}

const BY_RATE: &str = "max = 100\ntarget = { metric = 'requests_per_second', value = 100 }";

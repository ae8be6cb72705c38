//! The figures that one evaluation goes by.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Fleet;
use crate::config::autoscale::Metric;

#[derive(Clone, Debug)]
pub struct Observation {
    pub fleet: Fleet,
    /// The wall clock, for schedules and prediction.
    pub date: Timestamp,
    /// Since the last evaluation.
    pub traffic: Option<Traffic>,
    /// Of the metrics that come from outside the balancer.
    pub readings: Vec<(Metric, Reading)>,
    /// Whether nobody is bound to act on a decision, so that what is pending may never come.
    pub is_advice: bool,
}

impl Observation {
    pub(super) fn read(&self, metric: &Metric) -> Reading {
        let traffic = || self.traffic.ok_or("the balancer has no figures yet");
        let value = match metric {
            Metric::RequestsPerSecond => traffic()?.arrivals,
            Metric::Concurrency => traffic()?.concurrency * traffic()?.excess(),
            Metric::Latency => traffic()?.latency().ok_or("no request was answered")?,
            Metric::Saturation => traffic()?.saturation,
            Metric::Cpu => self.outside(metric)? * self.traffic.map_or(1.0, |seen| seen.excess()),
            Metric::Query(_) | Metric::Depth(_) | Metric::Age(_) => self.outside(metric)?,
        };
        if value.is_finite() && value >= 0.0 { Ok(value) } else { Err(format!("it reads {value}")) }
    }

    fn outside(&self, metric: &Metric) -> Reading {
        let found = self.readings.iter().find(|(read, _)| read == metric);
        found.ok_or("it was not read")?.1.clone()
    }
}

/// A metric's value, or why there is none. Durations are in seconds.
pub type Reading = Result<f64, String>;

/// What the balancer saw of one cluster. Replicas exchange this, so fields are only ever added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    /// Requests a second, with those that were queued, shed or refused.
    pub arrivals: f64,
    /// Responses a second.
    pub served: f64,
    /// The mean number of requests in flight, and unless `limited` those queued too.
    pub concurrency: f64,
    /// The time that those responses took, in seconds per second.
    pub waiting: f64,
    /// Requests in flight or queued, as a share of what the limits allow.
    pub saturation: f64,
    /// Whether the balancer was holding requests back.
    pub limited: bool,
    /// Whether it was refusing requests for a reason that more instances would not remove.
    pub failing: bool,
    /// Whether a replica's figures are missing from these.
    pub partial: bool,
}

impl Traffic {
    /// What two replicas of the balancer saw between them.
    pub fn combined(self, other: Self) -> Self {
        Self {
            arrivals: self.arrivals + other.arrivals,
            served: self.served + other.served,
            concurrency: self.concurrency + other.concurrency,
            waiting: self.waiting + other.waiting,
            saturation: self.saturation.max(other.saturation),
            limited: self.limited || other.limited,
            failing: self.failing || other.failing,
            partial: self.partial || other.partial,
        }
    }

    /// How many times more was asked for than was let through.
    fn excess(&self) -> f64 {
        if self.limited && self.served > 0.0 {
            (self.arrivals / self.served).clamp(1.0, MOST_EXCESS)
        } else {
            1.0
        }
    }

    fn latency(&self) -> Option<f64> {
        if self.served > 0.0 {
            return Some(self.waiting / self.served);
        }
        (self.arrivals == 0.0 && self.concurrency == 0.0).then_some(0.0)
    }
}

/// Backends that hang serve next to nothing, which says nothing of the size of the demand.
const MOST_EXCESS: f64 = 4.0;

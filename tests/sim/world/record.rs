//! What became of each request, and figures over many.

use std::ops::Range;

use shardgate::cluster::{Outcome, Refusal};
use shardgate::http::Criticality;
use shardgate::policy::samples::quantile;

#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub at: f64,
    pub latency: f64,
    /// The worker time that its answer took.
    pub work: f64,
    pub end: End,
    pub route: usize,
    pub criticality: Criticality,
    pub client: u32,
    pub key: Option<u64>,
    pub attempts: u32,
    /// The last to answer.
    pub backend: Option<usize>,
}

impl Record {
    pub fn is_served(&self) -> bool {
        self.end == End::Answered(Outcome::status(200))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    UnderWay,
    Answered(Outcome),
    Refused(Refusal),
    HungUp,
}

pub struct Records(pub Vec<Record>);

impl Records {
    pub fn only(&self, keep: impl Fn(&Record) -> bool) -> Self {
        Self(self.0.iter().copied().filter(keep).collect())
    }

    /// By time of arrival.
    pub fn between(&self, times: Range<f64>) -> Self {
        self.only(|record| times.contains(&record.at))
    }

    pub fn of(&self, criticality: Criticality) -> Self {
        self.only(|record| record.criticality == criticality)
    }

    pub fn count(&self) -> f64 {
        self.0.len() as f64
    }

    /// Fails the test if there are no records.
    pub fn share(&self, test: impl Fn(&Record) -> bool) -> f64 {
        assert!(!self.0.is_empty(), "no requests to take a share of");
        self.0.iter().filter(|record| test(record)).count() as f64 / self.count()
    }

    pub fn served(&self) -> f64 {
        self.share(Record::is_served)
    }

    /// A quantile, of those served.
    pub fn latency(&self, share: f64) -> f64 {
        let served = self.0.iter().filter(|record| record.is_served());
        let mut latencies: Vec<_> = served.map(|record| record.latency).collect();
        assert!(!latencies.is_empty(), "no request was served");
        quantile(&mut latencies, share)
    }

    /// How many workers were busy, on average, with requests that were then served.
    pub fn useful_workers(&self, times: Range<f64>) -> f64 {
        let within = |record: &Record| {
            let done = record.at + record.latency;
            (done.min(times.end) - (done - record.work).max(times.start)).max(0.0)
        };
        let work: f64 = self.0.iter().filter(|record| record.is_served()).map(within).sum();
        work / (times.end - times.start)
    }
}

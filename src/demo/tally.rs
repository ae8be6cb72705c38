//! What the clients saw.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::http::Criticality;
use crate::metrics::Latency;

#[derive(Debug, Default)]
pub struct Tally {
    pub all: Counts,
    /// By [`Criticality::ALL`].
    pub by_criticality: [Counts; 4],
    /// Of the requests that were served.
    pub latency: Latency,
    pub served_by: BTreeMap<String, u64>,
}

impl Tally {
    pub(super) fn add(&mut self, Sample { criticality, answer, latency }: Sample) {
        self.all.add(&answer);
        self.by_criticality[criticality as usize].add(&answer);
        if let Answer::Served { backend } = answer {
            self.latency.record(latency.as_micros() as u64);
            *self.served_by.entry(backend).or_default() += 1;
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub served: u64,
    pub shed: u64,
    pub failed: u64,
}

impl Counts {
    pub fn sent(&self) -> u64 {
        self.served + self.shed + self.failed
    }

    fn add(&mut self, answer: &Answer) {
        match answer {
            Answer::Served { .. } => self.served += 1,
            Answer::Shed => self.shed += 1,
            Answer::Failed => self.failed += 1,
        }
    }
}

pub(super) struct Sample {
    pub(super) criticality: Criticality,
    pub(super) answer: Answer,
    pub(super) latency: Duration,
}

pub(super) enum Answer {
    Served { backend: String },
    Shed,
    Failed,
}

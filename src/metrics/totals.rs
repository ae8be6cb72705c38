//! Every shard's deltas, added up since the process started.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::{Buckets, Counters, Delta, Latency, Series};
use crate::time::Time;

#[derive(Clone, Debug)]
pub struct Totals {
    pub shards: Vec<ShardTotals>,
    pub series: BTreeMap<Series, SeriesTotals>,
}

impl Totals {
    pub fn new(shards: usize) -> Self {
        Self { shards: vec![ShardTotals::default(); shards], series: BTreeMap::new() }
    }

    pub fn absorb(&mut self, shard: usize, delta: Delta, now: Time) {
        for ((series, status), buckets) in &delta.requests {
            let totals = self.series.entry(*series).or_default();
            *totals.codes.entry(*status).or_default() += buckets.count();
            totals.latency += buckets;
        }
        self.shards[shard].absorb(delta, now);
    }

    /// Forgets the series of routes and clusters that a reload removed.
    pub fn retain(&mut self, exists: impl Fn(Series) -> bool) {
        self.series.retain(|series, _| exists(*series));
    }

    /// The sum over all shards.
    pub fn counters(&self) -> Counters {
        let mut sum = Counters::default();
        for shard in &self.shards {
            sum += &shard.counters;
        }
        sum
    }
}

#[derive(Clone, Debug, Default)]
pub struct SeriesTotals {
    pub codes: BTreeMap<u16, u64>,
    pub latency: Buckets,
}

#[derive(Clone, Debug, Default)]
pub struct ShardTotals {
    pub counters: Counters,
    /// From a request's head to the end of its response.
    pub total: Latency,
    /// The wait for the backend's response head.
    pub backend: Latency,
    recent: VecDeque<Slice>,
}

impl ShardTotals {
    /// How far back [`Self::recent`] looks.
    pub const RECENT: Duration = Duration::from_secs(10);

    /// Whole-request latency over the last [`Self::RECENT`].
    pub fn recent(&self, now: Time) -> Latency {
        let mut latency = Latency::default();
        for slice in self.recent.iter().filter(|slice| now - slice.began <= Self::RECENT) {
            latency.add(&slice.samples);
        }
        latency
    }

    fn absorb(&mut self, delta: Delta, now: Time) {
        self.counters += &delta.counters;
        self.total.add(&delta.total);
        self.backend.add(&delta.backend);

        self.recent.retain(|slice| now - slice.began <= Self::RECENT);
        match self.recent.back_mut() {
            _ if delta.total.is_empty() => {}
            Some(slice) if now - slice.began < SLICE => slice.add(delta.total),
            _ => self.recent.push_back(Slice { began: now, samples: delta.total }),
        }
    }
}

/// The samples collected within one [`SLICE`], however often that was done.
#[derive(Clone, Debug)]
struct Slice {
    began: Time,
    samples: Vec<(u64, u64)>,
}

impl Slice {
    fn add(&mut self, samples: Vec<(u64, u64)>) {
        self.samples.extend(samples);
        self.samples.sort();
        self.samples.dedup_by(|later, kept| {
            let same = later.0 == kept.0;
            if same {
                kept.1 += later.1;
            }
            same
        });
    }
}

const SLICE: Duration = Duration::from_millis(900);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::id::RouteId;
    use crate::metrics::{Close, Recorder};

    fn delta(route: u32, status: u16, micros: u64) -> Delta {
        let mut recorder = Recorder::default();
        let series = Series::new(RouteId(route), None);
        recorder.request(series, status, Duration::from_micros(micros), None);
        recorder.take()
    }

    #[test]
    fn surviving_series_carry_on_and_removed_ones_go() {
        let mut totals = Totals::new(2);
        totals.absorb(0, delta(0, 200, 10), Time::ZERO);
        totals.absorb(1, delta(1, 200, 10), Time::ZERO);

        totals.retain(|series| series.route() == Some(RouteId(0)));
        totals.absorb(1, delta(0, 200, 10), Time::ZERO);

        let counts: Vec<_> = totals.series.values().map(|series| series.codes[&200]).collect();
        assert_eq!(counts, [2]);
        assert_eq!(totals.shards[1].total.count(), 2);
    }

    #[test]
    fn recent_latency_forgets_and_the_total_does_not() {
        let mut totals = Totals::new(1);
        let later = Time::ZERO + Duration::from_secs(11);
        totals.absorb(0, delta(0, 200, 900), Time::ZERO);
        for micros in [20, 10, 20] {
            totals.absorb(0, delta(0, 200, micros), later);
        }
        assert_eq!(totals.shards[0].recent(later).samples(), [(10, 1), (20, 2)]);
        assert_eq!(totals.shards[0].total.percentiles().max, 900);
    }

    #[test]
    fn open_connections_are_those_not_yet_ended() {
        let (mut totals, mut recorder) = (Totals::new(1), Recorder::default());
        recorder.add(crate::metrics::Counter::ConnectionsAccepted, 1);
        recorder.add(crate::metrics::Counter::ConnectionsAccepted, 1);
        totals.absorb(0, recorder.take(), Time::ZERO);
        recorder.closed(Close::IdleTimeout);
        totals.absorb(0, recorder.take(), Time::ZERO);
        assert_eq!(totals.counters().open_connections(), 1);
        assert_eq!(totals.counters()[Close::IdleTimeout], 1);
    }
}

//! One shard's counts since control last collected them.

use std::mem;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::{Buckets, Close, Counter, Counters, Latency};
use crate::id::{ClusterId, RouteId};

/// Allocates only when more series are active between two collections than ever before.
#[derive(Debug, Default)]
pub struct Recorder {
    counters: Counters,
    requests: FxHashMap<(Series, u16), Buckets>,
    total: Latency,
    backend: Latency,
}

impl Recorder {
    /// A finished exchange. `status` is what the client was sent, or [`CLIENT_GONE`]; `backend` is
    /// the wait for the backend's response head, if one came.
    #[inline]
    pub fn request(
        &mut self,
        series: Series,
        status: u16,
        total: Duration,
        backend: Option<Duration>,
    ) {
        let total = micros(total);
        self.requests.entry((series, status)).or_default().record(total, 1);
        self.total.record(total);
        if let Some(backend) = backend {
            self.backend.record(micros(backend));
        }
    }

    #[inline]
    pub fn add(&mut self, counter: Counter, amount: u64) {
        self.counters.add(counter, amount);
    }

    #[inline]
    pub fn closed(&mut self, reason: Close) {
        self.counters.close(reason);
    }

    /// All that was recorded since the last call.
    pub fn take(&mut self) -> Delta {
        Delta {
            counters: mem::take(&mut self.counters),
            requests: self.requests.drain().collect(),
            total: self.total.take(),
            backend: self.backend.take(),
        }
    }
}

/// What a request is counted under. It costs nothing to make, and stays valid across reloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Series {
    route: u32,
    cluster: u32,
}

impl Series {
    /// Requests that were malformed or matched no route.
    pub const UNROUTED: Self = Self { route: NONE, cluster: NONE };

    /// A redirect or a fixed reply has no cluster.
    #[inline]
    pub fn new(route: RouteId, cluster: Option<ClusterId>) -> Self {
        Self { route: route.0, cluster: cluster.map_or(NONE, |cluster| cluster.0) }
    }

    pub fn route(self) -> Option<RouteId> {
        (self.route != NONE).then_some(RouteId(self.route))
    }

    pub fn cluster(self) -> Option<ClusterId> {
        (self.cluster != NONE).then_some(ClusterId(self.cluster))
    }
}

impl std::hash::Hash for Series {
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u64(u64::from(self.route) << 32 | u64::from(self.cluster));
    }
}

/// What changed on one shard between two collections.
#[derive(Debug, Default)]
pub struct Delta {
    pub(super) counters: Counters,
    pub(super) requests: Vec<((Series, u16), Buckets)>,
    pub(super) total: Vec<(u64, u64)>,
    pub(super) backend: Vec<(u64, u64)>,
}

/// Whole microseconds, without the 128-bit arithmetic of `Duration::as_micros`.
#[inline]
pub(super) fn micros(duration: Duration) -> u64 {
    duration.as_secs().saturating_mul(1_000_000).saturating_add(duration.subsec_micros().into())
}

/// The status recorded when the client left before a response began, as nginx has it.
pub const CLIENT_GONE: u16 = 499;

const NONE: u32 = u32::MAX;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delta_holds_only_what_changed() {
        let mut recorder = Recorder::default();
        let [busy, quiet] = [0, 1].map(|id| Series::new(RouteId(id), Some(ClusterId(0))));
        recorder.request(quiet, 200, Duration::from_millis(1), None);
        recorder.add(Counter::ConnectionsAccepted, 1);
        recorder.take();

        recorder.request(busy, 503, Duration::from_micros(40), Some(Duration::from_micros(30)));
        let delta = recorder.take();
        assert_eq!(delta.requests.iter().map(|(key, _)| *key).collect::<Vec<_>>(), [(busy, 503)]);
        assert_eq!((delta.total, delta.backend), (vec![(40, 1)], vec![(30, 1)]));
        assert_eq!(delta.counters, Counters::default());
    }

    #[test]
    fn any_duration_is_recorded() {
        let mut recorder = Recorder::default();
        recorder.request(Series::UNROUTED, 200, Duration::MAX, None);
        recorder.request(Series::UNROUTED, 200, Duration::ZERO, None);
        assert_eq!(recorder.take().total.len(), 2);
    }
}

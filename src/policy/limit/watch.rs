//! Looking for signs of overload while there is no limit.

use super::baseline::Baseline;
use super::round::{Flow, Reading};

/// A backlog makes latency rise and keep rising. A backend that merely got slower rises once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Watch {
    /// The latency that the next rise is measured from, and the traffic since.
    mark: Option<(f64, Flow)>,
}

impl Watch {
    /// `patience` is the backlog, in seconds, that may stand.
    pub fn observe(&mut self, reading: &Reading, baseline: &Baseline, patience: f64) -> Sign {
        let excess = baseline.excess(reading.low);
        let Some((low, since)) = self.mark.as_mut().filter(|_| excess > RAISED) else {
            self.mark = (excess > RAISED).then(|| (reading.low, Flow::default()));
            return Sign::None;
        };
        since.add(reading.flow);
        let (delay, throughput) = (reading.low - baseline.low, since.throughput());
        let rising = reading.low > RISE * *low && since.arrived > since.finished;
        if rising && excess > SUSPECT && delay > patience.min(SUSPECT_DELAY) {
            return Sign::Overload { throughput };
        }
        if since.seconds > STANDING.max(4.0 * reading.low) {
            // Clients that wait for each answer keep a backlog from growing, but unlike a slower
            // backend they show as more traffic.
            let busier = throughput > 1.2 * baseline.throughput;
            if busier && delay > patience {
                return Sign::Overload { throughput };
            }
            if since.seconds > SETTLED.max(8.0 * reading.low) && !busier {
                return Sign::Slower;
            }
        }
        if reading.low < *low / RISE || since.seconds > 2.0 * SETTLED.max(8.0 * reading.low) {
            self.mark = Some((reading.low.min(*low), Flow::default()));
        }
        Sign::None
    }

    pub fn is_raised(&self) -> bool {
        self.mark.is_some()
    }
}

pub enum Sign {
    None,
    /// Worth an experiment.
    Overload {
        throughput: f64,
    },
    /// Latency has settled at a new level with no more traffic than before.
    Slower,
}

/// As multiples of the baseline's unit.
const RAISED: f64 = 0.75;
const SUSPECT: f64 = 1.5;
const RISE: f64 = 1.25;
/// In seconds.
const SUSPECT_DELAY: f64 = 0.08;
const STANDING: f64 = 0.5;
const SETTLED: f64 = 5.0;

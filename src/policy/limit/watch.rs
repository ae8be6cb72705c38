//! Looking for signs of overload while there is no limit.

use super::baseline::Baseline;
use super::round::{Flow, Reading};

/// A backlog makes latency rise and keep rising. A backend that merely got slower rises once.
/// Times are in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Watch {
    raised: Option<Raised>,
    /// The last round had far more arrivals than responses.
    had_surge: bool,
}

impl Watch {
    /// After a trial at `low` has cleared the load of blame, only a clear further rise is news.
    pub fn after_trial(low: f64) -> Self {
        let from = low * RISE_AFTER_TRIAL / RISE;
        let raised =
            Raised { from, since: Flow::default(), is_cleared: true, follows_surge: false };
        Self { raised: Some(raised), had_surge: false }
    }

    /// `patience` is the backlog that may stand.
    pub fn observe(&mut self, reading: &Reading, base: &Baseline, patience: f64) -> Sign {
        let (low, excess) = (reading.low, base.excess(reading.low));
        let (flow, delay) = (reading.flow, low - base.low);
        let matters = !base.is_near_free() || delay > patience / 4.0;
        let is_surge = flow.arrived > FLOOD * flow.finished;
        let follows_surge = std::mem::replace(&mut self.had_surge, is_surge) || is_surge;
        let is_flooded = is_surge && flow.throughput() > base.throughput;
        if is_flooded
            && matters
            && excess > RAISED
            && self.raised.is_none_or(|raised| !raised.is_cleared)
        {
            return Sign::Overload(flow);
        }
        let anew = Raised { from: low, since: Flow::default(), is_cleared: false, follows_surge };
        let Some(raised) = self.raised.as_mut().filter(|_| excess > RAISED) else {
            self.raised = (excess > RAISED).then_some(anew);
            return Sign::None;
        };
        raised.since.add(reading.flow);
        let Raised { from, since, is_cleared, follows_surge } = *raised;

        let is_rising = low > RISE * from && (follows_surge || since.arrived > since.finished);
        if is_rising
            && matters
            && base.minds(since)
            && excess > SUSPECT
            && delay > patience.min(SUSPECT_DELAY)
        {
            return Sign::Overload(since);
        }
        // Clients that wait for each answer keep a backlog from growing, but unlike a slower
        // backend they show as more traffic.
        let is_busier = !is_cleared && since.arrival_rate() > BUSIER * base.throughput;
        if is_busier
            && base.minds(since)
            && delay > patience
            && since.seconds > STANDING.max(2.0 * low)
        {
            return Sign::Overload(since);
        }
        if since.seconds > SETTLED.max(4.0 * low) {
            if !is_busier {
                return Sign::Slower;
            }
            *raised = Raised { from, ..anew };
        } else if low * RISE < from && !is_cleared {
            *raised = anew;
        }
        Sign::None
    }

    pub fn is_raised(&self) -> bool {
        self.raised.is_some()
    }
}

pub enum Sign {
    None,
    /// Worth a trial. With the traffic since latency rose.
    Overload(Flow),
    /// Latency has settled at a new level with no more traffic than before.
    Slower,
}

#[derive(Clone, Copy, Debug)]
struct Raised {
    /// The latency that a further rise is measured from.
    from: f64,
    since: Flow,
    is_cleared: bool,
    /// The backlog came all at once, before latency showed it.
    follows_surge: bool,
}

/// As multiples of the baseline's unit.
const RAISED: f64 = 0.75;
const SUSPECT: f64 = 1.5;
const RISE: f64 = 1.25;
const RISE_AFTER_TRIAL: f64 = 2.0;
/// Arrivals over responses. A slower backend shows this too, but not with more responses than usual.
const FLOOD: f64 = 2.0;
const BUSIER: f64 = 1.2;
const SUSPECT_DELAY: f64 = 0.06;
const STANDING: f64 = 0.5;
const SETTLED: f64 = 5.0;

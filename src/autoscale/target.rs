//! Target tracking on a metric that grows with the load: `ceil(load / target per instance)`.

use std::time::Duration;

use super::policies::{Coverage, Situation};
use super::{Answer, Figure};
use crate::config::autoscale::{Metric, Target};
use crate::time::Time;

#[derive(Debug, Default)]
pub(super) struct Tracker {
    /// Seconds per request, while the instances were keeping up.
    calm_latency: Option<f64>,
    /// Whether the last answer was above the count ordered.
    rising: bool,
    /// Since when every answer has been.
    short_since: Option<Time>,
}

impl Tracker {
    pub(super) fn total(&mut self, target: &Target, value: f64, at: &Situation) -> Load {
        let offered = match target.metric {
            Metric::Concurrency => self.offered_concurrency(target, value, at),
            _ => None,
        };
        offered.unwrap_or_else(|| Load::new(value, Figure(value).to_string()))
    }

    pub(super) fn answer(&mut self, target: &Target, load: &Load, at: &Situation) -> Answer {
        let (ordered, tolerance) = (at.census.ordered, at.settings.tolerance);
        let needed = instances(load.total / target.value);
        let Target { metric, value } = target;
        let arithmetic = format!("{metric} {} / {} = {needed}", load.shown, Figure(*value));
        let answer = Answer::wants(needed, arithmetic);

        // The evaluation that first sees a surge sees only part of it. The next one finishes the job.
        let finishing = self.rising && needed > ordered;
        // The dead band is for noise. A shortage that lasts is the start of a slow climb.
        self.short_since = (needed > ordered).then(|| self.short_since.unwrap_or(at.now));
        let lasting = self.short_since.is_some_and(|since| at.now - since >= LONGEST_SHORTAGE);
        let band = f64::from(ordered) * tolerance;
        let tolerated = match f64::from(needed) - f64::from(ordered) {
            more if more > 0.0 => more <= band && !finishing && !lasting,
            fewer => fewer < 0.0 && -fewer < band,
        };
        self.rising = needed > ordered && !tolerated && !finishing;
        if tolerated {
            answer.amended(
                ordered,
                format_args!("within {}% of {ordered}", Figure(tolerance * 100.0)),
            )
        } else if needed < ordered && !load.complete {
            answer.amended(ordered, "but the fleet changed while that was measured")
        } else {
            answer
        }
    }

    /// Requests in flight stop following demand under overload: a limit holds them down, and
    /// without one they pile up. Demand is then the arrival rate times the usual latency.
    fn offered_concurrency(&mut self, target: &Target, value: f64, at: &Situation) -> Option<Load> {
        let traffic = at.seen.traffic?;
        let capacity = f64::from(at.census.warm) * target.value;
        if !traffic.limited && value <= capacity * (1.0 + at.settings.tolerance) {
            if traffic.served > 0.0 {
                let latency = value / traffic.served;
                let calm = self.calm_latency.get_or_insert(latency);
                *calm += (latency - *calm) / 4.0;
            }
            return None;
        }
        let calm = self.calm_latency?;
        let offered = traffic.arrivals * calm;
        // Requests may also have become slower for good. That is believed up to twice the fleet.
        let believed = traffic.concurrency.min(2.0 * capacity);
        if offered > believed && (traffic.limited || offered < value) {
            Some(Load::new(offered, format!("{}/s × {} s", Figure(traffic.arrivals), Figure(calm))))
        } else if offered <= believed && believed < value {
            Some(Load::new(
                believed,
                format!("{} (of {} with queueing)", Figure(believed), Figure(value)),
            ))
        } else {
            None
        }
    }
}

/// The load on the whole fleet.
pub(super) struct Load {
    pub(super) total: f64,
    shown: String,
    /// Otherwise the true load may be higher.
    complete: bool,
}

impl Load {
    pub(super) fn from_average(average: f64, over: Coverage) -> Self {
        let instances = over.instances.max(1);
        Self {
            total: average * f64::from(instances),
            shown: format!("{instances} × {}", Figure(average)),
            complete: over.steady,
        }
    }

    fn new(total: f64, shown: String) -> Self {
        Self { total, shown, complete: true }
    }
}

/// Rounds up, but not for an error in the last digits of a float.
pub(super) fn instances(exact: f64) -> u32 {
    (exact - 1e-9).ceil() as u32
}

const LONGEST_SHORTAGE: Duration = Duration::from_secs(60);

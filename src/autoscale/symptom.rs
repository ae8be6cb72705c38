//! Target tracking on a metric that shows a lack of capacity but not its size: latency,
//! saturation, or the age of a backlog. It may also have a cause that no capacity cures.

use std::time::Duration;

use super::policies::{Coverage, Situation};
use super::target::instances;
use super::{Answer, Figure, Traffic};
use crate::config::autoscale::{Nature, Target};
use crate::event::{Event, Severity};
use crate::time::Time;

#[derive(Debug, Default)]
pub(super) struct Symptom {
    /// How things stood when more capacity was last asked for.
    trial: Option<Trial>,
    previous: Option<f64>,
    /// The requests a second per instance at which the target was last missed.
    too_much: Option<(Time, f64)>,
}

impl Symptom {
    pub(super) fn answer(
        &mut self,
        target: &Target,
        value: f64,
        over: Coverage,
        at: &Situation,
        events: &mut Vec<Event>,
    ) -> Answer {
        let (ordered, running) = (at.census.ordered, over.instances.max(1));
        let ratio = value / target.value;
        let needed = instances(f64::from(running) * ratio);
        let (metric, goal) = (&target.metric, Figure(target.value));
        let arithmetic = format!("{metric} {running} × {} / {goal} = {needed}", Figure(value));
        let answer = Answer::wants(needed, arithmetic);
        let falling = self.previous.replace(value).is_some_and(|previous| value < previous);

        if ratio <= 1.0 + at.settings.tolerance {
            self.trial = None;
            return self.relax(answer, ratio, over, at);
        }
        if metric.nature() == Nature::Age && falling {
            return answer.amended(ordered, "but it is falling");
        }
        if metric.nature() == Nature::Symptom && self.is_futile(target, value, over, at, events) {
            return answer.amended(ordered, "but more instances did not help");
        }
        let doubled = running.saturating_mul(2);
        if needed.min(doubled) < ordered {
            answer.amended(ordered, format_args!("and {ordered} are ordered"))
        } else if needed > doubled {
            answer.amended(doubled, format_args!("at most doubling to {doubled}"))
        } else {
            answer
        }
    }

    /// A low value does not say how much is spare, so this feels its way down, and stops short of
    /// the load that last proved too much.
    fn relax(&self, answer: Answer, ratio: f64, over: Coverage, at: &Situation) -> Answer {
        let ordered = at.census.ordered;
        if ratio >= 1.0 - at.settings.tolerance {
            return answer.amended(ordered, "on target");
        }
        if !over.steady {
            return answer.amended(ordered, "but the fleet changed while that was measured");
        }
        let gentle = ordered - ordered.div_ceil(4);
        let arrivals = at.seen.traffic.unwrap_or_default().arrivals;
        let remembered = self.too_much.filter(|(when, _)| at.now - *when < MEMORY);
        let safe =
            remembered.map_or(0, |(_, each)| instances(arrivals * MARGIN / each)).min(ordered);
        match answer.wanted {
            Some(needed) if needed >= gentle.max(safe) => answer,
            _ if safe > gentle => answer
                .amended(safe, format_args!("but fewer than {safe} fell short at such a load")),
            _ => answer.amended(gentle, format_args!("by at most a quarter, to {gentle}")),
        }
    }

    /// Whether capacity was added, became warm, and changed nothing.
    fn is_futile(
        &mut self,
        target: &Target,
        value: f64,
        over: Coverage,
        at: &Situation,
        events: &mut Vec<Event>,
    ) -> bool {
        let traffic = at.seen.traffic.unwrap_or_default();
        let present = Trial { value, instances: over.instances, traffic, futile: false };
        if let Some(trial) = &mut self.trial {
            let busier = present.arrivals_each() > trial.arrivals_each() * BETTER;
            if trial.futile && !busier {
                return true;
            }
            if !trial.futile
                && (at.launches.is_waiting() || !over.steady || over.instances <= trial.instances)
            {
                return false;
            }
            let helped =
                value * BETTER < trial.value || traffic.served > trial.traffic.served * BETTER;
            if !helped && !busier {
                trial.futile = true;
                self.too_much = None;
                let message = format!(
                    "{} was {} with {} instances and is {} with {}, so this target orders no more; \
                     look for the cause in something that the instances share",
                    target.metric,
                    Figure(trial.value),
                    trial.instances,
                    Figure(value),
                    over.instances,
                );
                events.push(Event::new(Severity::Warning, "scale_futile", message));
                return true;
            }
        }
        self.too_much = (traffic.arrivals > 0.0).then(|| (at.now, present.arrivals_each()));
        self.trial = Some(present);
        false
    }
}

#[derive(Debug)]
struct Trial {
    value: f64,
    instances: u32,
    traffic: Traffic,
    futile: bool,
}

impl Trial {
    fn arrivals_each(&self) -> f64 {
        self.traffic.arrivals / f64::from(self.instances.max(1))
    }
}

/// The least change that is not taken for noise.
const BETTER: f64 = 1.05;
const MARGIN: f64 = 1.1;
/// Instances change, so what was once too much for one is tried again in the end.
const MEMORY: Duration = Duration::from_secs(24 * 3600);

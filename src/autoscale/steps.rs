//! Step scaling: a fixed change for each band of a metric.

use super::policies::{Coverage, Situation};
use super::{Answer, Figure};
use crate::config::autoscale::{Nature, Step, Steps};

/// A step counts from the instances behind the figure, so it is not taken again while its own are
/// pending, and a larger step then adds only the difference.
pub(super) fn answer(steps: &Steps, value: f64, over: Coverage, at: &Situation) -> Answer {
    let (metric, census) = (&steps.metric, at.census);
    let (value, shown) = if steps.per_instance && metric.nature() == Nature::Total {
        let each = value / f64::from(census.warm.saturating_sub(at.seen.fleet.ejected).max(1));
        (each, format!("{metric} {} per instance", Figure(each)))
    } else {
        (value, format!("{metric} {}", Figure(value)))
    };

    let by_threshold = |a: &&Step, b: &&Step| a.threshold.total_cmp(&b.threshold);
    let above = steps.above.iter().filter(|step| value > step.threshold).max_by(by_threshold);
    let below = steps.below.iter().filter(|step| value < step.threshold).min_by(by_threshold);
    match (above, below) {
        (Some(&Step { threshold, change }), _) => {
            let (base, count) = (over.instances, over.instances.saturating_add(change));
            let arithmetic = format!("{shown} is above {threshold}: {base} + {change} = {count}");
            Answer::wants(count.max(census.ordered), arithmetic)
        }
        (None, Some(&Step { threshold, change })) if over.steady => {
            let (base, count) = (census.ordered, census.ordered.saturating_sub(change));
            Answer::wants(
                count,
                format!("{shown} is below {threshold}: {base} - {change} = {count}"),
            )
        }
        // Steps that only ever add must not keep other policies from scaling in.
        _ if steps.below.is_empty() => Answer::abstains(format!("{shown} calls for no step")),
        _ => Answer::wants(census.ordered, format!("{shown} calls for no step")),
    }
}

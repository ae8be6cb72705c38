//! How much of a wanted change to make now.

use std::time::Duration;

use super::Lapse;
use super::peak::Peak;
use super::policies::Situation;
use crate::time::Time;

#[derive(Debug, Default)]
pub(super) struct Stability {
    wanted: Peak<u32>,
    started: bool,
}

impl Stability {
    /// The count to order, and the rule that made it differ from `wanted`.
    pub(super) fn restrain(&mut self, wanted: u32, at: &Situation) -> (u32, Option<String>) {
        let (settings, ordered) = (at.settings, at.census.ordered);
        let window = settings.scale_in.window.get();
        // Nothing is known of the time before the start, so it counts as having needed them all.
        if !std::mem::replace(&mut self.started, true) {
            self.wanted.record(ordered, window, at.now);
        }
        let highest = self.wanted.record(wanted, window, at.now);

        let restrained = match wanted.clamp(settings.min, settings.max) {
            bounded if bounded > ordered => restrain_growth(bounded, at),
            bounded if bounded < ordered => restrain_shrinking(bounded, highest, at),
            _ => None,
        };
        let (count, rule) = restrained.map_or((wanted, None), |(count, rule)| (count, Some(rule)));
        if count < settings.min {
            (settings.min, Some(format!("min is {}", settings.min)))
        } else if count > settings.max {
            (settings.max, Some(format!("max is {}", settings.max)))
        } else {
            (count, rule)
        }
    }
}

fn restrain_growth(wanted: u32, at: &Situation) -> Option<(u32, String)> {
    let (rules, ordered) = (&at.settings.scale_out, at.census.ordered);
    if let Some(left) = remaining(at.launches.grew_at, rules.cooldown.get(), at.now) {
        return Some((ordered, format!("the scale-out cooldown has {left} to go")));
    }
    let step = rules.max_step?.get();
    (wanted - ordered > step).then(|| (ordered + step, format!("at most {step} are added at once")))
}

fn restrain_shrinking(wanted: u32, highest: u32, at: &Situation) -> Option<(u32, String)> {
    let (rules, ordered) = (&at.settings.scale_in, at.census.ordered);
    if let Some(obstacle) = obstacle_to_shrinking(at) {
        return Some((ordered, obstacle));
    }
    let step = rules.max_step.map_or(ordered.div_ceil(2), |step| step.get());
    let lowest = ordered.saturating_sub(step);
    // The driver may well remove the sound ones.
    let (ejected, needed) = (at.seen.fleet.ejected, highest.max(wanted));
    if ejected > 0 && needed.saturating_add(ejected) >= lowest {
        let rule = format!("{needed} must serve, and {ejected} are ejected");
        return Some((needed.saturating_add(ejected).min(ordered), rule));
    }
    if highest > wanted && highest >= lowest {
        let rule =
            format!("the highest answer of the last {} was {highest}", Lapse(rules.window.get()));
        return Some((highest.min(ordered), rule));
    }
    (wanted < lowest).then(|| (lowest, format!("at most {step} are removed at once")))
}

fn obstacle_to_shrinking(at: &Situation) -> Option<String> {
    let (rules, launches) = (&at.settings.scale_in, at.launches);
    let traffic = at.seen.traffic.unwrap_or_default();
    if launches.is_waiting() && !at.seen.is_advice {
        return Some("no scaling in while instances are pending".into());
    }
    if traffic.limited || traffic.failing {
        return Some("no scaling in while requests are being held back or refused".into());
    }
    if traffic.partial {
        return Some("no scaling in while a replica's figures are missing".into());
    }
    let protection = rules.protect.unwrap_or(rules.window).get();
    if let Some(left) = remaining(launches.arrived_at, protection, at.now) {
        return Some(format!("new instances are protected for another {left}"));
    }
    let left = remaining(launches.grew_at.max(launches.shrank_at), rules.cooldown.get(), at.now)?;
    Some(format!("the scale-in cooldown has {left} to go"))
}

fn remaining(since: Option<Time>, wait: Duration, now: Time) -> Option<Lapse> {
    let left = (since? + wait) - now;
    (!left.is_zero()).then_some(Lapse(left))
}

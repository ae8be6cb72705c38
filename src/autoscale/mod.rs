//! How many instances a cluster should have.
//!
//! Each policy answers with a count, the largest answer wins, and the stability rules decide how
//! much of the change to make now. Answers come from the instances that produced the figures and
//! are compared with those *ordered*, so capacity that is on its way is never ordered twice.

mod decision;
mod fleet;
mod forecast;
mod history;
mod observation;
mod peak;
mod policies;
mod schedule;
pub mod simulation;
mod stability;
mod steps;
mod symptom;
mod target;
#[cfg(test)]
mod tests;
pub mod trace;

use std::sync::Arc;

pub use self::decision::{Answer, Decision, Figure, Lapse};
pub use self::fleet::{Census, Fleet, Lag};
pub use self::history::{History, HistoryError};
pub use self::observation::{Observation, Reading, Traffic};
pub use self::trace::unix_seconds;

use self::fleet::Launches;
use self::policies::{Policies, Situation};
use self::stability::Stability;
use crate::config::autoscale::Autoscale;
use crate::event::{Event, Severity};
use crate::time::Time;

#[derive(Debug)]
pub struct Autoscaler {
    settings: Arc<Autoscale>,
    history: History,
    launches: Launches,
    policies: Policies,
    stability: Stability,
    last_change: Option<(u32, u32)>,
    at_max: bool,
    warned_of_cooldown: bool,
}

impl Autoscaler {
    pub fn new(settings: Arc<Autoscale>, history: History) -> Self {
        Self {
            launches: Launches::new(history.lag),
            policies: Policies::new(&settings),
            stability: Stability::default(),
            last_change: None,
            at_max: false,
            warned_of_cooldown: false,
            settings,
            history,
        }
    }

    /// Keeps what was learnt of the fleet, so that a reload neither hastens nor delays a change.
    pub fn reconfigure(&mut self, settings: Arc<Autoscale>) {
        self.policies.reconfigure(&settings);
        self.warned_of_cooldown &= settings.scale_out.cooldown == self.settings.scale_out.cooldown;
        self.settings = settings;
    }

    /// Notes the fleet's state. The more often, the finer the measurement of the lag.
    pub fn observe(&mut self, fleet: Fleet, now: Time, events: &mut Vec<Event>) -> Census {
        let census = self.launches.observe(fleet, &self.settings, now, events);
        self.history.lag = self.launches.lag();
        self.check_cooldown(events);
        census
    }

    /// One evaluation. Its decision counts as carried out only once the fleet shows it.
    pub fn evaluate(&mut self, seen: &Observation, now: Time, events: &mut Vec<Event>) -> Decision {
        let census = self.observe(seen.fleet, now, events);
        let settings = &*self.settings;
        let situation = Situation { settings, seen, census, launches: &self.launches, now };
        let answers = self.policies.answer(&situation, &mut self.history, events);
        let wanted = answers.iter().filter_map(|answer| answer.wanted).max();
        let wanted = wanted.unwrap_or(census.ordered);
        let (desired, restraint) = self.stability.restrain(wanted, &situation);
        let decision = Decision { census, wanted, desired, answers, restraint };
        self.announce(&decision, events);
        decision
    }

    /// Takes a stored history in place of its own, if that holds more.
    pub fn recall(&mut self, stored: History) {
        if stored.covered() > self.history.covered() {
            self.history = stored;
        }
    }

    /// What is worth keeping through a restart.
    pub fn history(&self) -> &History {
        &self.history
    }

    fn announce(&mut self, decision: &Decision, events: &mut Vec<Event>) {
        let (from, to) = (decision.census.ordered, decision.desired);
        // While a driver fails the same decision comes again and again.
        let change = (from != to).then_some((from, to));
        if change.is_some() && change != self.last_change {
            let kind = if to > from { "scale_out" } else { "scale_in" };
            events.push(Event::new(Severity::Info, kind, decision.to_string()));
        }
        self.last_change = change;

        let max = self.settings.max;
        if decision.wanted > max && !self.at_max {
            let message = format!("{} instances are needed, but `max` is {max}", decision.wanted);
            events.push(Event::new(Severity::Warning, "scale_at_max", message));
        }
        self.at_max = decision.wanted > max || (self.at_max && to == max);
    }

    fn check_cooldown(&mut self, events: &mut Vec<Event>) {
        let cooldown = self.settings.scale_out.cooldown.get();
        let Some(lag) = self.launches.lag() else { return };
        if self.warned_of_cooldown || cooldown.is_zero() || cooldown >= lag.total() {
            return;
        }
        self.warned_of_cooldown = true;
        let message = format!(
            "`scale_out.cooldown` of {} is shorter than the measured lag of {} ({lag}), so it ends \
             before new instances show in the metrics. Pending instances are counted anyway: \
             remove the cooldown, and a second surge is answered at once",
            Lapse(cooldown),
            Lapse(lag.total()),
        );
        events.push(Event::new(Severity::Warning, "scale_cooldown_short", message));
    }
}

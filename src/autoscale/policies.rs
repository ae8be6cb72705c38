//! Puts the question to every configured policy.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use super::fleet::Launches;
use super::forecast::Forecaster;
use super::peak::Peak;
use super::schedule::Timetable;
use super::symptom::Symptom;
use super::target::{Load, Tracker};
use super::{Answer, Census, History, Observation, steps};
use crate::config::autoscale::{Autoscale, Metric, Nature, Target};
use crate::event::{Event, Severity};
use crate::time::Time;

#[derive(Debug, Default)]
pub(super) struct Policies {
    targets: Vec<(Target, Tracker, Symptom)>,
    timetables: Vec<Timetable>,
    forecaster: Forecaster,
    fewest_warm: Peak<Reverse<u32>>,
    most_warm: Peak<u32>,
    missing: BTreeSet<String>,
}

impl Policies {
    pub(super) fn new(settings: &Autoscale) -> Self {
        let mut policies = Self::default();
        policies.reconfigure(settings);
        policies
    }

    /// A target that stays the same keeps what it has learnt.
    pub(super) fn reconfigure(&mut self, settings: &Autoscale) {
        let mut before = std::mem::take(&mut self.targets);
        for target in &settings.targets {
            self.targets.push(match before.iter().position(|(kept, ..)| kept == target) {
                Some(index) => before.swap_remove(index),
                None => (target.clone(), Tracker::default(), Symptom::default()),
            });
        }
        self.timetables = settings.schedules.iter().cloned().map(Timetable::new).collect();
        self.forecaster = Forecaster::default();
    }

    pub(super) fn answer(
        &mut self,
        at: &Situation,
        history: &mut History,
        events: &mut Vec<Event>,
    ) -> Vec<Answer> {
        let averaged_over = self.averaged_over(at);
        let mut answers = Vec::new();
        let mut missing = Vec::new();
        let mut read = |metric: &Metric| {
            at.seen.read(metric).map_err(|why| {
                let arithmetic = format!("{metric} is missing ({why}), so nothing is removed");
                missing.push((metric.to_string(), arithmetic.clone()));
                Answer::wants(at.census.ordered, arithmetic)
            })
        };

        let predicted = at.settings.load_target().filter(|_| at.settings.predict.is_some());
        for (target, tracker, symptom) in &mut self.targets {
            let value = match read(&target.metric) {
                Ok(value) => value,
                Err(hold) => {
                    answers.push(hold);
                    continue;
                }
            };
            let load = match target.metric.nature() {
                Nature::Total => tracker.total(target, value, at),
                Nature::Average => Load::from_average(value, averaged_over),
                Nature::Symptom | Nature::Age => {
                    answers.push(symptom.answer(target, value, averaged_over, at, events));
                    continue;
                }
            };
            if predicted == Some(&*target) {
                history.record(&target.metric, at.seen.date, load.total);
            }
            answers.push(tracker.answer(target, &load, at));
        }
        for rules in &at.settings.steps {
            let answer = |value| steps::answer(rules, value, averaged_over, at);
            answers.push(read(&rules.metric).map_or_else(|hold| hold, answer));
        }
        self.report_missing(missing, events);

        let lead = at.launches.lead(at.settings);
        answers.extend(self.timetables.iter_mut().map(|table| table.answer(at.seen.date, lead)));
        if let (Some(target), Some(predict)) = (predicted, &at.settings.predict) {
            answers.push(self.forecaster.answer(history, target, predict, at.seen.date, lead));
        }
        let in_use = at.seen.traffic.is_some_and(|seen| seen.arrivals + seen.concurrency > 0.0);
        if in_use
            && answers.iter().filter_map(|answer| answer.wanted).max().unwrap_or(at.census.ordered)
                == 0
        {
            answers.push(Answer::wants(1, "requests need at least 1".into()));
        }
        answers
    }

    fn averaged_over(&mut self, at: &Situation) -> Coverage {
        let delay =
            at.settings.prometheus.as_ref().map_or(Duration::ZERO, |server| server.delay.get());
        // Half an interval more takes in the evaluation at which the figures began.
        let window = at.settings.interval.max(delay).saturating_add(at.settings.interval / 2);
        let Reverse(fewest) = self.fewest_warm.record(Reverse(at.census.warm), window, at.now);
        let most = self.most_warm.record(at.census.warm, window, at.now);
        Coverage { instances: fewest, steady: fewest == most }
    }

    fn report_missing(&mut self, missing: Vec<(String, String)>, events: &mut Vec<Event>) {
        let before = std::mem::take(&mut self.missing);
        for (metric, message) in missing {
            if !before.contains(&metric) && !self.missing.contains(&metric) {
                events.push(Event::new(Severity::Warning, "scale_metric_missing", message));
            }
            self.missing.insert(metric);
        }
        for metric in before.difference(&self.missing) {
            let message = format!("{metric} is no longer missing");
            events.push(Event::new(Severity::Info, "scale_metric_back", message));
        }
    }
}

/// All that a rule may go by.
pub(super) struct Situation<'a> {
    pub(super) settings: &'a Autoscale,
    pub(super) seen: &'a Observation,
    pub(super) census: Census,
    pub(super) launches: &'a Launches,
    pub(super) now: Time,
}

/// The instances that a per-instance figure speaks for. Multiplying it by any that came later is
/// what makes other autoscalers overshoot.
#[derive(Clone, Copy, Debug)]
pub(super) struct Coverage {
    pub(super) instances: u32,
    /// Whether their number stayed the same while the figure was gathered.
    pub(super) steady: bool,
}

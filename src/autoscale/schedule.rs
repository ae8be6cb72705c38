//! A floor for set times, raised early enough for the instances to be warm when they begin.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;

use super::{Answer, Lapse};
use crate::config::autoscale::Schedule;

#[derive(Debug)]
pub(super) struct Timetable {
    schedule: Schedule,
    /// The start of the period in progress or the next, and the dates for which that holds.
    known: Option<(Timestamp, Range<Timestamp>)>,
}

impl Timetable {
    pub(super) fn new(schedule: Schedule) -> Self {
        Self { schedule, known: None }
    }

    pub(super) fn answer(&mut self, date: Timestamp, lead: Duration) -> Answer {
        if !self.known.as_ref().is_some_and(|(_, valid)| valid.contains(&date)) {
            self.known = self.search(date);
        }
        let (name, min) = (self.schedule.cron.0.as_str(), self.schedule.min);
        let Some((start, _)) = self.known else {
            return Answer::wants(0, format!("schedule \"{name}\" does not come again"));
        };
        match Duration::try_from(date.duration_until(start)) {
            Ok(wait) if wait > lead => {
                Answer::wants(0, format!("schedule \"{name}\" begins in {}", Lapse(wait)))
            }
            Ok(wait) if !wait.is_zero() => {
                let (wait, lead) = (Lapse(wait), Lapse(lead));
                let why =
                    format!("schedule \"{name}\" wants {min} in {wait}, and they take {lead}");
                Answer::wants(min, why)
            }
            _ => Answer::wants(min, format!("schedule \"{name}\" wants {min}")),
        }
    }

    fn search(&self, date: Timestamp) -> Option<(Timestamp, Range<Timestamp>)> {
        let Schedule { cron, duration, time_zone, .. } = &self.schedule;
        let whole_second = Timestamp::from_second(date.as_second()).ok()?;
        let earliest =
            whole_second.checked_sub(duration.get()).ok()?.to_zoned_datetime(time_zone.0.clone());
        let start = cron.0.find_next_occurrence(&earliest, false).ok()?.timestamp();
        Some((start, date..start.checked_add(duration.get()).ok()?))
    }
}

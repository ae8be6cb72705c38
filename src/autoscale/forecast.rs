//! Predicts the load from the same time of day on past days and weeks.

use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use super::target::instances;
use super::{Answer, Figure, History, Lapse};
use crate::config::autoscale::{Predict, Target};

#[derive(Debug, Default)]
pub(super) struct Forecaster {
    slots: (i64, i64),
    expected: Option<f64>,
}

impl Forecaster {
    /// For the highest load expected before an order placed now would be warm.
    pub(super) fn answer(
        &mut self,
        history: &History,
        target: &Target,
        predict: &Predict,
        date: Timestamp,
        lead: Duration,
    ) -> Answer {
        let horizon = date.checked_add(lead.min(FURTHEST)).unwrap_or(date);
        let slots = (History::slot(date), History::slot(horizon));
        if slots != self.slots {
            let starts = (slots.0..=slots.1).step_by(History::SLOT_SECONDS);
            self.slots = slots;
            let zone = &predict.time_zone.0;
            let usual = starts.filter_map(|slot| expect(history, slot, zone)).reduce(f64::max);
            let lull = lull(history, slots.0 - History::SLOT_SECONDS as i64, zone).unwrap_or(0.0);
            self.expected = usual.map(|usual| (usual - lull).max(0.0));
        }
        let Some(load) = self.expected.filter(|_| history.is_of(&target.metric)) else {
            return Answer::abstains("prediction needs two days of history".into());
        };
        let (needed, each) = (instances(load / target.value), Figure(target.value));
        let (load, lead) = (Figure(load), Lapse(lead));
        Answer::wants(needed, format!("predicted within {lead}: {load} / {each} = {needed}"))
    }
}

/// The weekly shape, once two weeks show it, and until then the daily one. A median takes in only
/// what recurs, so one incident is not expected again.
fn expect(history: &History, slot: i64, zone: &TimeZone) -> Option<f64> {
    let local = Timestamp::from_second(slot).ok()?.to_zoned_datetime(zone.clone());
    let days_ago = |days: i64| history.peak(local.checked_sub(days.days()).ok()?.timestamp());
    let weekly = (1..=History::WEEKS).filter_map(|weeks| days_ago(7 * weeks));
    lower_median(weekly.collect()).or_else(|| {
        let daily = lower_median((1..=7).filter_map(days_ago).collect())?;
        Some(days_ago(7).map_or(daily, |last_week| daily.min(last_week)))
    })
}

/// How far the load of a slot just past stayed under what was expected, as on a holiday.
fn lull(history: &History, slot: i64, zone: &TimeZone) -> Option<f64> {
    let seen = history.peak(Timestamp::from_second(slot).ok()?)?;
    Some((expect(history, slot, zone)? - seen).max(0.0))
}

fn lower_median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    (values.len() >= 2).then(|| values[(values.len() - 1) / 2])
}

const FURTHEST: Duration = Duration::from_secs(24 * 3600);

//! Schedules, prediction and its history.

use super::*;

impl Bench {
    fn at(&mut self, date: &str) -> &mut Self {
        self.seen.date = date.parse::<Timestamp>().unwrap() - self.autoscaler.settings.interval;
        self
    }

    /// Passes some days, on which `busy` says whether the hour from 09:00 UTC has ten times the load.
    fn live(&mut self, days: u32, busy: impl Fn(u32) -> bool) {
        for slot in 0..days * 288 {
            let is_busy = busy(slot / 288) && (108..120).contains(&(slot % 288));
            self.rate(if is_busy { 1000.0 } else { 100.0 }).step();
            self.arrive();
        }
    }

    fn wanted_at(&mut self, date: &str) -> u32 {
        self.at(date).rate(100.0).decide().wanted
    }
}

fn predicting(predict: &str) -> Bench {
    Bench::new(&format!("{BY_RATE}\ninterval = '5m'\npredict = {predict}"), 1)
}

#[test]
fn a_schedule_follows_its_zone_and_begins_early_by_the_measured_lag() {
    let schedule = "schedule = { cron = '0 8 * * MON-FRI', duration = '10h', time_zone = 'Europe/Berlin', min = 21 }";
    let mut bench = Bench::new(&format!("{BY_RATE}\n{schedule}"), 10);
    bench.at("2025-01-05T12:00:00Z").rate(2000.0).run(435);
    bench.arrive();
    for (date, wanted) in [
        ("2025-01-06T06:52:30Z", 1),
        ("2025-01-06T06:52:45Z", 21),
        ("2025-01-06T16:59:59Z", 21),
        ("2025-01-06T17:00:00Z", 1),
        ("2025-01-11T09:00:00Z", 1),
        ("2025-07-07T05:53:00Z", 21),
        ("2025-07-07T16:00:00Z", 1),
        ("2025-01-06T12:00:00Z", 21),
    ] {
        assert_eq!(bench.wanted_at(date), wanted, "{date}");
    }
    assert_eq!(bench.seen.fleet.ordered, 21, "the dead band is not for schedules");
}

#[test]
fn prediction_learns_a_daily_peak_but_not_a_single_incident() {
    let mut bench = predicting("true");
    bench.at("2025-01-06T00:00:00Z").live(2, |_| true);
    assert_eq!(bench.wanted_at("2025-01-08T08:45:00Z"), 1);
    assert_eq!(bench.wanted_at("2025-01-08T08:55:00Z"), 10);

    let mut bench = predicting("true");
    bench.at("2025-01-06T00:00:00Z").live(2, |day| day == 1);
    assert_eq!(bench.wanted_at("2025-01-08T08:55:00Z"), 1);
}

#[test]
fn prediction_learns_weekends_and_only_ever_adds() {
    let mut bench = predicting("true");
    bench.at("2025-01-06T00:00:00Z").live(14, |day| day % 7 < 5);
    assert_eq!(bench.wanted_at("2025-01-20T08:55:00Z"), 10);
    assert_eq!(bench.wanted_at("2025-01-25T08:55:00Z"), 1);
    assert_eq!(bench.rate(3000.0).decide().wanted, 30);
}

#[test]
fn prediction_gives_way_on_a_day_that_proves_quiet() {
    let mut bench = predicting("true");
    bench.at("2025-01-06T00:00:00Z").live(2, |_| true);
    assert_eq!(bench.wanted_at("2025-01-08T09:00:00Z"), 10);
    assert_eq!(bench.wanted_at("2025-01-08T09:05:00Z"), 1);
}

#[test]
fn prediction_follows_the_clocks_when_they_change() {
    let mut bench = predicting("{ time_zone = 'Europe/Berlin' }");
    bench.at("2025-03-27T00:00:00Z").live(3, |_| true);
    assert_eq!(bench.wanted_at("2025-03-30T07:55:00Z"), 10);
    assert_eq!(bench.wanted_at("2025-03-30T09:30:00Z"), 1);
}

#[test]
fn history_survives_storage_and_stays_bounded() {
    let mut bench = predicting("true");
    bench.at("2025-01-06T00:00:00Z").live(31, |_| true);
    let history = bench.autoscaler.history();
    assert_eq!(history.covered(), Duration::from_secs(29 * 86_400));
    assert_eq!(&History::decode(&history.encode()).unwrap(), history);
}

#[test]
fn a_history_stored_in_format_version_1_still_predicts() {
    let history = History::decode(include_str!("history-v1.json")).unwrap();
    let lag = Lag { launch: Duration::from_secs(300), warm_up: Duration::from_millis(120_500) };
    assert_eq!(history.lag, Some(lag));

    let mut bench = Bench::new(&format!("{BY_RATE}\npredict = true"), 1);
    bench.autoscaler = Autoscaler::new(bench.autoscaler.settings.clone(), history);
    assert_eq!(bench.wanted_at("2025-01-08T08:52:00Z"), 1);
    assert_eq!(bench.wanted_at("2025-01-08T08:53:00Z"), 12);
}

#[test]
fn a_history_that_cannot_be_read_says_why() {
    let stored = include_str!("history-v1.json");
    for (text, cause) in [
        (r#"{"version": 2, "peaks": "of another shape"}"#, "format version 2"),
        (&stored[..60], "not a history file"),
        (&stored.replace("1180.5", "-3"), "not a Unix time and a load"),
    ] {
        let message = History::decode(text).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

//! Past load and the measured lag, and the format in which they are stored.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Lag;
use crate::config::autoscale::Metric;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    pub lag: Option<Lag>,
    metric: String,
    /// The highest load of each slot, by the Unix time of its start.
    peaks: BTreeMap<i64, f64>,
}

impl History {
    pub const VERSION: u64 = 1;
    pub(super) const SLOT_SECONDS: usize = 300;
    pub(super) const WEEKS: i64 = 4;

    pub fn decode(text: &str) -> Result<Self, HistoryError> {
        let text = text.trim_start_matches('\u{feff}');
        let Versioned { version } = serde_json::from_str(text)?;
        if version != Self::VERSION {
            return Err(HistoryError::Version(version));
        }
        let stored: Stored = serde_json::from_str(text)?;
        let duration = |seconds: Option<f64>| Duration::try_from_secs_f64(seconds?).ok();
        let lag = duration(stored.launch_seconds).zip(duration(stored.warm_up_seconds));
        let mut history = Self {
            lag: lag.map(|(launch, warm_up)| Lag { launch, warm_up }),
            metric: stored.metric,
            peaks: BTreeMap::new(),
        };
        for (second, load) in stored.peaks {
            match Timestamp::from_second(second) {
                Ok(date) if load >= 0.0 => history.raise(date, load),
                _ => return Err(HistoryError::Peak(second, load)),
            }
        }
        Ok(history)
    }

    pub fn encode(&self) -> String {
        let stored = Stored {
            version: Self::VERSION,
            launch_seconds: self.lag.map(|lag| lag.launch.as_secs_f64()),
            warm_up_seconds: self.lag.map(|lag| lag.warm_up.as_secs_f64()),
            metric: self.metric.clone(),
            peaks: self.peaks.iter().map(|(slot, load)| (*slot, *load)).collect(),
        };
        serde_json::to_string(&stored).expect("numbers and strings always serialise") + "\n"
    }

    /// How much time the recorded load covers.
    pub fn covered(&self) -> Duration {
        Duration::from_secs((self.peaks.len() * Self::SLOT_SECONDS) as u64)
    }

    /// The load of another metric says nothing about this one, so a change starts afresh.
    pub(super) fn record(&mut self, metric: &Metric, date: Timestamp, load: f64) {
        if !self.is_of(metric) {
            self.metric = metric.to_string();
            self.peaks.clear();
        }
        self.raise(date, load);
    }

    pub(super) fn is_of(&self, metric: &Metric) -> bool {
        self.metric == metric.to_string()
    }

    pub(super) fn peak(&self, date: Timestamp) -> Option<f64> {
        self.peaks.get(&Self::slot(date)).copied()
    }

    pub(super) fn slot(date: Timestamp) -> i64 {
        date.as_second() - date.as_second().rem_euclid(Self::SLOT_SECONDS as i64)
    }

    fn raise(&mut self, date: Timestamp, load: f64) {
        let peak = self.peaks.entry(Self::slot(date)).or_default();
        *peak = peak.max(load);
        // Bounded by count and not by age, so that a clock which jumps erases nothing.
        if self.peaks.len() > MAX_SLOTS {
            self.peaks.pop_first();
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    #[error("it has format version {0}, and this release reads version {own}", own = History::VERSION)]
    Version(u64),
    #[error("it is not a history file: {0}")]
    Syntax(#[from] serde_json::Error),
    #[error("[{0}, {1}] is not a Unix time and a load")]
    Peak(i64, f64),
}

#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
    launch_seconds: Option<f64>,
    warm_up_seconds: Option<f64>,
    metric: String,
    peaks: Vec<(i64, f64)>,
}

const MAX_SLOTS: usize = (History::WEEKS as usize * 7 + 1) * 86_400 / History::SLOT_SECONDS;

//! A load over time, read from a CSV file as Grafana or a spreadsheet exports it.
//!
//! What can be read in only one way is read; what could mean two things is refused, with the
//! option that settles it.

mod moment;
mod number;
mod table;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::TimeZone;

pub use self::moment::{DateOrder, TimeUnit, unix_seconds};
pub use self::number::DecimalMark;

use self::table::Table;

#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    start: Timestamp,
    /// Rising seconds from the start, each with the load until the next; `None` is a gap.
    samples: Vec<(u64, Option<f64>)>,
    seconds: u64,
}

impl Trace {
    pub fn from_csv(bytes: &[u8], options: &Options) -> Result<Self, TraceError> {
        if bytes.contains(&0) {
            return Err(TraceError::new("this is UTF-16, or not text", "save it as CSV in UTF-8"));
        }
        let text = String::from_utf8_lossy(bytes);
        let table = Table::parse(text.trim_start_matches('\u{feff}'), options)?;
        let moments = moment::read_column(&table, options)?;
        let loads = number::read_columns(&table, options.decimal)?;
        if loads.iter().all(Option::is_none) {
            return Err(TraceError::new(
                "no row has a load",
                "choose another column with --column",
            ));
        }

        let mut order: Vec<usize> = (0..moments.len()).collect();
        order.sort_by_key(|&row| moments[row]);
        for pair in order.windows(2) {
            let (earlier, later) = (pair[0], pair[1]);
            if moments[earlier] == moments[later] && loads[earlier] != loads[later] {
                let cause = format!("is also the time of line {}", table.line(earlier));
                let fix = "export one row per time, with seconds; if the clocks went back, give --time-zone";
                return Err(table.time_error(later, &cause, fix));
            }
        }
        let start = moments[order[0]];
        let offset = |row: usize| start.duration_until(moments[row]).as_secs().unsigned_abs();
        if let Some(pair) = order.windows(2).find(|pair| offset(pair[1]) > LONGEST_DAYS * 86_400) {
            let cause =
                format!("is more than {LONGEST_DAYS} days after line {}", table.line(order[0]));
            return Err(table.time_error(pair[1], &cause, "correct one of them, or cut the trace"));
        }
        let mut samples: Vec<_> = order.iter().map(|&row| (offset(row), loads[row])).collect();
        // Of several samples within a second, the highest stands.
        samples.dedup_by(|later, kept| {
            if later.0 == kept.0 && later.1 > kept.1 {
                kept.1 = later.1;
            }
            later.0 == kept.0
        });
        // The last row lasts as long as the one before it.
        let [.., (before_last, _), (last, _)] = samples[..] else {
            return Err(TraceError::new("all rows fall within one second", "export a longer time"));
        };
        Ok(Self { start, samples, seconds: 2 * last - before_last })
    }

    pub fn each_second(loads: impl IntoIterator<Item = f64>) -> Self {
        let samples: Vec<_> = (0..).zip(loads.into_iter().map(Some)).collect();
        Self { start: UNDATED_START, seconds: samples.len() as u64, samples }
    }

    pub fn start(&self) -> Timestamp {
        self.start
    }

    /// Whether its times are real dates, and not only an order.
    pub fn is_dated(&self) -> bool {
        self.start.as_second().abs_diff(UNDATED_START.as_second()) > LONGEST_DAYS * 86_400
    }

    pub fn seconds(&self) -> u64 {
        self.seconds
    }

    pub fn samples(&self) -> usize {
        self.samples.len()
    }

    pub fn gaps(&self) -> usize {
        self.samples.iter().filter(|(_, load)| load.is_none()).count()
    }

    /// The load in each second.
    pub fn loads(&self) -> impl Iterator<Item = Option<f64>> {
        let ends = self.samples.iter().skip(1).map(|(second, _)| *second).chain([self.seconds]);
        self.samples.iter().zip(ends).flat_map(|(&(from, load), to)| (from..to).map(move |_| load))
    }

    pub fn highest(&self, seconds: Range<u64>) -> f64 {
        let first = self.samples.partition_point(|(at, _)| *at <= seconds.start).saturating_sub(1);
        let within = self.samples[first..].iter().take_while(|(at, _)| *at < seconds.end);
        within.filter_map(|(_, load)| *load).fold(0.0, f64::max)
    }
}

/// Settles what a file leaves open.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Names, or numbers from 1. Several are added up.
    pub columns: Vec<String>,
    pub time_column: Option<String>,
    pub date_order: Option<DateOrder>,
    pub time_unit: Option<TimeUnit>,
    /// That of times with no offset. Default: UTC.
    pub time_zone: Option<TimeZone>,
    pub decimal: Option<DecimalMark>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct TraceError {
    pub line: Option<usize>,
    pub cause: String,
    pub fix: String,
}

impl TraceError {
    fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { line: None, cause: cause.into(), fix: fix.into() }
    }
}

impl fmt::Display for TraceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        write!(f, "{}; {}", self.cause, self.fix)
    }
}

/// Where a trace without dates begins: a Monday, at midnight UTC.
const UNDATED_START: Timestamp = Timestamp::constant(4 * 86_400, 0);
const LONGEST_DAYS: u64 = 400;

//! The column of times: dates in their common spellings, times of day, or plain numbers.

use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp, civil};

use super::table::Table;
use super::{DecimalMark, Options, TraceError, UNDATED_START, number};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DateOrder {
    /// 31/01/2025
    DayFirst,
    /// 01/31/2025
    MonthFirst,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum TimeUnit {
    Milliseconds,
    Seconds,
    Minutes,
    Hours,
    Days,
    /// A spreadsheet's dates: days since 30 December 1899
    Spreadsheet,
}

pub(super) fn read_column(table: &Table, options: &Options) -> Result<Vec<Timestamp>, TraceError> {
    let zone = options.time_zone.clone().unwrap_or(TimeZone::UTC);
    let first = table.time(0);
    if is_clock(&first) {
        return read_clocks(table, &zone);
    }
    if number::is_number(&first) {
        return read_numbers(table, options, &zone);
    }
    let read = |order| read_dates(table, order, &zone);
    if let Some(order) = options.date_order.or_else(|| plain_order(&first)) {
        return read(order);
    }
    match (read(DateOrder::DayFirst), read(DateOrder::MonthFirst)) {
        (Ok(one), Ok(other)) => {
            match one.iter().zip(&other).position(|(one, other)| one != other) {
                Some(row) => {
                    let fix = "say which with --date-order day-first or --date-order month-first";
                    Err(table.time_error(row, "could have the day or the month first", fix))
                }
                None => Ok(one),
            }
        }
        (Ok(moments), Err(_)) | (Err(_), Ok(moments)) => Ok(moments),
        // The reading that got further is the one that was meant.
        (Err(one), Err(other)) => Err(if one.line >= other.line { one } else { other }),
    }
}

pub(super) fn is_date(cell: &str) -> bool {
    let reads = |order| Spelling::new(order).parse(cell).is_some();
    reads(DateOrder::DayFirst) || reads(DateOrder::MonthFirst)
}

pub(super) fn is_clock(cell: &str) -> bool {
    matches!(parse_clock(cell), Some((_, "")))
}

pub(super) fn is_unix_time(cell: &str) -> bool {
    cell.parse::<f64>().is_ok_and(|number| number >= UNIX_TIMES)
}

/// Unix times in seconds, milli-, micro- and nanoseconds differ too much to be confused.
pub fn unix_seconds(count: f64) -> Option<f64> {
    [1.0, 1e3, 1e6, 1e9].iter().map(|per| count / per).find(|seconds| *seconds < 1e11)
}

/// Spares a long trace a second reading when its year comes first.
fn plain_order(first: &str) -> Option<DateOrder> {
    first.bytes().take(4).all(|byte| byte.is_ascii_digit()).then_some(DateOrder::DayFirst)
}

fn read_dates(
    table: &Table,
    order: DateOrder,
    zone: &TimeZone,
) -> Result<Vec<Timestamp>, TraceError> {
    let (mut spelling, mut moments) = (Spelling::new(order), Vec::<Timestamp>::new());
    for row in 0..table.rows() {
        let moment = spelling.parse(&table.time(row)).and_then(|(local, offset)| {
            if let Some(offset) = offset {
                return offset.to_timestamp(local).ok();
            }
            // When the clocks go back an hour comes twice, and its second run follows the first.
            let ambiguous = zone.to_ambiguous_timestamp(local);
            let first_run = ambiguous.compatible().ok()?;
            let passed = moments.last().is_some_and(|last| *last >= first_run);
            if passed { ambiguous.later().ok() } else { Some(first_run) }
        });
        let fix = "write it like 2025-03-01 08:00:00, or delete the row";
        moments.push(moment.ok_or_else(|| table.time_error(row, "is not a date and time", fix))?);
    }
    Ok(moments)
}

/// Times of day with no date begin a new day when they pass midnight.
fn read_clocks(table: &Table, zone: &TimeZone) -> Result<Vec<Timestamp>, TraceError> {
    let mut day = UNDATED_START.to_zoned_datetime(TimeZone::UTC).date();
    let (mut previous, mut moments) = (civil::Time::MIN, Vec::new());
    for row in 0..table.rows() {
        let fail = |cause| table.time_error(row, cause, "write it like 08:00:00, in rising order");
        let Some((clock, "")) = parse_clock(&table.time(row)) else {
            return Err(fail("is not a time of day"));
        };
        match clock.duration_until(previous).as_mins() {
            _ if clock >= previous => {}
            ..720 => return Err(fail("is earlier than the row above")),
            _ => day = day.tomorrow().map_err(|_| fail("is out of range"))?,
        }
        moments
            .push(zone.to_timestamp(day.to_datetime(clock)).map_err(|_| fail("is out of range"))?);
        previous = clock;
    }
    Ok(moments)
}

fn read_numbers(
    table: &Table,
    options: &Options,
    zone: &TimeZone,
) -> Result<Vec<Timestamp>, TraceError> {
    let mark =
        options.decimal.map_or_else(|| number::infer_mark(table, |row| table.time(row)), Ok)?;
    let unit = options.time_unit.or_else(|| named_unit(table.time_name()));
    let unit = unit.map_or_else(|| unnamed_unit(table, mark), Ok)?;
    let read = |row| {
        let moment =
            number::parse(&table.time(row), mark).and_then(|count| from_number(count, unit, zone));
        moment.ok_or_else(|| {
            table.time_error(
                row,
                "is not a time",
                "write a number as in the other rows, or delete the row",
            )
        })
    };
    (0..table.rows()).map(read).collect()
}

fn named_unit(name: &str) -> Option<TimeUnit> {
    name.to_lowercase().split(|letter: char| !letter.is_alphabetic()).find_map(|word| match word {
        "ms" | "millis" | "milliseconds" => Some(TimeUnit::Milliseconds),
        "s" | "sec" | "second" | "seconds" => Some(TimeUnit::Seconds),
        "min" | "minute" | "minutes" => Some(TimeUnit::Minutes),
        "h" | "hour" | "hours" => Some(TimeUnit::Hours),
        "day" | "days" => Some(TimeUnit::Days),
        _ => None,
    })
}

fn unnamed_unit(table: &Table, mark: DecimalMark) -> Result<TimeUnit, TraceError> {
    let within = |row| {
        number::parse(&table.time(row), mark).is_some_and(|days| SPREADSHEET_DATES.contains(&days))
    };
    if within(0) && within(table.rows() - 1) {
        let fix = "say which with --time-unit spreadsheet or --time-unit seconds";
        return Err(table.time_error(
            0,
            "could be a spreadsheet's date or a count of seconds",
            fix,
        ));
    }
    Ok(TimeUnit::Seconds)
}

fn from_number(count: f64, unit: TimeUnit, zone: &TimeZone) -> Option<Timestamp> {
    let millis = |seconds: f64| SignedDuration::from_millis((seconds * 1e3).round() as i64);
    let seconds = match unit {
        TimeUnit::Milliseconds => count / 1e3,
        TimeUnit::Seconds => unix_seconds(count)?,
        TimeUnit::Minutes => count * 60.0,
        TimeUnit::Hours => count * 3600.0,
        TimeUnit::Days => count * 86_400.0,
        TimeUnit::Spreadsheet => {
            let local = civil::date(1899, 12, 30)
                .at(0, 0, 0, 0)
                .checked_add(millis((count * 86_400.0).round()));
            return zone.to_timestamp(local.ok()?).ok();
        }
    };
    let origin = if seconds >= UNIX_TIMES { Timestamp::UNIX_EPOCH } else { UNDATED_START };
    origin.checked_add(millis(seconds)).ok()
}

/// Tries the spelling of the row before first, since a file mostly keeps to one.
struct Spelling {
    formats: Vec<&'static str>,
}

impl Spelling {
    fn new(order: DateOrder) -> Self {
        let ordered = match order {
            DateOrder::DayFirst => ["%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y"],
            DateOrder::MonthFirst => ["%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y"],
        };
        Self { formats: [DATES, &ordered].concat() }
    }

    fn parse(&mut self, cell: &str) -> Option<(civil::DateTime, Option<Offset>)> {
        let mut formats = self.formats.iter().enumerate();
        let (index, parsed) =
            formats.find_map(|(index, format)| Some((index, parse_date(format, cell)?)))?;
        self.formats.swap(0, index);
        Some(parsed)
    }
}

fn parse_date(format: &str, cell: &str) -> Option<(civil::DateTime, Option<Offset>)> {
    let (fields, length) = BrokenDownTime::parse_prefix(format, cell).ok()?;
    let date = fields.to_date().ok().filter(|date| date.year() >= 1970)?;
    if length == cell.len() {
        return Some((date.at(0, 0, 0, 0), None));
    }
    let rest = cell[length..].strip_prefix(['T', 't', ' ', ','])?;
    let (clock, rest) = parse_clock(rest.trim_start_matches([' ', '@']))?;
    let offset =
        match rest.trim_start_matches("UTC").trim_start_matches("GMT").trim_end_matches(" UTC") {
            _ if rest.is_empty() => None,
            "" | "Z" | "z" => Some(Offset::UTC),
            text => ["%:z", "%z", "%:::z"]
                .iter()
                .find_map(|format| BrokenDownTime::parse(format, text).ok())
                .map(|fields| fields.offset())?,
        };
    Some((date.to_datetime(clock), offset))
}

/// The time of day at the start of `text`, and what follows it.
fn parse_clock(text: &str) -> Option<(civil::Time, &str)> {
    let twelve_hour =
        text.contains("AM") || text.contains("PM") || text.contains("am") || text.contains("pm");
    let formats = if twelve_hour { ["%I:%M:%S%.f", "%I:%M"] } else { ["%H:%M:%S%.f", "%H:%M"] };
    let (mut fields, length) =
        formats.iter().find_map(|format| BrokenDownTime::parse_prefix(format, text).ok())?;
    // Some locales put a narrow space before AM and PM, which `%p` would not skip.
    let mut rest = text[length..].trim_start();
    if twelve_hour {
        let (half, length) = BrokenDownTime::parse_prefix("%p", rest).ok()?;
        fields.set_meridiem(half.meridiem());
        rest = rest[length..].trim_start();
    }
    Some((fields.to_time().ok()?, rest))
}

const DATES: &[&str] = &[
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d.%m.%y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%a, %d %b %Y",
];
/// From here on, a count of seconds is a date.
const UNIX_TIMES: f64 = 1e8;
/// The years 1995 to 2100.
const SPREADSHEET_DATES: std::ops::Range<f64> = 34_700.0..73_050.0;

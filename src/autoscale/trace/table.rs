//! Finds the table in a CSV file: its separator, header, first row of data and columns.

use std::borrow::Cow;

use csv::StringRecord;

use super::{Options, TraceError, moment, number};

pub(super) struct Table<'a> {
    text: &'a str,
    separator: u8,
    header: StringRecord,
    /// At least one.
    rows: Vec<StringRecord>,
    time: usize,
    /// The column with the time of day, where that stands apart from the date.
    clock: Option<usize>,
    pub(super) loads: Vec<usize>,
}

impl<'a> Table<'a> {
    pub(super) fn parse(text: &'a str, options: &Options) -> Result<Self, TraceError> {
        // A comma comes last, because the other two are used where it marks decimals.
        let found = [b'\t', b';', b','].into_iter().find_map(|separator| {
            let first =
                records(text, separator).take(LONGEST_PREAMBLE).position(|row| is_data(&row))?;
            Some((separator, first))
        });
        let Some((separator, first)) = found else {
            let fix = "a trace has rows like `2025-03-01 08:00:00,120`, or `60,120` with seconds";
            return Err(TraceError::new("found no row with a time and a load", fix));
        };
        let mut rows: Vec<_> = records(text, separator).collect();
        let mut above: Vec<_> = rows.drain(..first).collect();
        // A first row with one bad cell is an error to report, and not a title to skip.
        while let Some(row) = above.pop_if(|row| is_damaged_data(row, &rows[0])) {
            rows.insert(0, row);
        }
        let named = above.iter().rev().find(|row| filled(row) > 1 && row.iter().any(is_time_name));
        let header = named.or(above.last()).cloned().unwrap_or_default();

        let mut table =
            Self { text, separator, header, rows, time: 0, clock: None, loads: Vec::new() };
        table.choose_columns(options)?;
        table.check_widths()?;
        Ok(table)
    }

    pub(super) fn rows(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn cell(&self, row: usize, column: usize) -> &str {
        self.rows[row].get(column).unwrap_or_default()
    }

    pub(super) fn time(&self, row: usize) -> Cow<'_, str> {
        let date = self.cell(row, self.time);
        self.clock.map_or(date.into(), |clock| format!("{date} {}", self.cell(row, clock)).into())
    }

    pub(super) fn time_name(&self) -> &str {
        self.header.get(self.time).unwrap_or_default()
    }

    pub(super) fn is_comma_separated(&self) -> bool {
        self.separator == b','
    }

    /// A record's position is where the one before it ended, which may be blank lines earlier.
    pub(super) fn line(&self, row: usize) -> usize {
        let offset = self.rows[row].position().map_or(0, |position| position.byte() as usize);
        let rest = self.text[offset..].trim_start_matches(['\r', '\n']);
        let before = &self.text[..self.text.len() - rest.len()];
        1 + before.matches(['\r', '\n']).count() - before.matches("\r\n").count()
    }

    pub(super) fn error(&self, row: usize, value: &str, cause: &str, fix: &str) -> TraceError {
        let shown: String = value.chars().take(LONGEST_SHOWN).collect();
        TraceError {
            line: Some(self.line(row)),
            ..TraceError::new(format!("{shown:?} {cause}"), fix)
        }
    }

    pub(super) fn time_error(&self, row: usize, cause: &str, fix: &str) -> TraceError {
        self.error(row, &self.time(row), cause, fix)
    }

    fn choose_columns(&mut self, options: &Options) -> Result<(), TraceError> {
        let sample = &self.rows[..self.rows.len().min(SAMPLED_ROWS)];
        let width = sample.iter().map(StringRecord::len).max().unwrap_or(0);
        let having = |test: fn(&str) -> bool| -> Vec<usize> {
            let passes =
                |column: &usize| sample.iter().any(|row| row.get(*column).is_some_and(test));
            (0..width).filter(passes).collect()
        };
        let (dates, clocks, numbers) =
            (having(moment::is_date), having(moment::is_clock), having(number::is_number));
        let named = |column: &usize| self.header.get(*column).is_some_and(is_time_name);
        let epochs = having(moment::is_unix_time);

        let time = match &options.time_column {
            Some(name) => self.find(name, width)?,
            None => {
                let likely = dates
                    .first()
                    .or(clocks.first())
                    .or(numbers.iter().find(|column| named(column)));
                likely.or(epochs.first()).or(numbers.first()).copied().unwrap_or(0)
            }
        };
        let has_clock =
            sample.iter().any(|row| row.get(time).is_some_and(|cell| cell.contains(':')));
        let clock = clocks.first().copied().filter(|_| dates.contains(&time) && !has_clock);

        let chosen = options.columns.iter().map(|name| self.find(name, width));
        let mut loads = chosen.collect::<Result<Vec<_>, _>>()?;
        if loads.is_empty() {
            // A column with no name beside named ones holds row numbers.
            let is_index = |column: usize| column == 0 && self.header.get(0) == Some("");
            let other = |column: &usize| *column != time && !named(column) && !is_index(*column);
            loads = numbers.iter().copied().filter(other).collect();
            if loads.is_empty() {
                return Err(TraceError::new("no column holds a load", "name it with --column"));
            }
            if loads.len() > 1
                && loads.iter().all(|column| self.header.is_empty() || *column < self.header.len())
            {
                let cause = format!("several columns could be the load: {}", self.names(&loads));
                return Err(TraceError::new(
                    cause,
                    "choose with --column, repeated to add them up",
                ));
            }
        }
        (self.time, self.clock, self.loads) = (time, clock, loads);
        Ok(())
    }

    fn find(&self, name: &str, width: usize) -> Result<usize, TraceError> {
        let wanted = name.trim().to_lowercase();
        let by_name = self.header.iter().position(|cell| cell.to_lowercase() == wanted);
        let by_number =
            || name.parse::<usize>().ok()?.checked_sub(1).filter(|index| *index < width);
        by_name.or_else(by_number).ok_or_else(|| {
            let choices = self.names(&(0..width).collect::<Vec<_>>());
            TraceError::new(
                format!("there is no column {name:?}"),
                format!("choose from {choices}"),
            )
        })
    }

    fn names(&self, columns: &[usize]) -> String {
        let name = |&column: &usize| match self.header.get(column) {
            Some(name) if !name.is_empty() => format!("{name:?}"),
            _ => (column + 1).to_string(),
        };
        columns.iter().map(name).collect::<Vec<_>>().join(", ")
    }

    /// A comma inside a number that is not quoted would otherwise cut that number short.
    fn check_widths(&self) -> Result<(), TraceError> {
        let width = if filled(&self.header) > 1 { self.header.len() } else { self.rows[0].len() };
        let overflows = |row: &StringRecord| row.iter().skip(width).any(number::is_number);
        let Some(row) = self.rows.iter().position(overflows) else { return Ok(()) };
        let cells = self.rows[row].iter().collect::<Vec<_>>();
        let line = cells.join(&char::from(self.separator).to_string());
        let fix = "if a number holds a comma, quote it or separate the cells with semicolons";
        Err(self.error(row, &line, &format!("has more than {width} cells"), fix))
    }
}

/// The rows that hold something, without comments.
fn records(text: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    let mut reader = csv::ReaderBuilder::new();
    reader.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
    // Reading flexible records from a string cannot fail.
    let rows = reader.from_reader(text.as_bytes()).into_records().flatten();
    rows.filter(|row| filled(row) > 0 && !is_comment(row))
}

fn is_comment(row: &StringRecord) -> bool {
    row[0].starts_with('#')
        && !row.iter().skip(1).any(|cell| moment::is_date(cell) || is_time_name(cell))
}

fn filled(row: &StringRecord) -> usize {
    row.iter().filter(|cell| !cell.is_empty()).count()
}

fn is_data(row: &StringRecord) -> bool {
    let numbers = row.iter().filter(|cell| number::is_number(cell)).count();
    let has_time = row.iter().any(|cell| moment::is_date(cell) || moment::is_clock(cell));
    numbers + usize::from(has_time) >= 2 && !row.iter().any(is_time_name)
}

/// Whether a row above the first good one has a value of the same kind in the same column.
fn is_damaged_data(row: &StringRecord, good: &StringRecord) -> bool {
    let kinds = [moment::is_date, moment::is_clock, number::is_number];
    let alike = |(cell, model)| kinds.iter().any(|is| is(cell) && is(model));
    row.len() == good.len() && !row.iter().any(is_time_name) && row.iter().zip(good).any(alike)
}

fn is_time_name(cell: &str) -> bool {
    let cell = cell.to_lowercase();
    let mut words =
        cell.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
    words.next().is_some_and(|word| TIME_NAMES.contains(&word))
}

const TIME_NAMES: &[&str] = &[
    "time",
    "timestamp",
    "date",
    "datetime",
    "t",
    "ts",
    "epoch",
    "elapsed",
    "second",
    "seconds",
    "minute",
    "minutes",
    "hour",
    "hours",
    "day",
    "days",
];
const LONGEST_PREAMBLE: usize = 10_000;
const SAMPLED_ROWS: usize = 200;
const LONGEST_SHOWN: usize = 60;

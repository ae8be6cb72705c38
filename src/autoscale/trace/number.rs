//! Numbers as they are written around the world: `1,234.5`, `1.234,5`, `1 234,5`, `1.2 K req/s`.

use super::TraceError;
use super::table::Table;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DecimalMark {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

/// Each row's sum over the columns of load. With no value in any of them, it is a gap.
pub(super) fn read_columns(
    table: &Table,
    given: Option<DecimalMark>,
) -> Result<Vec<Option<f64>>, TraceError> {
    let mut sums = vec![None; table.rows()];
    for &column in &table.loads {
        let cell = |row| table.cell(row, column);
        let mark = given.map_or_else(|| infer_mark(table, cell), Ok)?;
        for (row, sum) in sums.iter_mut().enumerate().filter(|(row, _)| !is_gap(cell(*row))) {
            let (cause, fix) = match parse(cell(row), mark) {
                Some(load @ 0.0..) => {
                    *sum.get_or_insert(0.0) += load;
                    continue;
                }
                Some(_) => ("is a negative load", "correct it, or empty the cell for a gap"),
                None if is_number(cell(row)) => {
                    ("has another decimal mark than the rest", "write all numbers one way")
                }
                None => ("is not a number", "write a plain number, or empty the cell for a gap"),
            };
            return Err(table.error(row, cell(row), cause, fix));
        }
    }
    Ok(sums)
}

/// The first cell that can be read in only one way decides for its column.
pub(super) fn infer_mark<Cell: AsRef<str>>(
    table: &Table,
    cell: impl Fn(usize) -> Cell,
) -> Result<DecimalMark, TraceError> {
    let mut doubtful = None;
    for row in 0..table.rows() {
        let text = cell(row);
        if !text.as_ref().contains(['.', ',']) {
            continue;
        }
        match (parse(text.as_ref(), DecimalMark::Point), parse(text.as_ref(), DecimalMark::Comma)) {
            (Some(_), None) => return Ok(DecimalMark::Point),
            (None, Some(_)) => return Ok(DecimalMark::Comma),
            // Whoever writes 1.234 for a thousand does not separate cells with commas.
            (Some(_), Some(_)) if table.is_comma_separated() && !text.as_ref().contains(',') => {}
            (Some(point), Some(comma)) => _ = doubtful.get_or_insert((row, point, comma)),
            (None, None) => {}
        }
    }
    let Some((row, point, comma)) = doubtful else { return Ok(DecimalMark::Point) };
    let cause = format!("could be {point} or {comma}");
    Err(table.error(
        row,
        cell(row).as_ref(),
        &cause,
        "say which with --decimal point or --decimal comma",
    ))
}

pub(super) fn is_number(cell: &str) -> bool {
    parse(cell, DecimalMark::Point).or_else(|| parse(cell, DecimalMark::Comma)).is_some()
}

pub(super) fn parse(cell: &str, mark: DecimalMark) -> Option<f64> {
    let end = cell.rfind(|letter: char| letter.is_ascii_digit())? + 1;
    let (digits, scale) = (&cell[..end], scale(cell[end..].trim())?);
    let (decimal, thousands) = match mark {
        DecimalMark::Point => ('.', ','),
        DecimalMark::Comma => (',', '.'),
    };
    let (whole, fraction) = digits.split_once(decimal).unwrap_or((digits, ""));
    let groups: Vec<_> = whole.split([thousands, ' ', '\u{a0}', '\u{202f}', '\'', '’']).collect();
    if let [first, rest @ ..] = &groups[..]
        && !rest.is_empty()
    {
        let first = first.trim_start_matches('-');
        let leads = (1..=3).contains(&first.len()) && !first.starts_with('0');
        let is_group =
            |group: &&str| group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit());
        if !leads || !rest.iter().all(is_group) {
            return None;
        }
    }
    let point = if fraction.is_empty() { "" } else { "." };
    let value: f64 = [&groups.concat(), point, fraction].concat().parse().ok()?;
    Some(value * scale).filter(|value| value.is_finite())
}

/// The factor of what Grafana's formatted export puts after a number. A unit that would change the
/// meaning, such as requests a minute, is not among these.
fn scale(suffix: &str) -> Option<f64> {
    let prefix = UNITS.iter().find_map(|unit| suffix.strip_suffix(unit)).unwrap_or(suffix);
    match prefix.trim_end() {
        "" => Some(1.0),
        "K" | "k" => Some(1e3),
        "M" | "Mil" => Some(1e6),
        _ => None,
    }
}

fn is_gap(cell: &str) -> bool {
    GAPS.iter().any(|gap| cell.eq_ignore_ascii_case(gap))
}

const UNITS: &[&str] = &["req/s", "reqps", "rps", "ops/s", "ops", "c/s", "%"];
const GAPS: &[&str] = &["", "-", "null", "undefined", "nan", "na", "n/a", "#n/a"];

//! Tables and figures for a terminal.

use comfy_table::{CellAlignment, Table, presets};

/// Columns whose heading starts with `>` are aligned to the right.
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(headings.iter().map(|heading| heading.trim_start_matches('>')));
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| printable(&cell))));
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// Names and reasons may come from discovery or a backend, and must not drive the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}

/// Three significant digits, in the unit that suits.
pub fn latency(micros: u64) -> String {
    let (value, unit) = match micros {
        0..1_000 => return format!("{micros} µs"),
        1_000..999_500 => (micros as f64 / 1e3, "ms"),
        _ => (micros as f64 / 1e6, "s"),
    };
    let decimals = usize::from(value < 9.995) + usize::from(value < 99.95);
    format!("{value:.decimals$} {unit}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn latency_keeps_three_digits() {
        let shown = [7, 999, 1_234, 9_999, 123_456, 999_999, 61_000_000].map(latency);
        assert_eq!(shown, ["7 µs", "999 µs", "1.23 ms", "10.0 ms", "123 ms", "1.00 s", "61.0 s"]);
    }

    #[test]
    fn cells_cannot_drive_the_terminal() {
        let text = table(&["NAME", ">COUNT"], [vec!["a\x1b[2J\n".into(), "7".into()]]);
        assert_eq!(text, "NAME    COUNT\na [2J       7");
    }
}

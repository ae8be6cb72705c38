use proptest::prelude::*;

use super::*;

const CLEAN: &str =
    "Time,Requests\n2025-01-31 20:00:00,950.5\n2025-01-31 20:01:00,1200\n2025-01-31 20:02:00,80\n";

fn read(text: &str) -> Result<Trace, TraceError> {
    Trace::from_csv(text.as_bytes(), &Options::default())
}

fn with(text: &str, change: impl FnOnce(&mut Options)) -> Trace {
    let mut options = Options::default();
    change(&mut options);
    Trace::from_csv(text.as_bytes(), &options).unwrap()
}

fn clean() -> Trace {
    let samples = vec![(0, Some(950.5)), (60, Some(1200.0)), (120, Some(80.0))];
    Trace { start: "2025-01-31T20:00:00Z".parse().unwrap(), samples, seconds: 180 }
}

/// The clean file with its times spelt as `pattern`, in which `#` is the minute.
fn timed(pattern: &str) -> String {
    let row = |(minute, load): (usize, &str)| {
        format!("{};{load}\n", pattern.replace('#', &minute.to_string()))
    };
    ["950,5", "1200", "80"].into_iter().enumerate().map(row).collect()
}

#[test]
fn files_as_people_save_them_read_like_the_clean_one() {
    let semicolons = CLEAN.replace(',', ";");
    for text in [
        CLEAN.into(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " , "),
        CLEAN.replace('\n', ",\n") + ",,\n",
        CLEAN.replace("Time,Requests\n", ""),
        CLEAN.replace("Requests", "200"),
        CLEAN.replace("Requests\n", "Requests\n,req/s\n"),
        CLEAN.replace("1200", "\"1,200\""),
        CLEAN.replace("1200", "1.20 K req/s"),
        CLEAN.replace("1200", "1.2e3"),
        format!("sep=;\n{}", semicolons.replace("950.5", "950,5")),
        semicolons.replace("950.5", "950,5").replace("1200", "1.200"),
        semicolons.replace("950.5", "950,5").replace("1200", "1\u{a0}200,00"),
        format!("Load, January 2025\nExported,2025-02-03\n\n# from the dashboard\n{CLEAN}"),
        "Load,Host,When\n80,a,2025-01-31 20:02\n1200,a,2025-01-31 20:01\n950.5,a,2025-01-31 20:00"
            .into(),
        ",Date,Time,Load\n0,2025-01-31,20:00,950.5\n1,2025-01-31,20:01,1200\n2,2025-01-31,20:02,80"
            .into(),
        "Time,Load\n1738353600000,950.5\n1738353660000,1200\n1738353720000,80".into(),
        "950.5,1738353600\n1200,1738353660\n80,1738353720.0".into(),
    ] {
        assert_eq!(read(&text), Ok(clean()), "{text}");
    }
}

#[test]
fn dates_are_read_in_their_common_spellings() {
    for pattern in [
        "2025-01-31T20:0#:00Z",
        "2025-01-31T20:0#:00.000+00:00",
        "2025-02-01 01:3#:00+05:30",
        "2025-01-31 15:0#:00 -0500",
        "2025-01-31 21:0#:00+01",
        "2025-01-31 20:0#:00 UTC",
        "2025/01/31 20:0#",
        "31.01.2025 20:0#",
        "31.01.25, 20:0#:00",
        "31/01/2025 20:0#",
        "1/31/25 8:0# PM",
        "1/31/2025, 8:0#:00\u{202f}PM",
        "31 Jan 2025 20:0#:00",
        "31 January 2025 20:0#",
        "Jan 31, 2025 @ 20:0#:00.000",
        "Fri, 31 Jan 2025 20:0#:00 GMT",
    ] {
        assert_eq!(read(&timed(pattern)), Ok(clean()), "{pattern}");
    }
}

#[test]
fn times_without_dates_keep_their_spacing() {
    for text in [
        &timed("20:0#"),
        "23:59,950.5\n00:00,1200\n00:01,80",
        "0,950.5\n60,1200\n120,80",
        "minute,load\n0,950.5\n1,1200\n2,80",
    ] {
        let trace = read(text).unwrap();
        assert_eq!((trace.is_dated(), trace.samples), (false, clean().samples), "{text}");
    }
}

#[test]
fn what_could_mean_two_things_is_refused_until_an_option_settles_it() {
    let refusal = |text: &str| read(text).unwrap_err().to_string();

    let dates = timed("01/02/2025 20:0#");
    assert!(refusal(&dates).starts_with("line 1: \"01/02/2025 20:00\" could have the day or"));
    let start = with(&dates, |options| options.date_order = Some(DateOrder::DayFirst)).start;
    assert_eq!(start.to_string(), "2025-02-01T20:00:00Z");

    let numbers = "0;950\n60;1,200";
    assert!(refusal(numbers).starts_with("line 2: \"1,200\" could be 1200 or 1.2; say which"));
    assert_eq!(
        with(numbers, |options| options.decimal = Some(DecimalMark::Point)).highest(0..99),
        1200.0
    );

    let serials = "45688.833333,950.5\n45688.834028,1200\n45688.834722,80";
    assert!(refusal(serials).contains("--time-unit spreadsheet"));
    assert_eq!(with(serials, |options| options.time_unit = Some(TimeUnit::Spreadsheet)), clean());

    let series = "Time,GET,POST\n0,5,1\n60,,2";
    assert!(refusal(series).contains("\"GET\", \"POST\"; choose with --column"));
    let sum = with(series, |options| options.columns = vec!["get".into(), "3".into()]);
    assert_eq!(sum.samples, [(0, Some(6.0)), (60, Some(2.0))]);

    let autumn = "2025-10-26 02:00,1\n2025-10-26 02:30,2\n2025-10-26 02:00,3\n2025-10-26 02:30,4";
    assert!(refusal(autumn).starts_with("line 3: \"2025-10-26 02:00\" is also the time of line 1"));
    let local = with(autumn, |options| options.time_zone = TimeZone::get("Europe/Berlin").ok());
    assert_eq!((local.seconds, local.samples[2]), (7200, (3600, Some(3.0))));
}

#[test]
fn a_bad_row_is_named_by_its_line_and_value() {
    for (text, expected) in [
        (CLEAN.replace("1200", "about 1200"), "line 3: \"about 1200\" is not a number"),
        (CLEAN.replace("1200", "#DIV/0!").replace('\n', "\r\n\r\n"), "line 5: \"#DIV/0!\""),
        (CLEAN.replace("950.5", "9x"), "line 2: \"9x\" is not a number"),
        (CLEAN.replace("1200", "inf"), "line 3: \"inf\" is not a number"),
        (CLEAN.replace("1200", "20 req/min"), "line 3: \"20 req/min\" is not a number"),
        (CLEAN.replace("1200", "-4"), "line 3: \"-4\" is a negative load"),
        (
            CLEAN.replace("1200", "1,200"),
            "line 3: \"2025-01-31 20:01:00,1,200\" has more than 2 cells",
        ),
        (CLEAN.replace("1200", "\"12,5\""), "line 3: \"12,5\" has another decimal mark"),
        (
            CLEAN.replace("01-31 20:00", "01-32 20:00"),
            "line 2: \"2025-01-32 20:00:00\" is not a date",
        ),
        (
            CLEAN.replace("20:01:00", "20:01:00 EST"),
            "line 3: \"2025-01-31 20:01:00 EST\" is not a date",
        ),
        (
            CLEAN.replace("2025-01-31 20:02", "2052-01-31 20:02"),
            "line 4: \"2052-01-31 20:02:00\" is more than",
        ),
        (format!("{CLEAN}Total,2230.5"), "line 5: \"Total\" is not a date"),
        ("Time,Requests\n".into(), "found no row"),
        ("T\0i\0m\0e\0".into(), "this is UTF-16"),
    ] {
        let message = read(&text).unwrap_err().to_string();
        assert!(message.starts_with(expected), "{text}: {message}");
    }
}

#[test]
fn a_cell_with_no_value_is_a_gap_and_not_zero() {
    for gap in ["", "null", "NaN", "n/a"] {
        let trace = read(&CLEAN.replace("950.5", gap).replace("80", gap)).unwrap();
        assert_eq!(trace.samples, [(0, None), (60, Some(1200.0)), (120, None)], "{gap}");
    }
}

proptest! {
    #[test]
    fn no_damage_to_a_file_panics(at in 0..CLEAN.len(), cut in 0..12usize, text in "[-0-9,;:.\"\r\n eéT/#]{0,12}") {
        let mut damaged = CLEAN.to_owned();
        damaged.replace_range(at..CLEAN.len().min(at + cut), &text);
        if let Ok(trace) = read(&damaged) {
            prop_assert!(trace.samples.is_sorted_by_key(|(second, _)| *second));
        }
    }
}

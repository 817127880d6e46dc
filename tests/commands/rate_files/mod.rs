//! Reads files of prices and carbon intensities. The cases are made up, in publishers' layouts.
//! `bills` runs the commands with such files.

mod bills;
mod layouts;
mod refusals;
mod saved_again;
mod spans;

use jiff::Timestamp;
use jobwatt::internals::rate_file::{
    self, DateOrder, DecimalMark, NamedZone, RateFileOptions, RateKind, RatesFromFile, RowFilter,
};

/// `flags` are such as `unit=EUR/MWh`, or `carbon`.
fn try_to_read(content: impl AsRef<[u8]>, flags: &[&str]) -> anyhow::Result<RatesFromFile> {
    let mut options = RateFileOptions::default();
    for flag in flags {
        match flag.split_once('=').unwrap_or((flag, "")) {
            ("carbon", _) => options.kind = RateKind::Carbon,
            ("column", name) => options.column = Some(name.into()),
            ("rows", filter) => options.rows = Some(RowFilter::parse(filter).unwrap()),
            ("unit", name) => options.unit = Some(name.into()),
            ("zone", name) => options.time_zone = Some(NamedZone::parse(name).unwrap()),
            ("day-first", _) => options.date_order = Some(DateOrder::DayFirst),
            ("month-first", _) => options.date_order = Some(DateOrder::MonthFirst),
            ("point", _) => options.decimal_mark = Some(DecimalMark::Point),
            ("comma", _) => options.decimal_mark = Some(DecimalMark::Comma),
            _ => panic!("{flag}"),
        }
    }
    rate_file::parse("rates.csv", content.as_ref(), &options)
}

/// Checks the rows of a file. Each is the minutes from `origin` to its start and its end, and its
/// rate for one kWh.
#[track_caller]
fn assert_rows(content: impl AsRef<[u8]>, flags: &[&str], origin: &str, rows: &[(i64, i64, f64)]) {
    let shown = String::from_utf8_lossy(content.as_ref()).into_owned();
    let read = try_to_read(content, flags).unwrap_or_else(|error| panic!("{error}\n{shown}"));
    let origin = origin.parse::<Timestamp>().unwrap().as_second();
    let found = read.table.0.iter().map(|row| {
        let [from, to] = [row.from - origin, row.to - origin];
        assert_eq!([from % 60, to % 60], [0, 0]);
        (from / 60, to / 60, (row.value * 1e9).round() / 1e9)
    });
    assert_eq!(Vec::from_iter(found), rows, "{shown}");
}

#[track_caller]
fn assert_refused(content: impl AsRef<[u8]>, flags: &[&str], phrases: &[&str]) {
    let message = try_to_read(content, flags).unwrap_err().to_string();
    for phrase in phrases {
        assert!(message.contains(phrase), "{phrase:?} is not in: {message}");
    }
}

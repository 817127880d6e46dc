//! How long each value holds, and that no gap is filled.

use jiff::Timestamp;

use super::{assert_refused, assert_rows};

const ORIGIN: &str = "2026-01-01T00:00Z";

/// A file without ends, whose rows start these minutes after `ORIGIN`. Each has the price 1.
fn starting_at(minutes: impl IntoIterator<Item = i64>) -> String {
    let origin = ORIGIN.parse::<Timestamp>().unwrap().as_second();
    let line = |minute| {
        format!(
            "{},1\n",
            Timestamp::from_second(origin + minute * 60).unwrap()
        )
    };
    let lines = String::from_iter(minutes.into_iter().map(line));
    format!("time,EUR/kWh\n{lines}")
}

/// Each row is its start and its length, in minutes.
#[track_caller]
fn assert_lengths(rows: impl IntoIterator<Item = (i64, i64)>) {
    let rows = Vec::from_iter((rows.into_iter()).map(|(at, length)| (at, at + length, 1.0)));
    let file = starting_at(rows.iter().map(|row| row.0));
    assert_rows(file, &[], ORIGIN, &rows);
}

#[test]
fn no_row_is_stretched_over_missing_ones() {
    for length in [15, 30, 60] {
        // These are all the ways to lose some of eight rows.
        for lost in 0..256 {
            let is_kept = |row: &i64| !(2..10).contains(row) || lost & (1 << (row - 2)) == 0;
            assert_lengths((0..11).filter(is_kept).map(|row| (row * length, length)));
        }
    }
    assert_lengths([(0, 15), (60, 15), (75, 15), (120, 15), (180, 15)]);
}

#[test]
fn the_length_of_rows_can_change() {
    let rows = |from: i64, hours: i64, length: i64| {
        (0..hours * 60 / length).map(move |row| (from * 60 + row * length, length))
    };
    assert_lengths(rows(0, 3, 60).chain(rows(3, 1, 15)));
    let days = (rows(0, 24, 15).chain(rows(24, 48, 60))).chain(rows(72, 24, 30));
    assert_lengths(days.filter(|row| ![600, 2_400, 4_500].contains(&row.0)));
}

#[test]
fn rows_can_be_days_or_months() {
    let flags = ["zone=Europe/Berlin"];
    let days = "day,EUR/kWh\n2026-03-28,1\n2026-03-29,2\n2026-03-31,3";
    let rows = [(0, 1_440, 1.0), (1_440, 2_820, 2.0), (4_260, 5_700, 3.0)];
    assert_rows(days, &flags, "2026-03-27T23:00Z", &rows);
    let months = "month,EUR/kWh\n2026-02,1\n2026-03,2";
    let rows = [(0, 28 * 1_440, 1.0), (28 * 1_440, 59 * 1_440 - 60, 2.0)];
    assert_rows(months, &flags, "2026-01-31T23:00Z", &rows);
}

#[test]
fn other_lengths_need_an_end() {
    for minutes in [&[0][..], &[0, 360, 1_320], &[0, 120, 240], &[0, 60, 150]] {
        let file = starting_at(minutes.iter().copied());
        assert_refused(file, &[], &["how long", "`end`"]);
    }
    let tariff = "\
end,start (UTC),EUR/kWh
2026-01-01 05:59:59,2026-01-01 00:00,1
2026-01-01 21:59,2026-01-01 06:00,2
2026-01-01 24:00,2026-01-01 22:00,3";
    let rows = [(0, 360, 1.0), (360, 1_320, 2.0), (1_320, 1_440, 3.0)];
    assert_rows(tariff, &[], ORIGIN, &rows);
}

#[test]
fn rows_may_overlap_only_where_they_agree() {
    let file = |last: &str| {
        format!(
            "time (UTC),EUR/kWh\r\n\r\n1.1.2026 00:00-01:00,1\r\n1.1.2026 01:00-02:00,2\r\n\r\n1.1.2026 {last}"
        )
    };
    let rows = [(0, 60, 1.0), (60, 120, 2.0), (120, 150, 2.0)];
    assert_rows(file("00:00-01:00,1.0"), &[], ORIGIN, &rows[..2]);
    assert_rows(file("00:00-01:00,-"), &[], ORIGIN, &rows[..2]);
    assert_rows(file("01:30-02:30,2"), &[], ORIGIN, &rows);
    for line_end in ["\r\n", "\n", "\r"] {
        let conflict = file("00:15-00:30,3").replace("\r\n", line_end);
        assert_refused(conflict, &[], &["lines 3 and 6", "'1' and '3'"]);
    }
}

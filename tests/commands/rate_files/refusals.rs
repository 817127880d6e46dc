//! What is ambiguous or wrong is refused, with its line and the remedy.

use super::{assert_refused, assert_rows, try_to_read};

fn file(rows: &[&str]) -> String {
    format!("time (UTC);EUR/kWh\n{}", rows.join("\n"))
}

#[test]
fn the_order_of_day_and_month_is_never_guessed() {
    let open = file(&["01/02/2026 00:00;1", "01/02/2026 01:00;2"]);
    let phrases = ["line 2", "2026-02-01 or 2026-01-02", "--price.date-order"];
    assert_refused(&open, &[], &phrases);
    let rows = [(0, 60, 1.0), (60, 120, 2.0)];
    assert_rows(&open, &["day-first"], "2026-02-01T00:00Z", &rows);
    assert_rows(&open, &["month-first"], "2026-01-02T00:00Z", &rows);
    let across_midnight = file(&["01/02/2026 23:00 - 02/02/2026 00:00;1"]);
    assert_rows(across_midnight, &[], "2026-02-01T23:00Z", &rows[..1]);
    let mixed = file(&["13/02/2026 00:00;1", "02/13/2026 01:00;2"]);
    assert_refused(&mixed, &[], &["line 3", "another order than line 2"]);
    assert_refused(&mixed, &["month-first"], &["line 2", "--price.date-order"]);
}

#[test]
fn the_decimal_mark_is_never_guessed() {
    let with = |last| {
        file(&[
            "2026-01-01 00:00;1.234",
            &format!("2026-01-01 01:00;{last}"),
        ])
    };
    assert_refused(with("2"), &[], &["'1.234'", "--price.decimal-mark"]);
    for (last, flags, rates) in [
        ("2", &["point"][..], [1.234, 2.0]),
        ("2", &["comma"], [1_234.0, 2.0]),
        ("0.125", &[], [1.234, 0.125]),
        ("2,5", &[], [1_234.0, 2.5]),
    ] {
        let rows = [(0, 60, rates[0]), (60, 120, rates[1])];
        assert_rows(with(last), flags, "2026-01-01T00:00Z", &rows);
    }
    let mixed = file(&["2026-01-01 00:00;1.5", "2026-01-01 01:00;2,5"]);
    assert_refused(mixed, &[], &["line 3", "another decimal mark than line 2"]);
}

#[test]
fn a_flag_cannot_contradict_a_heading() {
    let file = file(&["2026-07-01 00:00;1", "2026-07-01 01:00;2"]);
    for flag in [
        "unit=EUR/MWh",
        "unit=ct/kWh",
        "unit=USD/kWh",
        "zone=Europe/London",
    ] {
        assert_refused(&file, &[flag], &["contradicts the heading"]);
    }
    assert_refused(&file, &["unit=EUR"], &["is not a unit"]);
    assert_refused(file.replace("EUR", "kEUR"), &[], &["--price.unit"]);
    assert_refused(&file, &["column=cost"], &["none of its", "'EUR/kWh'"]);
    assert!(try_to_read(&file, &["unit=€/kWh", "zone=Etc/UTC"]).is_ok());
}

#[test]
fn a_wrong_row_is_named_wherever_it_is() {
    for (row, why) in [
        ("2026-01-32 00:00;1", "'2026-01-32 00:00' is not a time"),
        ("2026-01-01 25:00;1", "is not a time"),
        ("2026-01-01 02:00;#DIV/0!", "'#DIV/0!' is not a number"),
        ("2026-01-01 02:00;inf", "is not a number"),
        ("2026-01-01 02:00;1.2.3", "is not a number"),
        ("2026-01-01 02:00;1e7", "Check the column and the unit"),
        (
            "2026-01-01 02:00 - 2026-01-01 01:00;1",
            "does not end after",
        ),
        ("2026-01-01 02:00 CET;1", "never show"),
    ] {
        let good = ["2026-01-01 00:00;1", "2026-01-01 01:00;1"];
        assert_refused(file(&[row, good[0], good[1]]), &[], &["line 2", why]);
        assert_refused(file(&[good[0], good[1], row]), &[], &["line 4", why]);
    }
    for header in ["time (UTC);EUR/MWh", "time (CET);EUR/kWh"] {
        let joined = file(&["2026-01-01 00:00;1", header, "2026-01-01 01:00;1"]);
        assert_refused(joined, &[], &["line 3 is a header that differs"]);
    }
    let skipped_hour = "time,EUR/kWh\n2026-03-29 01:00,1\n2026-03-29 02:00,1";
    assert_refused(skipped_hour, &["zone=Europe/Berlin"], &["line 3"]);
}

#[test]
fn times_that_may_not_be_the_start_are_refused() {
    let rows = "\n2026-01-01T01:00Z,1\n2026-01-01T02:00Z,1";
    assert_refused(
        format!("Hour ending,EUR/kWh{rows}"),
        &[],
        &["not the start"],
    );
    let hours = String::from_iter((1..=24).map(|hour| format!("2026-01-01,{hour},{hour}0\n")));
    let numbered = format!("day (UTC),hour,EUR/kWh\n{hours}2026-01-02,1,5");
    assert_refused(numbered, &[], &["lines 2 and 3", "time of day"]);
    let two = "a,b,EUR/kWh\n2026-01-01T01:00Z,2026-01-01T02:00Z,1";
    assert_refused(two, &[], &["several columns of times"]);
}

#[test]
fn the_files_text_stays_text_and_short() {
    let long = "x".repeat(10_000);
    let file = format!("time,a\x1b[2J,{long}\n2026-01-01T00:00Z,1,2");
    let message = try_to_read(file, &[]).unwrap_err().to_string();
    assert!(message.contains(r"'a\u{1b}[2J'") && message.len() < 300);
}

#[test]
fn too_much_is_refused() {
    assert_refused("x".repeat(70_000), &[], &["64 KiB"]);
    assert_refused("x\n".repeat(1_000_001), &[], &["a million lines"]);
}

//! The history, from entries and polls that are made by hand to what `job` and `report` print.

mod bills;
mod closing;
mod entries;
mod files;
mod job_list;
mod jobs;
mod month;
mod owners;
mod waste;

use serde_json::Value;

use crate::support::made_history::{MadeHistory, at, node_entries};

const HOUR: u64 = 3_600;
/// The flags for the day in which the tests' jobs run.
pub const DAY: &str = "--from 2026-11-02 --to 2026-11-03";
const NEXT_DAY: &str = "--from 2026-11-03 --to 2026-11-04";

/// The Unix seconds from one hour of that day to another.
pub fn hours(from: u64, to: u64) -> std::ops::Range<u64> {
    let midnight = at("2026-11-02T00:00");
    midnight + from * HOUR..midnight + to * HOUR
}

/// A history whose one node, `n1`, has 10 W unallocated for three days.
pub fn three_days() -> MadeHistory {
    let mut history = MadeHistory::new(None);
    history.poll(hours(0, 72).start, &[], &[]);
    history.add("n1", node_entries(hours(0, 72), 10));
    history
}

/// Each row's name or kind, with its exact energy in Wh. Rows without any energy are left out.
fn watt_hours(rows: &Value) -> Vec<(String, i64)> {
    let row = |row: &Value| {
        let name = row["name"].as_str().or(row["kind"].as_str()).unwrap();
        let microjoules = row["energy_microjoules"].as_i64().unwrap();
        assert_eq!(microjoules % 3_600_000_000, 0, "{row}");
        (name.to_owned(), microjoules / 3_600_000_000)
    };
    let known = rows
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| !row["energy_joules"].is_null());
    let rows = known.map(row);
    rows.filter(|(_, energy)| *energy != 0).collect()
}

#[track_caller]
fn assert_rows(rows: &Value, expected: &[(&str, i64)]) {
    let expected = Vec::from_iter(
        expected
            .iter()
            .map(|&(name, energy)| (name.to_owned(), energy)),
    );
    assert_eq!(watt_hours(rows), expected);
}

/// The day's report as JSON, which must end with this exit code.
#[track_caller]
fn report(history: &MadeHistory, code: i32) -> Value {
    history.run(&format!("report --json {DAY}")).json(code)
}

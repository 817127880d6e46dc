//! Runs `jobwatt report` and `jobwatt job` on a history, with files of prices and carbon.

use std::fs::{self, File};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use jobwatt::internals::Microjoules;
use jobwatt::internals::journal::EntryContent;
use serde_json::{Value, json};

use crate::commands::job::{from_records, record};
use crate::support::assert_near;
use crate::support::command_output::{CommandOutput, number};
use crate::support::made_history::{MadeHistory, at, node_entries, run_entries, slurm_run};

const HOUR: u64 = 3_600;
const PRICES: &str = "--price prices-2026.csv --price.time-zone Europe/Berlin";

/// A day in Germany on which the clocks change. Its node has 100 W unallocated. Job 1 draws 1 kW
/// all day. Job 2 draws 2 kW, or 3 kW by the whole node's meter, from 1.5 to 4.25 hours into it.
struct ChangeDay {
    history: MadeHistory,
    start: u64,
    hours: u64,
}

impl ChangeDay {
    fn new(midnight_in_utc: &str, hours: u64) -> Self {
        let (mut history, start) = (MadeHistory::new(None), at(midnight_in_utc));
        let (day, short) = (start..start + hours * HOUR, start + 5_400..start + 15_300);
        history.poll(start, &[], &[]);
        history.add("n1", node_entries(start..day.end + HOUR, 100));
        let mut entries = run_entries(2, short.clone(), 2_000);
        for entry in &mut entries {
            if let EntryContent::Run(row) = entry {
                row.usage.platform = Some(Microjoules(3_000 * row.usage.elapsed.0));
            }
        }
        history.add("n1", entries);
        history.poll(short.end, &[], &[slurm_run(2, "b", "n1", short)]);
        history.add_job(1, "a", "n1", day, 1_000);
        let day = Self {
            history,
            start,
            hours,
        };
        day.save(day.prices("%d.%m.%Y %H:%M").concat());
        day
    }

    fn autumn() -> Self {
        Self::new("2026-10-24T22:00", 25)
    }

    fn time(&self, hour: u64) -> Timestamp {
        Timestamp::from_second((self.start + hour * HOUR) as i64).unwrap()
    }

    /// The lines of a file in local time. The price starts at -31.5, and rises by 10.5 each hour.
    fn prices(&self, format: &str) -> Vec<String> {
        let line = |hour: u64| {
            let time = (self.time(hour)).to_zoned_datetime(TimeZone::get("Europe/Berlin").unwrap());
            let price = format!("{:.2}", (hour as f64 - 3.0) * 10.5).replace('.', ",");
            format!("{};{price}\n", time.strftime(format))
        };
        let header = ["Datum von;Preis [€/MWh]\n".to_owned()].into_iter();
        header.chain((0..self.hours).map(line)).collect()
    }

    fn save(&self, content: impl AsRef<[u8]>) {
        fs::write(self.history.folder.path().join("prices-2026.csv"), content).unwrap();
    }

    fn report(&self, flags: &str) -> CommandOutput {
        let (from, to) = (self.time(0), self.time(self.hours));
        (self.history).run(&format!("report --from {from} --to {to} {flags}"))
    }
}

fn row<'a>(bill: &'a Value, name: &str) -> &'a Value {
    let mut rows = bill["rows"].as_array().unwrap().iter();
    (rows.find(|row| row["name"] == name || row["kind"] == name)).unwrap()
}

#[track_caller]
fn assert_figure(figure: &Value, expected: f64) {
    assert_near(number(figure) / expected, 1.0, 1e-9);
}

/// Job 2's hours cost 0.5 × -21 + -10.5 + 0 + 0.25 × 10.5 for each MW.
const SHORT_JOB_FOR_A_KW: f64 = -0.018_375;

#[test]
fn a_bill_equals_the_sum_by_hand_on_days_of_23_and_25_hours() {
    // The prices add up to 10.5 × (-3 + ... + 19), and to 10.5 × (-3 + ... + 21).
    for (day, for_a_kw) in [
        (ChangeDay::new("2026-03-28T23:00", 23), 1.932),
        (ChangeDay::autumn(), 2.3625),
    ] {
        let bill = day.report(&format!("--json {PRICES}")).json(0);
        assert_figure(&row(&bill, "a")["cost"], for_a_kw);
        assert_figure(&row(&bill, "b")["cost"], 2.0 * SHORT_JOB_FOR_A_KW);
        assert_figure(&row(&bill, "unallocated")["cost"], 0.1 * for_a_kw);
        let all = 1.1 * for_a_kw + 2.0 * SHORT_JOB_FOR_A_KW;
        assert_figure(&bill["meter"]["cost"], all);
        assert_eq!(bill["assumptions"]["currency"], "EUR");
    }
}

#[test]
fn a_file_that_a_spreadsheet_saved_again_gives_the_same_bill() {
    let day = ChangeDay::autumn();
    let rows = || day.report(&format!("--json {PRICES}")).json(0)["rows"].take();
    let original = rows();
    let american = day.prices("%-m/%-d/%y %-I:%M %p").concat();
    let german = day
        .prices("%-d.%-m.%Y %-H:%M")
        .concat()
        .replace(" 0:00", "");
    let titled = format!("\u{feff}Strompreise\n\n{german}").replace('\n', ";\r\n");
    let mut newest_first = day.prices("%Y-%m-%d %H:%M:%S");
    newest_first[1..].reverse();
    for content in [
        american.replace(',', ".").replace(';', ",").into_bytes(),
        (titled.replace(';', "\t").encode_utf16())
            .flat_map(u16::to_le_bytes)
            .collect(),
        titled.into_bytes(),
        newest_first.concat().into_bytes(),
    ] {
        day.save(content);
        assert_eq!(rows(), original);
    }
}

#[test]
fn a_gap_is_named_and_leaves_only_the_costs_in_it_unknown() {
    let day = ChangeDay::autumn();
    let mut lines = day.prices("%d.%m.%Y %H:%M");
    lines.remove(11);
    day.save(lines.concat());
    let gap =
        "prices-2026.csv has no price from 2026-10-25 08:00:00 UTC to 2026-10-25 09:00:00 UTC,";
    day.report(PRICES).assert(1, &[gap]);
    let bill = day.report(&format!("--json {PRICES}")).json(1);
    assert!(row(&bill, "a")["cost"].is_null() && bill["meter"]["cost"].is_null());
    assert_figure(&row(&bill, "b")["cost"], 2.0 * SHORT_JOB_FOR_A_KW);

    let job = |id| day.history.run(&format!("job {id} {PRICES}"));
    job(1).assert(1, &[gap, "Cost             unknown"]);
    job(2).assert(0, &["Cost             -0.036"]);
}

#[test]
fn job_agrees_with_the_report_by_job() {
    let day = ChangeDay::autumn();
    let carbon = "start,end,gCO2/kWh\n\
        2026-10-24T22:00Z,2026-10-25T00:00Z,100\n2026-10-25T00:00Z,2026-10-26T00:00Z,200\n";
    fs::write(day.history.folder.path().join("carbon.csv"), carbon).unwrap();
    let flags = format!("--pue 1.5 --carbon-intensity carbon.csv {PRICES}");
    let bill = day.report(&format!("--json --by job {flags}")).json(0);
    let job = |id: &str| day.history.run(&format!("job {id} --json {flags}")).json(0);
    for id in ["1", "2"] {
        let job = job(id);
        for figure in ["cost", "carbon_kg"] {
            assert_figure(&job[figure], number(&row(&bill, id)[figure]));
        }
        assert_eq!(job["assumptions"], bill["assumptions"]);
    }
    let both = job("1,2");
    assert_figure(&both["cost"], 1.5 * (2.3625 + 2.0 * SHORT_JOB_FOR_A_KW));
    assert_figure(&both["carbon_kg"], 1.5 * (4.8 + 1.0));
    let estimate = &both["whole_node_estimate"];
    assert_figure(&estimate["cost"], 1.5 * 3.0 * SHORT_JOB_FOR_A_KW);

    // The hash is what `sha256sum` prints.
    let hash = "9e6d2046132069452a8cfaf167957b6ce76fc0a6ee17be6cb0a68dc2e28972c7";
    assert_eq!(bill["assumptions"]["carbon_file"]["sha256"], hash);
    let words = [
        "carbon intensities from carbon.csv (column 'gCO2/kWh' in g/kWh, SHA-256 9e6d20461320)",
        "prices from prices-2026.csv (column 'Preis [€/MWh]' in EUR/MWh, times in Europe/Berlin,",
    ];
    day.history.run(&format!("job 1 {flags}")).assert(0, &words);
}

#[test]
fn what_cannot_be_used_is_refused_with_its_remedy() {
    let folder = tempfile::tempdir().unwrap();
    let [small, huge] = ["small", "huge"].map(|name| folder.path().join(name));
    fs::write(
        &small,
        "time,EUR/kWh\n2026-01-01T00:00Z,1\n2026-01-01T01:00Z,2",
    )
    .unwrap();
    File::create(&huge).unwrap().set_len(101 << 20).unwrap();
    let [small, huge] = [small, huge].map(|path| format!("--price={}", path.display()));
    for (flags, why) in [
        (&["7", &small][..], "needs --history.file"),
        (&["--json", &small], "needs --history.file"),
        (&["7", &huge], "over 100 MiB"),
        (
            &["7", "--price=prices-2026.csv"],
            "cannot read prices-2026.csv",
        ),
        (&["7", "--carbon-intensity=23o"], "from 0 to 2000"),
        (
            &["7", "--price=250", "--price.unit=EUR/MWh"],
            "only for a file",
        ),
        (&["7", &small, "--price.time-zone=Berlin"], "Europe/Berlin"),
    ] {
        from_records(&[record("a", 0.0, 60.0, json!({}))], flags).assert(2, &[why]);
    }
}

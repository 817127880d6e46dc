//! Measures the file, `report`, `job` and `jobs`. The file is in the page cache and the commands have one
//! thread, so their targets are applied to CPU time, which other programs hardly change.

use std::fs;

use jobwatt::internals::{Slot, UnixMicros};

use crate::made_past::{MadePast, timestamp};
use crate::measure::{BillingTargets, CommandCost};

/// The account with the most jobs.
const ACCOUNT: &str = "physics";
/// The user with the most jobs.
const USER: &str = "user01";

pub fn measure(past: &MadePast, targets: &mut BillingTargets) {
    let (period, totals) = (&past.period, &past.cluster.totals);
    let gibibytes = fs::metadata(&past.file).unwrap().len() as f64 / f64::from(1 << 30);
    let jobs = past.check_bill(period, totals);
    let energy = totals.by_account.values().sum::<i128>() + totals.overhead;
    println!(
        "{jobs} jobs of {} accounts in {} days. Each account is exact, and all is {:.1} MWh.\n\n{}",
        totals.by_account.len(),
        past.days,
        energy as f64 / 3.6e15,
        CommandCost::HEADING
    );
    write_prices(past);
    let report = |runs, flags: &str| {
        let name = format!("report {flags}");
        CommandCost::median(&name, runs, &mut past.report(period, flags))
    };
    let by_account = report(5, "--by account");
    report(3, "--by account --price prices.csv");
    report(1, &format!("--by job --account {ACCOUNT}"));
    report(1, "--by job");
    let job = format!("job {}", 1_000_000 + jobs / 2);
    let job = CommandCost::median(&job, 21, &mut past.jobwatt(&job));
    let [from, to] = [period.start, period.end].map(timestamp);
    for (runs, flags) in [
        (5, format!("--to {to} --user {USER}")),
        (
            1,
            format!("--from {from} --to {to} --sort waste --limit 20"),
        ),
    ] {
        let list = format!("jobs {flags}");
        CommandCost::median(&list, runs, &mut past.jobwatt(&list));
    }
    report(1, "--by account --price prices.csv --close");
    println!("| The period is closed | | | |");
    report(5, "--by account");
    report(1, &format!("--by job --account {ACCOUNT}"));
    past.check_bill(period, totals);
    let closed = fs::metadata(&past.file).unwrap().len() as f64 / f64::from(1 << 30);

    println!("\nClosing added {:.0} MiB.", (closed - gibibytes) * 1_024.0);
    targets.check("report, s", by_account.cpu_seconds, 1.0);
    targets.check("report, MiB", by_account.peak_mebibytes, 100.0);
    targets.check("job, s", job.cpu_seconds, 0.05);
    targets.check("The file, GiB", gibibytes, 1.5 * past.days as f64 / 30.0);
}

/// Writes a price for each quarter hour.
fn write_prices(past: &MadePast) {
    let starts =
        (past.period.start.0..past.period.end.0).step_by(Slot::SECONDS as usize * 1_000_000);
    let row = |(index, start)| format!("{},{}.25\n", timestamp(UnixMicros(start)), index % 97);
    let rows = String::from_iter(starts.enumerate().map(row));
    let file = past.file.with_file_name("prices.csv");
    fs::write(file, format!("Start,Price (EUR/MWh)\n{rows}")).unwrap();
}

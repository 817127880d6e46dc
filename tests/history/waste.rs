//! Waste in `job`, `jobs` and `report`, from the history.

use jobwatt::internals::journal::EntryContent;
use jobwatt::internals::*;
use serde_json::json;

use super::*;
use crate::support::made_history::{run_entries, slurm_run};

/// Adds a job of an hour at `watts` on a node of 4 CPUs, of which Slurm gave it `cpus`. `change` is
/// applied to each of its four rows.
fn add(
    history: &mut MadeHistory,
    (id, account, watts, cpus): (u32, &str, u64, u32),
    change: impl Fn(&mut RunRowUsage),
) {
    let mut entries = run_entries(id, hours(1, 2), watts);
    for entry in &mut entries {
        match entry {
            EntryContent::Run(row) => {
                row.usage.cpus = 4;
                change(&mut row.usage);
            }
            EntryContent::Record { record, .. } => record.cpus = 4,
            _ => {}
        }
    }
    history.add("n1", entries);
    history.poll(
        hours(1, 2).end,
        &[],
        &[SlurmJob {
            cpus: Some(cpus),
            ..slurm_run(id, account, "n1", hours(1, 2))
        }],
    );
}

/// The energy of one row at this power.
fn at_watts(watts: u64) -> Option<Microjoules> {
    Some(Microjoules(watts * 900_000_000))
}

#[test]
fn job_jobs_and_report_have_the_same_waste_and_say_where_it_is_incomplete() {
    let mut history = three_days();
    let unconfined = |usage: &mut RunRowUsage| {
        (usage.cpu_waste, usage.unconfined) = (at_watts(30), usage.elapsed)
    };
    add(&mut history, (1, "frugal", 900, 4), |usage| {
        usage.cpu_waste = at_watts(0)
    });
    add(&mut history, (2, "wasteful", 100, 4), |usage| {
        usage.cpu_waste = at_watts(60)
    });
    add(&mut history, (3, "old", 200, 4), |_| {});
    // The node takes both of these to hold all its CPUs, and Slurm gave those only to the first.
    add(&mut history, (4, "exclusive", 300, 4), unconfined);
    add(&mut history, (5, "unconfined", 400, 1), unconfined);
    add(&mut history, (6, "no-busy-time", 500, 4), |usage| {
        (usage.cpu_waste, usage.gpu, usage.gpu_waste) = (at_watts(10), at_watts(50), at_watts(5));
    });
    // A node that answers nonsense cannot make the waste exceed the energy.
    add(&mut history, (7, "nonsense", 1, 4), |usage| {
        usage.cpu_waste = at_watts(2)
    });

    let bill = history
        .run(&format!("report --json {DAY} --sort waste"))
        .json(1);
    let list = history
        .run(&format!("jobs --json {DAY} --sort waste"))
        .json(1);
    let expected = [
        (2, Some(60.0), false),
        (4, Some(30.0), false),
        (6, Some(15.0), true),
        (7, Some(1.0), false),
        (1, Some(0.0), false),
    ];
    for (place, (id, watts, is_partial)) in expected
        .into_iter()
        .chain([(3, None, false), (5, None, false)])
        .enumerate()
    {
        let job: Value =
            serde_json::from_str(&history.run(&format!("job {id} --json")).stdout).unwrap();
        let row = &bill["rows"][place];
        assert_eq!(
            (&row["name"], &row["waste_is_partial"]),
            (&job["account"], &json!(is_partial))
        );
        assert_eq!(
            row["waste_kwh"],
            json!(watts.map(|watts: f64| watts * 3_600.0 / 3.6e6)),
            "{row}"
        );
        if id != 7 {
            let of_job = (
                &job["total"]["waste_joules"],
                &job["total"]["waste_is_partial"],
            );
            assert_eq!(
                of_job,
                (
                    &json!(watts.map(|watts| watts * 3_600.0)),
                    &json!(is_partial)
                ),
                "{id}"
            );
        }
        if watts.is_some() {
            assert_eq!(list["jobs"][place]["job_id"], id);
        }
    }
    history
        .run(&format!("report {DAY}"))
        .assert(1, &["Wasted", "≥0.0150", "≥0.1060"]);
    history
        .run(&format!("report {DAY} --account frugal,wasteful --csv"))
        .assert(0, &[",0.060000,false,"]);
}

//! Says in words what a bill, which is a period's energy by owner, may lack or have wrong: first of
//! the bill as a whole, and then of the owners (accounts, users or partitions) whose rows have a
//! [`Caveat`], a named reason to doubt the row. Any warning makes `jobwatt report` exit with 1.
//!
//! The bill's *meter* is its total: all that the nodes measured. The row `unknown` is the energy of
//! known jobs whose owner is not known, and `unidentified` is energy whose job is not known.

use super::rows::{Bill, UNIDENTIFIED};
use crate::commands::terminal::{date, decimal, duration, first_few, kilowatt_hours, percent};
use crate::query::{Caveat, DataCoverage, PeriodUsage, TOLERATED_SHARE};

/// The share of the nodes' time that may be unmeasured, and of the jobs' energy that may be
/// unidentified, without a warning. It is higher than `TOLERATED_SHARE`, which applies to other
/// faults, because every large cluster has a little of both.
const TOLERATED_SHARE_ON_NODES: f64 = 0.01;
/// This much time without any data is usual when Prometheus restarts.
const TOLERATED_SECONDS_WITHOUT_DATA: f64 = 300.0;

pub fn of_bill(bill: &Bill, usage: &PeriodUsage) -> Vec<String> {
    let (by, totals) = (bill.groupings[0].name(), &usage.totals);
    let joules_of = |consumer| {
        totals
            .consumers
            .get(consumer)
            .map_or(0.0, |energy| energy.joules)
    };
    let (unknown, unidentified) = (totals.joules_without_owner, joules_of(UNIDENTIFIED));
    let of_jobs = joules_of("jobs") + totals.joules_beyond_nodes.max(0.0);
    // The energy in kWh, if it is enough of the bill's total to be worth a warning.
    let kwh_if_large = |joules: f64| {
        (joules > bill.meter.energy_joules.unwrap_or(0.0) * TOLERATED_SHARE)
            .then(|| kilowatt_hours(joules))
    };
    let of_the_whole = [
        gaps(usage),
        unmeasured_nodes(&usage.coverage),
        // Jobs that are so new that no poll of Slurm has listed their owners are left out.
        (unknown - totals.joules_not_yet_listed > of_jobs * TOLERATED_SHARE).then(|| {
            let share = percent(unknown / of_jobs);
            match totals.is_exact {
                true => format!("{share} of the jobs' energy has no known {}. The cluster role fills in owners from sacct: check on its status page that it can, and that its user may see all jobs.", if by == "job" || by == "cluster" { "owner" } else { by }),
                false => format!("{share} of the jobs' energy has no known {by}. Check that `jobwatt cluster` ran and was scraped, with {by} in --slurm.job-labels, and that --ended.linger is several scrape intervals."),
            }
        }),
        (unidentified > (of_jobs + unidentified) * TOLERATED_SHARE_ON_NODES).then(|| {
            let kwh = kilowatt_hours(unidentified);
            format!("{kwh} kWh is unidentified: nodes could not tell which job used it, so some rows are too low. Run `jobwatt doctor` on the nodes.")
        }),
        kwh_if_large(totals.joules_from_before).map(|kwh| {
            format!("{kwh} kWh is from gaps in scraping that began before the period, and was probably used earlier.")
        }),
        kwh_if_large(totals.joules_of_decreases).map(|kwh| {
            format!("Nodes' stored counters went back by {kwh} kWh without a reset, so the total may be too low by as much.")
        }),
        kwh_if_large(totals.joules_beyond_nodes).map(|kwh| {
            format!("Jobs used {kwh} kWh that their nodes' own counters lack, as before a first scrape. It is added to the meter.")
        }),
    ];
    let of_owners = Caveat::ALL.map(|caveat| {
        let rows = bill.rows.iter().filter(|row| row.caveats.contains(&caveat));
        let mut names = Vec::from_iter(rows.filter_map(|row| row.name.as_ref()));
        names.dedup();
        let names = first_few(names);
        let (code, why) = (<&str>::from(caveat), explanation(caveat, totals.is_exact));
        (!names.is_empty()).then(|| format!("The energy of {names} is marked {code}: {why}."))
    });
    (of_the_whole.into_iter().chain(of_owners).flatten()).collect()
}

/// Completes the sentence "The energy of OWNER is marked CAVEAT: ...".
fn explanation(caveat: Caveat, is_from_history: bool) -> &'static str {
    match caveat {
        Caveat::Unreported if is_from_history => {
            "for some of the time that Slurm gave to the jobs, the history lacks their nodes' journals, so it is too low or unknown. The cluster role's status page names nodes that are behind"
        }
        Caveat::FromRecords => {
            "some of it is known only from the records of whole runs, and is spread evenly over their time, so a part may belong to another period or price"
        }
        Caveat::Unreported => {
            "nodes reported no energy for some of the time that Slurm gave to the jobs, so it is too low or unknown. Check that those nodes run jobwatt and are scraped. Without PrologFlags=Contain, a node sees a job only while a step runs there"
        }
        Caveat::Unmeasured => {
            "for some or all of the jobs' time, RAPL or a GPU was not measured, or a node could not tell which job was using a GPU, so it may be too low. Run `jobwatt doctor` on the nodes"
        }
        Caveat::Estimated => {
            "jobs ended or began while jobwatt could not watch their cgroups, so their shares of that time are estimates"
        }
        Caveat::Unconfined => {
            "jobs had no cpusets, so they share their nodes' idle energy equally, whatever their size. Set ConstrainCores=yes"
        }
        Caveat::RaplOnly => {
            "for some of the jobs' time no whole-node meter gave a usable figure, so that time is billed by RAPL and GPUs alone, or by a slow meter's mean"
        }
        Caveat::CounterFell => "stored counters went back without a reset, so it may be too low",
        Caveat::SplitByTime => {
            "two runs with different owners fell between two scrapes, so that energy is split by time"
        }
        Caveat::OtherPeriod => {
            "gaps in scraping began before the period, so energy from before it is included, or some from within it is left out"
        }
    }
}

/// The warning for times without any data. A gap at the period's start has other likely causes
/// than one within it, so it has a sentence of its own.
fn gaps(usage: &PeriodUsage) -> Option<String> {
    let (coverage, period) = (&usage.coverage, usage.period);
    let seconds = coverage.seconds_without_data();
    if seconds <= TOLERATED_SECONDS_WITHOUT_DATA {
        return None;
    }
    let (has_nothing, at_first, effect) = match usage.totals.is_exact {
        true => (
            "The history does not cover",
            "earlier usage is missing or incomplete",
            "Check that `jobwatt cluster` is running.",
        ),
        false => (
            "Prometheus has no data for",
            "the rest is beyond its retention, or it was not scraping jobwatt",
            "Jobs that ran only then are under unknown, and nodes that rebooted then have lost energy.",
        ),
    };
    let length = match usage.totals.is_exact {
        true => format!("{} hours", decimal(seconds / 3_600.0, 1)),
        false => duration(seconds),
    };
    let mut warning = format!("{has_nothing} {length} of the period.");
    let mut gaps = coverage.gaps.iter().peekable();
    // Gaps are in whole minutes, and the period need not be.
    if let Some(first) = gaps.next_if(|gap| gap.from - period.from < 60) {
        let begin = date(first.to as f64);
        warning += &format!(" Its data begin about {begin}: {at_first}.");
    }
    let later = first_few(gaps.map(|gap| {
        format!(
            "{} from {}",
            duration(gap.seconds() as f64),
            date(gap.from as f64)
        )
    }));
    if !later.is_empty() {
        warning += &format!(" It lacks {later}. {effect}");
    }
    Some(warning)
}

fn unmeasured_nodes(coverage: &DataCoverage) -> Option<String> {
    let share = coverage.total_unmeasured_seconds() / coverage.node_seconds;
    (share > TOLERATED_SHARE_ON_NODES).then(|| {
        let mut worst_first = Vec::from_iter(&coverage.unmeasured_seconds);
        worst_first.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        let nodes = first_few(worst_first.iter().map(|(name, _)| name));
        format!(
            "{} of the node-hours are unmeasured, most of all on {nodes}.",
            percent(share)
        )
    })
}

//! Makes jobs out of the records that have one job id.
//!
//! A node writes a *record*, a line of JSON with the totals, when a step ends, and when a *run*
//! (one start of a job) ends. A job's usage is the sum of its runs' records on all nodes. Records
//! name no user, so only a wait of over a week (`MAX_REQUEUE_WAIT`) between two runs shows that
//! Slurm has given the id to another job.
//!
//! A record is *cut off* if it ends at the last totals that the node's exporter had saved, and not
//! at the real end. That happens if the node rebooted, or newer totals were lost.

use std::collections::BTreeMap;

use super::files::LinesRead;
use crate::model::MeterKind;
use crate::model::readable::{count, first_few};
use crate::query::job_usage::{EarlierJobs, JobOnNode, JobUsage, MAX_REQUEUE_WAIT};
use crate::query::usage_totals::{ElapsedBounds, RunTime, UsageTotals, add_known};
use crate::store::record::Record;

/// The ended jobs that have had this id, oldest first. `lines` says where the records were read
/// from, and how many lines were damaged.
pub fn jobs_with_id(id: u32, mut records: Vec<Record>, lines: &LinesRead) -> Vec<JobUsage> {
    let start = |record: &Record| record.identity.start_time;
    // A run or step may have two records: one that was cut off although it went on running, and one
    // from its real end. The one that ends later is kept.
    records.sort_by(|a, b| {
        (start(a).total_cmp(&start(b)))
            .then_with(|| (&a.node, &a.identity.step_id).cmp(&(&b.node, &b.identity.step_id)))
            .then(b.end_time.total_cmp(&a.end_time))
    });
    records.dedup_by(|a, b| {
        (start(a), &a.node, &a.identity.step_id) == (start(b), &b.node, &b.identity.step_id)
    });
    let mut end_so_far = f64::MIN;
    let is_same_job = |earlier: &Record, later: &Record| {
        end_so_far = end_so_far.max(earlier.end_time);
        start(later) - end_so_far <= MAX_REQUEUE_WAIT
    };
    let (mut jobs, mut earlier_jobs) = (Vec::new(), None);
    for records in records.chunk_by(is_same_job) {
        let job = JobUsage {
            earlier_jobs,
            ..one_job(id, records, lines)
        };
        // If only steps have records, on every node, the job is still running.
        if job.nodes.is_empty() {
            continue;
        }
        jobs.push(job);
        earlier_jobs = Some(EarlierJobs {
            count: jobs.len(),
            latest_start: start(&records[0]),
        });
    }
    jobs
}

/// `records` are in the order of their starts.
fn one_job(id: u32, records: &[Record], lines: &LinesRead) -> JobUsage {
    let mut by_node = BTreeMap::<&str, Vec<&Record>>::new();
    for record in records {
        by_node.entry(&record.node).or_default().push(record);
    }
    let (mut nodes, mut renumbered, mut unfinished) = (BTreeMap::new(), Vec::new(), Vec::new());
    for (name, records) in by_node {
        renumbered.extend(has_renumbered_runs(&records).then_some(name));
        match job_on_node(&records) {
            node if node.totals.runs.is_empty() => unfinished.push(name),
            node => _ = nodes.insert(name.to_owned(), node),
        }
    }
    let warnings = [
        (!renumbered.is_empty()).then(|| {
            let nodes = first_few(renumbered);
            format!("These runs may be of different jobs with one id: the count of runs began again on {nodes}, as it also does after a reboot.")
        }),
        (lines.damaged > 0).then(|| {
            let damaged = count(lines.damaged, "damaged line");
            format!("The records have {damaged}, so some of a job's usage may be missing.")
        }),
        (!unfinished.is_empty()).then(|| {
            let nodes = first_few(unfinished);
            format!("The job is left out on {nodes}, where only its steps have records: it may still be running there.")
        }),
    ];
    JobUsage {
        id,
        source: "records",
        location: lines.location.clone(),
        nodes,
        warnings: warnings.into_iter().flatten().collect(),
        ..JobUsage::default()
    }
}

/// A node numbers a job's runs 1, 2, 3 and so on. Returns whether the numbering started again, as
/// in 1, 2, 1. That does not count if the run before was cut off, which explains it.
fn has_renumbered_runs(records_of_node: &[&Record]) -> bool {
    let is_of_a_run = |record: &&&Record| record.identity.step_id.is_none();
    let runs = Vec::from_iter(records_of_node.iter().filter(is_of_a_run));
    (runs.windows(2)).any(|pair| pair[1].run <= pair[0].run && !pair[0].cut_off)
}

/// `records` are one node's, in the order of their starts.
fn job_on_node(records: &[&Record]) -> JobOnNode {
    let mut node = JobOnNode::default();
    let mut by_step = BTreeMap::<&str, Vec<UsageTotals>>::new();
    for record in records {
        let step = match &record.identity.step_id {
            // A *folded* step had no Prometheus series of its own, and was added to `other`, a
            // made-up step.
            Some(_) if record.folded => "other",
            Some(step) => step,
            None => {
                add_run(&mut node, record);
                ""
            }
        };
        by_step.entry(step).or_default().push(totals(record));
    }
    for (step, all) in by_step {
        *node.totals_mut(step) = UsageTotals::sum(&all);
    }
    // A record's elapsed time is by the monotonic clock, so the sum is right even if the wall clock
    // was set during a run.
    let elapsed = (node.totals.runs.iter().map(|run| run.end - run.start)).sum();
    node.totals.monotonic_elapsed = Some(ElapsedBounds::exactly(elapsed));
    node
}

/// Takes what only a run's record says, and a step's does not.
fn add_run(node: &mut JobOnNode, record: &Record) {
    let cpus = f64::from(record.cpus);
    node.cpus = Some(cpus);
    add_known(
        &mut node.allocated_cpu_seconds,
        Some(cpus * record.elapsed_seconds),
    );
    node.resources.raise_to(record.resources());
    node.is_dram_corrected |= record.dram_corrected;
    node.is_cut_off |= record.cut_off;
    // A job is *unconfined* if it had no cpuset of its own.
    node.is_unconfined |= record.unconfined;
    // Usage is *estimated* for a time in which jobwatt could not follow the cgroups. Older releases
    // wrote only that there was such a time, and not its length.
    node.estimated_seconds += record.estimated_seconds.unwrap_or(0.0);
    node.has_estimate_of_unknown_length |=
        record.estimated && record.estimated_seconds.is_none() && !record.cut_off;
}

fn totals(record: &Record) -> UsageTotals {
    let (mut totals, start) = (UsageTotals::default(), record.identity.start_time);
    let rapl = &record.energy_joules;
    // RAPL measures processors (`package`) and memory (`dram`). A record splits each into what the
    // hardware would have used anyway (`idle`) and the rest (`active`).
    for (domain, energy) in [("package", &rapl.package), ("dram", &rapl.dram)] {
        if let Some(energy) = energy {
            (totals.meter_mut(MeterKind::Rapl)).add_joules(domain, energy.active + energy.idle);
        }
    }
    // `Platform` is the job's estimated share of a meter for the entire node, such as a BMC.
    for (kind, energy) in [
        (MeterKind::Gpu, &record.gpu),
        (MeterKind::Platform, &record.platform_estimate),
    ] {
        let Some(energy) = energy else { continue };
        let meter = totals.meter_mut(kind);
        meter.unmeasured_seconds = energy.unmeasured_seconds;
        if let Some(joules) = energy.energy_joules {
            meter.add_joules(kind.name(), joules);
        }
    }
    totals.cpu_seconds = (record.cpu_seconds.as_ref()).map(|modes| modes.user + modes.system);
    totals.gpu_busy_seconds = record.gpu.as_ref().and_then(|gpu| gpu.busy_seconds);
    totals.cpu_waste_joules = record.cpu_waste_joules;
    totals.gpu_waste_joules = record.gpu_waste_joules;
    totals.hertz = record.average_frequency_hertz;
    totals.measured_seconds = Some(record.measured_seconds);
    totals.runs = vec![RunTime {
        start,
        end: start + record.elapsed_seconds,
    }];
    totals
}

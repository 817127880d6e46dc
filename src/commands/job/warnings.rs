//! Says in words why a job's figures may not be right, from what was found for each of its nodes in
//! the source of the figures: Prometheus, a node's exporter, or a node's files. Any warning makes
//! `jobwatt job` exit with 1.
//!
//! Time is *unmeasured* if its energy is unknown, and so missing from the figures. It is
//! *estimated* if jobwatt could not follow the cgroups then, and guessed the job's share.

use crate::commands::terminal::{count, date, duration, first_few};
use crate::model::MeterKind;
use crate::query::{JobOnNode, JobUsage};

/// A node reads its meters only at intervals, and may miss an interval or two at a job's start. So
/// a time that is unmeasured or estimated matters only if it is longer than `TOLERATED_SECONDS` and
/// is also more than `TOLERATED_SHARE` of the job's elapsed time.
const TOLERATED_SECONDS: f64 = 5.0;
const TOLERATED_SHARE: f64 = 0.001;
/// For a very short job a shorter time matters too, if it exceeds both of the next two limits.
const SHORT_JOB_TOLERATED_SECONDS: f64 = 2.0;
const SHORT_JOB_TOLERATED_SHARE: f64 = 0.5;

/// Whether so much time that is unmeasured or estimated casts doubt on the job's figures.
pub fn matters(seconds: f64, node: &JobOnNode) -> bool {
    let elapsed = node.totals.elapsed().unwrap_or(0.0);
    seconds > TOLERATED_SECONDS.max(elapsed * TOLERATED_SHARE)
        || seconds > SHORT_JOB_TOLERATED_SECONDS.max(elapsed * SHORT_JOB_TOLERATED_SHARE)
}

/// The names of the job's nodes that meet a condition, or `None` if none does.
pub fn nodes_where(job: &JobUsage, condition: impl Fn(&JobOnNode) -> bool) -> Option<String> {
    let nodes = job.nodes.iter().filter(|(_, node)| condition(node));
    Some(first_few(nodes.map(|(name, _)| name))).filter(|names| !names.is_empty())
}

/// `seconds` gives a time for each node. Returns the longest as text, and the names of the nodes on
/// which the time matters, or `None` if it matters on none.
fn longest_time_and_nodes(
    job: &JobUsage,
    seconds: impl Fn(&JobOnNode) -> f64,
) -> Option<(String, String)> {
    let names = nodes_where(job, |node| matters(seconds(node), node))?;
    let longest = job.nodes.values().map(seconds).fold(0.0, f64::max);
    Some((duration(longest), names))
}

/// The warning for time that one kind of meter did not measure. `Rapl` is the processors' own
/// meters. `Platform` is a meter for the whole node, of whose energy the job's share is estimated.
fn unmeasured(job: &JobUsage, kind: MeterKind) -> Option<String> {
    let (time, nodes) = longest_time_and_nodes(job, |node| node.totals.unmeasured_seconds(kind))?;
    let has_energy = job.nodes.values().any(|node| node.has_energy(kind));
    Some(match kind {
        MeterKind::Rapl => format!("Part of the job's time on {nodes} was not measured."),
        MeterKind::Gpu if !has_energy => format!(
            "The energy includes no GPU, and is too low if the job used one: for up to {time} on {nodes} a GPU was not measured, or jobwatt could not tell which job was using it. Run `jobwatt doctor` there. On an APU such as the MI300A, the processor's energy has whatever RAPL counts of its GPU."
        ),
        MeterKind::Gpu => format!(
            "The energy leaves out up to {time} on {nodes} in which a GPU was not measured, or jobwatt could not tell which job was using it."
        ),
        MeterKind::Platform => format!(
            "The whole-node estimate is in doubt for up to {time} on {nodes}. Either the meter was not read, so that the estimate is too low, or the meter's mean covers too long a time to say what this job drew. Run `jobwatt doctor` there."
        ),
    })
}

/// All the warnings for a job. `nodes_with_energy` is how many of its nodes reported energy. If the
/// job was started several times, it is the count for the run (one start) with the fewest.
pub fn of_job(job: &JobUsage, nodes_with_energy: usize) -> Vec<String> {
    let has_any_energy =
        |node: &JobOnNode| MeterKind::ALL.iter().any(|&kind| node.has_energy(kind));
    // If the job has only just started, missing nodes and runs may not have been scraped yet.
    let is_unreported = job.nodes.is_empty() && !job.is_starting;
    let should_be_complete = !job.nodes.is_empty() && !job.is_starting;
    let warnings = [
        is_unreported.then(|| "Slurm has run it, but none of its nodes reported it, so its energy is unknown and left out.".into()),
        nodes_where(job, |node| !has_any_energy(node))
            .map(|nodes| format!("No energy was measured on {nodes}. Run `jobwatt doctor` there.")),
        nodes_where(job, |node| has_any_energy(node) && !node.has_energy(MeterKind::Rapl))
            .map(|nodes| format!("RAPL measured nothing on {nodes}, so the energy leaves out processors and memory there.")),
        unmeasured(job, MeterKind::Gpu),
        unmeasured(job, MeterKind::Platform),
        (job.allocated_nodes.filter(|&all| should_be_complete && all > nodes_with_energy))
            .map(|all| format!("The energy is that of {nodes_with_energy} of the job's {all} nodes, so it is too low.")),
        unmeasured(job, MeterKind::Rapl),
        nodes_where(job, |node| node.is_cut_off)
            .map(|nodes| format!("The job's last moments on {nodes} are lost: the node or its exporter went away.")),
        (job.run_counts.filter(|runs| should_be_complete && runs.started > runs.reported))
            .map(|runs| format!("Slurm started the job {} times, and nodes reported only {} of those runs.", runs.started, runs.reported)),
        longest_time_and_nodes(job, |node| node.estimated_seconds)
            .map(|(time, nodes)| format!("Its energy and CPU time are estimates for up to {time} on {nodes}, in which jobs came or went while jobwatt could not watch their cgroups.")),
        nodes_where(job, |node| node.has_estimate_of_unknown_length)
            .map(|nodes| format!("Its end on {nodes} was not watched, or came at the same moment as another job's, so its last energy and CPU time are estimates.")),
        nodes_where(job, JobOnNode::has_unknown_cpus)
            .map(|nodes| format!("The job was not confined to CPUs on {nodes}, so its CPUs are not known there and it shares the idle energy equally with other jobs. Set ConstrainCores=yes.")),
        nodes_where(job, |node| node.has_counter_decrease)
            .map(|nodes| format!("The job's stored counters on {nodes} went back without a reset, so its figures may be too low.")),
        nodes_where(job, |node| node.may_include_earlier_job)
            .map(|nodes| format!("No scrape of {nodes} fell between this job and an earlier one with its id, so its figures are estimates and may be too high.")),
        job.earlier_jobs.map(|earlier| {
            let (jobs, start) = (count(earlier.count, "earlier job"), date(earlier.latest_start));
            format!("This is the latest job with this id. It leaves out {jobs}, the last of which began at {start}.")
        }),
    ];
    let from_source = job.warnings.iter().cloned();
    from_source.chain(warnings.into_iter().flatten()).collect()
}

/// The warning for a running job whose latest usage the history lacks.
pub fn still_running(job: &JobUsage) -> Option<String> {
    let until = date(job.progress.as_ref()?.usage_until?);
    Some(format!(
        "The job is still running, and the history has its usage only until {until}."
    ))
}

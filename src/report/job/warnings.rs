//! Why a job's figures may not be right, in words.

use super::facts::{Facts, OnNode};
use crate::report::cost::GPU;
use crate::report::show;

/// A job loses a sample or two at its start. Only more than both of these is worth a warning.
const TOLERATED_SECONDS: f64 = 5.0;
const TOLERATED_SHARE: f64 = 0.001;
/// However short a job is, this much of it must be known.
const LEAST_SHARE_KNOWN: f64 = 0.5;

fn matters(seconds: f64, node: &OnNode) -> bool {
    let elapsed = node.used.elapsed().unwrap_or(0.0);
    seconds > TOLERATED_SECONDS.max(elapsed * TOLERATED_SHARE)
        || seconds > 2.0_f64.max(elapsed * LEAST_SHARE_KNOWN)
}

/// `metered` is how many nodes have energy, in the run that has the fewest.
pub fn of(job: &Facts, metered: usize) -> Vec<String> {
    let nodes = |is_meant: &dyn Fn(&OnNode) -> bool| {
        let names = job.nodes.iter().filter(|(_, node)| is_meant(node));
        Some(show::some_of(names.map(|(name, _)| name))).filter(|names| !names.is_empty())
    };
    // The nodes on which some seconds matter, with the most that any has.
    let lasting = |seconds: &dyn Fn(&OnNode) -> f64| {
        let longest = show::duration(job.nodes.values().map(seconds).fold(0.0, f64::max));
        nodes(&|node| matters(seconds(node), node))
            .map(|names| format!("up to {longest} on {names}"))
    };
    let lacking = |meter| lasting(&|node| node.used.unmeasured.get(meter).copied().unwrap_or(0.0));
    let has_gap = |node: &OnNode| {
        let times = node.used.elapsed().zip(node.used.measured_seconds);
        node.used.has_rapl() && times.is_some_and(|(all, measured)| matters(all - measured, node))
    };
    let missing = job.allocated_nodes.filter(|&all| all > metered);
    let runs = job.runs.filter(|(started, reported)| started > reported);
    let (missing, runs) = if job.is_starting {
        (None, None)
    } else {
        (missing, runs)
    };
    let is_unreported = job.nodes.is_empty() && !job.is_starting;
    let found = [
        is_unreported.then(|| "Slurm has run it, but none of its nodes reported it, so its energy is unknown and left out.".into()),
        nodes(&|node| node.used.joules.is_empty() && node.used.estimate.is_none())
            .map(|names| format!("No energy was measured on {names}. Run `jobwatt doctor` there.")),
        nodes(&|node| !node.used.has_rapl() && (node.used.estimate.is_some() || !node.used.joules.is_empty()))
            .map(|names| format!("RAPL measured nothing on {names}, so the energy leaves out processors and memory there.")),
        lacking(GPU).map(|gap| format!("The energy leaves out {gap} in which a GPU was not measured, or nobody could tell whose it was.")),
        lacking("platform").map(|gap| format!("The whole-node meter was not read for {gap}, so the estimate is too low: for that time it has RAPL and GPUs at most.")),
        (missing.filter(|_| !is_unreported))
            .map(|all| format!("The energy is that of {metered} of the job's {all} nodes, so it is too low.")),
        nodes(&has_gap).map(|names| format!("Part of the job's time on {names} was not measured.")),
        nodes(&|node| node.is_cut_off).map(|names| format!("The job's last moments on {names} are lost: the node or its exporter went away.")),
        (runs.filter(|_| !is_unreported))
            .map(|(started, reported)| format!("Slurm started the job {started} times, and nodes reported only {reported} of those runs.")),
        lasting(&|node| node.estimated_seconds)
            .map(|time| format!("Its energy and CPU time are estimates for {time}, in which jobs came or went while jobwatt could not watch their cgroups.")),
        nodes(&|node| node.has_unsized_estimate)
            .map(|names| format!("Its end on {names} was not watched, or fell together with another job's, so its last energy and CPU time are estimates.")),
        nodes(&OnNode::has_unknown_cpus)
            .map(|names| format!("The job was not confined to CPUs on {names}, so its CPUs are not known there and it shares the idle energy equally with other jobs. Set ConstrainCores=yes.")),
        nodes(&|node| node.has_fallen)
            .map(|names| format!("The job's stored counters on {names} went back without starting again, so its figures may be too low.")),
        nodes(&|node| node.has_inherited)
            .map(|names| format!("No scrape of {names} fell between this job and an earlier one with its id, so its figures are estimates and may be too high.")),
        job.earlier.map(|earlier| {
            let (count, start) = (show::count(earlier.count, "earlier job"), show::date(earlier.latest_start));
            format!("This is the latest job with this id. It leaves out {count}, the last of which began at {start}.")
        }),
    ];
    job.warnings
        .iter()
        .cloned()
        .chain(found.into_iter().flatten())
        .collect()
}

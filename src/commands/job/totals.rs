//! Adds up one job, or several that are taken as one, over their nodes. Both `jobwatt job` and
//! `jobwatt jobs` get their figures here. A *run* is one start of a job.

use std::collections::BTreeMap;
use std::slice;

use super::figures::{UsageFigures, UsageOnNode};
use super::resources::{GpuCounts, GpuUse, ResourceFigures};
use super::warnings;
use super::waste::GpuTime;
use crate::commands::terminal;
use crate::query::{JobOnNode, JobUsage, RunTime, SampledWatts, SlurmLabels, UsageTotals};

/// Call this before any other function here.
pub fn infer_missing_times(jobs: &mut [JobUsage]) {
    for node in jobs.iter_mut().flat_map(|job| job.nodes.values_mut()) {
        node.infer_missing_times();
    }
}

/// The job's id as sacct shows it: `123_4`, `123+1` or the raw id.
pub fn sacct_name(job: &JobUsage) -> String {
    let name = job.labels.array_id.as_ref().or(job.labels.het_id.as_ref());
    name.cloned().unwrap_or(job.id.to_string())
}

pub fn all_nodes(jobs: &[JobUsage]) -> impl Iterator<Item = &JobOnNode> {
    jobs.iter().flat_map(|job| job.nodes.values())
}

pub fn usage_on_all_nodes(jobs: &[JobUsage]) -> Vec<UsageOnNode<'_>> {
    all_nodes(jobs).map(UsageOnNode::of_job).collect()
}

/// The times in which any of the jobs ran on any node, in order.
pub fn merged_runs(jobs: &[JobUsage]) -> Vec<RunTime> {
    UsageTotals::sum(all_nodes(jobs).map(|node| &node.totals)).merged_runs()
}

/// For each of the job's runs, in order, the nodes that took part in it.
pub fn nodes_of_each_run(job: &JobUsage) -> Vec<Vec<&JobOnNode>> {
    let runs = merged_runs(slice::from_ref(job));
    let run_at = |time: f64| (runs.partition_point(|run| run.start <= time)).saturating_sub(1);
    let mut nodes = vec![Vec::new(); runs.len()];
    for node in job.nodes.values() {
        let mut indices = Vec::from_iter(
            node.totals
                .merged_runs()
                .iter()
                .map(|run| run_at(run.start)),
        );
        indices.dedup();
        for index in indices {
            nodes[index].push(node);
        }
    }
    nodes
}

pub fn cpus_of_latest_run(job: &JobUsage) -> Option<f64> {
    let nodes = nodes_of_each_run(job).pop()?;
    nodes.into_iter().map(JobOnNode::latest_cpus).sum()
}

pub fn gpus_of_job(job: &JobUsage) -> GpuUse {
    let counts = GpuCounts::of_job(job, &nodes_of_each_run(job));
    let nodes = Vec::from_iter(job.nodes.values());
    let elapsed = UsageTotals::sum(nodes.iter().map(|node| &node.totals)).elapsed();
    // Slurm's count includes the GPUs of nodes that did not report the job.
    let is_comparable = job.gpus_by_slurm.is_none() || has_all_nodes(job);
    let time = GpuTime::new(&nodes, counts, elapsed.filter(|_| is_comparable));
    GpuUse { counts, time }
}

/// How many nodes have energy, in the job's run that has the fewest.
pub fn nodes_with_energy(job: &JobUsage) -> usize {
    let has_energy = |node: &&JobOnNode| node.totals.measured_joules().is_some();
    let runs = nodes_of_each_run(job).into_iter();
    let counts = runs.map(|nodes| nodes.into_iter().filter(has_energy).count());
    counts.min().unwrap_or(0)
}

pub fn power_curve(jobs: &[JobUsage]) -> Vec<(f64, f64)> {
    let mut sums = BTreeMap::<i64, f64>::new();
    for &(at, watts) in jobs.iter().flat_map(|job| &job.power_curve) {
        *sums.entry(at as i64).or_default() += watts;
    }
    (sums.into_iter().map(|(at, watts)| (at as f64, watts))).collect()
}

pub fn total_figures(jobs: &[JobUsage]) -> UsageFigures {
    // A node's peak is from all its samples, so it can be above every point of the curve.
    let peaks_of_nodes = all_nodes(jobs).filter_map(|node| node.peak_watts);
    let curve = power_curve(jobs).into_iter().map(|(_, watts)| watts);
    let peak = peaks_of_nodes.chain(curve).reduce(f64::max);
    let on_nodes = usage_on_all_nodes(jobs);
    let gpus = Vec::from_iter(jobs.iter().map(gpus_of_job));
    let resources = ResourceFigures::new(&gpus, on_nodes.iter().map(|node| node.job));
    UsageFigures::new(&on_nodes, SampledWatts { mean: None, peak }, resources)
}

pub fn shared_labels(jobs: &[JobUsage]) -> SlurmLabels {
    let shared = |field: fn(&SlurmLabels) -> &Option<String>| {
        let first = field(&jobs[0].labels);
        (first.clone()).filter(|_| jobs.iter().all(|job| field(&job.labels) == first))
    };
    SlurmLabels {
        array_id: shared(|labels| &labels.array_id),
        het_id: shared(|labels| &labels.het_id),
        name: shared(|labels| &labels.name),
        user: shared(|labels| &labels.user),
        account: shared(|labels| &labels.account),
        partition: shared(|labels| &labels.partition),
    }
}

/// Collects the jobs' warnings or notes. With several jobs, each stands once, after the names of
/// the jobs that it is about.
pub fn messages(jobs: &[JobUsage], of_job: fn(&JobUsage) -> Vec<String>) -> Vec<String> {
    if let [job] = jobs {
        return of_job(job);
    }
    let mut jobs_by_message = BTreeMap::<String, Vec<String>>::new();
    for job in jobs {
        for message in of_job(job) {
            (jobs_by_message.entry(message).or_default()).push(sacct_name(job));
        }
    }
    (jobs_by_message.into_iter())
        .map(|(message, names)| format!("{}: {message}", terminal::first_few(names)))
        .collect()
}

/// The reasons why the job's figures may be wrong.
pub fn doubts(job: &JobUsage) -> Vec<String> {
    warnings::of_job(job, nodes_with_energy(job))
}

/// How many of the jobs are in each state. It is empty if the source has no states.
pub fn states(jobs: &[JobUsage]) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for progress in jobs.iter().filter_map(|job| job.progress.as_ref()) {
        *counts.entry(progress.state.clone()).or_default() += 1;
    }
    counts
}

/// Whether as many nodes have reported each run as Slurm gave the job.
fn has_all_nodes(job: &JobUsage) -> bool {
    let fewest = nodes_of_each_run(job).iter().map(Vec::len).min();
    fewest >= job.allocated_nodes.or(Some(1))
}

/// Whether nothing more will arrive for the job.
pub fn is_final(job: &JobUsage) -> bool {
    job.progress
        .as_ref()
        .is_some_and(|it| !it.is_awaited && it.state != "REQUEUED")
        && job
            .run_counts
            .is_some_and(|runs| runs.reported == runs.started)
        && has_all_nodes(job)
}

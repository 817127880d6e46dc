//! Says in at most two lines what a job could have asked for instead. Each line quotes the figures
//! that support it, and there is none for a job whose figures are in doubt.

use std::collections::BTreeMap;

use super::summary::JobSummary;
use super::tables::bytes;
use crate::commands::terminal::{count, decimal};

const MOST_LINES: usize = 2;
/// A shorter job spends much of its time starting.
const LEAST_SECONDS: f64 = 60.0;
/// One process on each core is 50% where Slurm counts hardware threads, and is no waste.
const LOW_CPU_EFFICIENCY: f64 = 0.4;
const LOW_GPU_BUSY_SHARE: f64 = 0.3;
const LOW_MEMORY_SHARE: f64 = 0.25;
/// Less is about what a site gives a small job by default.
const LEAST_UNUSED_BYTES: u64 = 8 << 30;

/// The line about the larger waste comes first, and that about memory last.
/// `states` are those of the jobs that are taken as one.
pub fn of_job(job: &JobSummary, states: &BTreeMap<String, usize>) -> Vec<String> {
    let jobs = job.parts.iter().map(|part| &part.row.figures);
    let longest = jobs.filter_map(|it| it.elapsed_seconds).reduce(f64::max);
    // A job that failed may have stopped before its work began.
    let has_failed = ["FAILED", "NODE_FAIL", "OUT_OF_MEMORY"]
        .iter()
        .any(|&it| states.contains_key(it));
    if !job.warnings.is_empty()
        || has_failed
        || longest.or(job.total.elapsed_seconds) < Some(LEAST_SECONDS)
    {
        return Vec::new();
    }
    let waste = &job.total.resources.waste;
    let mut lines = [cpus(job), gpus(job), memory(job)];
    if waste.gpu_waste_joules > waste.cpu_waste_joules {
        lines.swap(0, 1);
    }
    lines.into_iter().flatten().take(MOST_LINES).collect()
}

fn subject(job: &JobSummary) -> &'static str {
    if job.parts.is_empty() {
        "It"
    } else {
        "These jobs"
    }
}

fn cpus(job: &JobSummary) -> Option<String> {
    let efficiency = (job.total.cpu_efficiency).filter(|&share| share < LOW_CPU_EFFICIENCY)?;
    // A core may count as two CPUs, and no job can have less than a core.
    let held = job
        .cpus
        .filter(|&cpus| cpus > 2.0 * job.parts.len().max(1) as f64)?;
    // The CPUs of a job that keeps GPUs at work mostly wait for those, and often come with them.
    let resources = &job.total.resources;
    if resources.gpus.has_any()
        && resources
            .gpu_busy
            .is_none_or(|share| share >= LOW_GPU_BUSY_SHARE)
    {
        return None;
    }
    let busy = held * efficiency;
    let busy = decimal(busy, usize::from(busy < 10.0));
    Some(format!(
        "{} held {} and kept {} busy on average. Ask for fewer, or check that the program uses all of them.",
        subject(job),
        count(held as usize, "CPU"),
        busy.trim_end_matches(".0"),
    ))
}

fn gpus(job: &JobSummary) -> Option<String> {
    let resources = &job.total.resources;
    let share = resources
        .gpu_busy
        .filter(|&share| share < LOW_GPU_BUSY_SHARE)?;
    let held = resources.gpus.held.max(resources.gpus.used)?;
    let remedy = match resources.gpus.unused() {
        unused if unused == held => "Ask for none, or check that the program finds them.",
        0 => "Check what the program waits for.",
        _ => "Ask for only as many as the program uses.",
    };
    Some(format!(
        "{} held {}, busy for {:.0}% of the time. {remedy}",
        subject(job),
        count(held as usize, "GPU"),
        share * 100.0
    ))
}

fn memory(job: &JobSummary) -> Option<String> {
    let resources = &job.total.resources;
    let (peak, limit) = resources
        .memory_peak_bytes
        .zip(resources.memory_limit_bytes)?;
    let is_low = resources.memory_share()? < LOW_MEMORY_SHARE && limit - peak >= LEAST_UNUSED_BYTES;
    // The peak of a job that is running may be yet to come, and so may that of an unknown node.
    let is_final = !job.running
        && (job.nodes.iter()).all(|node| node.figures.resources.memory_peak_bytes.is_some());
    (is_low && is_final).then(|| {
        let (subject, limit, peak) = (subject(job), bytes(limit), bytes(peak));
        format!("{subject} had {limit} of memory on a node and used at most {peak}. Ask for less.")
    })
}

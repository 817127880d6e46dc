//! Finds the jobs and steps that have started or ended since the last sample, and judges whether
//! the meters should be read now.
//!
//! Energy is known only from one sample to the next. If a job ends in between and another starts,
//! each pays the mean power of both. That matters if they have much of the node, or may have a GPU.
//! One small job among many hardly moves a socket's power, and its share is modelled anyway.

use super::usage::{AccountedCgroup, AccountedJob, AccountedRoot, all_jobs};
use crate::model::{CpuSet, Micros, NodeChange, StepId};

/// A change matters if it concerns at least 1/N of the CPUs that jobs hold, where this is N.
const SIGNIFICANT_ONE_IN: u32 = 32;

/// A job without a cpuset counts as one CPU, since every job lacks one in its first milliseconds.
fn cpus_of(job: &AccountedJob) -> u32 {
    let own = job.cgroup.cpus.as_ref().filter(|_| !job.unconfined);
    own.map_or(1, CpuSet::count)
}

pub fn significant_since(
    sampled_at: Micros,
    roots: &[AccountedRoot],
    has_gpus: bool,
) -> Option<NodeChange> {
    let has_changed = |cgroup: &AccountedCgroup| {
        let usage = cgroup.usage_so_far.as_ref();
        usage.is_some_and(|usage| usage.start.boot > sampled_at || usage.end.is_some())
    };
    let (mut held, mut of_jobs, mut of_steps) = (0, 0, 0);
    for job in all_jobs(roots).filter(|job| job.cgroup.usage_so_far.is_some()) {
        let cpus = cpus_of(job);
        held += cpus;
        of_jobs += if has_changed(&job.cgroup) { cpus } else { 0 };
        let steps = job.steps.iter().filter(|step| step.id != StepId::Extern);
        let changed = steps.filter(|step| has_changed(&step.cgroup));
        let sizes = changed.map(|step| step.cgroup.cpus.as_ref().map_or(cpus, CpuSet::count));
        // A job's steps overlap.
        of_steps += sizes.fold(0, u32::saturating_add).min(cpus);
    }
    let matters =
        |cpus: u32| cpus > 0 && (has_gpus || cpus.saturating_mul(SIGNIFICANT_ONE_IN) >= held);
    match (matters(of_jobs), matters(of_steps)) {
        (true, _) => Some(NodeChange::JobStartedOrEnded),
        (_, true) => Some(NodeChange::StepStartedOrEnded),
        _ => None,
    }
}

//! Collects the final usage of the jobs and steps that have ended.
//!
//! While a job or step runs, jobwatt's accounting adds up its usage in its cgroup's field
//! `usage_so_far`. To *close* it is to take that usage out, as an [`EndedUsage`]. That becomes a
//! line of JSON in the node's file of ended jobs and steps. A requeued job is closed once for each
//! *run*, that is, each start.

use super::cgroup::AccountedCgroup;
use super::cpu_waste::PendingWaste;
use super::job::AccountedJob;
use super::runs::CountedTimes;
use crate::model::{CpuSet, EndedUsage, JobResources, Moment, StepId};

/// Closes the steps of `job` that have ended, and the job itself if it has, and appends them to
/// `ended`. A job without a cpuset counts as having all the `online` CPUs.
///
/// `cut_off` is given when the real ends will never be known, as after a reboot. It is the time of
/// the last saved reading. The job and steps that were still running are then closed too, with that
/// time as their end.
pub fn close_ended(
    job: &mut AccountedJob,
    online: &CpuSet,
    cut_off: Option<Moment>,
    ended: &mut Vec<EndedUsage>,
) {
    let job_cpus = job.cgroup.cpus.as_ref().unwrap_or(online).count();
    let job_cgroup = job.cgroup.key;
    let close = |cgroup: &mut AccountedCgroup, step: Option<StepId>, folded: bool| {
        let end = cgroup.usage_so_far.as_ref()?.end.or(cut_off)?;
        let mut usage_so_far = cgroup.usage_so_far.take()?;
        let elapsed = end.boot - usage_so_far.start.boot;
        // `measured` is the time for which RAPL, the processors' own meters, gave its energy.
        usage_so_far.total.rapl.unmeasured = elapsed - usage_so_far.total.rapl.measured;
        Some(EndedUsage {
            cgroup: cgroup.key,
            job_cgroup,
            job: job.id,
            // Slurm's unique id, if the cgroup was named by one.
            sluid: job.sluid,
            run: job.run.unwrap_or(1),
            step,
            folded,
            start: usage_so_far.start.wall,
            start_since_boot: usage_so_far.start.boot,
            end: end.wall,
            elapsed,
            cpus: cgroup.cpus.as_ref().map_or(job_cpus, CpuSet::count),
            usage: usage_so_far.total,
            resources: step.map_or(job.resources, |_| JobResources::default()),
            // `estimated` says that its start or its last CPU time was guessed. `unwatched` is the
            // time for which its usage was guessed, mostly because jobwatt was down. `unconfined`
            // says that the job had no cpuset of its own.
            estimated: usage_so_far.estimated,
            unwatched: usage_so_far.unwatched,
            unconfined: job.unconfined,
            cut_off: cut_off.is_some(),
        })
    };
    // A cgroup's directory can stay behind and be used again. What then runs in it is a new step or
    // run.
    for step in &mut job.steps {
        // A step is *folded* if the metrics show it only as part of the made-up step `other`.
        let folded = step.has_own_series == Some(false);
        if let Some(usage) = close(&mut step.cgroup, Some(step.id), folded) {
            ended.push(usage);
            step.has_own_series = None;
        }
    }
    job.steps.retain(|step| !step.cgroup.is_gone());
    if let Some(usage) = close(&mut job.cgroup, None, false) {
        ended.push(usage);
        // The next run gets a new number, and starts with nothing `counted`, which is how much of a
        // run's time has been added to the job's published totals.
        (job.run, job.counted) = (None, CountedTimes::default());
        (job.resources, job.gpus) = Default::default();
        job.waste = Some(PendingWaste::default());
    }
}

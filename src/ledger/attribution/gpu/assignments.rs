//! Keeps track of which jobs and steps hold one GPU by using it. It is told at each reading which
//! processes the driver lists on the GPU. A *section* is the whole GPU, or one MIG instance.
//!
//! A job or step holds a section from when one of its processes is listed. It goes on holding it
//! with no process there, until it ends or another job or step uses the section or is allocated it.
//! So a job also pays for the pauses between its steps. A job whose whole allocation is known holds its
//! own GPUs anyway, and so has an assignment only while it has a process there.

use serde::{Deserialize, Serialize};

use super::sections::GpuSection;
use crate::ledger::readings::device::ReadingInterval;
use crate::ledger::usage::{AccountedJob, UsageSoFar};
use crate::model::{CgroupKey, Consumer, GpuProcess, Micros, ProcessOwner};

/// If two readings are further apart, a process that has exited between them must not be left out.
/// It is taken to have worked on for half of that time.
const LONG_SPAN: Micros = Micros::from_secs(2);

/// A job, or a step of it, that holds the GPU.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct GpuAssignment {
    pub job: CgroupKey,
    /// `None` if the job holds the GPU outside any known step.
    pub step: Option<CgroupKey>,
    /// How much its processes used the GPU, in the driver's own unit. It is 0 if that is unknown.
    pub utilisation: u64,
    /// The id of the part of the GPU, such as a MIG instance, that it is on.
    #[serde(default)]
    pub part: u32,
    /// Whether the last reading listed one of its processes.
    #[serde(skip)]
    was_listed: bool,
}

/// The index in `jobs` of the job that a process belongs to.
pub fn job_of(user: &GpuProcess, jobs: &[&mut AccountedJob]) -> Option<usize> {
    let ProcessOwner::Job(name, _) = user.owner else {
        return None;
    };
    let matching = (jobs.iter().enumerate()).filter(|(_, job)| job.has_name(name));
    // After a requeue, an id can match both a cgroup that has just ended and one that is running.
    Some(matching.max_by_key(|(_, job)| job.cgroup.is_running())?.0)
}

impl GpuAssignment {
    /// `None` if the process belongs to none of `jobs`.
    fn of_process(user: &GpuProcess, jobs: &[&mut AccountedJob]) -> Option<Self> {
        let ProcessOwner::Job(_, step_id) = user.owner else {
            return None;
        };
        let job = &jobs[job_of(user, jobs)?];
        let steps = (job.open_steps()).filter(|(step, _)| Some(step.id) == step_id);
        let step = steps.max_by_key(|(step, _)| step.cgroup.is_running());
        Some(Self {
            job: job.cgroup.key,
            step: step.map(|(step, _)| step.cgroup.key),
            utilisation: user.utilisation,
            part: user.part,
            was_listed: true,
        })
    }

    fn has_same_holder(&self, other: &Self) -> bool {
        (self.job, self.step) == (other.job, other.step)
    }

    fn job_in<'a>(&self, jobs: &'a [&mut AccountedJob]) -> Option<&'a AccountedJob> {
        let job = jobs.iter().find(|job| job.cgroup.key == self.job)?;
        Some(job)
    }

    /// The usage so far of its step, or of its job if it has no step. `None` once that step or job
    /// has ended and its final usage has been handed on.
    pub fn holder_in<'a>(&self, job: &'a AccountedJob) -> Option<&'a UsageSoFar> {
        let key = self.step.unwrap_or(self.job);
        job.cgroups()
            .find(|cgroup| cgroup.key == key)?
            .usage_so_far
            .as_ref()
    }

    fn has_ended(&self, jobs: &[&mut AccountedJob]) -> bool {
        let holder = self.job_in(jobs).and_then(|job| self.holder_in(job));
        holder.is_none_or(|usage_so_far| usage_so_far.end.is_some())
    }
}

/// Brings a section's assignments up to date with `users`, the processes on the GPU. `users` is `None` if
/// they are unknown. `span` is the time between the GPU's last two readings.
///
/// Returns who is charged for the part of `span` in which no job held the section:
/// - `Unidentified` if the processes are unknown, or one may be a job's but its job was not found;
/// - otherwise `System` if a process outside Slurm is on the GPU;
/// - otherwise `Unallocated`.
pub fn update(
    assignments: &mut Vec<GpuAssignment>,
    section: GpuSection,
    users: Option<&[GpuProcess]>,
    span: ReadingInterval,
    jobs: &[&mut AccountedJob],
    are_jobs_known: bool,
) -> Consumer {
    let mut listed = Vec::<GpuAssignment>::new();
    let mut unheld_goes_to = users.map_or(Consumer::Unidentified, |_| Consumer::Unallocated);
    let here = || (users.unwrap_or_default().iter()).filter(|user| section.contains(user.part));
    for user in here() {
        match GpuAssignment::of_process(user, jobs) {
            Some(new) => match listed.iter_mut().find(|it| it.has_same_holder(&new)) {
                Some(same) => same.utilisation = same.utilisation.saturating_add(new.utilisation),
                None => listed.push(new),
            },
            None if user.owner != ProcessOwner::System => unheld_goes_to = Consumer::Unidentified,
            None if unheld_goes_to == Consumer::Unallocated => unheld_goes_to = Consumer::System,
            None => {}
        }
    }
    // `are_jobs_known` is false while cgroups cannot be read. A new job is then missing from
    // `jobs`, so any process of a job may be that of a new one.
    let is_of_a_job = |user: &GpuProcess| matches!(user.owner, ProcessOwner::Job(..));
    let may_have_new_job = !are_jobs_known && here().any(is_of_a_job);
    // If jobwatt did not follow the GPU throughout (`is_watched` is false), as when it was down, it
    // cannot tell when the GPU changed hands. The earlier holders are then kept for this interval,
    // and pay together with the new ones.
    let is_taken_over = may_have_new_job
        || !listed.is_empty()
        || jobs.iter().any(|job| section.allocated_parts(job) > 0);
    assignments.retain_mut(|earlier| {
        if !section.contains(earlier.part) {
            return true;
        }
        let needs_no_assignment = (earlier.job_in(jobs))
            .is_some_and(|job| job.gpus.held().is_some() || section.allocated_parts(job) > 0);
        let is_released = match needs_no_assignment {
            true => users.is_some(),
            false => is_taken_over,
        };
        let is_listed = listed.iter().any(|new| new.has_same_holder(earlier));
        // A holder that has just ended is no longer listed, but used the GPU until its end.
        let has_ended = earlier.has_ended(jobs);
        let was_listed = std::mem::take(&mut earlier.was_listed);
        let has_just_left = was_listed && span.is_watched && span.length() > LONG_SPAN;
        if !has_ended {
            earlier.utilisation = if has_just_left {
                earlier.utilisation / 2
            } else {
                0
            };
        }
        !is_listed && (has_ended || has_just_left || !(span.is_watched && is_released))
    });
    assignments.extend(listed);
    unheld_goes_to
}

/// Drops the assignments of jobs that have ended. That of a step that has ended passes to its job.
pub fn release_ended(assignments: &mut Vec<GpuAssignment>, jobs: &[&mut AccountedJob]) {
    assignments.retain_mut(|assignment| {
        assignment.step = assignment.step.filter(|_| !assignment.has_ended(jobs));
        (assignment.job_in(jobs)).is_some_and(|job| job.cgroup.is_running())
    });
}

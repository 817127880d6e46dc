//! Who holds a GPU.

use serde::{Deserialize, Serialize};

use crate::ledger::cgroup::{Account, Cgroup};
use crate::ledger::device::Stretch;
use crate::ledger::job::Job;
use crate::model::{CgroupKey, Consumer, GpuUser, JobName, Owner};

/// A job, or a step of it, that is on a GPU or was the last to be.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Hold {
    pub job: CgroupKey,
    pub step: Option<CgroupKey>,
    pub utilisation: u64,
}

fn is_open(cgroup: &Cgroup) -> bool {
    (cgroup.account.as_ref()).is_some_and(|account| account.end.is_none())
}

impl Hold {
    fn of(user: &GpuUser, jobs: &[&mut Job]) -> Option<Self> {
        let Owner::Job(name, step) = user.owner else {
            return None;
        };
        let named = jobs.iter().filter(|job| match name {
            JobName::Id(id) => job.id == Some(id),
            JobName::Sluid(sluid) => job.sluid == Some(sluid),
        });
        // A requeued job, or a step, may be there beside its earlier run.
        let job = named.max_by_key(|job| is_open(&job.cgroup))?;
        let steps = job.open_steps().filter(|(known, _)| Some(known.id) == step);
        let step = steps.max_by_key(|(step, _)| is_open(&step.cgroup));
        Some(Self {
            job: job.cgroup.key,
            step: step.map(|(step, _)| step.cgroup.key),
            utilisation: user.utilisation,
        })
    }

    fn has_the_holder_of(&self, other: &Self) -> bool {
        (self.job, self.step) == (other.job, other.step)
    }

    fn job_in<'a>(&self, jobs: &'a [&mut Job]) -> Option<&'a Job> {
        let job = jobs.iter().find(|job| job.cgroup.key == self.job)?;
        Some(job)
    }

    /// The step's, or without one the job's.
    pub fn account<'a>(&self, job: &'a Job) -> Option<&'a Account> {
        let key = self.step.unwrap_or(self.job);
        let cgroup = job.cgroups().find(|cgroup| cgroup.key == key)?;
        cgroup.account.as_ref()
    }

    fn is_ending(&self, jobs: &[&mut Job]) -> bool {
        let account = self.job_in(jobs).and_then(|job| self.account(job));
        account.is_none_or(|account| account.end.is_some())
    }
}

/// Brings the holds up to date, and returns whom the energy that no job holds is booked to.
pub fn follow(
    holds: &mut Vec<Hold>,
    users: Option<&[GpuUser]>,
    stretch: Stretch,
    jobs: &[&mut Job],
    knows_jobs: bool,
) -> Consumer {
    let mut current = Vec::<Hold>::new();
    let mut outside = users.map_or(Consumer::Unidentified, |_| Consumer::Unallocated);
    for user in users.unwrap_or_default() {
        match Hold::of(user, jobs) {
            Some(new) => match current.iter_mut().find(|hold| hold.has_the_holder_of(&new)) {
                Some(hold) => hold.utilisation = hold.utilisation.saturating_add(new.utilisation),
                None => current.push(new),
            },
            None if user.owner != Owner::System => outside = Consumer::Unidentified,
            None if outside == Consumer::Unallocated => outside = Consumer::System,
            None => {}
        }
    }
    // While cgroups cannot be read, a job that is new shows only here.
    let is_a_job = |user: &GpuUser| matches!(user.owner, Owner::Job(..));
    let has_a_job = !knows_jobs && users.unwrap_or_default().iter().any(is_a_job);
    // If nobody saw when it changed hands, the last holders pay beside the new ones.
    let is_taken_over = stretch.is_watched && (has_a_job || !current.is_empty());
    // What has just ended was on the device until then, though it is not listed any more.
    holds.retain_mut(|hold| {
        let is_listed = current.iter().any(|new| new.has_the_holder_of(hold));
        let is_ending = hold.is_ending(jobs);
        if !is_ending {
            hold.utilisation = 0;
        }
        !is_listed && (is_ending || !is_taken_over)
    });
    holds.extend(current);
    holds.sort_by_key(|hold| hold.job);
    outside
}

/// A step that has ended leaves its hold to its job.
pub fn release_ended(holds: &mut Vec<Hold>, jobs: &[&mut Job]) {
    holds.retain_mut(|hold| {
        hold.step = hold.step.filter(|_| !hold.is_ending(jobs));
        hold.job_in(jobs).is_some_and(|job| is_open(&job.cgroup))
    });
}

//! Lets the queue of OTLP pushes treat a snapshot as a sorted list of jobs and steps. A snapshot is
//! all the values from one reading of a node ([`Snapshot`]), or from one poll of Slurm by
//! `jobwatt cluster` ([`ClusterSnapshot`]).
//!
//! An ended job or step leaves the snapshot after a while, perhaps before an OTLP collector has
//! received its final values. The queue then copies it out of the old snapshot, and puts it into
//! its own copy of a later snapshot to send it again.
//!
//! A *run* is one start of a job. A snapshot has only a job's latest run, so an earlier run leaves
//! it in the same way when the job starts again.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{
    ClusterSnapshot, JobId, JobView, SlurmJob, Snapshot, StepId, StepView, UnixMicros,
};

/// Names a job as it was in one run, or one of its steps then. In sorted order, a job's runs follow
/// each other, and each is followed by its steps.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryKey {
    pub job: JobId,
    /// The run's start, or 0 if that is not known.
    pub run: UnixMicros,
    /// `None` for the job itself.
    pub step: Option<StepId>,
}

impl EntryKey {
    pub fn is_step(&self) -> bool {
        self.step.is_some()
    }

    /// The key of the job itself, in the same run.
    pub fn without_step(self) -> Self {
        Self { step: None, ..self }
    }
}

/// A snapshot whose jobs and steps can be copied out and put back.
pub trait Resendable: Clone + Send + Sync + 'static {
    /// The values of one job or one step.
    type Entry: Clone + PartialEq + Send;

    /// Every job and step in the snapshot, sorted.
    fn keys(&self) -> impl Iterator<Item = EntryKey>;

    fn entry(&self, key: EntryKey) -> Option<Self::Entry>;

    fn has_ended(entry: &Self::Entry) -> bool;

    /// Removes these jobs, with their steps.
    fn remove_jobs(&mut self, is_removed: impl Fn(JobId) -> bool);

    /// Adds `entries`, which must be sorted and must not be in the snapshot already. That must not
    /// give a job two runs. A step is left out unless its job is in the snapshot or among the
    /// entries.
    fn put_back(&mut self, entries: Vec<(EntryKey, Self::Entry)>);
}

#[derive(Clone, PartialEq)]
pub enum JobOrStep {
    /// The job's list of steps is empty, because each step is an entry of its own.
    Job(Box<JobView>),
    Step(StepView),
}

fn run_on_node(job: &JobView) -> UnixMicros {
    job.latest_run.map_or(job.start, |run| run.start)
}

/// A node's snapshot has its jobs in `ledger`, the part with the totals of energy and CPU time.
/// Jobs and steps are sorted by id.
impl Resendable for Snapshot {
    type Entry = JobOrStep;

    fn keys(&self) -> impl Iterator<Item = EntryKey> {
        self.ledger.jobs.iter().flat_map(|job| {
            let steps = job.steps.iter().map(|step| Some(step.id));
            let key = |step| EntryKey {
                job: job.id,
                run: run_on_node(job),
                step,
            };
            [None].into_iter().chain(steps).map(key)
        })
    }

    fn entry(&self, key: EntryKey) -> Option<JobOrStep> {
        let jobs = &self.ledger.jobs;
        let job = &jobs[jobs.binary_search_by_key(&key.job, |job| job.id).ok()?];
        if run_on_node(job) != key.run {
            return None;
        }
        Some(match key.step {
            None => JobOrStep::Job(Box::new(JobView {
                steps: Vec::new(),
                usage: job.usage.clone(),
                ..*job
            })),
            Some(id) => {
                let index = job.steps.binary_search_by_key(&id, |step| step.id);
                JobOrStep::Step(job.steps[index.ok()?].clone())
            }
        })
    }

    fn has_ended(entry: &JobOrStep) -> bool {
        match entry {
            JobOrStep::Job(job) => job.end.is_some(),
            JobOrStep::Step(step) => step.ended,
        }
    }

    fn remove_jobs(&mut self, is_removed: impl Fn(JobId) -> bool) {
        self.ledger.jobs.retain(|job| !is_removed(job.id));
    }

    fn put_back(&mut self, entries: Vec<(EntryKey, JobOrStep)>) {
        let jobs = std::mem::take(&mut self.ledger.jobs).into_iter();
        let mut jobs: BTreeMap<_, _> = jobs.map(|job| (job.id, job)).collect();
        for (key, entry) in entries {
            match (entry, jobs.get_mut(&key.job)) {
                (JobOrStep::Job(job), None) => _ = jobs.insert(key.job, *job),
                (JobOrStep::Step(step), Some(job)) => {
                    let index = job.steps.partition_point(|other| other.id < step.id);
                    job.steps.insert(index, step);
                }
                _ => {}
            }
        }
        self.ledger.jobs = jobs.into_values().collect();
    }
}

/// `jobwatt cluster` knows jobs, but not their steps. `listing.jobs.read` is the list of jobs that
/// it last managed to read from Slurm, sorted by id.
impl Resendable for ClusterSnapshot {
    type Entry = SlurmJob;

    fn keys(&self) -> impl Iterator<Item = EntryKey> {
        self.jobs().map(|job| EntryKey {
            job: job.id,
            run: job.start.unwrap_or_default(),
            step: None,
        })
    }

    fn entry(&self, key: EntryKey) -> Option<SlurmJob> {
        let jobs = &self.listing.as_ref()?.jobs.read;
        let index = jobs.binary_search_by_key(&key.job, |job| job.id).ok()?;
        let job = &jobs[index];
        (job.start.unwrap_or_default() == key.run).then(|| job.clone())
    }

    fn has_ended(job: &SlurmJob) -> bool {
        job.end.is_some()
    }

    fn remove_jobs(&mut self, is_removed: impl Fn(JobId) -> bool) {
        if let Some(listing) = &mut self.listing {
            (Arc::make_mut(listing).jobs.read).retain(|job| !is_removed(job.id));
        }
    }

    fn put_back(&mut self, entries: Vec<(EntryKey, SlurmJob)>) {
        if let Some(listing) = &mut self.listing {
            let jobs = &mut Arc::make_mut(listing).jobs.read;
            jobs.extend(entries.into_iter().map(|(_, job)| job));
            jobs.sort_by_key(|job| job.id);
        }
    }
}

//! The parts of a snapshot that end and then leave it: jobs and steps.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{
    ClusterSnapshot, JobId, JobView, PushStatus, SlurmJob, Snapshot, StepId, StepView,
};

pub trait Departing: Clone + Send + Sync + 'static {
    type Key: Copy + Ord + Send;
    type Entry: Clone + PartialEq + Send;

    /// In rising order.
    fn keys(&self) -> impl Iterator<Item = Self::Key>;

    fn entry(&self, key: Self::Key) -> Option<Self::Entry>;

    /// The key of the job that it is, or is a step of. A job's steps come straight after it.
    fn job(key: Self::Key) -> Self::Key;

    fn ids(key: Self::Key) -> (JobId, Option<StepId>);

    fn has_ended(entry: &Self::Entry) -> bool;

    /// It has none of them. They are in rising order.
    fn put_back(&mut self, entries: Vec<(Self::Key, Self::Entry)>);

    fn push_status(&mut self) -> &mut Option<PushStatus>;
}

#[derive(Clone, PartialEq)]
pub enum JobOrStep {
    /// Without its steps.
    Job(JobView),
    Step(StepView),
}

impl Departing for Snapshot {
    type Key = (JobId, Option<StepId>);
    type Entry = JobOrStep;

    fn keys(&self) -> impl Iterator<Item = Self::Key> {
        self.accounts.jobs.iter().flat_map(|job| {
            let steps = job.steps.iter().map(|step| Some(step.id));
            [None].into_iter().chain(steps).map(|step| (job.id, step))
        })
    }

    fn entry(&self, (id, step): Self::Key) -> Option<JobOrStep> {
        let jobs = &self.accounts.jobs;
        let job = &jobs[jobs.binary_search_by_key(&id, |job| job.id).ok()?];
        Some(match step {
            None => JobOrStep::Job(JobView {
                steps: Vec::new(),
                figures: job.figures.clone(),
                ..*job
            }),
            Some(id) => {
                let place = job.steps.binary_search_by_key(&id, |step| step.id);
                JobOrStep::Step(job.steps[place.ok()?].clone())
            }
        })
    }

    fn job((id, _): Self::Key) -> Self::Key {
        (id, None)
    }

    fn ids(key: Self::Key) -> Self::Key {
        key
    }

    fn has_ended(entry: &JobOrStep) -> bool {
        match entry {
            JobOrStep::Job(job) => job.end.is_some(),
            JobOrStep::Step(step) => step.ended,
        }
    }

    fn put_back(&mut self, entries: Vec<(Self::Key, JobOrStep)>) {
        let jobs = std::mem::take(&mut self.accounts.jobs).into_iter();
        let mut jobs: BTreeMap<_, _> = jobs.map(|job| (job.id, job)).collect();
        for ((id, _), entry) in entries {
            match (entry, jobs.get_mut(&id)) {
                (JobOrStep::Job(job), None) => _ = jobs.insert(id, job),
                (JobOrStep::Step(step), Some(job)) => {
                    let place = job.steps.partition_point(|other| other.id < step.id);
                    job.steps.insert(place, step);
                }
                _ => {}
            }
        }
        self.accounts.jobs = jobs.into_values().collect();
    }

    fn push_status(&mut self) -> &mut Option<PushStatus> {
        &mut self.push
    }
}

impl Departing for ClusterSnapshot {
    type Key = JobId;
    type Entry = SlurmJob;

    fn keys(&self) -> impl Iterator<Item = JobId> {
        self.jobs().map(|job| job.id)
    }

    fn entry(&self, id: JobId) -> Option<SlurmJob> {
        let jobs = &self.listing.as_ref()?.jobs.read;
        Some(jobs[jobs.binary_search_by_key(&id, |job| job.id).ok()?].clone())
    }

    fn job(id: JobId) -> JobId {
        id
    }

    fn ids(id: JobId) -> (JobId, Option<StepId>) {
        (id, None)
    }

    fn has_ended(job: &SlurmJob) -> bool {
        job.end.is_some()
    }

    fn put_back(&mut self, entries: Vec<(JobId, SlurmJob)>) {
        if let Some(listing) = &mut self.listing {
            let jobs = &mut Arc::make_mut(listing).jobs.read;
            jobs.extend(entries.into_iter().map(|(_, job)| job));
            jobs.sort_by_key(|job| job.id);
        }
    }

    fn push_status(&mut self) -> &mut Option<PushStatus> {
        &mut self.push
    }
}

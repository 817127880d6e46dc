//! The parts of a snapshot that end and then leave it: jobs and steps.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{
    ClusterSnapshot, JobId, JobView, Micros, PushStatus, SlurmJob, Snapshot, StepId, StepView,
};

pub trait Departing: Clone + Send + Sync + 'static {
    type Key: Copy + Ord + Send;
    type Entry: Clone + PartialEq + Send;

    /// For how long after an outage what left during it goes on being pushed.
    const REPEATED_FOR: Micros;

    /// In rising order.
    fn keys(&self) -> impl Iterator<Item = Self::Key>;

    fn entry(&self, key: Self::Key) -> Option<Self::Entry>;

    /// Whether another entry includes its usage.
    fn is_part(key: Self::Key) -> bool;

    /// Adds those that it does not have. A job that has come back has resumed its totals.
    fn put_back(&mut self, entries: &BTreeMap<Self::Key, Self::Entry>);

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

    const REPEATED_FOR: Micros = Micros::ZERO;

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
                ..*job
            }),
            Some(id) => {
                let place = job.steps.binary_search_by_key(&id, |step| step.id);
                JobOrStep::Step(job.steps[place.ok()?].clone())
            }
        })
    }

    fn is_part((_, step): Self::Key) -> bool {
        step.is_some()
    }

    fn put_back(&mut self, entries: &BTreeMap<Self::Key, JobOrStep>) {
        let jobs = std::mem::take(&mut self.accounts.jobs).into_iter();
        let mut jobs: BTreeMap<_, _> = jobs.map(|job| (job.id, job)).collect();
        for (&(id, _), entry) in entries {
            match (entry, jobs.get_mut(&id)) {
                (JobOrStep::Job(job), None) => _ = jobs.insert(id, job.clone()),
                (JobOrStep::Step(step), Some(job)) => {
                    if let Err(place) = job.steps.binary_search_by_key(&step.id, |step| step.id) {
                        job.steps.insert(place, step.clone());
                    }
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

    /// A job's info series is ended with a 0, and a Collector shows only the last value. The 1 must
    /// stand for long enough to be scraped from it.
    const REPEATED_FOR: Micros = Micros::from_secs(120);

    fn keys(&self) -> impl Iterator<Item = JobId> {
        self.jobs().map(|job| job.id)
    }

    fn entry(&self, id: JobId) -> Option<SlurmJob> {
        let jobs = &self.listing.as_ref()?.jobs.read;
        Some(jobs[jobs.binary_search_by_key(&id, |job| job.id).ok()?].clone())
    }

    fn is_part(_: JobId) -> bool {
        false
    }

    fn put_back(&mut self, entries: &BTreeMap<JobId, SlurmJob>) {
        if let Some(listing) = &mut self.listing {
            let jobs = &mut Arc::make_mut(listing).jobs.read;
            jobs.extend(entries.values().cloned());
            // The sort is stable, so the current entry is the one that stays.
            jobs.sort_by_key(|job| job.id);
            jobs.dedup_by_key(|job| job.id);
        }
    }

    fn push_status(&mut self) -> &mut Option<PushStatus> {
        &mut self.push
    }
}

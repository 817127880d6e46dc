//! Keeps the records of a job's steps from crowding its usage out of the journal. The steps of one
//! run that end while one row is open share one record, with the step id `other`, if they were
//! *folded* (had no series of their own) or if there are too many.

use serde::{Deserialize, Serialize};

use crate::model::{
    CgroupKey, EndedUsage, JobId, JobResources, Micros, Sluid, StepId, UnixMicros, Usage,
};

/// How many steps of one run get a record of their own while one row is open.
const MOST_OWN_RECORDS: u32 = 100;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MergedSteps {
    own_records: u32,
    sum: Option<Box<StepSum>>,
}

/// The fields are those of an [`EndedUsage`]. Times and usage are sums, and `cpus` is the most.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct StepSum {
    run: u32,
    start: UnixMicros,
    end: UnixMicros,
    elapsed: Micros,
    cpus: u32,
    usage: Usage,
    estimated: bool,
    unwatched: Micros,
    unconfined: bool,
    cut_off: bool,
}

impl MergedSteps {
    /// Returns false, and adds nothing, if the step is to have a record of its own.
    pub fn add(&mut self, step: &EndedUsage) -> bool {
        if !step.folded && self.own_records < MOST_OWN_RECORDS {
            self.own_records += 1;
            return false;
        }
        let sum = self.sum.get_or_insert_with(|| {
            Box::new(StepSum {
                start: step.start,
                ..StepSum::default()
            })
        });
        (sum.start, sum.end) = (sum.start.min(step.start), sum.end.max(step.end));
        (sum.run, sum.cpus) = (step.run, sum.cpus.max(step.cpus));
        sum.elapsed += step.elapsed;
        sum.usage += &step.usage;
        sum.estimated |= step.estimated;
        sum.unwatched += step.unwatched;
        sum.unconfined |= step.unconfined;
        sum.cut_off |= step.cut_off;
        true
    }

    /// Returns the merged steps, if there are any, as one step of the job in `job_cgroup`.
    pub fn take(
        &mut self,
        job_cgroup: CgroupKey,
        job: Option<JobId>,
        sluid: Option<Sluid>,
    ) -> Option<EndedUsage> {
        let sum = *std::mem::take(self).sum?;
        Some(EndedUsage {
            cgroup: job_cgroup,
            job_cgroup,
            job,
            sluid,
            run: sum.run,
            step: Some(StepId::Other),
            folded: true,
            start: sum.start,
            start_since_boot: Micros::ZERO,
            end: sum.end,
            elapsed: sum.elapsed,
            cpus: sum.cpus,
            usage: sum.usage,
            resources: JobResources::default(),
            estimated: sum.estimated,
            unwatched: sum.unwatched,
            unconfined: sum.unconfined,
            cut_off: sum.cut_off,
        })
    }
}

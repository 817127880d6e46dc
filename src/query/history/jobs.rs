//! Finds the jobs that a user asks for by id in the histories.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::usage::usage_of;
use super::{HistoryFiles, HistoryRefusal, ReadingLimits, location};
use crate::history::{HistoryReader, StoredJob};
use crate::model::readable::first_few;
use crate::query::job_choice::{CandidateJob, choose};
use crate::query::job_selection::{JobPosition, JobSelection, JobSelector};
use crate::query::job_usage::{EarlierJobs, JobUsage};
use crate::query::source::{FoundJobs, JobSource};

impl JobSource for HistoryFiles {
    fn find_jobs(&self, selection: &JobSelection) -> Result<FoundJobs> {
        let (histories, mut answers) = (self.open()?, Vec::new());
        for history in &histories {
            let found = find_in(history, selection, &self.limits)?;
            if !found.jobs.is_empty() {
                answers.push((history.cluster().unwrap_or_default(), found));
            }
        }
        if answers.len() > 1 {
            let clusters = first_few(answers.iter().map(|(cluster, _)| format!("{cluster:?}")));
            bail!(
                "the clusters {clusters} each have a job {selection}. Choose one with --cluster.name"
            );
        }
        match answers.pop() {
            Some((_, found)) => Ok(found),
            None => bail!(HistoryRefusal::NoSuchJob {
                location: location(&histories),
                selection: selection.to_string(),
            }),
        }
    }
}

fn find_in(
    history: &HistoryReader,
    selection: &JobSelection,
    limits: &ReadingLimits,
) -> Result<FoundJobs> {
    let mut ids = BTreeSet::from_iter(selection.selectors().filter_map(JobSelector::raw_id));
    let of_parents = selection
        .selectors()
        .filter(|it| !matches!(it, JobSelector::Raw(_)));
    for parent in BTreeSet::from_iter(of_parents.map(JobSelector::id)) {
        ids.extend(history.members_of(parent)?);
        limits.check_count(ids.len(), |most| most.in_a_list)?;
    }
    let (mut jobs, mut node_runs) = (Vec::new(), 0);
    for id in ids {
        for job in history.jobs_with_id(id)? {
            node_runs += job.node_runs.len();
            jobs.push(job);
        }
        limits.check_count(node_runs, |most| most.in_a_list)?;
    }
    let candidates = Vec::from_iter(jobs.iter().map(|job| candidate(history, job)));
    let (mut chosen, mut missing) = (BTreeSet::new(), Vec::new());
    for (selector, text) in &selection.0 {
        let indices = choose(selector, &candidates);
        missing.extend(indices.is_empty().then_some(text));
        chosen.extend(indices);
        limits.check_count(chosen.len(), |most| most.with_a_line)?;
    }
    let mut found = FoundJobs::from_iter([]);
    for index in chosen {
        let earlier = Vec::from_iter(
            jobs[..index]
                .iter()
                .rev()
                .take_while(|it| it.id == jobs[index].id),
        );
        found.jobs.push(JobUsage {
            earlier_jobs: earlier.first().map(|latest| EarlierJobs {
                count: earlier.len(),
                latest_start: latest.start.seconds(),
            }),
            ..usage_of(history, &jobs[index])?
        });
    }
    if !missing.is_empty() {
        found
            .warnings
            .push(format!("The history has no job {}.", first_few(missing)));
    }
    Ok(found)
}

fn candidate<'a>(history: &'a HistoryReader, job: &StoredJob) -> CandidateJob<'a> {
    let position = |(parent_id, index)| JobPosition { parent_id, index };
    let latest = job.runs.last();
    CandidateJob {
        id: job.id,
        start: job.start.seconds(),
        end: job.last_seen.seconds(),
        user: latest
            .and_then(|run| history.owner(run.owner))
            .map(|owner| &*owner.user),
        array: latest
            .and_then(|run| run.array_id.zip(run.array_index))
            .map(position),
        het: latest
            .and_then(|run| run.het_id.zip(run.het_offset))
            .map(position),
    }
}

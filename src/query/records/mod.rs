//! Reads ended jobs from files of records, which may come from many nodes. A *record* is the line
//! of JSON that a node's exporter writes when a step, or one run (one start) of a job, ends.
//!
//! `files` reads the lines, and `jobs` makes jobs out of the records that have one job id. This
//! file either picks out a few ids, or goes through all of them in little memory.

mod files;
mod jobs;

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::anyhow;

use super::error::{QueryError, Result};
use super::job_selection::JobSelection;
use super::job_usage::JobUsage;
use super::source::{FoundJobs, JobSource};
use crate::store::record::{self, Record};
use files::{files_at, read_records};
use jobs::jobs_with_id;

pub struct RecordFiles {
    /// Files of records, or state folders (exporters' `--state.dir`) that hold such files.
    pub paths: Vec<PathBuf>,
}

/// Where a record is in the temporary copy.
struct CopiedLine {
    job_id: u32,
    length: u32,
    offset: u64,
}

impl RecordFiles {
    /// Returns the latest job with each of these ids, since Slurm reuses ids. An id without records
    /// is left out.
    pub(super) fn latest_jobs(&self, ids: &[u32]) -> Result<BTreeMap<u32, JobUsage>> {
        let mut by_id = BTreeMap::<u32, Vec<Record>>::new();
        let lines = read_records(&self.paths, &mut |id, record, _| {
            if ids.contains(&id) {
                by_id.entry(id).or_default().push(record);
            }
            Ok(())
        })?;
        let latest = |(id, records)| Some((id, jobs_with_id(id, records, &lines).pop()?));
        let jobs = BTreeMap::from_iter(by_id.into_iter().filter_map(latest));
        // `lines` sums up what was read. Lines that could not be parsed are an error only if no job
        // was found, since they may have been that job's.
        match lines.error_if_damaged() {
            Some(error) if jobs.is_empty() => Err(error),
            _ => Ok(jobs),
        }
    }

    /// Passes on each record with its job id, in the files' order. Returns how many lines were damaged.
    pub fn each_record(
        &self,
        on_record: &mut dyn FnMut(u32, Record) -> Result<()>,
    ) -> Result<usize> {
        Ok(read_records(&self.paths, &mut |id, record, _| on_record(id, record))?.damaged)
    }

    /// Every job, in the order of their ids. A job's records may be anywhere in the files, and a
    /// file may be a pipe that can be read only once. So the records are copied to a temporary
    /// file, and memory holds only where each one is.
    pub fn all_jobs(&self) -> Result<impl Iterator<Item = Result<JobUsage>> + use<>> {
        let cannot_copy = |error: io::Error| {
            QueryError::new(
                format_args!("cannot sort the records in a temporary file: {error}"),
                "Set TMPDIR to a folder that has room for a copy of them, or give a job's id.",
            )
        };
        let mut copy = BufWriter::new(tempfile::tempfile().map_err(cannot_copy)?);
        let (mut index, mut offset) = (Vec::new(), 0);
        let lines = read_records(&self.paths, &mut |job_id, _, line| {
            index.push(CopiedLine {
                job_id,
                length: line.len() as u32,
                offset,
            });
            offset += line.len() as u64;
            copy.write_all(line).map_err(cannot_copy)
        })?;
        if self.paths.iter().all(|path| files_at(path).is_empty()) {
            return Err(QueryError::new(
                format_args!("there is no records.jsonl in {}", lines.location),
                "It is made when a job first ends on the node, in the exporter's --state.dir.",
            ));
        }
        let copy = (copy.into_inner()).map_err(|error| cannot_copy(error.into_error()))?;
        index.sort_unstable_by_key(|line| (line.job_id, line.offset));

        let (mut index, damage) = (index.into_iter().peekable(), lines.error_if_damaged());
        let jobs_with_next_id = move || {
            let (id, mut records) = (index.peek()?.job_id, Vec::new());
            while let Some(copied) = index.next_if(|copied| copied.job_id == id) {
                let mut line = vec![0; copied.length as usize];
                if let Err(error) = copy.read_exact_at(&mut line, copied.offset) {
                    return Some(vec![Err(cannot_copy(error))]);
                }
                records.extend(record::read(&line));
            }
            // `earlier_jobs` warns that older jobs with the same id are not shown. This list shows
            // them all, so the warning is removed.
            let listed = |job| JobUsage {
                earlier_jobs: None,
                ..job
            };
            let jobs = jobs_with_id(id, records, &lines).into_iter();
            Some(Vec::from_iter(jobs.map(listed).map(Ok)))
        };
        let mut jobs = std::iter::from_fn(jobs_with_next_id).flatten().peekable();
        match damage {
            Some(error) if jobs.peek().is_none() => Err(error),
            _ => Ok(jobs),
        }
    }
}

pub(super) fn no_such_job(id: u32) -> anyhow::Error {
    anyhow!(
        "the records have no ended job {id}. For another node's job or an older one, give --history.file or --prometheus"
    )
}

impl JobSource for RecordFiles {
    fn find_jobs(&self, selection: &JobSelection) -> anyhow::Result<FoundJobs> {
        let ids = selection.raw_ids()?;
        let mut jobs = self.latest_jobs(&ids)?;
        let find = |id| jobs.remove(&id).ok_or_else(|| no_such_job(id));
        ids.into_iter().map(find).collect()
    }
}

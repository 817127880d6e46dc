//! Asks Slurm's accounting database, through `sacct`, for the owners and times of past runs.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::formats::{AnswerReader, sacct};
use super::running_command::run;
use crate::model::{JobId, Problem, SlurmJob, UnixMicros};

/// Without `--duplicates`, sacct shows only the last run of a job that was requeued. Without
/// `--noconvert`, it shows 1,024 nodes as `1K`.
const ARGUMENTS: [&str; 7] = [
    "--allusers",
    "--local",
    "--allocations",
    "--duplicates",
    "--noheader",
    "--noconvert",
    "--parsable2",
];
/// Slurm refuses a smaller Unix time.
const EARLIEST_SECOND: u64 = 1_000_000;
const REMEDY: &str = "Put sacct on PATH, and check that slurmdbd runs and that sacct works by hand as this user. If it is slow, raise --slurm.timeout.";

/// Returns the runs that have started, among those that were queued or running at some time in
/// `span`. With no `job_ids`, all jobs are asked for. An array's id gives all of its elements.
pub async fn runs(
    job_ids: &[JobId],
    span: RangeInclusive<UnixMicros>,
    timeout: Duration,
) -> Result<Vec<SlurmJob>, Problem> {
    let with_remedy = |error| Problem {
        remedy: REMEDY,
        ..Problem::from(error)
    };
    // Slurm may be upgraded at any time, and this list takes no request to slurmdbd.
    let has_sluid = run("sacct", &["--helpformat"], lists_sluid_field, timeout).await;
    let format = match has_sluid.map_err(with_remedy)? {
        true => format!("--format={},{}", sacct::FIELDS, sacct::SLUID_FIELD),
        false => format!("--format={}", sacct::FIELDS),
    };
    // `uts` begins a Unix time, which no time zone makes ambiguous. The end is not included.
    let second = |time: &UnixMicros| (time.0 / 1_000_000).max(EARLIEST_SECOND);
    let from = format!("--starttime=uts{}", second(span.start()));
    let to = format!("--endtime=uts{}", second(span.end()) + 1);
    let ids = Vec::from_iter(job_ids.iter().map(JobId::to_string));
    let jobs = format!("--jobs={}", ids.join(","));
    let mut arguments = [&ARGUMENTS[..], &[&format, &from, &to]].concat();
    arguments.extend((!job_ids.is_empty()).then_some(jobs.as_str()));
    (run("sacct", &arguments, sacct::parse, timeout).await).map_err(with_remedy)
}

fn lists_sluid_field(mut answer: AnswerReader) -> Result<bool, Problem> {
    let fields = answer.read_up_to(64 << 10)?;
    Ok(String::from_utf8_lossy(&fields).contains(sacct::SLUID_FIELD))
}

//! Exposes each parser of Slurm's answers to tests and fuzz targets, without a command or a server.
//!
//! Each function hands `text` to its parser in chunks of `chunk_size` bytes, as a pipe or socket
//! would.

use hyper::body::Bytes;

use super::JobLabels;
use super::formats::{AnswerReader, JobList, SqueueFormat, access, config, json, sacct, scontrol};
use super::stream::ChunkReader;
use crate::model::{AccessRules, Entries, PrivateData, Problem, SlurmJob, SlurmNode};

fn in_chunks(text: &[u8], chunk_size: usize) -> AnswerReader<'_> {
    let chunks = text.chunks(chunk_size).map(Bytes::copy_from_slice);
    AnswerReader::new(ChunkReader::new(chunks))
}

/// Parses the output of `scontrol show nodes`, as text or as JSON.
pub fn nodes(text: &[u8], chunk_size: usize) -> Result<Entries<SlurmNode>, Problem> {
    scontrol::parse(in_chunks(text, chunk_size))
}

/// Parses slurmrestd's `/jobs`.
pub fn json_jobs(text: &[u8], chunk_size: usize) -> Result<Entries<SlurmJob>, Problem> {
    json::parse(in_chunks(text, chunk_size), JobList::new(JobLabels::ALL))
}

/// Parses the output of `scontrol show config`.
pub fn config(text: &[u8], chunk_size: usize) -> Result<PrivateData, Problem> {
    config::parse_text(in_chunks(text, chunk_size))
}

/// Parses slurmrestd's `/conf`.
pub fn json_config(text: &[u8], chunk_size: usize) -> Result<PrivateData, Problem> {
    config::parse_json(in_chunks(text, chunk_size))
}

/// Parses the operators and coordinators that `sacctmgr` lists.
pub fn roles(text: &[u8], chunk_size: usize) -> Result<AccessRules, Problem> {
    access::add_roles(
        in_chunks(text, chunk_size),
        AccessRules::own_jobs_only(None),
    )
}

/// Parses the output of `sacct`.
pub fn accounted_runs(text: &[u8], chunk_size: usize) -> Result<Vec<SlurmJob>, Problem> {
    sacct::parse(in_chunks(text, chunk_size))
}

/// Parses output of `squeue` that has `separator` after each field, as a cluster role with a
/// history asks for it.
pub fn squeue_for_history(text: &[u8], separator: &str) -> Result<Entries<SlurmJob>, Problem> {
    SqueueFormat::with_separator(separator, JobLabels::ALL).parse(in_chunks(text, usize::MAX))
}

/// Parses output of `squeue` that has `separator` after each field.
pub fn squeue(
    text: &[u8],
    separator: &str,
    chunk_size: usize,
) -> Result<Entries<SlurmJob>, Problem> {
    let labels = JobLabels {
        run_details: false,
        ..JobLabels::ALL
    };
    SqueueFormat::with_separator(separator, labels).parse(in_chunks(text, chunk_size))
}

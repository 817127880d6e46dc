//! Gets jobs' usage from one scrape of a node's exporter. A scrape has the jobs that run on that
//! node. It also has the jobs that ended there recently, within the time that the exporter's
//! `--ended.linger` sets. Jobs are known by their *raw ids*: an element of an array has an id of
//! its own, not `123_4`.

mod jobs;
mod scrape;

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};

use super::http::QueryClient;
use super::job_selection::JobSelection;
use super::job_usage::JobUsage;
use super::source::{FoundJobs, JobSource};
pub use jobs::jobs_in_scrape;
pub use scrape::Scrape;

pub struct ExporterSource {
    pub client: QueryClient,
    /// Whether the user named no exporter, so that this node's is asked at its usual address.
    pub is_default: bool,
    /// The present, in Unix seconds.
    pub now: f64,
}

impl ExporterSource {
    /// Scrapes the exporter, and returns its jobs by raw id.
    pub fn all_jobs(&self) -> Result<BTreeMap<u32, JobUsage>> {
        let scrape = Scrape::from_node(&self.client).map_err(|error| match self.is_default {
            true => anyhow!("{}. Give --exporter if it listens elsewhere or is protected. Away from a compute node, give an id and --server or --prometheus", error.0.cause),
            false => anyhow!(error),
        })?;
        // The series `withheld_info{data="jobs"}` says that the exporter hid its jobs from this
        // client. With `--records`, the command reads the node's files of ended jobs instead of a
        // scrape.
        ensure!(
            scrape.find("withheld_info", "data", "jobs").is_none(),
            "the exporter shows no jobs to a client that has not authenticated, because Slurm has PrivateData=jobs. Give --server or --prometheus, or run as root and give --records"
        );
        let url = self.client.url.to_string();
        Ok(jobs_in_scrape(&scrape, &url, self.now))
    }
}

pub(super) fn no_such_job(id: u32) -> anyhow::Error {
    anyhow!(
        "the exporter has no job {id}: it keeps only its own node's, for --ended.linger after they end"
    )
}

impl JobSource for ExporterSource {
    fn find_jobs(&self, selection: &JobSelection) -> Result<FoundJobs> {
        let (ids, mut jobs) = (selection.raw_ids()?, self.all_jobs()?);
        let find = |id| jobs.remove(&id).ok_or_else(|| no_such_job(id));
        ids.into_iter().map(find).collect()
    }
}

//! Polls Slurm's controller by running `scontrol` and `squeue`, and parses their output as it
//! arrives.
//!
//! Nodes are read as JSON where `scontrol` offers it, and as text otherwise.

use std::time::Duration;

use tracing::warn;

use super::formats::gpus::GpuListing;
use super::formats::{SqueueFormat, config, gpus, scontrol};
use super::poll::{JobLabels, PollAnswer};
use super::problems::prefixed;
use super::running_command::{CommandError, run};
use crate::model::{Entries, PrivateData, Problem, SlurmJob, SlurmNode};

/// After `scontrol --json` has failed, it is tried again this many polls later, because the failure
/// may have been temporary and Slurm may have been upgraded.
const POLLS_BETWEEN_TRIES_OF_JSON: u32 = 100;
/// The settings that say where jobs' GPUs are listed are read again after this many polls.
const POLLS_BETWEEN_READS_OF_CONFIG: u32 = 20;
const ALL_JOBS: [&str; 4] = ["--all", "--local", "--noheader", "--states=all"];

#[derive(Default)]
pub struct SlurmCommands {
    /// The number of polls until `scontrol --json` is tried again, or 0 while it works. It fails
    /// before Slurm 23.02, and without Slurm's JSON plugin.
    polls_until_json: u32,
    gpu_listing: GpuListing,
    polls_until_config: u32,
    /// Whether the last try to count GPUs failed, which has then been logged.
    gpus_are_failing: bool,
}

impl SlurmCommands {
    /// Lists the nodes, and also the jobs unless `labels` is `None`. `labels` says which facts
    /// about each job, such as its user, are wanted. `timeout` is for each command.
    pub(super) async fn ask(
        &mut self,
        labels: Option<JobLabels>,
        timeout: Duration,
    ) -> Result<PollAnswer, Problem> {
        let nodes = self.nodes(timeout).await?;
        let mut jobs = Entries::default();
        if let Some(labels) = labels {
            let format = SqueueFormat::new(labels);
            let codes = format.argument();
            let arguments = [&ALL_JOBS[..], &["--format", &codes]].concat();
            jobs = run(
                "squeue",
                &arguments,
                move |output| format.parse(output),
                timeout,
            )
            .await?;
        }
        if !jobs.read.is_empty() {
            // The nodes and the jobs' owners matter more than this count, so the poll goes on.
            let problem = self.count_gpus(&mut jobs.read, timeout).await.err();
            let was_failing = std::mem::replace(&mut self.gpus_are_failing, problem.is_some());
            if let Some(problem) = problem.filter(|_| !was_failing) {
                warn!("{}", prefixed("cannot count jobs' GPUs", problem));
            }
        }
        let method = match self.polls_until_json > 0 {
            true => "scontrol_text".into(),
            false => "scontrol_json".into(),
        };
        Ok(PollAnswer {
            method,
            nodes,
            jobs,
        })
    }

    async fn count_gpus(
        &mut self,
        jobs: &mut [SlurmJob],
        timeout: Duration,
    ) -> Result<(), Problem> {
        if self.polls_until_config == 0 {
            self.gpu_listing =
                run("scontrol", &["show", "config"], GpuListing::parse, timeout).await?;
            self.polls_until_config = POLLS_BETWEEN_READS_OF_CONFIG;
        }
        self.polls_until_config -= 1;
        let counts = match self.gpu_listing {
            GpuListing::Nowhere => return Ok(()),
            GpuListing::Squeue => {
                let arguments = [&ALL_JOBS[..], &[gpus::SQUEUE_FORMAT]].concat();
                run("squeue", &arguments, gpus::parse_squeue, timeout).await?
            }
            GpuListing::JobDetails => {
                let arguments = ["--all", "--local", "--details", "show", "jobs"];
                run("scontrol", &arguments, gpus::parse_job_details, timeout).await?
            }
        };
        for job in jobs {
            job.gpus = counts.get(&job.id).copied();
        }
        Ok(())
    }

    async fn nodes(&mut self, timeout: Duration) -> Result<Entries<SlurmNode>, Problem> {
        let show = |arguments| run("scontrol", arguments, scontrol::parse, timeout);
        let left = std::mem::take(&mut self.polls_until_json).saturating_sub(1);
        if left == 0 {
            match show(&["--all", "--json", "show", "nodes"]).await {
                Err(CommandError::ExitedWithError(_)) => {}
                outcome => return Ok(outcome?),
            }
        }
        let nodes = show(&["--all", "show", "nodes"]).await?;
        self.polls_until_json = if left == 0 {
            POLLS_BETWEEN_TRIES_OF_JSON
        } else {
            left
        };
        Ok(nodes)
    }
}

/// Asks for the controller's `PrivateData` setting, which Slurm shows to any user.
pub(super) async fn private_data(timeout: Duration) -> Result<PrivateData, Problem> {
    Ok(run("scontrol", &["show", "config"], config::parse_text, timeout).await?)
}

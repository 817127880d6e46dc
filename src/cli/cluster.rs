//! `jobwatt cluster`: the exporter for the controller.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use rustix::thread::CapabilitySet;

use super::common::CommonFlags;
use super::listeners::DefaultAddress;
use super::privileges::Needs;
use super::serve::{CLUSTER_PORT, NODE_PORT, Running, serve};
use super::values;
use crate::export::routes::{ClusterRoutes, Exporters};
use crate::model::Micros;
use crate::probe::machine;
use crate::sampler::poller::Poller;
use crate::slurm::history::History;
use crate::slurm::node_names::NodeNames;
use crate::slurm::rest::RestUrl;
use crate::slurm::{Commands, Controller, JobLabels, Rest};

const ADDRESS: DefaultAddress = DefaultAddress {
    host: "",
    port: CLUSTER_PORT,
    outlasts_a_taken_port: false,
};

/// Named, so that clap does not take the flag for one without a value.
type WantedLabels = Option<JobLabels>;

#[derive(Debug, Args)]
pub struct ClusterFlags {
    /// Time between polls, from 100ms to 5m
    #[arg(
        long = "slurm.interval",
        env = "JOBWATT_SLURM_INTERVAL",
        value_name = "TIME"
    )]
    #[arg(default_value = "30s", value_parser = values::request_time)]
    interval: Micros,

    /// How long one command or request may take, from 100ms to 5m
    #[arg(
        long = "slurm.timeout",
        env = "JOBWATT_SLURM_TIMEOUT",
        value_name = "TIME"
    )]
    #[arg(default_value = "10s", value_parser = values::request_time)]
    timeout: Micros,

    /// Ask slurmrestd at http://HOST:PORT, https://HOST:PORT or unix:/PATH. It may end in /slurm/v0.0.N [default: scontrol and squeue from PATH]
    #[arg(
        long = "slurm.rest-url",
        env = "JOBWATT_SLURM_REST_URL",
        value_name = "URL"
    )]
    #[arg(hide_env_values = true)]
    rest_url: Option<String>,

    /// A file with slurmrestd's token, as `scontrol token` prints it. It is read for each poll
    #[arg(
        long = "slurm.token-file",
        env = "JOBWATT_SLURM_TOKEN_FILE",
        value_name = "FILE"
    )]
    #[arg(requires = "rest_url")]
    token_file: Option<PathBuf>,

    /// The user to name to slurmrestd [default: the token's]
    #[arg(long = "slurm.user", env = "JOBWATT_SLURM_USER", value_name = "NAME")]
    #[arg(requires = "rest_url", value_parser = values::name)]
    user: Option<String>,

    /// The authority, in PEM form, that signed slurmrestd's certificate [default: the system's]
    #[arg(
        long = "slurm.ca-file",
        env = "JOBWATT_SLURM_CA_FILE",
        value_name = "FILE"
    )]
    #[arg(requires = "rest_url")]
    ca_file: Option<PathBuf>,

    /// What to publish of a job: some of user, account, partition, array and name; none leaves jobs out
    #[arg(
        long = "slurm.job-labels",
        env = "JOBWATT_SLURM_JOB_LABELS",
        value_name = "LIST"
    )]
    #[arg(default_value = "user,account,partition,array", value_parser = values::job_labels)]
    labels: WantedLabels,

    /// The port of the nodes' exporters, for /targets
    #[arg(
        long = "targets.port",
        env = "JOBWATT_TARGETS_PORT",
        value_name = "PORT"
    )]
    #[arg(default_value_t = NODE_PORT, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,

    /// Nodes that run no exporter, such as 'login*,gpu[01-04]'. Repeatable
    #[arg(
        long = "targets.exclude",
        env = "JOBWATT_TARGETS_EXCLUDE",
        value_name = "NODES"
    )]
    #[arg(value_parser = NodeNames::parse)]
    excluded_nodes: Vec<NodeNames>,

    #[command(flatten)]
    pub common: CommonFlags,
}

impl ClusterFlags {
    fn needs(&self) -> Needs {
        let mut capabilities = CapabilitySet::empty();
        // The socket belongs to slurmrestd's user, and connecting counts as writing.
        let is_socket = self
            .rest_url
            .as_deref()
            .is_some_and(|url| url.trim().starts_with("unix:"));
        capabilities.set(CapabilitySet::DAC_OVERRIDE, is_socket);
        // Slurm's commands and their configuration may be closed to all but Slurm's user.
        let reads_files =
            self.rest_url.is_none() || self.token_file.is_some() || self.ca_file.is_some();
        Needs::only(capabilities).and_reading(reads_files)
    }

    fn controller(&self) -> Result<Controller> {
        let Some(url) = &self.rest_url else {
            return Ok(Controller::Commands(Commands::default()));
        };
        // Not left to clap, whose message would repeat a password in it.
        let url = RestUrl::parse(url).map_err(|why| anyhow!("--slurm.rest-url is wrong: {why}"))?;
        ensure!(
            url.is_https() || self.ca_file.is_none(),
            "--slurm.ca-file is given, but --slurm.rest-url is not encrypted. Begin it with https://"
        );
        let (token_file, user) = (self.token_file.clone(), self.user.clone());
        let rest = Rest::new(url, token_file, user, self.ca_file.clone());
        Ok(Controller::Rest(Box::new(rest.context("--slurm.ca-file")?)))
    }
}

pub fn run(flags: &ClusterFlags) -> Result<()> {
    let poller = Poller {
        controller: flags.controller()?,
        history: History {
            linger: flags.common.linger,
            excluded: flags.excluded_nodes.clone(),
        },
        labels: flags.labels,
        interval: flags.interval.into(),
        timeout: flags.timeout.into(),
    };
    serve(
        &flags.common,
        ADDRESS,
        flags.needs(),
        |selection, privacy, pushes| {
            pushes.keep_undelivered(super::otlp::service_state_folder());
            let latest = pushes.add(&machine::short_host_name());
            poller.spawn(latest.clone(), privacy.clone());
            let routes = ClusterRoutes {
                latest,
                selection,
                privacy,
                exporters: Exporters::AtPort(flags.port),
            };
            Ok(Running {
                routes: Box::new(routes),
                sampler: None,
            })
        },
    )
}

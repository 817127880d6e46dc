//! `jobwatt cluster`: the exporter that runs once for a whole cluster. It polls Slurm's controller,
//! with `scontrol` and `squeue` or through slurmrestd, and serves node states, jobs and the list of
//! nodes to scrape. It may also keep the job history, and answer users from it. Other modules call this the cluster *role*.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use rustix::thread::CapabilitySet;

use super::api_flags::ApiFlags;
use super::collection_flags::CollectionFlags;
use super::exporter_flags::ExporterFlags;
use super::listeners::{CLUSTER_PORT, DefaultAddress, NODE_PORT};
use super::privileges::NeededPrivileges;
use super::serve::{StartedRole, serve};
use super::state_folder;
use super::values;
use crate::api::AccessCache;
use crate::export::routes::{ClusterRoutes, NodeExporters, RouteInputs, UserRoutes};
use crate::model::Micros;
use crate::probe::machine;
use crate::sampler::SnapshotPublisher;
use crate::sampler::history::{HistoryKeeper, SacctSettings};
use crate::sampler::poller::{PollerHistory, SlurmPoller};
use crate::slurm::RestUrl;
use crate::slurm::node_names::NodeNames;
use crate::slurm::poll_memory::PollMemory;
use crate::slurm::{Controller, JobLabels, RestClient, SlurmCommands};

const ADDRESS: DefaultAddress = DefaultAddress {
    host: "",
    port: CLUSTER_PORT,
    retries_a_taken_port: false,
};

/// sacct may take this many times `--slurm.timeout`, since it searches a database.
const SACCT_TIMEOUT_FACTOR: u32 = 6;

/// `None` stands for `--slurm.job-labels=none`. The alias hides the `Option` from clap, which would
/// take it to mean that the flag may have been left out.
type WantedLabels = Option<JobLabels>;

#[derive(Debug, Args)]
pub struct ClusterFlags {
    /// The time between polls of Slurm, from 100ms to 5m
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

    /// Ask slurmrestd at http://HOST:PORT, https://HOST:PORT or unix:/PATH. To choose a version of
    /// its API, end the URL in /slurm/v0.0.N [default: run scontrol and squeue from PATH]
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

    /// The user name to send to slurmrestd [default: the token's user]
    #[arg(long = "slurm.user", env = "JOBWATT_SLURM_USER", value_name = "NAME")]
    #[arg(requires = "rest_url", value_parser = values::name)]
    user: Option<String>,

    /// A PEM file with the authority that signed slurmrestd's certificate [default: the system's
    /// authorities]
    #[arg(
        long = "slurm.ca-file",
        env = "JOBWATT_SLURM_CA_FILE",
        value_name = "FILE"
    )]
    #[arg(requires = "rest_url")]
    ca_file: Option<PathBuf>,

    /// The labels to publish for each job, out of user, account, partition, array and name. With
    /// none, no jobs are published
    #[arg(
        long = "slurm.job-labels",
        env = "JOBWATT_SLURM_JOB_LABELS",
        value_name = "LIST"
    )]
    #[arg(default_value = "user,account,partition,array", value_parser = values::job_labels)]
    labels: WantedLabels,

    /// The port of the nodes' exporters, for the list of nodes to scrape at /targets
    #[arg(
        long = "targets.port",
        env = "JOBWATT_TARGETS_PORT",
        value_name = "PORT"
    )]
    #[arg(default_value_t = NODE_PORT, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,

    /// Nodes that run no exporter and are left out of /targets, such as 'login*,gpu[01-04]'.
    /// Repeatable
    #[arg(
        long = "targets.exclude",
        env = "JOBWATT_TARGETS_EXCLUDE",
        value_name = "NODES"
    )]
    #[arg(value_parser = NodeNames::parse)]
    excluded_nodes: Vec<NodeNames>,

    #[command(flatten)]
    pub common: ExporterFlags,

    #[command(flatten)]
    history: CollectionFlags,

    #[command(flatten)]
    api: ApiFlags,
}

impl ClusterFlags {
    /// The capabilities to keep. All others are dropped at the start.
    fn needed_privileges(&self) -> NeededPrivileges {
        let mut capabilities = CapabilitySet::empty();
        // slurmrestd's socket belongs to its user, and connecting to a socket needs the right to
        // write to it.
        let is_socket = self
            .rest_url
            .as_deref()
            .is_some_and(|url| url.trim().starts_with("unix:"));
        capabilities.set(CapabilitySet::DAC_OVERRIDE, is_socket);
        // Slurm's commands, their configuration and the token may be readable only by Slurm's user.
        let reads_files =
            self.rest_url.is_none() || self.token_file.is_some() || self.ca_file.is_some();
        let needs = NeededPrivileges::only(capabilities).and_read_any_file(reads_files);
        self.history.add_needs(needs)
    }

    fn controller(&self) -> Result<Controller> {
        let Some(url) = &self.rest_url else {
            return Ok(Controller::Commands(SlurmCommands::default()));
        };
        // The URL is not parsed by clap, whose error message would repeat a password in it.
        let url = RestUrl::parse(url).map_err(|why| anyhow!("--slurm.rest-url is wrong: {why}"))?;
        ensure!(
            url.is_https() || self.ca_file.is_none(),
            "--slurm.ca-file is given, but --slurm.rest-url is not encrypted. Begin it with https://"
        );
        let (token_file, user) = (self.token_file.clone(), self.user.clone());
        let rest = RestClient::new(url, token_file, user, self.ca_file.clone());
        Ok(Controller::Rest(Box::new(rest.context("--slurm.ca-file")?)))
    }
}

pub fn run(flags: &ClusterFlags) -> Result<()> {
    let mut poller = SlurmPoller {
        controller: flags.controller()?,
        // This carries over what only earlier polls can tell. It keeps an ended job in the metrics
        // for the time `linger`.
        memory: PollMemory {
            linger: flags.common.linger,
            excluded: flags.excluded_nodes.clone(),
        },
        labels: flags.labels,
        interval: flags.interval.into(),
        timeout: flags.timeout.into(),
        history: None,
    };
    let sacct = SacctSettings {
        interval: flags.interval.into(),
        timeout: Duration::from(flags.timeout) * SACCT_TIMEOUT_FACTOR,
        may_be_foreign: flags.rest_url.is_some(),
    };
    let history = flags.history.settings(flags.common.cluster_name(), sacct)?;
    let make_api = flags
        .api
        .prepare(history.as_ref().map(|it| it.file.as_path()))?;
    let mut keeper = None;
    let served = serve(
        &flags.common,
        ADDRESS,
        flags.needed_privileges(),
        // `selection` says which metrics to publish, and `privacy` what Slurm's `PrivateData` hides
        // from unauthenticated clients. `pushes` sends metrics over OTLP.
        |selection, privacy, pushes| {
            if let Some(settings) = history {
                let started = HistoryKeeper::start(settings).map_err(|why| anyhow!("{why}"))?;
                poller.history = Some(PollerHistory {
                    feed: keeper.insert(started).feed(),
                    is_https: flags.history.is_https(),
                    port: flags.port,
                });
            }
            // Ended jobs that the collector has not received are saved for the next start.
            pushes.keep_undelivered(state_folder::from_systemd());
            let mut publisher = SnapshotPublisher::default();
            let inputs = RouteInputs {
                latest: publisher.latest(),
                push_status: pushes.add(&machine::short_host_name(), &mut publisher),
            };
            let polled_by_rest = (poller.history.as_ref().filter(|_| flags.rest_url.is_some()))
                .map(|it| it.feed.clone());
            let access = AccessCache::new(poller.interval, poller.timeout, polled_by_rest);
            poller.spawn(publisher, privacy.clone());
            let routes = ClusterRoutes {
                inputs,
                selection,
                privacy,
                exporters: NodeExporters::AtPort(flags.port),
                for_users: make_api.map(|make| Box::new(make(access)) as Box<dyn UserRoutes>),
            };
            Ok(StartedRole {
                routes: Box::new(routes),
                // Only a compute node's exporter has a thread that reads hardware.
                sampler: None,
            })
        },
    );
    if let Some(keeper) = keeper {
        keeper.stop();
    }
    served
}

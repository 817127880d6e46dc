//! The flags that the node exporter and the demo share.

use std::path::PathBuf;

use clap::Args;
use tracing::{Level, info};

use super::values::{self, IdleRule, ListenAddress};
use crate::ledger::Config;
use crate::model::Micros;

#[derive(Debug, Args)]
pub struct Flags {
    /// Where to serve: :PORT, HOST:PORT or [IPV6]:PORT. Repeatable [default: :10306; the demo: 127.0.0.1:10306]
    #[arg(
        long = "web.listen-address",
        env = "JOBWATT_WEB_LISTEN_ADDRESS",
        value_name = "ADDRESS"
    )]
    #[arg(value_parser = ListenAddress::parse, value_delimiter = ',')]
    pub listen: Vec<ListenAddress>,

    /// Time between samples, from 100ms to 30s
    #[arg(
        long = "sample.interval",
        env = "JOBWATT_SAMPLE_INTERVAL",
        value_name = "TIME"
    )]
    #[arg(default_value = "1s", value_parser = sample_interval)]
    pub interval: Micros,

    /// Power and frequency are means over this time, or over one sample if that is longer
    #[arg(
        long = "power.window",
        env = "JOBWATT_POWER_WINDOW",
        value_name = "TIME"
    )]
    #[arg(default_value = "10s", value_parser = window)]
    window: Micros,

    /// Idle watts of each package, as [CPU MODEL:]package=40,dram=5. Repeatable, or separated by ; [default: learned]
    #[arg(long = "power.idle", env = "JOBWATT_POWER_IDLE", value_name = "WATTS")]
    #[arg(value_parser = IdleRule::parse, value_delimiter = ';')]
    idle: Vec<IdleRule>,

    /// How long an ended job or step keeps its final values
    #[arg(
        long = "ended.linger",
        env = "JOBWATT_ENDED_LINGER",
        value_name = "TIME"
    )]
    #[arg(default_value = "5m", value_parser = values::duration)]
    linger: Micros,

    /// The most ended jobs and steps that linger at once, up to 50000
    #[arg(long = "ended.max", env = "JOBWATT_ENDED_MAX", value_name = "COUNT")]
    #[arg(default_value_t = 2_000, value_parser = clap::value_parser!(u16).range(..=50_000))]
    max_ended: u16,

    /// A step that ends younger than this is added to step "other"
    #[arg(
        long = "steps.min-age",
        env = "JOBWATT_STEPS_MIN_AGE",
        value_name = "TIME"
    )]
    #[arg(default_value = "2s", value_parser = values::duration)]
    min_step_age: Micros,

    /// The most live steps of one job with series of their own; 0 publishes jobs only
    #[arg(
        long = "steps.max-per-job",
        env = "JOBWATT_STEPS_MAX_PER_JOB",
        value_name = "COUNT"
    )]
    #[arg(default_value_t = 64)]
    max_steps_per_job: usize,

    /// Metrics to leave out, with * for any text, such as 'jobwatt_step_*'. Repeatable
    #[arg(
        long = "metrics.exclude",
        env = "JOBWATT_METRICS_EXCLUDE",
        value_name = "PATTERN"
    )]
    #[arg(value_delimiter = ',')]
    pub excluded: Vec<String>,

    /// Folder for saved counters and records [default: /var/lib/jobwatt for root, else ~/.local/state/jobwatt; the demo: none]
    #[arg(long = "state.dir", env = "JOBWATT_STATE_DIR", value_name = "DIR")]
    pub state_folder: Option<PathBuf>,

    /// The most space that records of ended jobs may take; 0 turns them off
    #[arg(
        long = "records.max-size",
        env = "JOBWATT_RECORDS_MAX_SIZE",
        value_name = "SIZE"
    )]
    #[arg(default_value = "16MiB", value_parser = values::records_size)]
    pub max_records_size: u64,

    /// This node's name in Slurm [default: $SLURMD_NODENAME, else the short host name]
    #[arg(long = "node.name", env = "JOBWATT_NODE_NAME", value_name = "NAME")]
    #[arg(value_parser = values::name)]
    node_name: Option<String>,

    /// Adds a label "cluster" with this value to every series
    #[arg(
        long = "cluster.name",
        env = "JOBWATT_CLUSTER_NAME",
        value_name = "NAME"
    )]
    #[arg(value_parser = values::name)]
    cluster_name: Option<String>,

    /// The least severe messages to log: error, warn or info
    #[arg(long = "log.level", env = "JOBWATT_LOG_LEVEL", value_name = "LEVEL")]
    #[arg(default_value = "info")]
    pub log_level: Level,
}

fn sample_interval(text: &str) -> Result<Micros, String> {
    let why =
        ": finer energy readings are a side channel, and coarser ones can hide a counter's wrap";
    values::duration_within(text, Micros::from_millis(100), Micros::from_secs(30), why)
}

fn window(text: &str) -> Result<Micros, String> {
    values::duration_within(
        text,
        Micros::from_millis(100),
        Micros::from_secs(86_400),
        "",
    )
}

impl Flags {
    pub fn node_name(&self) -> Option<String> {
        self.node_name.clone().filter(|name| !name.is_empty())
    }

    pub fn cluster_name(&self) -> Option<String> {
        self.cluster_name.clone().filter(|name| !name.is_empty())
    }

    pub fn ledger_config(&self, cpu_model: &str) -> Config {
        let idle_power = IdleRule::resolve(&self.idle, cpu_model);
        if !self.idle.is_empty() && idle_power == [None; 2] {
            info!("no --power.idle fits the CPU model {cpu_model:?}, so idle power is learned");
        }
        Config {
            window: self.window.max(self.interval),
            idle_power,
            linger: self.linger,
            max_ended: self.max_ended.into(),
            min_step_age: self.min_step_age,
            max_steps_per_job: self.max_steps_per_job,
        }
    }
}

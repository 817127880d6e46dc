//! The flags that the node exporter and the demo share.

use std::env;
use std::path::PathBuf;

use clap::Args;
use tracing::info;

use super::common::CommonFlags;
use super::values::{self, IdleRule};
use crate::ledger::Config;
use crate::model::Micros;
use crate::probe::machine;

#[derive(Debug, Args)]
pub struct Flags {
    #[command(flatten)]
    pub common: CommonFlags,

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

    /// Folder for saved counters and records [default: /var/lib/jobwatt for root and the service, else ~/.local/state/jobwatt; the demo: none]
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

    pub fn name_of_this_node(&self) -> String {
        let slurm_name = env::var("SLURMD_NODENAME").ok();
        let slurm_name = slurm_name.and_then(|name| values::name(&name).ok());
        (self
            .node_name()
            .or(slurm_name.filter(|name| !name.is_empty())))
        .unwrap_or_else(machine::short_host_name)
    }

    pub fn ledger_config(&self, cpu_model: &str) -> Config {
        let idle_power = IdleRule::resolve(&self.idle, cpu_model);
        if !self.idle.is_empty() && idle_power == [None; 2] {
            info!("no --power.idle fits the CPU model {cpu_model:?}, so idle power is learned");
        }
        Config {
            interval: self.interval,
            window: self.window.max(self.interval),
            idle_power,
            linger: self.common.linger,
            max_ended: self.max_ended.into(),
            min_step_age: self.min_step_age,
            max_steps_per_job: self.max_steps_per_job,
        }
    }
}

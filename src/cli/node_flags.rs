//! The flags of a compute node's exporter that do not depend on real hardware, so that
//! `jobwatt demo`, which simulates a node, takes them too. Most become settings of the *ledger*,
//! the code that divides energy and CPU time among jobs. A *record* is the line of JSON that is
//! saved for an ended job or step. A *sample* is one reading of the node's meters and cgroups.
//! `package` and `dram` are RAPL's meters for a socket's processor and its memory.

use std::env;
use std::path::PathBuf;

use clap::Args;
use tracing::info;

use super::exporter_flags::ExporterFlags;
use super::values::{self, IdleRule};
use crate::ledger::LedgerConfig;
use crate::model::{Micros, SamplingMode};
use crate::probe::machine;

#[derive(Debug, Args)]
pub struct NodeFlags {
    #[command(flatten)]
    pub common: ExporterFlags,

    /// Time between samples, from 100ms to 30s. Each then reads everything [default: 5s, with
    /// extra samples as jobs start and end]
    #[arg(
        long = "sample.interval",
        env = "JOBWATT_SAMPLE_INTERVAL",
        value_name = "TIME"
    )]
    #[arg(value_parser = sample_interval)]
    interval: Option<Micros>,

    /// The gauges for power and clock rate are means over this time, or over one sample interval if
    /// that is longer
    #[arg(
        long = "power.window",
        env = "JOBWATT_POWER_WINDOW",
        value_name = "TIME"
    )]
    #[arg(default_value = "10s", value_parser = window)]
    window: Micros,

    /// The watts of each socket that jobs share by the CPUs they hold, as [CPU
    /// MODEL:]package=60,dram=8. Repeat it, or separate values with ; [default: learned]
    #[arg(long = "power.idle", env = "JOBWATT_POWER_IDLE", value_name = "WATTS")]
    #[arg(value_parser = IdleRule::parse, value_delimiter = ';')]
    idle: Vec<IdleRule>,

    /// The most ended jobs and steps that stay in the metrics at once, up to 50000
    #[arg(long = "ended.max", env = "JOBWATT_ENDED_MAX", value_name = "COUNT")]
    #[arg(default_value_t = 2_000, value_parser = clap::value_parser!(u16).range(..=50_000))]
    max_ended: u16,

    /// A step that ends sooner than this gets no series of its own, and is added to the step
    /// "other"
    #[arg(
        long = "steps.min-age",
        env = "JOBWATT_STEPS_MIN_AGE",
        value_name = "TIME"
    )]
    #[arg(default_value = "2s", value_parser = values::duration)]
    min_step_age: Micros,

    /// The most running steps of one job that get series of their own; with 0, only jobs are
    /// published
    #[arg(
        long = "steps.max-per-job",
        env = "JOBWATT_STEPS_MAX_PER_JOB",
        value_name = "COUNT"
    )]
    #[arg(default_value_t = 64)]
    max_steps_per_job: usize,

    /// The folder for saved counters, records and the journal [default: /var/lib/jobwatt for root
    /// and the service, ~/.local/state/jobwatt for other users, none for the demo]
    #[arg(long = "state.dir", env = "JOBWATT_STATE_DIR", value_name = "DIR")]
    pub state_folder: Option<PathBuf>,

    /// The most disk space for the records of ended jobs and steps; 0 turns records off
    #[arg(
        long = "records.max-size",
        env = "JOBWATT_RECORDS_MAX_SIZE",
        value_name = "SIZE"
    )]
    #[arg(default_value = "16MiB", value_parser = values::disk_space)]
    pub max_records_size: u64,

    /// The most disk space for the journal, which the cluster role collects for the history; 0
    /// turns the journal off
    #[arg(
        long = "journal.max-size",
        env = "JOBWATT_JOURNAL_MAX_SIZE",
        value_name = "SIZE"
    )]
    #[arg(default_value = "32MiB", value_parser = values::disk_space)]
    pub max_journal_size: u64,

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

impl NodeFlags {
    pub fn sampling_mode(&self) -> SamplingMode {
        (self.interval).map_or(SamplingMode::Adaptive, SamplingMode::Fixed)
    }

    /// The name that `--node.name` gives. An empty name counts as none.
    pub fn node_name(&self) -> Option<String> {
        self.node_name.clone().filter(|name| !name.is_empty())
    }

    /// The name that `--node.name` gives, else Slurm's variable, else the short host name.
    pub fn name_of_this_node(&self) -> String {
        let slurm_name = env::var("SLURMD_NODENAME").ok();
        let slurm_name = slurm_name.and_then(|name| values::name(&name).ok());
        (self
            .node_name()
            .or(slurm_name.filter(|name| !name.is_empty())))
        .unwrap_or_else(machine::short_host_name)
    }

    pub fn ledger_config(&self, cpu_model: &str) -> LedgerConfig {
        // These are the idle watts of `package` and of `dram`, from the `--power.idle` values that
        // fit this CPU model.
        let idle_power = IdleRule::resolve(&self.idle, cpu_model);
        if !self.idle.is_empty() && idle_power == [None; 2] {
            info!("no --power.idle fits the CPU model {cpu_model:?}, so idle power is learned");
        }
        let interval = self.sampling_mode().interval();
        LedgerConfig {
            interval,
            window: self.window.max(interval),
            idle_power,
            // This is how long an ended job or step stays in the metrics.
            linger: self.common.linger,
            max_ended: self.max_ended.into(),
            min_step_age: self.min_step_age,
            max_steps_per_job: self.max_steps_per_job,
        }
    }
}

//! What a job of the simulated cluster really did. Tests compare jobwatt's figures with this.

#![cfg_attr(
    not(feature = "internals"),
    expect(dead_code, reason = "only tests read it all")
)]

use std::ops::Range;

use crate::model::SlurmJob;
use crate::sim::node::TrueUsage;

/// A job over all its nodes and runs. A *run* is one start of the job, so a requeue makes another.
#[derive(Clone, Debug)]
pub struct TrueJob {
    /// The job as Slurm lists it, which describes its latest run.
    pub listed: SlurmJob,
    /// Its CPU time, and the energy of its processors and memory.
    pub usage: TrueUsage,
    /// All that the GPUs which it held drew meanwhile, whether it used them or not.
    pub gpu_joules: f64,
    /// On how many of the `listed.gpus` it had a process.
    pub gpus_used: u32,
    /// The most bytes of main memory that it used on any one node.
    pub memory_peak: u64,
    /// Its memory limit on each node, in bytes.
    pub memory_limit: u64,
    /// The runs that have ended, oldest first.
    pub runs: Vec<TrueRun>,
}

#[derive(Clone, Debug)]
pub struct TrueRun {
    /// The seconds of the simulation at which it started and ended.
    pub seconds: Range<u64>,
    pub nodes: Vec<String>,
    pub partition: String,
}

impl TrueJob {
    /// The energy of its processors, memory and GPUs.
    pub fn joules(&self) -> f64 {
        self.usage.joules + self.gpu_joules
    }

    /// The time for which it ran, without the waits between its runs.
    pub fn elapsed_seconds(&self) -> u64 {
        let length = |run: &TrueRun| run.seconds.end - run.seconds.start;
        self.runs.iter().map(length).sum()
    }

    /// The number of CPUs that it held, multiplied by the time for which it held them.
    pub fn cpu_seconds_held(&self) -> u64 {
        self.elapsed_seconds() * u64::from(self.listed.cpus.unwrap_or_default())
    }
}

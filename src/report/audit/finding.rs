//! What can be wrong with a row, and why it usually is.

use serde::Serialize;

use super::columns::{Columns, Field};
use crate::model::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    CpuTime,
    Frequency,
    Power,
    Steps,
}

impl Check {
    pub const ALL: [Self; 4] = [Self::CpuTime, Self::Frequency, Self::Power, Self::Steps];

    pub fn name(self) -> &'static str {
        ["CPU time", "frequency", "power", "steps' energy"][self as usize]
    }

    pub fn needs(self) -> &'static str {
        [
            "TotalCPU, Elapsed and AllocCPUS",
            "AveCPUFreq",
            "ConsumedEnergyRaw, Elapsed and NNodes",
            "JobID, ConsumedEnergyRaw and Elapsed",
        ][self as usize]
    }

    pub fn can_run_on(self, columns: &Columns) -> bool {
        use Field::*;
        let any = |fields| columns.has_any(fields);
        let has_elapsed = any(&[Elapsed]) || any(&[Start]) && any(&[End]);
        match self {
            Self::CpuTime => {
                any(&[TotalCpu, UserCpu, SystemCpu])
                    && (any(&[CpuTime]) || has_elapsed && any(&[Cpus, Tres]))
            }
            Self::Frequency => any(&[Frequency]),
            Self::Power => {
                any(&[Energy, Tres]) && has_elapsed && any(&[Nodes, Tres, NodeList, Cpus])
            }
            Self::Steps => any(&[Energy]) && has_elapsed && any(&[JobId]),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    UserHz,
    MoreCpus,
    FrequencyOverflow,
    FrequencyUnit,
    FrequencySum,
    NoValue,
    CounterJump,
    CounterStuck,
    TaskCount,
}

impl Cause {
    pub fn check(self) -> Check {
        match self {
            Self::UserHz | Self::MoreCpus => Check::CpuTime,
            Self::FrequencyOverflow | Self::FrequencyUnit | Self::FrequencySum => Check::Frequency,
            Self::NoValue | Self::CounterJump | Self::CounterStuck => Check::Power,
            Self::TaskCount => Check::Steps,
        }
    }

    /// In a few words, and in full.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::UserHz => (
                "ticks taken for seconds",
                "Slurm 18.08.0 to 18.08.4 stored cgroup CPU time in USER_HZ ticks, 100 to the second.",
            ),
            Self::MoreCpus => (
                "more CPUs than allocated",
                "The job was not confined (ConstrainCores), Slurm counts cores and it used their threads, or Elapsed is cut short (sacct -T, a resized job, a long KillWait, Start and End across a change of the clocks).",
            ),
            Self::FrequencyOverflow => (
                "32-bit overflow",
                "Slurm's sum of CPU time times clock rate wraps after about 2 CPU seconds. The true rate is lost.",
            ),
            Self::FrequencyUnit => (
                "MHz shown as kHz",
                "Without cpufreq, Slurm takes the MHz of /proc/cpuinfo for kHz.",
            ),
            Self::FrequencySum => (
                "tasks' rates added up",
                "Slurm adds up the tasks' clock rates, and divides by CPUs instead of tasks.",
            ),
            Self::NoValue => (
                "placeholder for no value",
                "Slurm's mark for a missing reading, or a negative difference, was stored as joules.",
            ),
            Self::CounterJump => (
                "counter jumped",
                "No node draws so much. A counter was reset or wrapped, or the node's whole total was booked.",
            ),
            Self::CounterStuck => (
                "under 1 W a node",
                "No running node draws so little. The counter stood still, or its wraps were missed.",
            ),
            Self::TaskCount => (
                "counted once per task",
                "Steps that ran one after another add up to more than their nodes drew. Slurm before 2.5.7 added the node's energy for several tasks. The right value is at the job's mean power.",
            ),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub line: u64,
    pub job_id: String,
    pub check: Check,
    pub cause: Cause,
    pub column: &'static str,
    /// The cell as it stands.
    pub shown: String,
    /// These three are in seconds, hertz or joules.
    pub value: f64,
    pub limit: f64,
    pub right_value: Option<f64>,
}

impl Finding {
    pub fn new(line: u64, id: &[u8], cell: (&'static str, &[u8]), cause: Cause) -> Self {
        Self {
            line,
            job_id: text::bounded(id),
            check: cause.check(),
            cause,
            column: cell.0,
            shown: text::bounded(cell.1),
            value: 0.0,
            limit: 0.0,
            right_value: None,
        }
    }

    pub fn with(self, value: f64, limit: f64, right_value: Option<f64>) -> Self {
        Self {
            value,
            limit,
            right_value,
            ..self
        }
    }
}

//! What can be wrong with a row, and why it usually is.

use serde::Serialize;

use super::columns::{Columns, Field};
use crate::model::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    CpuTime,
    CpuSums,
    PolledCpuTime,
    Frequency,
    Power,
    Steps,
}

impl Check {
    pub const ALL: [Self; 6] = [
        Self::CpuTime,
        Self::CpuSums,
        Self::PolledCpuTime,
        Self::Frequency,
        Self::Power,
        Self::Steps,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::CpuTime => "CPU time",
            Self::CpuSums => "sums of CPU time",
            Self::PolledCpuTime => "polled CPU time",
            Self::Frequency => "frequency",
            Self::Power => "power",
            Self::Steps => "steps' energy",
        }
    }

    pub fn needs(self) -> &'static str {
        match self {
            Self::CpuTime => "TotalCPU, Elapsed and AllocCPUS",
            Self::CpuSums => "TotalCPU, and JobID or UserCPU",
            Self::PolledCpuTime => "TotalCPU, AveCPU and NTasks",
            Self::Frequency => "AveCPUFreq",
            Self::Power => "ConsumedEnergyRaw, Elapsed and NNodes",
            Self::Steps => "JobID, ConsumedEnergyRaw, Elapsed and a row for the whole job",
        }
    }

    pub fn can_run_on(self, columns: &Columns) -> bool {
        use Field::*;
        let any = |fields| columns.has_any(fields);
        let has_elapsed = any(&[Elapsed]) || any(&[Start]) && any(&[End]);
        match self {
            Self::CpuTime => {
                any(&[TotalCpu, UserCpu, SystemCpu, AveCpu, Usage])
                    && (any(&[CpuTime]) || has_elapsed && any(&[Cpus, Tres]))
            }
            Self::CpuSums => {
                any(&[JobId]) && any(&[TotalCpu, UserCpu, SystemCpu])
                    || any(&[TotalCpu]) && any(&[UserCpu, SystemCpu])
            }
            Self::PolledCpuTime => {
                let has_total = any(&[TotalCpu]) || any(&[UserCpu]) && any(&[SystemCpu]);
                let sources = [has_total, any(&[Usage]), any(&[AveCpu]) && any(&[Tasks])];
                sources.into_iter().filter(|&has| has).count() > 1
            }
            Self::Frequency => any(&[Frequency]),
            Self::Power => {
                any(&[Energy, Tres, Usage]) && has_elapsed && any(&[Nodes, Tres, NodeList, Cpus])
            }
            Self::Steps => any(&[Energy, Usage]) && has_elapsed && any(&[JobId]),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    UserHz,
    MoreCpus,
    CpuParts,
    StepsCpuTime,
    CpuTimeLost,
    PollsMissed,
    AverageCpuTime,
    FrequencyOverflow,
    FrequencyUnit,
    FrequencySum,
    FrequencyLow,
    NoValue,
    CounterJump,
    CounterStuck,
    EnergyColumns,
    TaskCount,
    StepsAddedUp,
    RowsDisagree,
}

impl Cause {
    pub fn check(self) -> Check {
        match self {
            Self::UserHz | Self::MoreCpus => Check::CpuTime,
            Self::CpuParts | Self::StepsCpuTime => Check::CpuSums,
            Self::CpuTimeLost | Self::PollsMissed | Self::AverageCpuTime => Check::PolledCpuTime,
            Self::FrequencyOverflow
            | Self::FrequencyUnit
            | Self::FrequencySum
            | Self::FrequencyLow => Check::Frequency,
            Self::NoValue | Self::CounterJump | Self::CounterStuck | Self::EnergyColumns => {
                Check::Power
            }
            Self::TaskCount | Self::StepsAddedUp | Self::RowsDisagree => Check::Steps,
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
            Self::CpuParts => (
                "not user plus system time",
                "TotalCPU is the sum of UserCPU and SystemCPU, so one of the three was lost or changed.",
            ),
            Self::StepsCpuTime => (
                "not the sum of its steps",
                "A job's CPU time is the sum of its steps'. A cell was changed, or the job's last steps are missing from the table.",
            ),
            Self::CpuTimeLost => (
                "CPU time lost",
                "Slurm polled more CPU time than it kept. 25.05 lost the steps' user and system time until 25.05.7, and 25.11 until 25.11.3. Any release can lose that of processes that were killed or left behind.",
            ),
            Self::PollsMissed => (
                "missed by Slurm's polls",
                "The step used more CPU time than Slurm's polls saw. jobacct_gather/linux misses processes that have ended, or JobAcctGatherFrequency is over 30 s.",
            ),
            Self::AverageCpuTime => (
                "not the mean of its tasks",
                "AveCPU is the CPU time in TRESUsageInTot divided by NTasks, so one of the three is wrong.",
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
            Self::FrequencyLow => (
                "under any real clock",
                "Either sacct --units has rounded away the digits that would tell the cause, or the step is too idle for an overflow, and Slurm divided its tasks' rates by its CPUs.",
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
            Self::EnergyColumns => (
                "not the energy in its TRES",
                "AllocTRES or TRESUsageInTot holds another figure for the same reading.",
            ),
            Self::StepsAddedUp => (
                "steps' energy added up",
                "The job's row is a sum of steps that ran at the same time, each of which was booked its whole nodes. The right value is what the nodes drew.",
            ),
            Self::RowsDisagree => (
                "not what its nodes drew",
                "The job's other rows measured the same nodes at the same time, and give another figure. A reading was lost, or the row was changed with sacctmgr.",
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

/// A cell that a finding may be about, once the rest of its job has been read.
#[derive(Clone)]
pub struct Cell {
    pub line: u64,
    pub id: Box<[u8]>,
    pub column: &'static str,
    pub shown: Box<[u8]>,
}

impl Cell {
    pub fn finding(&self, cause: Cause) -> Finding {
        Finding {
            line: self.line,
            job_id: text::bounded(&self.id),
            check: cause.check(),
            cause,
            column: self.column,
            shown: text::bounded(&self.shown),
            value: 0.0,
            limit: 0.0,
            right_value: None,
        }
    }
}

impl Finding {
    pub fn with(self, value: f64, limit: f64, right_value: Option<f64>) -> Self {
        Self {
            value,
            limit,
            right_value,
            ..self
        }
    }
}

//! How each source of figures is doing, and which limits and checks have been hit.

use std::fmt;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Rapl,
    Cgroup,
    Cpu,
    Frequency,
    CoreEnergy,
    Nvml,
    AmdGpu,
    IntelGpu,
    Acpi,
    Grace,
    Cray,
    Ipmi,
    State,
    Records,
}

impl Source {
    pub const GPUS: [Self; 3] = [Self::Nvml, Self::AmdGpu, Self::IntelGpu];
    pub const PLATFORM: [Self; 4] = [Self::Acpi, Self::Grace, Self::Cray, Self::Ipmi];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rapl => "rapl",
            Self::Cgroup => "cgroup",
            Self::Cpu => "cpu",
            Self::Frequency => "frequency",
            Self::CoreEnergy => "core_energy",
            Self::Nvml => "nvml",
            Self::AmdGpu => "amdgpu",
            Self::IntelGpu => "intel_gpu",
            Self::Acpi => "acpi",
            Self::Grace => "grace",
            Self::Cray => "cray",
            Self::Ipmi => "ipmi",
            Self::State => "state",
            Self::Records => "records",
        }
    }
}

/// What is wrong, and what an administrator can do about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub cause: Arc<str>,
    pub remedy: &'static str,
}

impl Problem {
    pub fn new(cause: impl fmt::Display, remedy: &'static str) -> Self {
        let cause = cause.to_string().into();
        Self { cause, remedy }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}. {}", self.cause, self.remedy)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    Up,
    /// There, but not working, in whole or in part.
    Failing(Problem),
    /// This node does not have it, or it is turned off.
    Absent(Problem),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub source: Source,
    pub method: &'static str,
    pub condition: Condition,
    /// A method that is in use because a better one cannot be, and why.
    pub fallback: Option<(&'static str, Problem)>,
}

impl Status {
    /// A source that is there, and up unless it has a problem.
    pub fn present(source: Source, method: &'static str, problem: Option<Problem>) -> Self {
        let condition = problem.map_or(Condition::Up, Condition::Failing);
        Self {
            source,
            method,
            condition,
            fallback: None,
        }
    }

    pub fn falling_back(self, why: Option<&Problem>) -> Self {
        let fallback = why.map(|why| (self.method, why.clone()));
        Self { fallback, ..self }
    }

    pub fn absent(source: Source, why: Problem) -> Self {
        Self {
            source,
            method: "none",
            condition: Condition::Absent(why),
            fallback: None,
        }
    }
}

/// How pushes over OTLP have gone since the start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PushStatus {
    pub collector: Arc<str>,
    /// Requests, after their retries.
    pub accepted: u64,
    pub failed: u64,
    /// Ended jobs and steps that could not be kept.
    pub dropped: u64,
    /// Why the last push failed, if it did.
    pub problem: Option<Problem>,
}

/// Why a reading was left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Power,
    Gap,
    Frequency,
    CpuTime,
}

impl Check {
    pub const ALL: [Self; 4] = [Self::Power, Self::Gap, Self::Frequency, Self::CpuTime];

    pub fn name(self) -> &'static str {
        match self {
            Self::Power => "power",
            Self::Gap => "gap",
            Self::Frequency => "frequency",
            Self::CpuTime => "cpu_time",
        }
    }
}

/// A bound past which jobwatt does less instead of growing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Jobs,
    Steps,
    Processes,
    Search,
    FileSize,
    Descriptors,
    Watches,
    Ended,
    Records,
    Counters,
    RecordsSize,
    StepRecords,
    StateSize,
    CgroupEvents,
    GpuSearch,
}

impl Limit {
    pub const ALL: [Self; 15] = [
        Self::Jobs,
        Self::Steps,
        Self::Processes,
        Self::Search,
        Self::FileSize,
        Self::Descriptors,
        Self::Watches,
        Self::Ended,
        Self::Records,
        Self::Counters,
        Self::RecordsSize,
        Self::StepRecords,
        Self::StateSize,
        Self::CgroupEvents,
        Self::GpuSearch,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Jobs => "jobs",
            Self::Steps => "steps",
            Self::Processes => "processes",
            Self::Search => "search",
            Self::FileSize => "file_size",
            Self::Descriptors => "descriptors",
            Self::Watches => "watches",
            Self::Ended => "ended",
            Self::Counters => "counters",
            Self::Records => "records",
            Self::RecordsSize => "records_size",
            Self::StepRecords => "step_records",
            Self::StateSize => "state_size",
            Self::CgroupEvents => "cgroup_events",
            Self::GpuSearch => "gpu_search",
        }
    }

    pub fn consequence(self) -> &'static str {
        match self {
            Self::Jobs => {
                "Further jobs are booked as unidentified. Remove leaked job cgroups, if there are any."
            }
            Self::Steps => "Further steps are booked to their job's step \"other\".",
            Self::Processes => {
                "That job's CPU time is unknown. Use JobAcctGatherType=jobacct_gather/cgroup."
            }
            Self::Search => {
                "The search for Slurm's cgroups was cut short. If jobs are missing, point --path.cgroupfs closer to them."
            }
            Self::FileSize => {
                "A kernel file or the list of RAPL zones was too large to be what it should be, so figures may be missing. Check the --path flags."
            }
            Self::Descriptors => {
                "Further files are opened for each read, which costs more CPU time. Raise LimitNOFILE."
            }
            Self::Watches => {
                "Cgroups are found by rescanning, so the shortest steps are booked to \"other\". Raise the fs.inotify sysctls."
            }
            Self::Ended => {
                "The oldest ended steps and jobs leave the scrape early; their records are kept. Raise --ended.max."
            }
            Self::Records => {
                "Records that cannot be written are lost, those of steps first. Repair the state folder."
            }
            Self::Counters => {
                "Further steps get the clock rates of their CPUs instead of their own. Raise LimitNOFILE, or confine jobs with ConstrainCores=yes."
            }
            Self::RecordsSize => {
                "Jobs' records are removed less than a day after they were written. Raise --records.max-size."
            }
            Self::StepRecords => {
                "Steps' records are removed less than a day after they were written; their jobs' records include their usage. Raise --records.max-size."
            }
            Self::StateSize => {
                "The saved state is too large to be read back, so a restart sets the counters to 0. Lower --ended.max, and remove leaked job cgroups."
            }
            Self::CgroupEvents => {
                "Steps come and go faster than they are followed, so the shortest get estimated figures or no record. Their jobs' totals are unaffected. Look for a job that starts steps in a tight loop."
            }
            Self::GpuSearch => {
                "A job's process has over 1,024 files open and no Intel GPU among the first 1,024, so a GPU that it opened later is not charged to it. Have such a program open its GPUs first."
            }
        }
    }
}

/// A set of limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits(u16);

impl From<Limit> for Limits {
    fn from(limit: Limit) -> Self {
        Self(1 << limit as u16)
    }
}

impl Limits {
    pub fn insert(&mut self, limit: Limit) {
        self.extend(limit.into());
    }

    pub fn extend(&mut self, other: Self) {
        self.0 |= other.0;
    }

    pub fn contains(self, limit: Limit) -> bool {
        self.0 & (1 << limit as u16) != 0
    }
}

//! The types that say how far a node's figures can be trusted: whether each source works, how
//! pushes over OTLP go, which readings were discarded, and which of jobwatt's own limits were
//! reached. They feed the exporter's metrics about itself, its log, its status page and the checks
//! of `jobwatt doctor`.

use std::fmt;
use std::sync::Arc;

/// Something that jobwatt reads or writes, and that can fail by itself. Each has a
/// `jobwatt_source_up` series.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// The energy counters of processor packages and their memory.
    Rapl,
    /// Slurm's cgroups.
    Cgroup,
    /// Each CPU's busy time.
    Cpu,
    /// Clock rates.
    Frequency,
    /// The energy counters of single cores.
    CoreEnergy,
    /// Each job's reads and writes of memory.
    MemoryTraffic,
    /// A family of GPUs or whole-node meters (such as a BMC), by the name of the code that reads
    /// it, such as `nvml`.
    Driver(&'static str),
    /// The files in which jobwatt's prolog says which GPUs each job holds.
    GpuProlog,
    /// The file in which jobwatt saves its counters across restarts.
    State,
    /// The files of records, which have a JSON line for each ended job and step.
    Records,
    /// The files of the journal, which the cluster role collects for the history.
    Journal,
}

impl Source {
    /// The `source` label.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rapl => "rapl",
            Self::Cgroup => "cgroup",
            Self::Cpu => "cpu",
            Self::Frequency => "frequency",
            Self::CoreEnergy => "core_energy",
            Self::MemoryTraffic => "memory_traffic",
            Self::Driver(name) => name,
            Self::GpuProlog => "gpu_prolog",
            Self::State => "state",
            Self::Records => "records",
            Self::Journal => "journal",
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
pub enum SourceCondition {
    Up,
    /// The node has it, but all or part of it does not work.
    Failing(Problem),
    /// This node does not have it, or it is turned off.
    Absent(Problem),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceStatus {
    pub source: Source,
    /// How the source is read, such as `powercap` or `perf`. It is the `method` label.
    pub method: &'static str,
    pub condition: SourceCondition,
    /// If a better method cannot be used: the method that is used instead, and why.
    pub fallback: Option<(&'static str, Problem)>,
}

impl SourceStatus {
    /// A source that the node has. It is up unless it has a problem.
    pub fn present(source: Source, method: &'static str, problem: Option<Problem>) -> Self {
        let condition = problem.map_or(SourceCondition::Up, SourceCondition::Failing);
        Self {
            source,
            method,
            condition,
            fallback: None,
        }
    }

    /// Records why a better method than this one cannot be used, if there is such a reason.
    pub fn falling_back(self, why: Option<&Problem>) -> Self {
        let fallback = why.map(|why| (self.method, why.clone()));
        Self { fallback, ..self }
    }

    pub fn absent(source: Source, why: Problem) -> Self {
        Self {
            source,
            method: "none",
            condition: SourceCondition::Absent(why),
            fallback: None,
        }
    }
}

/// How pushes over OTLP have gone since the start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PushStatus {
    /// The collector's address.
    pub collector: Arc<str>,
    /// The number of requests that were accepted, perhaps after retries.
    pub accepted: u64,
    /// The number of requests that failed even after retries.
    pub failed: u64,
    /// The number of ended jobs and steps that could not be kept until they were pushed.
    pub dropped: u64,
    /// Why the last push failed, if it did.
    pub problem: Option<Problem>,
}

/// The check that a discarded reading failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlausibilityCheck {
    /// An energy counter fell, or implies more power than is possible.
    Power,
    /// Two readings were too far apart to compare, or the node was suspended between them.
    Gap,
    /// A clock rate is impossible.
    Frequency,
    /// A counter of CPU time fell, or rose faster than is possible.
    CpuTime,
}

impl PlausibilityCheck {
    pub const ALL: [Self; 4] = [Self::Power, Self::Gap, Self::Frequency, Self::CpuTime];

    /// The `check` label.
    pub fn name(self) -> &'static str {
        match self {
            Self::Power => "power",
            Self::Gap => "gap",
            Self::Frequency => "frequency",
            Self::CpuTime => "cpu_time",
        }
    }
}

/// A bound on jobwatt's own work or memory. Past it, jobwatt does less instead of growing, and
/// [`Limit::consequence`] says what is lost. In those texts, `unidentified` is the label value for
/// energy that may be a job's, when jobwatt cannot tell which job's, and `other` is a made-up step
/// for a job's usage that no step's own series has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// The job cgroups that are kept track of.
    Jobs,
    /// The step cgroups that are kept track of, in all and in one job.
    Steps,
    /// The processes and nested cgroups of one job. It applies where no cgroup counts a job's CPU
    /// time, which is then added up from its processes.
    Processes,
    /// The depth and size of the search for Slurm's cgroups.
    Search,
    /// The size of a kernel file, and the number of RAPL zones.
    FileSize,
    /// The files that are kept open.
    Descriptors,
    /// The kernel's limit on inotify watches.
    Watches,
    /// The ended jobs and steps that stay in the scrape, so that Prometheus gets their final
    /// values.
    EndedInScrape,
    /// The records (JSON lines for ended jobs and steps) that wait to be written.
    WaitingRecords,
    /// The perf counters for steps' clock rates.
    PerfCounters,
    /// The disk space for records. It is reached when jobs' records less than a day old are
    /// removed.
    RecordsSize,
    /// The same space. It is reached when steps' records less than a day old are removed.
    StepRecords,
    /// The size of the saved state.
    StateSize,
    /// How often cgroups are read between samples, which are the periodic readings of the whole
    /// node.
    CgroupEvents,
    /// The open files of a process that are searched for Intel GPUs.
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
        Self::EndedInScrape,
        Self::WaitingRecords,
        Self::PerfCounters,
        Self::RecordsSize,
        Self::StepRecords,
        Self::StateSize,
        Self::CgroupEvents,
        Self::GpuSearch,
    ];

    /// The `limit` label.
    pub fn name(self) -> &'static str {
        match self {
            Self::Jobs => "jobs",
            Self::Steps => "steps",
            Self::Processes => "processes",
            Self::Search => "search",
            Self::FileSize => "file_size",
            Self::Descriptors => "descriptors",
            Self::Watches => "watches",
            Self::EndedInScrape => "ended",
            Self::PerfCounters => "counters",
            Self::WaitingRecords => "records",
            Self::RecordsSize => "records_size",
            Self::StepRecords => "step_records",
            Self::StateSize => "state_size",
            Self::CgroupEvents => "cgroup_events",
            Self::GpuSearch => "gpu_search",
        }
    }

    /// What it means for users that the limit was reached, and the remedy.
    pub fn consequence(self) -> &'static str {
        match self {
            Self::Jobs => {
                "Further jobs are counted as unidentified. Remove leaked job cgroups, if there are any."
            }
            Self::Steps => "Further steps are charged to their job's step \"other\".",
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
                "Cgroups are found by rescanning, so the shortest steps are charged to \"other\". Raise the fs.inotify sysctls."
            }
            Self::EndedInScrape => {
                "The oldest ended steps and jobs leave the scrape early; their records are kept. Raise --ended.max."
            }
            Self::WaitingRecords => {
                "Records that cannot be written are lost, those of steps first. Repair the state folder."
            }
            Self::PerfCounters => {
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

/// A set of limits that were reached, with one bit for each.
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

//! What `jobwatt report` asks a *source*, which is the history or Prometheus, and what
//! the source answers: a period's energy by owner and by consumer, and how much of the period the
//! source has data for.
//!
//! An *owner* is what the request groups by, such as an account. A *consumer* is one of
//! the four things that a node divides its energy among: `jobs`, `system` (work outside jobs),
//! `unallocated` (CPUs and GPUs that no job held) and `unidentified` (work whose job is not known).

use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;
use std::sync::Arc;

use super::caveats::{CaveatAmounts, tolerated_seconds};
use super::time_range::TimeRange;
use crate::history::Owner;
use crate::model::{Assumptions, MeterKind, RatedEnergy, UnixMicros, VaryingRates};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Grouping {
    Account,
    User,
    Partition,
    Qos,
    Cluster,
    Job,
}

impl Grouping {
    pub fn name(self) -> &'static str {
        match self {
            Self::Account => "account",
            Self::User => "user",
            Self::Partition => "partition",
            Self::Qos => "qos",
            Self::Cluster => "cluster",
            Self::Job => "job",
        }
    }
}

/// Tells one row of a bill from the others. What the bill is not grouped by is `None`, and so is a
/// name that is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowKey {
    pub cluster: Option<Arc<str>>,
    pub job: Option<Box<BilledJob>>,
    pub account: Option<Arc<str>>,
    pub user: Option<Arc<str>>,
    pub partition: Option<Arc<str>>,
    pub qos: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BilledJob {
    /// The raw id.
    pub id: u32,
    pub start: UnixMicros,
    pub end: Option<UnixMicros>,
    /// Such as `123_4`, if sacct does not show the raw id.
    pub sacct_id: Option<String>,
}

impl RowKey {
    /// The key in a bill that is grouped by one name.
    pub fn named(by: Grouping, name: &str) -> Self {
        let name_if = |grouping| (by == grouping).then(|| name.into());
        Self {
            account: name_if(Grouping::Account),
            user: name_if(Grouping::User),
            partition: name_if(Grouping::Partition),
            ..Self::default()
        }
    }

    pub fn name(&self, by: Grouping) -> Option<String> {
        let name = match by {
            Grouping::Account => &self.account,
            Grouping::User => &self.user,
            Grouping::Partition => &self.partition,
            Grouping::Qos => &self.qos,
            Grouping::Cluster => &self.cluster,
            Grouping::Job => {
                let job = self.job.as_ref()?;
                return job.sacct_id.clone().or_else(|| Some(job.id.to_string()));
            }
        };
        name.as_deref().map(String::from)
    }
}

/// The jobs to report on. An empty list allows any name.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct OwnerFilter {
    pub accounts: Vec<String>,
    pub users: Vec<String>,
    pub partitions: Vec<String>,
}

impl OwnerFilter {
    pub fn is_empty(&self) -> bool {
        self.accounts.is_empty() && self.users.is_empty() && self.partitions.is_empty()
    }

    pub fn allows(&self, owner: &Owner) -> bool {
        let allows =
            |names: &[String], name: &str| names.is_empty() || names.iter().any(|it| it == name);
        allows(&self.accounts, &owner.account)
            && allows(&self.users, &owner.user)
            && allows(&self.partitions, &owner.partition)
    }
}

/// The figure by which a bill's rows are sorted, from the largest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum RowOrder {
    Energy,
    Waste,
}

/// Only the history can group by anything but one of account, user and partition, and only it
/// follows `filter`, `spread_overhead` and `rates`.
#[derive(Clone)]
pub struct PeriodRequest {
    /// One or two, without repeats.
    pub by: Vec<Grouping>,
    pub filter: OwnerFilter,
    /// With `None`, jobs are sorted by id and other rows by energy.
    pub order: Option<RowOrder>,
    /// Whether the energy of the consumers other than jobs is to be shared among the owners.
    pub spread_overhead: bool,
    pub assumptions: Assumptions,
    pub rates: VaryingRates,
    /// Whether those two are the site's and not the user's choice, so that the user need not be told
    /// that a closed period has others.
    pub has_site_assumptions: bool,
    pub period: TimeRange,
    /// The present, in Unix seconds. The period does not end after it.
    pub now: i64,
    /// Energy is *billed* if the report counts it. Normally that is the energy of RAPL (the
    /// processors' own meters) and GPUs. If this is set and a node has a meter for the whole node,
    /// such as a BMC's, that meter is billed instead. A job's share of it is estimated from the
    /// job's RAPL and GPU energy and the CPUs that it holds.
    pub whole_node: bool,
}

#[derive(Default)]
pub struct PeriodUsage {
    /// The kind of source, such as `prometheus`.
    pub source: &'static str,
    /// The source's URL or paths.
    pub location: String,
    /// `None` if the cluster has no name.
    pub cluster: Option<String>,
    /// This and the next three are the request's, unless the source had to round the period, or has
    /// stored figures for it.
    pub period: TimeRange,
    pub whole_node: bool,
    pub spread_overhead: bool,
    pub assumptions: Assumptions,
    pub closed: Option<ClosedReport>,
    /// Whether it has only the jobs that the user may see, and nothing of the rest.
    pub is_restricted: bool,
    pub totals: PeriodTotals,
    pub corrections: Vec<PeriodCorrection>,
    pub coverage: DataCoverage,
    /// The warnings that are particular to this kind of source. The command adds those that follow
    /// from the other fields.
    pub warnings: Vec<String>,
    /// Says that jobwatt hid jobs from the source because of Slurm's `PrivateData`, if it did. That
    /// alone needs no warning, because the source may still have received those jobs by an
    /// OpenTelemetry push.
    pub withheld_notice: Option<String>,
}

/// When a period was closed, in Unix seconds, and by which release.
pub struct ClosedReport {
    pub at: i64,
    pub jobwatt_version: String,
}

/// What an earlier, closed period's bill lacked or had too much, by that period's assumptions.
pub struct PeriodCorrection {
    pub period: TimeRange,
    pub assumptions: Assumptions,
    pub totals: PeriodTotals,
}

#[derive(Default)]
pub struct PeriodTotals {
    /// Whether the source has the nodes' own integers. Then `microjoules` is known, and the owners'
    /// energy adds up to that of the consumer `jobs`.
    pub is_exact: bool,
    /// `None` stands for the jobs whose owner is not known.
    pub owners: BTreeMap<Option<RowKey>, OwnerUsage>,
    /// The energy of those jobs, whatever the filter and the grouping.
    pub joules_without_owner: f64,
    /// By the consumer's name: what was to be spread, but could not be for lack of any job.
    pub not_spread: BTreeMap<String, BilledEnergy>,
    /// By the consumer's name, added up over all nodes.
    pub consumers: BTreeMap<String, BilledEnergy>,
    /// The kinds of meter whose energy is billed on any node.
    pub meter_kinds: BTreeSet<MeterKind>,
    /// If a gap in scraping spans the period's start, all the energy of that gap counts in the
    /// period. This is the part of it that was probably used before the period.
    pub joules_from_before: f64,
    /// What jobs used before their nodes were first scraped.
    pub joules_beyond_nodes: f64,
    /// How far nodes' energy counters decreased although they were not reset.
    pub joules_of_decreases: f64,
    /// The energy of jobs that began so recently that no poll of Slurm has listed their owners yet.
    pub joules_not_yet_listed: f64,
}

#[derive(Default)]
pub struct OwnerUsage {
    /// `None` if no node has reported energy for any of the owner's jobs.
    pub energy: Option<BilledEnergy>,
    /// Its share of the consumers other than jobs, if those are spread.
    pub overhead: Option<BilledEnergy>,
    pub jobs: usize,
    /// The time that Slurm gave to the owner's jobs, added up over nodes.
    pub node_seconds: f64,
    /// How many of the owner's joules or seconds are in doubt for each reason, such as a meter that
    /// could not be read.
    pub caveats: CaveatAmounts,
    /// `None` unless the source is the history.
    pub waste: Option<WastedEnergy>,
}

/// The energy of the CPUs and GPUs that jobs held and left idle.
#[derive(Clone, Copy, Default)]
pub struct WastedEnergy {
    pub joules: f64,
    /// The time on nodes for which some or all of it is missing.
    pub unknown_seconds: f64,
}

impl OwnerUsage {
    /// The waste in joules, and whether it leaves out enough time to matter. A part that is 0 says
    /// nothing, so the waste is then unknown.
    pub fn waste_joules(&self) -> (Option<f64>, bool) {
        let Some(waste) = self.waste.filter(|_| self.energy.is_some()) else {
            return (None, false);
        };
        let tolerated = tolerated_seconds(self.node_seconds).min(self.node_seconds / 2.0);
        match waste.unknown_seconds > tolerated {
            true if waste.joules == 0.0 => (None, false),
            is_partial => (Some(waste.joules), is_partial),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct BilledEnergy {
    pub joules: f64,
    /// The part of `joules` that GPUs measured.
    pub gpu_joules: f64,
    /// The same as `joules`, if the totals are exact.
    pub microjoules: i128,
    pub rated: RatedEnergy,
}

impl AddAssign for BilledEnergy {
    fn add_assign(&mut self, other: Self) {
        self.joules += other.joules;
        self.gpu_joules += other.gpu_joules;
        self.microjoules += other.microjoules;
        self.rated += other.rated;
    }
}

impl BilledEnergy {
    pub fn add(&mut self, kind: MeterKind, joules: f64) {
        self.joules += joules;
        if kind == MeterKind::Gpu {
            self.gpu_joules += joules;
        }
    }

    pub fn sum(energies: impl IntoIterator<Item = Self>) -> Self {
        let mut sum = Self::default();
        energies.into_iter().for_each(|energy| sum += energy);
        sum
    }
}

/// How much of the period, and of the nodes' time in it, the source has data for.
#[derive(Debug, Default)]
pub struct DataCoverage {
    /// The times for which the source has nothing at all from jobwatt, oldest first.
    pub gaps: Vec<TimeRange>,
    /// The time for which nodes were on, added up over nodes.
    pub node_seconds: f64,
    /// The part of `node_seconds` for which energy is missing, by the node's name.
    pub unmeasured_seconds: BTreeMap<String, f64>,
    /// The time for which Slurm had nodes as down or not responding, and they did not report. It
    /// is not part of `node_seconds`.
    pub down_seconds: f64,
    /// The RAPL domains, such as `package` and `dram`, whose energy is billed on any node.
    pub rapl_domains: BTreeSet<String>,
}

impl DataCoverage {
    /// Adds another cluster's gaps, so that no time counts twice.
    pub fn add_gaps(&mut self, gaps: impl IntoIterator<Item = TimeRange>) {
        self.gaps.extend(gaps);
        self.gaps.sort_by_key(|gap| gap.from);
        self.gaps.dedup_by(|next, gap| {
            let touches = next.from <= gap.to;
            if touches {
                gap.to = gap.to.max(next.to);
            }
            touches
        });
    }

    pub fn seconds_without_data(&self) -> f64 {
        self.gaps.iter().map(|gap| gap.seconds()).sum::<i64>() as f64
    }

    pub fn total_unmeasured_seconds(&self) -> f64 {
        (self.unmeasured_seconds.values()).fold(0.0, |sum, seconds| sum + seconds)
    }
}

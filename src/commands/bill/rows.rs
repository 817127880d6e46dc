//! Makes the rows of a bill from a period's usage. These structs are also the JSON of
//! `jobwatt report`.
//!
//! There is a row for each *owner* (an account, user or partition), and one for the jobs whose
//! owner is `unknown`. Nodes charge energy to four *consumers*: `jobs`, which those rows divide,
//! and three that get a row each: `system` (work outside jobs), `unallocated` (CPUs and GPUs that
//! no job held) and `unidentified` (what may be a job's, when the node could not tell which job's).
//! The `meter` row is the sum of all other rows, which is what the nodes' meters counted.

use jiff::Timestamp;
use serde::Serialize;

use crate::commands::cost::Cost;
use crate::commands::terminal::{self, JOULES_IN_A_KWH};
use crate::model::Assumptions;
use crate::model::MeterKind;
use crate::query::{
    BilledEnergy, Caveat, Grouping, PeriodRequest, PeriodTotals, PeriodUsage, TimeRange,
};

/// Values of [`BillRow::kind`].
pub const UNKNOWN_OWNER: &str = "unknown";
pub const UNIDENTIFIED: &str = "unidentified";
pub const METER: &str = "meter";
const OTHER_THAN_JOBS: [&str; 3] = ["system", "unallocated", UNIDENTIFIED];

/// Adding up floating-point numbers may be off by this share of the sum.
const ROUNDING_SHARE: f64 = 1e-9;
const HOUR: f64 = 3_600.0;

#[derive(Debug, Serialize)]
pub struct Bill {
    pub by: Grouping,
    /// `from`, `to` and `created` are in RFC 3339 form, in UTC.
    pub from: String,
    pub to: String,
    #[serde(skip)]
    pub period: TimeRange,
    pub cluster: Option<String>,
    /// The kind of source, such as `prometheus`, and its URL.
    pub source: &'static str,
    pub location: String,
    pub jobwatt_version: &'static str,
    pub created: String,
    /// All rows but the meter's. Owners come first, by falling energy.
    pub rows: Vec<BillRow>,
    pub meter: BillRow,
    /// Whether the *whole-node estimate* was asked for: shares of a meter for the entire node, such
    /// as a BMC, in place of RAPL and GPUs on the nodes that have one.
    pub estimate: bool,
    /// What the energy covers: RAPL's domains, `gpu` and `whole_node_estimate`.
    pub domains: Vec<String>,
    /// The time for which nodes were on, added up over nodes.
    pub node_hours: f64,
    /// The part of `node_hours` for which energy is missing.
    pub unmeasured_node_hours: f64,
    /// The time for which nodes were down. It is not part of `node_hours`.
    pub down_node_hours: f64,
    /// The time for which the source has nothing from any node.
    pub hours_without_data: f64,
    /// The PUE, carbon intensity and price that the user gave, from which each row's `cost` comes.
    pub assumptions: Assumptions,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct BillRow {
    /// `account`, `user` or `partition` for an owner's row. Otherwise `unknown`, `system`,
    /// `unallocated`, `unidentified` or `meter`.
    pub kind: &'static str,
    /// The owner's name.
    pub name: Option<String>,
    /// `None` for a row that is not about jobs.
    pub jobs: Option<usize>,
    /// `None` for an owner whose nodes reported nothing.
    pub energy_joules: Option<f64>,
    pub energy_kwh: Option<f64>,
    /// The part of the energy that GPUs measured. It is `None` if the bill has no GPUs.
    pub gpu_kwh: Option<f64>,
    #[serde(flatten)]
    pub cost: Cost,
    /// The reasons why an owner's energy may not be right.
    #[serde(rename = "doubts")]
    pub caveats: Vec<Caveat>,
}

/// The energy of all jobs, counted in the ways that can be compared.
pub struct EnergyOfJobs {
    /// By the nodes' counters for all their jobs together.
    by_nodes: BilledEnergy,
    /// By the counters of the jobs whose owner is known.
    owned: BilledEnergy,
    /// By the counters of the jobs whose owner is not known.
    ownerless: BilledEnergy,
}

impl EnergyOfJobs {
    pub fn new(totals: &PeriodTotals) -> Self {
        let of_owners = |is_known: bool| {
            let owners = (totals.owners.iter()).filter(|(name, _)| name.is_some() == is_known);
            BilledEnergy::sum(owners.filter_map(|(_, usage)| usage.energy))
        };
        Self {
            by_nodes: totals.consumers.get("jobs").copied().unwrap_or_default(),
            owned: of_owners(true),
            ownerless: of_owners(false),
        }
    }

    /// The energy of the row `unknown`. Besides jobs without an owner, it has the jobs whose series
    /// were never scraped, which show only in the nodes' counters.
    fn unknown(&self) -> BilledEnergy {
        let rest = self.by_nodes.joules - self.owned.joules;
        let has_unscraped_jobs = rest > self.ownerless.joules + self.owned.joules * ROUNDING_SHARE;
        let joules = if has_unscraped_jobs {
            rest
        } else {
            self.ownerless.joules
        };
        let gpu_rest = self.by_nodes.gpu_joules - self.owned.gpu_joules;
        BilledEnergy {
            joules,
            gpu_joules: gpu_rest.max(self.ownerless.gpu_joules).min(joules),
        }
    }

    /// By how many joules the jobs' own counters exceed the nodes' counters for all jobs together.
    /// A job's counter is taken from 0, so it includes what was used before the node's first
    /// scrape. A node's counter may only be taken from that scrape on.
    pub fn joules_beyond_nodes(&self) -> f64 {
        self.ownerless.joules - (self.by_nodes.joules - self.owned.joules)
    }
}

impl Bill {
    /// The bill without any warnings yet.
    pub(super) fn new(
        usage: &PeriodUsage,
        request: &PeriodRequest,
        assumptions: Assumptions,
    ) -> Self {
        let (totals, coverage) = (&usage.totals, &usage.coverage);
        // A whole-node estimate does not say which part of it is GPUs'.
        let has_gpus = totals.meter_kinds.contains(&MeterKind::Gpu) && !request.whole_node;
        let row = |kind, energy: Option<BilledEnergy>| {
            let joules = energy.map(|energy| energy.joules);
            BillRow {
                kind,
                name: None,
                jobs: None,
                energy_joules: joules,
                energy_kwh: joules.map(|joules| joules / JOULES_IN_A_KWH),
                gpu_kwh: (energy.filter(|_| has_gpus))
                    .map(|energy| energy.gpu_joules / JOULES_IN_A_KWH),
                cost: assumptions.cost_of(joules, Default::default()),
                caveats: Vec::new(),
            }
        };

        let mut rows = Vec::new();
        for (name, owner) in totals.owners.iter().filter(|(name, _)| name.is_some()) {
            let joules = owner.energy.map_or(0.0, |energy| energy.joules);
            // A caveat is shown only if it affects enough of the owner's energy or time to matter.
            let caveats = owner.caveats.above_tolerance(joules, owner.node_seconds);
            // An owner with neither energy nor caveats has only jobs that began so late that their
            // energy is in the next period.
            if owner.energy.is_some() || !caveats.is_empty() {
                rows.push(BillRow {
                    name: name.clone(),
                    jobs: Some(owner.jobs.len()),
                    caveats,
                    ..row(request.by.name(), owner.energy)
                });
            }
        }
        let joules_or_least = |row: &BillRow| row.energy_joules.unwrap_or(f64::MIN);
        rows.sort_by(|a, b| joules_or_least(b).total_cmp(&joules_or_least(a)));

        let of_jobs = EnergyOfJobs::new(totals);
        rows.push(BillRow {
            jobs: Some(totals.owners.get(&None).map_or(0, |owner| owner.jobs.len())),
            ..row(UNKNOWN_OWNER, Some(of_jobs.unknown()))
        });
        let mut meter = BilledEnergy::sum([of_jobs.owned, of_jobs.unknown()]);
        for consumer in OTHER_THAN_JOBS {
            let energy = totals.consumers.get(consumer).copied().unwrap_or_default();
            rows.push(row(consumer, Some(energy)));
            meter = BilledEnergy::sum([meter, energy]);
        }

        let in_utc =
            |time| terminal::or_unknown(Timestamp::from_second(time).ok(), |time| time.to_string());
        Self {
            by: request.by,
            from: in_utc(request.period.from),
            to: in_utc(request.period.to),
            period: request.period,
            cluster: usage.cluster.clone(),
            source: usage.source,
            location: usage.location.clone(),
            jobwatt_version: env!("CARGO_PKG_VERSION"),
            created: in_utc(request.now),
            rows,
            meter: row(METER, Some(meter)),
            estimate: request.whole_node,
            // The reverse order puts `package` before `dram`.
            domains: (coverage.rapl_domains.iter().rev().cloned())
                .chain(has_gpus.then(|| MeterKind::Gpu.name().into()))
                .chain(request.whole_node.then(|| "whole_node_estimate".into()))
                .collect(),
            node_hours: coverage.node_seconds / HOUR,
            unmeasured_node_hours: coverage.total_unmeasured_seconds() / HOUR,
            down_node_hours: coverage.down_seconds / HOUR,
            hours_without_data: coverage.seconds_without_data() / HOUR,
            assumptions,
            warnings: Vec::new(),
        }
    }

    /// Every row, with the meter's last.
    pub fn all_rows(&self) -> impl Iterator<Item = &BillRow> {
        self.rows.iter().chain([&self.meter])
    }
}

//! Makes a bill's rows from a period's usage. `rows` says what the rows are.

use std::collections::HashMap;

use super::rows::{
    Bill, BillCorrection, BillRow, METER, RowLabels, TOTAL, UNIDENTIFIED, UNKNOWN_OWNER,
};
use crate::commands::terminal::{JOULES_IN_A_KWH, in_utc};
use crate::model::{Assumptions, MeterKind, UnixMicros};
use crate::query::{
    BilledEnergy, Grouping, OwnerUsage, PeriodCorrection, PeriodRequest, PeriodTotals, PeriodUsage,
    RowKey, RowOrder,
};

const OTHER_THAN_JOBS: [&str; 3] = ["system", "unallocated", UNIDENTIFIED];

/// Adding up floating-point numbers may be off by this share of the sum.
const ROUNDING_SHARE: f64 = 1e-9;
const HOUR: f64 = 3_600.0;

/// The energy of all jobs, counted in the ways that Prometheus's series allow.
struct EnergyOfJobs {
    /// By the nodes' counters for all their jobs together.
    by_nodes: BilledEnergy,
    /// By the counters of the jobs whose owner is known.
    owned: BilledEnergy,
    /// By the counters of the jobs whose owner is not known.
    ownerless: BilledEnergy,
}

impl EnergyOfJobs {
    fn new(totals: &PeriodTotals) -> Self {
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
            ..BilledEnergy::default()
        }
    }

    /// By how many joules the jobs' own counters exceed the nodes' counters for all jobs together.
    /// A job's counter is taken from 0, so it includes what was used before the node's first
    /// scrape. A node's counter may only be taken from that scrape on.
    fn joules_beyond_nodes(&self) -> f64 {
        self.ownerless.joules - (self.by_nodes.joules - self.owned.joules)
    }
}

/// Makes the rows of one period.
struct RowWriter<'a> {
    by: &'a [Grouping],
    order: Option<RowOrder>,
    assumptions: &'a Assumptions,
    is_exact: bool,
    has_gpus: bool,
    has_waste: bool,
    is_spread: bool,
}

impl RowWriter<'_> {
    fn plain(&self, kind: &'static str, energy: Option<BilledEnergy>) -> BillRow {
        let exact = energy
            .filter(|_| self.is_exact)
            .map(|energy| energy.microjoules);
        let joules = (exact.map(|exact| exact as f64 / 1e6)).or(energy.map(|energy| energy.joules));
        BillRow {
            kind: kind.into(),
            name: None,
            labels: RowLabels::default(),
            jobs: None,
            energy_joules: joules,
            energy_microjoules: exact,
            energy_kwh: joules.map(|joules| joules / JOULES_IN_A_KWH),
            overhead_kwh: self.is_spread.then_some(0.0),
            gpu_kwh: (energy.filter(|_| self.has_gpus))
                .map(|energy| energy.gpu_joules / JOULES_IN_A_KWH),
            waste_kwh: self.has_waste.then_some(0.0),
            waste_is_partial: false,
            cost: self
                .assumptions
                .cost_of(joules, energy.unwrap_or_default().rated),
            caveats: Vec::new(),
        }
    }

    /// `key` is `None` for the jobs whose owner is unknown.
    fn of_owner(&self, key: Option<RowKey>, owner: &OwnerUsage) -> BillRow {
        let joules = owner.energy.map_or(0.0, |energy| energy.joules);
        let (waste, waste_is_partial) = owner.waste_joules();
        // The row `unknown` is always there, and mostly has no jobs.
        let waste = waste.or((self.has_waste && key.is_none() && joules == 0.0).then_some(0.0));
        let row = BillRow {
            waste_kwh: waste.map(|joules| joules / JOULES_IN_A_KWH),
            waste_is_partial,
            jobs: Some(owner.jobs),
            overhead_kwh: (self.is_spread)
                .then(|| owner.overhead.unwrap_or_default().joules / JOULES_IN_A_KWH),
            ..self.plain(UNKNOWN_OWNER, with_overhead(owner))
        };
        let Some(key) = key else {
            return row;
        };
        let seconds = |time: UnixMicros| time.seconds() as i64;
        BillRow {
            kind: self.by[0].name().into(),
            name: key.name(self.by[0]),
            labels: RowLabels {
                job_id: key.job.as_ref().map(|job| job.id),
                start_time: key.job.as_ref().map(|job| seconds(job.start)),
                end_time: key.job.and_then(|job| job.end).map(seconds),
                cluster: key.cluster,
                account: key.account,
                user: key.user,
                partition: key.partition,
                qos: key.qos,
            },
            // A caveat is shown only if it affects enough of the owner's energy or time to matter.
            caveats: owner.caveats.above_tolerance(joules, owner.node_seconds),
            ..row
        }
    }

    /// The largest come first. With two keys, the rows of one first key stay together.
    fn sort(&self, rows: &mut [BillRow]) {
        let figure = match self.order {
            None if self.by[0] == Grouping::Job => return,
            None | Some(RowOrder::Energy) => |row: &BillRow| row.energy_joules,
            Some(RowOrder::Waste) => |row: &BillRow| Some(row.waste_kwh? * JOULES_IN_A_KWH),
        };
        let joules_or_least = |row: &BillRow| figure(row).unwrap_or(-1.0);
        if self.by.len() == 1 {
            return rows.sort_by(|a, b| joules_or_least(b).total_cmp(&joules_or_least(a)));
        }
        let mut by_name = HashMap::<Option<String>, f64>::new();
        for row in rows.iter() {
            *by_name.entry(row.name.clone()).or_default() += joules_or_least(row);
        }
        rows.sort_by(|a, b| {
            (by_name[&b.name].total_cmp(&by_name[&a.name]))
                .then_with(|| a.name.cmp(&b.name))
                .then(joules_or_least(b).total_cmp(&joules_or_least(a)))
        });
    }

    /// Takes the owners out of `totals`, since there may be a million. Returns the rows and their sum.
    fn of_period(&self, totals: &mut PeriodTotals, is_filtered: bool) -> (Vec<BillRow>, BillRow) {
        let mut unknown = totals.owners.remove(&None).unwrap_or_default();
        let (mut rows, mut sum) = (
            Vec::with_capacity(totals.owners.len() + 4),
            BilledEnergy::default(),
        );
        for (key, owner) in std::mem::take(&mut totals.owners) {
            let row = self.of_owner(key, &owner);
            // An owner with neither energy nor caveats has only jobs that began so late that their
            // energy is in the next period.
            if owner.energy.is_some() || !row.caveats.is_empty() {
                sum += with_overhead(&owner).unwrap_or_default();
                rows.push(row);
            }
        }
        self.sort(&mut rows);
        // Under a filter, these are the jobs that pass it but lack the name that is grouped by.
        if !is_filtered || unknown.energy.is_some() {
            unknown.energy.get_or_insert_default();
            sum += with_overhead(&unknown).unwrap_or_default();
            rows.push(self.of_owner(None, &unknown));
        }
        if !is_filtered {
            // Records of jobs say nothing of the rest of their nodes.
            let has_only_jobs = self.is_exact && totals.consumers.keys().eq(["jobs"]);
            let consumers = if self.is_spread {
                &totals.not_spread
            } else {
                &totals.consumers
            };
            for consumer in OTHER_THAN_JOBS
                .into_iter()
                .filter(|_| !self.is_spread || !consumers.is_empty())
            {
                let energy = consumers.get(consumer).copied().unwrap_or_default();
                rows.push(self.plain(consumer, (!has_only_jobs).then_some(energy)));
                sum += energy;
            }
        }
        let is_known = rows.is_empty() || rows.iter().any(|row| row.energy_joules.is_some());
        let of_jobs = || rows.iter().filter(|row| row.jobs.is_some());
        let waste: f64 = of_jobs()
            .filter_map(|row| row.waste_kwh)
            .fold(0.0, |a, b| a + b);
        let lacks_waste = of_jobs().any(|row| row.waste_is_partial || row.waste_kwh.is_none());
        let waste_kwh = Some(waste).filter(|_| self.has_waste && (waste > 0.0 || !lacks_waste));
        let total = BillRow {
            waste_kwh,
            waste_is_partial: lacks_waste && waste_kwh.is_some(),
            overhead_kwh: rows
                .iter()
                .map(|row| row.overhead_kwh)
                .sum::<Option<_>>()
                .filter(|_| self.is_spread),
            ..self.plain(
                if is_filtered { TOTAL } else { METER },
                is_known.then_some(sum),
            )
        };
        (rows, total)
    }

    fn of_correction(&self, correction: PeriodCorrection) -> BillCorrection {
        let writer = RowWriter {
            assumptions: &correction.assumptions,
            is_spread: false,
            has_waste: false,
            ..*self
        };
        let PeriodTotals {
            owners, consumers, ..
        } = correction.totals;
        let of_owners = (owners.into_iter()).map(|(key, owner)| BillRow {
            jobs: None,
            ..writer.of_owner(key, &owner)
        });
        let of_consumer = |name| Some(writer.plain(name, Some(*consumers.get(name)?)));
        let rows = of_owners.chain(OTHER_THAN_JOBS.into_iter().filter_map(of_consumer));
        BillCorrection {
            from: in_utc(correction.period.from),
            to: in_utc(correction.period.to),
            period: correction.period,
            rows: rows
                .filter(|row| row.energy_microjoules != Some(0))
                .collect(),
            assumptions: correction.assumptions.clone(),
        }
    }
}

fn with_overhead(owner: &OwnerUsage) -> Option<BilledEnergy> {
    Some(BilledEnergy::sum([
        owner.energy?,
        owner.overhead.unwrap_or_default(),
    ]))
}

impl Bill {
    /// The bill without any warnings yet. It takes the owners and the corrections out of `usage`.
    pub(super) fn new(usage: &mut PeriodUsage, request: &PeriodRequest) -> Self {
        let (totals, coverage) = (&mut usage.totals, &usage.coverage);
        if !totals.is_exact {
            let of_jobs = EnergyOfJobs::new(totals);
            totals.owners.entry(None).or_default().energy = Some(of_jobs.unknown());
            totals.joules_without_owner = of_jobs.unknown().joules;
            totals.joules_beyond_nodes = of_jobs.joules_beyond_nodes();
        }
        let writer = RowWriter {
            by: &request.by,
            order: request.order,
            has_waste: totals.is_exact,
            assumptions: &usage.assumptions,
            is_exact: totals.is_exact,
            // A whole-node estimate does not say which part of it is GPUs'.
            has_gpus: totals.meter_kinds.contains(&MeterKind::Gpu) && !usage.whole_node,
            is_spread: usage.spread_overhead,
        };
        let (rows, meter) =
            writer.of_period(totals, usage.is_restricted || !request.filter.is_empty());
        let corrections = usage
            .corrections
            .drain(..)
            .map(|it| writer.of_correction(it));
        let closed = usage.closed.as_ref();
        Self {
            by: Vec::from_iter(request.by.iter().map(|by| by.name())).join(","),
            groupings: request.by.clone(),
            filter: Some(request.filter.clone()).filter(|filter| !filter.is_empty()),
            from: in_utc(usage.period.from),
            to: in_utc(usage.period.to),
            period: usage.period,
            cluster: usage.cluster.clone(),
            restricted: usage.is_restricted,
            source: usage.source.into(),
            location: usage.location.clone(),
            jobwatt_version: closed
                .map_or(env!("CARGO_PKG_VERSION"), |it| &it.jobwatt_version)
                .into(),
            created: in_utc(closed.map_or(request.now, |closed| closed.at)),
            closed: closed.is_some(),
            rows,
            meter,
            corrections: corrections.filter(|it| !it.rows.is_empty()).collect(),
            estimate: usage.whole_node,
            // The reverse order puts `package` before `dram`.
            domains: (coverage.rapl_domains.iter().rev().cloned())
                .chain(writer.has_gpus.then(|| MeterKind::Gpu.name().into()))
                .chain(usage.whole_node.then(|| "whole_node_estimate".into()))
                .collect(),
            node_hours: coverage.node_seconds / HOUR,
            unmeasured_node_hours: coverage.total_unmeasured_seconds() / HOUR,
            down_node_hours: coverage.down_seconds / HOUR,
            hours_without_data: coverage.seconds_without_data() / HOUR,
            assumptions: usage.assumptions.clone(),
            warnings: Vec::new(),
        }
    }
}

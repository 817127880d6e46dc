//! Answers `jobwatt report`, the bill for a period's energy, from Prometheus.
//!
//! A month of a large cluster is too much for one query, so the period is read in *slices* of a few
//! hours. For each slice:
//!
//! - `slice` reads when each job ran, and how much the energy counters increased.
//! - `coverage` finds out how much of the time has data.
//! - `totals` adds the energy to the accounts, users or partitions that pay for it.

mod allocations;
mod coverage;
mod slice;
mod totals;

use super::api::Prometheus;
use super::clusters::ClusterNames;
use super::matchers::ALL_SERIES;
use super::nodes::NodesByInstance;
use crate::model::MeterKind;
use crate::model::readable::date;
use crate::query::error::QueryError;
use crate::query::period_usage::{PeriodRequest, PeriodUsage};
use crate::query::source::PeriodSource;
use crate::query::time_range::TimeRange;
use coverage::CoverageReader;
use slice::SliceReader;
use totals::TotalsBuilder;

pub struct PrometheusPeriods {
    pub prometheus: Prometheus,
    /// How much time one query covers.
    pub slice_seconds: i64,
}

impl PeriodSource for PrometheusPeriods {
    fn period_usage(
        &self,
        request: &PeriodRequest,
        progress: &mut dyn FnMut(usize, usize),
    ) -> anyhow::Result<PeriodUsage> {
        let prometheus = &self.prometheus;
        let (mut nodes, mut clusters) = (NodesByInstance::default(), ClusterNames::default());
        let (mut reader, mut coverage) = (SliceReader::new(request), CoverageReader::default());
        let (mut totals, mut withheld_notice) = (TotalsBuilder::new(request), None);

        let ranges = slices(request.period, self.slice_seconds);
        for (done, &range) in ranges.iter().enumerate() {
            progress(done, ranges.len());
            let has_nodes = nodes.look_up(prometheus, ALL_SERIES, range)?;
            let has_samples = coverage.find_empty_minutes(prometheus, range)?;
            if !has_nodes && !has_samples {
                continue;
            }
            clusters.of_nodes.clone_from(&nodes.clusters);
            // A bill is for one cluster, so this fails if the series are from several.
            clusters.only_one()?;
            let slice = reader.read(prometheus, &nodes, range)?;
            // `in_slurm` comes from the series of `jobwatt cluster`, which polls Slurm's
            // controller. Their `cluster` label must agree with the nodes'.
            (clusters.of_controllers).extend(slice.runs.in_slurm.clusters.iter().cloned());
            // This is the most time, added up over nodes, in which a job could have run without
            // Prometheus getting its series.
            let unobserved_seconds = coverage.add_nodes(prometheus, &nodes, &slice)?;
            totals.add_slice(&slice, unobserved_seconds);
            // The notice says that Slurm's `PrivateData` made jobwatt hide jobs from the scraper.
            withheld_notice = prometheus.withheld_notice(range)?.or(withheld_notice);
        }
        progress(ranges.len(), ranges.len());

        let totals = totals.finish();
        // `Platform` is a meter for a whole node, such as a BMC. `--whole-node` asks for a bill by
        // such meters instead of by RAPL and GPUs.
        let has_whole_node_meter = totals.meter_kinds.contains(&MeterKind::Platform);
        // `consumers` has all of the nodes' energy, divided by who used it, such as jobs or work
        // outside Slurm. So it is empty only if no node had any energy.
        if totals.consumers.is_empty() || request.whole_node && !has_whole_node_meter {
            return Err(self
                .nothing_found(request, coverage.has_data, withheld_notice)
                .into());
        }
        Ok(PeriodUsage {
            is_restricted: false,
            source: "prometheus",
            location: prometheus.url(),
            cluster: clusters.only_one()?,
            period: request.period,
            whole_node: request.whole_node,
            assumptions: request.assumptions.clone(),
            spread_overhead: false,
            closed: None,
            corrections: Vec::new(),
            totals,
            coverage: coverage.finish(),
            warnings: prometheus.partial_warning().into_iter().collect(),
            withheld_notice,
        })
    }
}

impl PrometheusPeriods {
    /// The error for a period without any node's energy. `has_data` says that Prometheus has other
    /// series from jobwatt in the period.
    fn nothing_found(
        &self,
        request: &PeriodRequest,
        has_data: bool,
        withheld_notice: Option<String>,
    ) -> QueryError {
        let url = self.prometheus.url();
        let [from, to] = [request.period.from, request.period.to].map(|time| date(time as f64));
        let reasons = self.prometheus.reasons_for_finding_nothing(withheld_notice);
        let remedy = if !has_data {
            "The period may be beyond its retention, which by default is 15 days in Prometheus and a month in VictoriaMetrics. Also check --cluster.name."
        } else if request.whole_node {
            "No node has a whole-node meter. Run `jobwatt doctor` on one, or leave out --whole-node."
        } else {
            "Run `jobwatt doctor` on a node, and check that jobwatt_node_energy_joules_total is not excluded."
        };
        QueryError::new(
            format_args!("Prometheus at {url} has no node's energy from {from} to {to}{reasons}"),
            remedy,
        )
    }
}

/// Cuts a period at the multiples of `seconds`. A report on a part of the period then makes the
/// same queries as a report on all of it, so that the two agree.
fn slices(period: TimeRange, seconds: i64) -> Vec<TimeRange> {
    let starts = (period.from / seconds * seconds..period.to).step_by(seconds as usize);
    let slice = |start: i64| TimeRange {
        from: start.max(period.from),
        to: (start + seconds).min(period.to),
    };
    starts.map(slice).collect()
}

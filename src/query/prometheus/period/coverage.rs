//! Finds out, minute by minute, how much of the period of a `jobwatt report` Prometheus has data
//! for.
//!
//! A *gap* is a time for which it has nothing at all from jobwatt. A node's minute is *unmeasured*
//! if the node was on, and either Prometheus has no energy for it or one of its meters failed. The
//! node counts as on if Slurm or its own exporter shows that it was. The period is read in *slices*
//! of a few hours. A *meter* is a RAPL counter, a GPU, or a *whole-node meter* such as a BMC, which
//! metrics call `platform`.
//!
//! A node that has just booted is scraped only once Prometheus has discovered it. That loses
//! nothing, because its counters are billed from 0. So it counts as having energy from their start.

use std::collections::{BTreeMap, HashSet};

use super::slice::PeriodSlice;
use crate::model::MeterKind;
use crate::query::error::Result;
use crate::query::period_usage::DataCoverage;
use crate::query::prometheus::api::Prometheus;
use crate::query::prometheus::gauges::ACCOUNTING_START;
use crate::query::prometheus::nodes::NodesByInstance;
use crate::query::prometheus::times::MAX_SCRAPE_DELAY;
use crate::query::time_range::TimeRange;

/// A node's conditions are checked every minute, by this many subqueries that take the minutes in
/// turn. One with a point every minute will not do. VictoriaMetrics looks back for a sample only as
/// far as the previous point, and the conditions need [`MAX_SCRAPE_DELAY`].
const SUBQUERIES: i64 = 3;
/// The conditions also look [`MAX_SCRAPE_DELAY`] ahead. Not every store takes a negative `offset`,
/// so they are evaluated at least this many minutes after the time that they are about.
const LEAST_OFFSET_MINUTES: i64 = 3;

#[derive(Debug, Default)]
pub struct CoverageReader {
    /// All but the gaps, which are added at the end.
    coverage: DataCoverage,
    /// The times, in whole minutes, without any sample from jobwatt.
    empty_minutes: Vec<TimeRange>,
    /// Whether any slice so far had a sample from jobwatt.
    pub has_data: bool,
}

/// For how many seconds of a slice each of these was true of one node.
#[derive(Default)]
struct NodeSeconds {
    /// In Slurm, the node was not powered down, powering down, powering up or `future`.
    awake: f64,
    /// The node was awake, Slurm had it as down or not responding, and it was not `reporting`.
    down: f64,
    /// The node's exporter was being scraped, or was pushing.
    reporting: f64,
    /// The node published energy from RAPL, or from a whole-node meter.
    with_energy: f64,
    /// A meter could not be read. Of several meters, this is the one that failed longest.
    meter_failing: f64,
}

/// A condition in PromQL, and the field that gets the time for which it held.
type NodeCondition = (String, fn(&mut NodeSeconds) -> &mut f64);

impl CoverageReader {
    pub fn finish(self) -> DataCoverage {
        DataCoverage {
            gaps: self.gaps().collect(),
            ..self.coverage
        }
    }

    /// The times without samples that are too long to be only the wait for a scrape.
    fn gaps(&self) -> impl Iterator<Item = TimeRange> {
        let is_long = |gap: &TimeRange| gap.seconds() as f64 > MAX_SCRAPE_DELAY;
        self.empty_minutes.iter().copied().filter(is_long)
    }

    /// Notes the minutes that begin in the slice and have no sample, and returns whether the slice
    /// may have samples. This uses `count_over_time`, because a plain query looks back for five
    /// minutes and would hide that much of each gap.
    pub fn find_empty_minutes(
        &mut self,
        prometheus: &Prometheus,
        slice: TimeRange,
    ) -> Result<bool> {
        let minutes = (slice.from + 59) / 60..(slice.to + 59) / 60;
        if minutes.is_empty() {
            return Ok(true);
        }
        let one_minute = TimeRange::before(60, 60).as_promql();
        let counts = ["node_info", "last_sample_time_seconds", "slurm_up"].map(|metric| {
            let selector = prometheus.selector(metric, &[]);
            format!("count(count_over_time({selector}[{one_minute}]))")
        });
        let last_second_of_each = TimeRange {
            from: minutes.start * 60 + 59,
            to: minutes.end * 60 - 1,
        };
        let found = prometheus.range_query(&counts.join(" or "), last_second_of_each, 60)?;
        let points = found.iter().flat_map(|series| &series.samples);
        let with_samples = HashSet::<i64>::from_iter(points.map(|&(at, _)| at as i64 / 60));
        for minute in minutes.filter(|minute| !with_samples.contains(minute)) {
            let (from, to) = (minute * 60, minute * 60 + 60);
            match self.empty_minutes.last_mut() {
                Some(previous) if previous.to == from => previous.to = to,
                _ => self.empty_minutes.push(TimeRange { from, to }),
            }
        }
        self.has_data |= !with_samples.is_empty();
        Ok(!with_samples.is_empty())
    }

    /// Adds the nodes' time in the slice. Returns the *unobserved* time, in seconds added up over
    /// nodes: the most time in which a job could have run without Prometheus getting its series.
    /// That is infinite if the slice has a gap, or if Slurm's list of nodes is missing.
    pub fn add_nodes(
        &mut self,
        prometheus: &Prometheus,
        nodes: &NodesByInstance,
        slice: &PeriodSlice,
    ) -> Result<f64> {
        let by_node = self.read_node_seconds(prometheus, nodes, slice)?;
        let has_node_list = by_node.values().any(|node| node.awake > 0.0);
        let has_gap = self.gaps().any(|gap| gap.to > slice.range.from);
        // What a node counted between its last scrape and a reset of its counters is lost. So each
        // counter that was reset adds the longest wait for a scrape.
        let counters = (slice.meters.values()).flat_map(|meter| meter.node_energy.values());
        let mut unobserved = match has_node_list && !has_gap {
            true => counters.filter(|counter| counter.was_reset).count() as f64 * MAX_SCRAPE_DELAY,
            false => f64::INFINITY,
        };
        for (name, node) in by_node {
            let on = (node.awake - node.down)
                .max(node.reporting)
                .max(node.with_energy);
            let without_energy = on - node.with_energy;
            let unmeasured = without_energy + node.meter_failing.min(node.with_energy);
            self.coverage.node_seconds += on;
            self.coverage.down_seconds += node.down;
            if unmeasured > 0.0 {
                *self.coverage.unmeasured_seconds.entry(name).or_default() += unmeasured;
            }
            unobserved += without_energy + node.down;
        }
        Ok(unobserved)
    }

    /// Returns each node's times in the slice, by its name. A node is *billed* either by its
    /// whole-node meter, or by RAPL and GPUs. Only the failures of those meters count. For nodes
    /// billed by RAPL, this also notes which domains, such as `dram`, they have.
    fn read_node_seconds(
        &mut self,
        prometheus: &Prometheus,
        nodes: &NodesByInstance,
        slice: &PeriodSlice,
    ) -> Result<BTreeMap<String, NodeSeconds>> {
        let mut by_node = BTreeMap::<String, NodeSeconds>::new();
        // By the condition's index and the series' labels.
        let mut seconds_by_series = BTreeMap::<_, f64>::new();
        for offset in (0..SUBQUERIES).map(|index| (LEAST_OFFSET_MINUTES + index) * 60) {
            let conditions = node_conditions(prometheus, slice, offset);
            for (index, (condition, field)) in conditions.into_iter().enumerate() {
                let length = slice.range.as_promql();
                let query = format!("60 * count_over_time(({condition})[{length}:{SUBQUERIES}m])");
                for series in prometheus.instant_query(&query, slice.range.to + offset)? {
                    let (name, domain) = (nodes.name(&series), series.label("domain"));
                    let sum = seconds_by_series
                        .entry((index, series.labels.clone()))
                        .or_default();
                    *sum += series.value();
                    let seconds = field(by_node.entry(name.into()).or_default());
                    *seconds = seconds.max(*sum);
                    if !domain.is_empty() && slice.is_billed(MeterKind::Rapl, name) {
                        self.coverage.rapl_domains.insert(domain.into());
                    }
                }
            }
        }
        for (&kind, meter) in &slice.meters {
            for (key, unmeasured) in &meter.unmeasured_time {
                if slice.is_billed(kind, &key.node) {
                    let node = by_node.entry(key.node.clone()).or_default();
                    node.meter_failing = node.meter_failing.max(unmeasured.largest());
                }
            }
        }
        Ok(by_node)
    }
}

/// Each condition is about the time `offset` seconds before its evaluation.
fn node_conditions(
    prometheus: &Prometheus,
    slice: &PeriodSlice,
    offset: i64,
) -> Vec<NodeCondition> {
    let selector = |metric, matcher| {
        format!(
            "{} offset {offset}s",
            prometheus.selector(metric, &[matcher])
        )
    };
    // A series that was pushed over OTLP gets no staleness marker, so a query finds its last sample
    // for five minutes. The sample's age is therefore checked.
    let recent = |metric, matcher| {
        let (selector, oldest) = (selector(metric, matcher), MAX_SCRAPE_DELAY + offset as f64);
        format!("({selector} and (time() - timestamp({selector}) < {oldest}))")
    };
    let soon_after = |function, metric, matcher| {
        let (selector, ahead) = (
            prometheus.selector(metric, &[matcher]),
            MAX_SCRAPE_DELAY as i64,
        );
        format!(
            "{function}({selector}[{ahead}s] offset {}s)",
            offset - ahead
        )
    };
    let counters_began = soon_after("min_over_time", ACCOUNTING_START, "");
    let has_just_booted =
        format!("(time() - {offset} - {counters_began}) >= 0 < {MAX_SCRAPE_DELAY}");
    let published = |metric, matcher| {
        let later = soon_after("max_over_time", metric, matcher);
        let recent = recent(metric, matcher);
        format!("({recent} or ({later} and on (instance) ({has_just_booted})))")
    };
    let is_set = |metric, matcher| selector(metric, matcher) + " == 1";
    let power_flags = recent(
        "slurm_node_flag",
        r#"flag=~"powered_down|powering_down|powering_up""#,
    );
    let future = is_set("slurm_node_state", r#"state="future""#);
    let down = is_set("slurm_node_state", r#"state="down""#);
    let not_responding = is_set("slurm_node_flag", r#"flag="not_responding""#);
    let info = published("node_info", "");
    // The label `consumer` says who was charged. Any one of its values shows that the node has RAPL
    // energy, so only `system` (work outside Slurm) is asked for.
    let rapl = published("node_energy_joules_total", r#"consumer="system""#);
    // This series exists while the node divides a whole-node meter's energy among its jobs.
    let whole_node_meter = published("source_info", r#"source="platform_estimate""#);

    // Each flag has a series that is 0 while the flag is not set.
    let awake = format!("max by (slurm_node) ({power_flags}) == 0 unless on (slurm_node) {future}");
    let down = format!(
        "({awake}) and on (slurm_node) ({down} or {not_responding}) unless on (slurm_node) {info}"
    );
    let reporting = format!("count by (slurm_node, instance) ({info})");
    let has_rapl = format!("count by (slurm_node, instance, domain) ({rapl})");
    let has_whole_node_meter = format!("count by (slurm_node, instance) ({whole_node_meter} == 1)");
    let mut conditions: Vec<NodeCondition> = vec![
        (awake, |node| &mut node.awake),
        (down, |node| &mut node.down),
        (reporting, |node| &mut node.reporting),
        (has_rapl, |node| &mut node.with_energy),
    ];
    if !slice.nodes_with_whole_node_meter.is_empty() {
        conditions.push((has_whole_node_meter, |node| &mut node.with_energy));
    }
    conditions
}

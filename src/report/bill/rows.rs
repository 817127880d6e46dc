//! The bill's rows, which add up to the meter. This is also its JSON.

use jiff::Timestamp;
use serde::Serialize;

use super::{Energy, Grouping, Request, Totals};
use crate::report::cost::{Assumptions, Cost, GPU};
use crate::report::show::{self, JOULES_IN_A_KWH};

/// Every large cluster has a few nodes that are down, and a few jobs that were never listed.
const TOLERATED_SHARE: f64 = 0.01;
/// As when Prometheus restarts.
const TOLERATED_BLINDNESS: f64 = 300.0;

#[derive(Debug, Serialize)]
pub struct Bill {
    pub by: Grouping,
    pub from: String,
    pub to: String,
    #[serde(skip)]
    pub period: [f64; 2],
    pub rows: Vec<Row>,
    pub meter: Row,
    /// Whether the figures are estimated shares of whole-node meters.
    pub estimate: bool,
    pub domains: Vec<String>,
    pub node_hours: f64,
    pub unmeasured_node_hours: f64,
    pub hours_without_data: f64,
    pub assumptions: Assumptions,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Row {
    /// The grouping's name for an owner's row, and otherwise what it is.
    pub kind: &'static str,
    pub name: Option<String>,
    pub jobs: Option<usize>,
    pub energy_joules: f64,
    pub energy_kwh: f64,
    /// A part of it, where any node has GPUs.
    pub gpu_kwh: Option<f64>,
    #[serde(flatten)]
    pub cost: Cost,
}

impl Bill {
    pub(super) fn new(totals: Totals, request: Request, partial: Option<String>) -> Self {
        let row = |kind, name, jobs, Energy { joules, gpu }| Row {
            kind,
            name,
            jobs,
            energy_joules: joules,
            energy_kwh: joules / JOULES_IN_A_KWH,
            gpu_kwh: totals.has_gpus.then_some(gpu / JOULES_IN_A_KWH),
            cost: request.assumptions.cost_of(joules),
        };
        let consumer = |name: &str| totals.consumers.get(name).copied().unwrap_or_default();
        let owned = totals.owners.iter().filter(|(name, _)| name.is_some());
        let owned = owned.map(|(name, usage)| {
            row(
                request.by.name(),
                name.clone(),
                Some(usage.jobs.len()),
                usage.energy,
            )
        });
        let mut rows = Vec::from_iter(owned);
        rows.sort_by(|a, b| b.energy_joules.total_cmp(&a.energy_joules));

        // Besides jobs that were never listed, it has those whose series were never scraped.
        let unlisted = totals.owners.get(&None);
        let billed = rows.iter().fold(0.0, |sum, row| sum + row.energy_joules);
        let rest = consumer("jobs").joules - billed;
        let seen = unlisted.map_or(0.0, |usage| usage.energy.joules);
        // What is left over from adding up floating-point numbers is no job's.
        let unknown = if rest > seen + billed * 1e-9 {
            rest
        } else {
            seen
        };
        let on_gpus = |rows: &[Row]| {
            rows.iter()
                .filter_map(|row| row.gpu_kwh)
                .fold(0.0, |sum, kwh| sum + kwh * JOULES_IN_A_KWH)
        };
        let unknown_on_gpus = (consumer("jobs").gpu - on_gpus(&rows))
            .max(unlisted.map_or(0.0, |usage| usage.energy.gpu));
        rows.push(row(
            "unknown",
            None,
            Some(unlisted.map_or(0, |usage| usage.jobs.len())),
            Energy {
                joules: unknown,
                gpu: unknown_on_gpus.min(unknown),
            },
        ));
        rows.extend(
            ["system", "unallocated", "unidentified"]
                .map(|name| row(name, None, None, consumer(name))),
        );
        let meter = rows.iter().map(|row| row.energy_joules).sum();

        let watch = &totals.watch;
        let unmeasured = watch
            .unmeasured_seconds
            .values()
            .fold(0.0, |sum, seconds| sum + seconds);
        let mut worst = Vec::from_iter(&watch.unmeasured_seconds);
        worst.sort_by(|a, b| b.1.total_cmp(a.1));
        let begins_late = watch
            .first_data
            .filter(|&first| (first - request.period.from) as f64 > TOLERATED_BLINDNESS);
        let warnings = [
            partial,
            (watch.blind_seconds > TOLERATED_BLINDNESS).then(|| {
                let why = match begins_late {
                    Some(first) => format!("Its data begin about {}: the rest is beyond its retention, or from before jobwatt ran.", show::date(first as f64)),
                    None => "Jobs that ran only then are under unknown, and nodes that rebooted then have lost energy.".into(),
                };
                format!("Prometheus has no data for {} of the period. {why}", show::duration(watch.blind_seconds))
            }),
            (unmeasured > watch.node_seconds * TOLERATED_SHARE).then(|| {
                let (share, nodes) = (show::percent(unmeasured / watch.node_seconds), show::some_of(worst.iter().map(|node| node.0)));
                let why = if request.whole_node { " A node without a whole-node meter is not billed." } else { "" };
                format!("{share} of the node-hours are unmeasured, most of all on {nodes}.{why}")
            }),
            (unknown > (billed + unknown) * TOLERATED_SHARE).then(|| {
                let (share, by) = (show::percent(unknown / (billed + unknown)), request.by.name());
                format!("{share} of the jobs' energy has no known {by}. Check that `jobwatt cluster` ran and was scraped, with {by} in --slurm.job-labels, and that --ended.linger is several scrape intervals.")
            }),
            (totals.carried_in > meter * TOLERATED_SHARE).then(|| {
                format!("{} kWh is from gaps in scraping that began before the period, so part of it was used earlier.", show::kilowatt_hours(totals.carried_in))
            }),
            (seen - rest > meter * TOLERATED_SHARE / 10.0).then(|| {
                format!("Jobs used {} kWh before their nodes were first scraped. It is added to the meter.", show::kilowatt_hours(seen - rest))
            }),
        ];
        let period = [request.period.from, request.period.to];
        let [from, to] = period.map(|time| {
            show::or_unknown(Timestamp::from_second(time).ok(), |time| time.to_string())
        });
        Self {
            by: request.by,
            from,
            to,
            period: period.map(|time| time as f64),
            meter: row(
                "meter",
                None,
                None,
                Energy {
                    joules: meter,
                    gpu: on_gpus(&rows),
                },
            ),
            rows,
            estimate: request.whole_node,
            domains: (watch.domains.iter().rev().cloned())
                .chain(totals.has_gpus.then(|| GPU.into()))
                .chain(request.whole_node.then(|| "whole_node_estimate".into()))
                .collect(),
            node_hours: watch.node_seconds / 3_600.0,
            unmeasured_node_hours: unmeasured / 3_600.0,
            hours_without_data: watch.blind_seconds / 3_600.0,
            warnings: warnings.into_iter().flatten().collect(),
            assumptions: request.assumptions,
        }
    }
}

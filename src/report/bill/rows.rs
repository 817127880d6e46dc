//! The bill's rows, which add up to the meter. This is also its JSON.

use jiff::Timestamp;
use serde::Serialize;

use super::doubts::Doubt;
use super::totals::{Energy, Totals};
use super::watch::Watch;
use super::{Grouping, Request, warnings};
use crate::report::cost::{Assumptions, Cost, GPU};
use crate::report::show::{self, JOULES_IN_A_KWH};

#[derive(Debug, Serialize)]
pub struct Bill {
    pub by: Grouping,
    pub from: String,
    pub to: String,
    #[serde(skip)]
    pub period: [f64; 2],
    pub cluster: Option<String>,
    pub source: &'static str,
    pub location: String,
    pub jobwatt_version: &'static str,
    pub created: String,
    pub rows: Vec<Row>,
    pub meter: Row,
    /// Whether the figures are estimated shares of whole-node meters.
    pub estimate: bool,
    pub domains: Vec<String>,
    pub node_hours: f64,
    pub unmeasured_node_hours: f64,
    /// They are not among the node-hours.
    pub down_node_hours: f64,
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
    /// `None` for an owner whose nodes reported nothing.
    pub energy_joules: Option<f64>,
    pub energy_kwh: Option<f64>,
    /// A part of it, where any node has GPUs.
    pub gpu_kwh: Option<f64>,
    #[serde(flatten)]
    pub cost: Cost,
    pub doubts: Vec<Doubt>,
}

/// Where the figures are from, and what it says of them.
pub struct Source {
    pub cluster: Option<String>,
    pub location: String,
    pub warnings: Vec<String>,
}

fn sum(energies: impl IntoIterator<Item = Energy>) -> Energy {
    let add = |a: Energy, b: Energy| Energy {
        joules: a.joules + b.joules,
        gpu: a.gpu + b.gpu,
    };
    energies.into_iter().fold(Energy::default(), add)
}

impl Bill {
    pub(super) fn new(totals: Totals, watch: &Watch, request: Request, source: Source) -> Self {
        let row = |kind, energy: Option<Energy>| Row {
            kind,
            name: None,
            jobs: None,
            energy_joules: energy.map(|it| it.joules),
            energy_kwh: energy.map(|it| it.joules / JOULES_IN_A_KWH),
            gpu_kwh: (energy.filter(|_| totals.has_gpus)).map(|it| it.gpu / JOULES_IN_A_KWH),
            cost: (energy.map(|it| request.assumptions.cost_of(it.joules))).unwrap_or_default(),
            doubts: Vec::new(),
        };
        let owned = || totals.owners.iter().filter(|(name, _)| name.is_some());
        let mut rows = Vec::from_iter(owned().filter_map(|(name, usage)| {
            let joules = usage.energy.map_or(0.0, |energy| energy.joules);
            let doubts = usage.doubts.that_matter(joules, usage.node_seconds);
            // Without energy or doubts, its jobs began so late that they are in the next period.
            (usage.energy.is_some() || !doubts.is_empty()).then(|| Row {
                name: name.clone(),
                jobs: Some(usage.jobs.len()),
                doubts,
                ..row(request.by.name(), usage.energy)
            })
        }));
        let rank = |row: &Row| row.energy_joules.unwrap_or(f64::MIN);
        rows.sort_by(|a, b| rank(b).total_cmp(&rank(a)));

        // Besides jobs that were never listed, it has those whose series were never scraped.
        let consumer = |name: &str| totals.consumers.get(name).copied().unwrap_or_default();
        let unlisted = totals.owners.get(&None);
        let seen = unlisted.and_then(|usage| usage.energy).unwrap_or_default();
        let billed = sum(owned().filter_map(|(_, usage)| usage.energy));
        let rest = consumer("jobs").joules - billed.joules;
        // What is left over from adding up floating-point numbers is no job's.
        let joules = match rest > seen.joules + billed.joules * 1e-9 {
            true => rest,
            false => seen.joules,
        };
        let gpu = (consumer("jobs").gpu - billed.gpu)
            .max(seen.gpu)
            .min(joules);
        let unknown = Energy { joules, gpu };
        rows.push(Row {
            jobs: Some(unlisted.map_or(0, |usage| usage.jobs.len())),
            ..row("unknown", Some(unknown))
        });
        let overhead = ["system", "unallocated", "unidentified"];
        rows.extend(overhead.map(|name| row(name, Some(consumer(name)))));
        let meter = sum([billed, unknown].into_iter().chain(overhead.map(consumer)));

        let [from, to, created] = [request.period.from, request.period.to, request.now]
            .map(|time| show::or_unknown(Timestamp::from_second(time).ok(), |it| it.to_string()));
        let unmeasured = watch.unmeasured_seconds.values();
        let mut bill = Self {
            by: request.by,
            from,
            to,
            period: [request.period.from as f64, request.period.to as f64],
            cluster: source.cluster,
            source: "prometheus",
            location: source.location,
            jobwatt_version: env!("CARGO_PKG_VERSION"),
            created,
            meter: row("meter", Some(meter)),
            rows,
            estimate: request.whole_node,
            domains: (watch.domains.iter().rev().cloned())
                .chain(totals.has_gpus.then(|| GPU.into()))
                .chain(request.whole_node.then(|| "whole_node_estimate".into()))
                .collect(),
            node_hours: watch.node_seconds / 3_600.0,
            unmeasured_node_hours: unmeasured.fold(0.0, |sum, seconds| sum + seconds) / 3_600.0,
            down_node_hours: watch.down_seconds / 3_600.0,
            hours_without_data: watch.blind_seconds() / 3_600.0,
            warnings: source.warnings,
            assumptions: request.assumptions.clone(),
        };
        let warnings = warnings::of(&bill, &totals, watch, seen.joules - rest);
        bill.warnings.extend(warnings);
        bill
    }
}

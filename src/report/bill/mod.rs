//! `jobwatt report`: a period's energy, by who used it.

mod basis;
mod gains;
mod owners;
pub mod period;
mod rows;
pub mod text;
mod watch;

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::cost::Assumptions;
use super::show;
use crate::query::counters::Counter;
use crate::query::nodes::Nodes;
use crate::query::prometheus::{Prometheus, Span};
use crate::query::{Failure, Result};
use gains::{JobCounter, NodeCounter};
pub use rows::Bill;
use watch::Watch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    Account,
    User,
    Partition,
}

impl Grouping {
    fn name(self) -> &'static str {
        ["account", "user", "partition"][self as usize]
    }
}

pub struct Request {
    pub by: Grouping,
    pub period: Span,
    pub slice_seconds: i64,
    pub whole_node: bool,
    pub assumptions: Assumptions,
}

#[derive(Clone, Copy, Default)]
struct Energy {
    joules: f64,
    /// A part of it.
    gpu: f64,
}

impl Energy {
    fn add(&mut self, joules: f64, is_gpu: bool) {
        self.joules += joules;
        self.gpu += if is_gpu { joules } else { 0.0 };
    }
}

#[derive(Default)]
struct Usage {
    energy: Energy,
    jobs: HashSet<u32>,
}

#[derive(Default)]
struct Totals {
    /// `None` for the jobs whose owner is not known.
    owners: BTreeMap<Option<String>, Usage>,
    consumers: BTreeMap<String, Energy>,
    has_gpus: bool,
    carried_in: f64,
    watch: Watch,
}

/// `progress` is told how many slices are done, and of how many.
pub fn gather(
    prometheus: &Prometheus,
    request: Request,
    mut progress: impl FnMut(usize, usize),
) -> Result<Bill> {
    let of_nodes = |(metric, kept)| {
        NodeCounter::new(Counter {
            prometheus,
            metric,
            matcher: "",
            kept,
            summed: &[],
        })
    };
    let families = if request.whole_node {
        basis::WHOLE_NODE
    } else {
        basis::MEASURED
    };
    let mut counters = Vec::from_iter(families.iter().map(|family| {
        let jobs = JobCounter::new(prometheus, family.of_jobs, family.parts);
        (
            family.is_gpu,
            of_nodes(family.of_consumers),
            jobs,
            family.unmeasured.map(of_nodes),
        )
    }));
    let (mut nodes, mut totals) = (Nodes::default(), Totals::default());

    let slices = period::slices(request.period, request.slice_seconds);
    for (done, &slice) in slices.iter().enumerate() {
        progress(done, slices.len());
        if !(nodes.learn(prometheus, "", slice)? | totals.watch.look_at(prometheus, slice)?) {
            continue;
        }
        nodes.ensure_one_cluster()?;
        let (mut gains, mut failing) = (Vec::new(), Vec::new());
        for (is_gpu, consumers, jobs, unmeasured) in &mut counters {
            for (key, joules) in consumers.gains(&nodes, slice)? {
                totals
                    .consumers
                    .entry(key.labels[0].clone())
                    .or_default()
                    .add(joules, *is_gpu);
                totals.has_gpus |= *is_gpu;
            }
            let of_jobs = jobs.gains(&nodes, &consumers.new_nodes, slice)?.into_iter();
            gains.extend(
                of_jobs
                    .filter(|gain| gain.1 > 0.0)
                    .map(|(key, joules)| (key, joules, *is_gpu)),
            );
            if let Some(unmeasured) = unmeasured {
                failing.extend(unmeasured.gains(&nodes, slice)?);
            }
        }
        let ids = Vec::from_iter(gains.iter().map(|gain| gain.0.labels[0].as_str()));
        let owners = owners::of_jobs(prometheus, request.by, &ids, slice)?;
        for (id, &(_, joules, is_gpu)) in ids.iter().zip(&gains) {
            let usage = totals.owners.entry(owners.get(*id).cloned()).or_default();
            usage.energy.add(joules, is_gpu);
            usage.jobs.extend(id.parse::<u32>());
        }
        (totals.watch).count_nodes(prometheus, &nodes, &failing, request.whole_node, slice)?;
    }
    progress(slices.len(), slices.len());
    totals.carried_in = counters.iter().map(|counter| counter.1.carried_in).sum();

    if totals.consumers.is_empty() {
        let [from, to] =
            [request.period.from, request.period.to].map(|time| show::date(time as f64));
        let partial = prometheus
            .warning()
            .map_or(String::new(), |warning| format!(". {warning}"));
        return Err(Failure::new(
            format_args!(
                "Prometheus at {} has no node's energy from {from} to {to}{partial}",
                prometheus.client.url
            ),
            match totals.watch.first_data {
                None => {
                    "The period may be beyond its retention, which is 15 days by default. Also check --cluster.name."
                }
                Some(_) if request.whole_node => {
                    "No node has a whole-node meter. Run `jobwatt doctor` on one, or leave out --whole-node."
                }
                Some(_) => {
                    "Run `jobwatt doctor` on a node, and check that jobwatt_node_energy_joules_total is not excluded."
                }
            },
        ));
    }
    Ok(Bill::new(totals, request, prometheus.warning()))
}

//! `jobwatt report`: a period's energy, by who used it.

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
    pub assumptions: Assumptions,
}

#[derive(Default)]
struct Usage {
    joules: f64,
    jobs: HashSet<u32>,
}

#[derive(Default)]
struct Totals {
    /// `None` for the jobs whose owner is not known.
    owners: BTreeMap<Option<String>, Usage>,
    consumers: BTreeMap<String, f64>,
    carried_in: f64,
    watch: Watch,
}

/// `progress` is told how many slices are done, and of how many.
pub fn gather(
    prometheus: &Prometheus,
    request: Request,
    mut progress: impl FnMut(usize, usize),
) -> Result<Bill> {
    let of_nodes = |metric, kept| {
        NodeCounter::new(Counter {
            prometheus,
            metric,
            matcher: "",
            kept,
            summed: &[],
        })
    };
    let mut consumers = of_nodes("node_energy_joules_total", &["consumer", "domain"]);
    let mut failing = of_nodes("rapl_unmeasured_seconds_total", &["domain", "package"]);
    let mut jobs = JobCounter::new(prometheus);
    let (mut nodes, mut totals) = (Nodes::default(), Totals::default());

    let slices = period::slices(request.period, request.slice_seconds);
    for (done, &slice) in slices.iter().enumerate() {
        progress(done, slices.len());
        if !(nodes.learn(prometheus, "", slice)? | totals.watch.look_at(prometheus, slice)?) {
            continue;
        }
        nodes.ensure_one_cluster()?;
        for (key, joules) in consumers.gains(&nodes, slice)? {
            *totals.consumers.entry(key.labels[0].clone()).or_default() += joules;
        }
        let mut gains = jobs.gains(&nodes, &consumers.new_nodes, slice)?;
        gains.retain(|&(_, joules)| joules > 0.0);
        let ids = Vec::from_iter(gains.iter().map(|(key, _)| key.labels[0].as_str()));
        let owners = owners::of_jobs(prometheus, request.by, &ids, slice)?;
        for (id, (_, joules)) in ids.iter().zip(&gains) {
            let usage = totals.owners.entry(owners.get(*id).cloned()).or_default();
            usage.joules += joules;
            usage.jobs.extend(id.parse::<u32>());
        }
        (totals.watch).count_nodes(prometheus, &nodes, &failing.gains(&nodes, slice)?, slice)?;
    }
    progress(slices.len(), slices.len());
    totals.carried_in = consumers.carried_in;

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
                Some(_) => {
                    "Run `jobwatt doctor` on a node, and check that jobwatt_node_energy_joules_total is not excluded."
                }
            },
        ));
    }
    Ok(Bill::new(totals, request, prometheus.warning()))
}

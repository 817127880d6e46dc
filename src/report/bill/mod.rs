//! `jobwatt report`: a period's energy, by who used it.

mod basis;
mod coverage;
mod doubts;
pub mod period;
mod readers;
mod rows;
pub mod text;
mod totals;
mod warnings;
mod watch;

use serde::Serialize;

use super::cost::Assumptions;
use super::show;
use crate::query::nodes::Nodes;
use crate::query::prometheus::{Clusters, Prometheus, Span};
use crate::query::slurm_runs::Owner;
use crate::query::{Failure, Result};
use readers::Readers;
pub use rows::Bill;
use rows::Source;
use totals::Totals;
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

    fn of(self, owner: &Owner) -> &str {
        [&owner.account, &owner.user, &owner.partition][self as usize]
    }
}

pub struct Request {
    pub by: Grouping,
    pub period: Span,
    /// Unix seconds.
    pub now: i64,
    pub slice_seconds: i64,
    pub whole_node: bool,
    pub assumptions: Assumptions,
}

/// `progress` is told how many slices are done, and of how many.
pub fn gather(
    prometheus: &Prometheus,
    request: Request,
    mut progress: impl FnMut(usize, usize),
) -> Result<Bill> {
    let (mut readers, mut nodes) = (Readers::new(&request), Nodes::default());
    let (mut totals, mut watch) = (Totals::default(), Watch::default());
    let (mut clusters, mut withheld) = (Clusters::default(), None);

    let spans = period::slices(request.period, request.slice_seconds);
    for (done, &span) in spans.iter().enumerate() {
        progress(done, spans.len());
        if !(nodes.learn(prometheus, "", span)? | watch.look_at(prometheus, span)?) {
            continue;
        }
        clusters.of_nodes.clone_from(&nodes.clusters);
        clusters.only_one()?;
        let slice = readers.read(prometheus, &nodes, span)?;
        (clusters.of_controllers).extend(slice.runs.of_slurm.clusters.iter().cloned());
        let unwatched = watch.count_nodes(prometheus, &nodes, &slice)?;
        totals.add(&slice, unwatched, &request);
        withheld = prometheus.withheld(span)?.or(withheld);
    }
    progress(spans.len(), spans.len());

    if totals.consumers.is_empty() || request.whole_node && !totals.has_estimates {
        let [from, to] =
            [request.period.from, request.period.to].map(|time| show::date(time as f64));
        let reasons = prometheus.warning().into_iter().chain(withheld);
        let partial =
            String::from_iter(reasons.map(|it| format!(". {}", it.trim_end_matches('.'))));
        return Err(Failure::new(
            format_args!(
                "Prometheus at {} has no node's energy from {from} to {to}{partial}",
                prometheus.client.url
            ),
            match watch.has_data() {
                false => {
                    "The period may be beyond its retention, which is 15 days by default. Also check --cluster.name."
                }
                true if request.whole_node => {
                    "No node has a whole-node meter. Run `jobwatt doctor` on one, or leave out --whole-node."
                }
                true => {
                    "Run `jobwatt doctor` on a node, and check that jobwatt_node_energy_joules_total is not excluded."
                }
            },
        ));
    }
    let source = Source {
        cluster: clusters.only_one()?,
        location: prometheus.client.url.to_string(),
        warnings: prometheus.warning().into_iter().collect(),
    };
    let mut bill = Bill::new(totals, &watch, request, source);
    // What was withheld from a scrape may have arrived over OTLP.
    let lacks_something = !bill.warnings.is_empty();
    bill.warnings.extend(withheld.filter(|_| lacks_something));
    Ok(bill)
}

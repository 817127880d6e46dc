//! How much of a slice was watched, minute by minute.

use std::collections::{BTreeMap, BTreeSet};

use super::gains::Gains;
use crate::query::nodes::Nodes;
use crate::query::prometheus::{Prometheus, Span};
use crate::query::{Result, Series};

#[derive(Debug, Default)]
pub struct Watch {
    /// In which Prometheus has nothing at all from jobwatt.
    pub blind_seconds: f64,
    pub first_data: Option<i64>,
    pub node_seconds: f64,
    /// By node.
    pub unmeasured_seconds: BTreeMap<String, f64>,
    pub domains: BTreeSet<String>,
}

/// For each series of an expression, the seconds for which it is there.
fn seconds_with(prometheus: &Prometheus, expression: &str, slice: Span) -> Result<Vec<Series>> {
    prometheus.at(
        &format!("60 * count_over_time(({expression})[{}:1m])", slice.range()),
        slice.to,
    )
}

impl Watch {
    /// Returns whether anything was published in it.
    pub fn look_at(&mut self, prometheus: &Prometheus, slice: Span) -> Result<bool> {
        let signs = ["node_info", "last_sample_time_seconds", "slurm_up"];
        let signs = signs.map(|metric| format!("count({})", prometheus.select(metric, &[])));
        let seen = seconds_with(prometheus, &signs.join(" or "), slice)?;
        let seen = seen.first().map_or(0.0, Series::value);
        let blind = ((slice.to / 60 - slice.from / 60) as f64 * 60.0 - seen).max(0.0);
        self.blind_seconds += blind;
        if seen > 0.0 {
            self.first_data.get_or_insert(slice.from + blind as i64);
        }
        Ok(seen > 0.0)
    }

    /// `failing` is how long each of the nodes' meters was itself unmeasured.
    pub fn count_nodes(
        &mut self,
        prometheus: &Prometheus,
        nodes: &Nodes,
        failing: &Gains,
        whole_node: bool,
        slice: Span,
    ) -> Result<()> {
        let select = |metric, matcher| prometheus.select(metric, &[matcher]);
        let asleep = select(
            "slurm_node_flag",
            r#"flag=~"powered_down|powering_down|powering_up""#,
        );
        let future = select("slurm_node_state", r#"state="future""#);
        let on =
            format!("max by (slurm_node) ({asleep}) == 0 unless on (slurm_node) {future} == 1");
        let reporting = format!(
            "count by (slurm_node, instance) ({})",
            select("node_info", "")
        );
        let energy = match whole_node {
            true => select("source_info", r#"source="platform_estimate""#) + " == 1",
            false => select("node_energy_joules_total", r#"consumer="system""#),
        };
        let metered = format!("count by (slurm_node, instance, domain) ({energy})");

        #[derive(Default)]
        struct Seconds {
            on: f64,
            metered: f64,
            failing: f64,
        }
        let mut all = BTreeMap::<String, Seconds>::new();
        for expression in [&on, &reporting, &metered] {
            for series in seconds_with(prometheus, expression, slice)? {
                let node = all.entry(nodes.name(&series).into()).or_default();
                node.on = node.on.max(series.value());
                if expression == &metered {
                    node.metered = node.metered.max(series.value());
                    self.domains
                        .extend((!whole_node).then(|| series.label("domain").into()));
                }
            }
        }
        for (key, seconds) in failing {
            let node = all.entry(key.node.clone()).or_default();
            node.failing = node.failing.max(*seconds);
        }
        for (name, node) in all {
            self.node_seconds += node.on;
            let unmeasured = node.on - node.metered + node.failing.min(node.metered);
            if unmeasured > 0.0 {
                *self.unmeasured_seconds.entry(name).or_default() += unmeasured;
            }
        }
        Ok(())
    }
}

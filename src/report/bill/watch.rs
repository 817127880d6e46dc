//! How much of a slice was watched, minute by minute.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::basis::Meter;
use super::readers::Slice;
use crate::query::nodes::Nodes;
use crate::query::prometheus::{Prometheus, Span};
use crate::query::{FIRST_SCRAPE, Result, Series};

#[derive(Debug, Default)]
pub struct Watch {
    /// The stretches of whole minutes in which Prometheus has nothing at all from jobwatt.
    empty: Vec<Span>,
    has_data: bool,
    /// Of the nodes that were on.
    pub node_seconds: f64,
    pub down_seconds: f64,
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
    /// Returns whether anything was published in it. Samples are counted, because an instant query
    /// looks back for five minutes and would hide that much of each gap.
    pub fn look_at(&mut self, prometheus: &Prometheus, slice: Span) -> Result<bool> {
        let minutes = (slice.from + 59) / 60..(slice.to + 59) / 60;
        if minutes.is_empty() {
            return Ok(true);
        }
        let signs = ["node_info", "last_sample_time_seconds", "slurm_up"].map(|metric| {
            let (selection, range) = (prometheus.select(metric, &[]), Span::before(60, 60).range());
            format!("count(count_over_time({selection}[{range}]))")
        });
        let last_seconds = Span {
            from: minutes.start * 60 + 59,
            to: minutes.end * 60 - 1,
        };
        let seen = prometheus.every(60, &signs.join(" or "), last_seconds)?;
        let seen = seen.iter().flat_map(|series| &series.samples);
        let seen = HashSet::<i64>::from_iter(seen.map(|&(at, _)| at as i64 / 60));
        for minute in minutes.filter(|minute| !seen.contains(minute)) {
            match self.empty.last_mut() {
                Some(last) if last.to == minute * 60 => last.to += 60,
                _ => self.empty.push(Span::before(minute * 60 + 60, 60)),
            }
        }
        self.has_data |= !seen.is_empty();
        Ok(!seen.is_empty())
    }

    pub fn has_data(&self) -> bool {
        self.has_data
    }

    /// The stretches without data that are longer than the time between two scrapes.
    pub fn gaps(&self) -> impl Iterator<Item = Span> {
        let is_long = |gap: &Span| (gap.to - gap.from) as f64 > FIRST_SCRAPE;
        self.empty.iter().copied().filter(is_long)
    }

    pub fn blind_seconds(&self) -> f64 {
        self.gaps().map(|gap| gap.to - gap.from).sum::<i64>() as f64
    }

    /// Returns the most seconds on nodes in which a job could have run unseen.
    pub fn count_nodes(
        &mut self,
        prometheus: &Prometheus,
        nodes: &Nodes,
        slice: &Slice,
    ) -> Result<f64> {
        // Where no marker says that a series has stopped, its last sample is found for five minutes.
        let fresh = |metric, matcher| {
            let selection = prometheus.select(metric, &[matcher]);
            format!("({selection} and (time() - timestamp({selection}) < {FIRST_SCRAPE}))")
        };
        let asleep = fresh(
            "slurm_node_flag",
            r#"flag=~"powered_down|powering_down|powering_up""#,
        );
        let [future, down, silent] = [
            ("slurm_node_state", r#"state="future""#),
            ("slurm_node_state", r#"state="down""#),
            ("slurm_node_flag", r#"flag="not_responding""#),
        ]
        .map(|(metric, matcher)| prometheus.select(metric, &[matcher]) + " == 1");
        let info = fresh("node_info", "");
        let awake = format!("max by (slurm_node) ({asleep}) == 0 unless on (slurm_node) {future}");
        let down = format!(
            "({awake}) and on (slurm_node) ({down} or {silent}) unless on (slurm_node) {info}"
        );
        let reporting = format!("count by (slurm_node, instance) ({info})");
        let rapl = fresh("node_energy_joules_total", r#"consumer="system""#);
        let rapl = format!("count by (slurm_node, instance, domain) ({rapl})");
        let platform = fresh("source_info", r#"source="platform_estimate""#);
        let platform = format!("count by (slurm_node, instance) ({platform} == 1)");

        #[derive(Default)]
        struct Seconds {
            awake: f64,
            down: f64,
            reporting: f64,
            metered: f64,
            failing: f64,
        }
        type Field = fn(&mut Seconds) -> &mut f64;
        let mut questions: Vec<(&str, Field)> = vec![
            (&awake, |node| &mut node.awake),
            (&down, |node| &mut node.down),
            (&reporting, |node| &mut node.reporting),
            (&rapl, |node| &mut node.metered),
        ];
        if !slice.estimated_nodes.is_empty() {
            questions.push((&platform, |node| &mut node.metered));
        }
        let mut all = BTreeMap::<String, Seconds>::new();
        for (expression, field) in questions {
            for series in seconds_with(prometheus, expression, slice.span)? {
                let name = nodes.name(&series);
                let seconds = field(all.entry(name.into()).or_default());
                *seconds = seconds.max(series.value());
                let domain = Some(series.label("domain")).filter(|domain| !domain.is_empty());
                let domain = domain.filter(|_| slice.bills(Meter::Rapl, name));
                self.domains.extend(domain.map(str::to_owned));
            }
        }
        for gains in &slice.meters {
            let billed =
                (gains.unmeasured.iter()).filter(|it| slice.bills(gains.meter, &it.0.node));
            for (key, failing) in billed {
                let node = all.entry(key.node.clone()).or_default();
                node.failing = failing
                    .by_part
                    .values()
                    .copied()
                    .fold(node.failing, f64::max);
            }
        }
        let restarts = slice
            .meters
            .iter()
            .flat_map(|gains| gains.consumers.values());
        let mut unwatched =
            restarts.filter(|gains| gains.has_restarted).count() as f64 * FIRST_SCRAPE;
        let knows_all_nodes = all.values().any(|node| node.awake > 0.0);
        if !knows_all_nodes || self.gaps().any(|gap| gap.to > slice.span.from) {
            unwatched = f64::INFINITY;
        }
        for (name, node) in all {
            let on = (node.awake - node.down)
                .max(node.reporting)
                .max(node.metered);
            self.node_seconds += on;
            self.down_seconds += node.down;
            let unmeasured = on - node.metered + node.failing.min(node.metered);
            unwatched += on - node.metered + node.down;
            if unmeasured > 0.0 {
                *self.unmeasured_seconds.entry(name).or_default() += unmeasured;
            }
        }
        Ok(unwatched)
    }
}

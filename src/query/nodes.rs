//! Which node a series is from. One node may be both scraped and pushed, or change its address.

use std::collections::{BTreeSet, HashMap};

use super::prometheus::{Prometheus, Span};
use super::{Result, Series};

#[derive(Debug, Default)]
pub struct Nodes {
    by_instance: HashMap<String, String>,
    pub clusters: BTreeSet<String>,
}

impl Nodes {
    /// Returns whether any node reported in that span.
    pub fn learn(&mut self, prometheus: &Prometheus, matcher: &str, span: Span) -> Result<bool> {
        let selection = prometheus.select("node_info", &[matcher]);
        let all = prometheus.over("last_over_time", &selection, span)?;
        for info in &all {
            (self.by_instance).insert(
                info.label("instance").into(),
                info.label("slurm_node").into(),
            );
            self.clusters.insert(info.label("cluster").into());
        }
        Ok(!all.is_empty())
    }

    pub fn name<'a>(&'a self, series: &'a Series) -> &'a str {
        let instance = series.label("instance");
        let learned = self.by_instance.get(instance).map_or("", String::as_str);
        let names = [series.label("slurm_node"), learned, instance];
        names
            .into_iter()
            .find(|name| !name.is_empty())
            .unwrap_or("?")
    }
}

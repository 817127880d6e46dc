//! One time series of a jobwatt metric, as read from Prometheus or from an exporter's scrape.

use std::collections::BTreeMap;

/// The label with a job's id as in sacct's `JobIDRaw`: each element of an array has its own number.
pub const JOB_ID: &str = "slurm_job_id";
pub const STEP_ID: &str = "slurm_step_id";
/// jobwatt's own labels, besides those that begin with `slurm_`. Only the metrics that
/// `jobwatt job` and `jobwatt report` read are covered.
const OWN_LABELS: [&str; 10] = [
    "__name__", "domain", "part", "consumer", "meter", "reason", "cpu_mode", "package", "gpu",
    "hardware",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TimeSeries {
    pub labels: BTreeMap<String, String>,
    /// Pairs of Unix seconds and a value, oldest first. There is at least one pair, and every
    /// value is finite.
    pub samples: Vec<(f64, f64)>,
}

impl TimeSeries {
    /// The label's value, which is empty if the series has no such label.
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }

    /// Identifies the scrape target that the series came from. It is made of the labels that are
    /// the same on all series of one scrape: `instance`, and whatever else the site adds.
    pub fn target(&self) -> String {
        let is_added_by_site = |(name, _): &(&String, &String)| {
            !name.starts_with("slurm_") && !OWN_LABELS.contains(&name.as_str())
        };
        let labels = self.labels.iter().filter(is_added_by_site);
        labels
            .flat_map(|(name, value)| [name, "\0", value, "\0"])
            .collect()
    }

    /// The latest sample's value.
    pub fn value(&self) -> f64 {
        self.samples.last().map_or(0.0, |&(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::ExporterSnapshot;
    use crate::model::Snapshot;

    /// A series whose label is taken for the site's is not matched with its node's start times.
    #[test]
    fn every_series_of_a_job_has_the_target_of_its_node() {
        let target = |labels: Vec<String>| {
            let labels = labels.into_iter().chain(["instance".into()]);
            let labels = labels.map(|name| (name, "x".into())).collect();
            let samples = Vec::new();
            TimeSeries { labels, samples }.target()
        };
        let metrics = Snapshot::SECTIONS.iter().flat_map(|&(_, metrics)| metrics);
        for metric in metrics.filter(|metric| metric.has_job_label()) {
            let labels = metric.label_names().collect();
            assert_eq!(target(labels), target(Vec::new()), "{}", metric.name);
        }
    }
}

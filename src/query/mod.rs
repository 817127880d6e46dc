//! Reading back what jobwatt has published, from a Prometheus or from an exporter.

pub mod counter_history;
pub mod counters;
pub mod exposition;
pub mod http;
pub mod node_runs;
pub mod nodes;
pub mod origins;
pub mod prometheus;
pub mod run_owners;
pub mod slurm_runs;

use std::collections::BTreeMap;
use std::fmt::Display;

use crate::model::Problem;

pub const JOB: &str = "slurm_job_id";
pub const STEP: &str = "slurm_step_id";
pub const JOB_START: &str = "job_start_time_seconds";
/// A node that is woken for a job is discovered and scraped within this many seconds.
pub const FIRST_SCRAPE: f64 = 150.0;
/// jobwatt's own labels on the series that are read here, besides those that begin with `slurm_`.
const OWN_LABELS: [&str; 9] = [
    "__name__", "domain", "part", "consumer", "meter", "reason", "cpu_mode", "package", "gpu",
];

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Failure(pub Problem);

impl Failure {
    pub fn new(cause: impl Display, remedy: &'static str) -> Self {
        Self(Problem::new(cause, remedy))
    }
}

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Series {
    pub labels: BTreeMap<String, String>,
    /// Unix seconds and value, oldest first. There is at least one, and each is finite.
    pub samples: Vec<(f64, f64)>,
}

impl Series {
    /// Empty if it has none.
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }

    /// What is the same for all series of one scrape: `instance`, and whatever the site adds.
    pub fn target(&self) -> String {
        let is_added = |(name, _): &(&String, &String)| {
            !name.starts_with("slurm_") && !OWN_LABELS.contains(&name.as_str())
        };
        let labels = self.labels.iter().filter(is_added);
        labels
            .flat_map(|(name, value)| [name, "\0", value, "\0"])
            .collect()
    }

    pub fn value(&self) -> f64 {
        self.samples.last().map_or(0.0, |&(_, value)| value)
    }
}

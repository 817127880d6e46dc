//! Reading back what jobwatt has published, from a Prometheus or from an exporter.

pub mod counters;
pub mod exposition;
pub mod http;
mod lives;
pub mod nodes;
pub mod prometheus;

use std::collections::BTreeMap;
use std::fmt::Display;

use crate::model::Problem;

pub const JOB: &str = "slurm_job_id";
pub const STEP: &str = "slurm_step_id";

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

    pub fn value(&self) -> f64 {
        self.samples.last().map_or(0.0, |&(_, value)| value)
    }
}

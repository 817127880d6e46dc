//! The catalogue: every metric's name, unit, help text and labels, and how to read its values from
//! a snapshot, which holds all that jobwatt knew at one time. Scrapes, OTLP pushes and
//! `docs/reference/metrics.md` are all made from it.
//!
//! A new metric is one entry in the file for its subject. jobwatt runs in one of two *roles*, each
//! with its own metrics: as the exporter on a compute node, or as `jobwatt cluster`, which polls
//! Slurm.

mod both_roles;
mod catalogue;
mod cluster;
mod cluster_history;
mod cluster_jobs;
mod device;
mod exporter;
mod job;
mod job_resources;
mod metric;
mod node;
mod points;
#[cfg(feature = "internals")]
pub mod reference;

pub use catalogue::MetricSelection;
#[cfg(feature = "internals")]
pub use catalogue::catalogue;
pub use metric::{ExporterSnapshot, JOB, Metric, MetricKind, Published, STEP, label_pairs};

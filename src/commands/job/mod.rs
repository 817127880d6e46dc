//! `jobwatt job`: what a job used.
//!
//! `crate::query` fetches each job's usage node by node, from Prometheus, a node's exporter or a
//! node's file of ended jobs. `summary` adds that up into the answer. `figures` works out each
//! row's numbers, and `resources` those of GPUs and memory. `rated` applies prices that vary.
//! `warnings` says what is missing or estimated, and `notes` what else is worth knowing. The answer
//! is printed as JSON, or as tables (`text`) with a plot of power (`plot`).

mod figures;
mod notes;
mod plot;
mod rated;
mod resources;
mod summary;
pub mod text;
mod warnings;

pub use summary::JobSummary;

//! `jobwatt job` and `jobwatt jobs`: what a job used, and a list of jobs.
//!
//! `crate::query` fetches each job's usage node by node. `totals` adds that up, and `summary` makes
//! the answer for one job from it, and `list` that for many. `figures` works out each row's numbers,
//! `resources` those of GPUs and memory, and `waste` those of what was left idle. `rated` applies
//! prices that vary. `warnings` says what is missing or estimated, `notes` what else is worth knowing,
//! and `advice` what to ask for instead. An answer is printed as JSON, or by `text`, `tables`, `plot`,
//! `list_output` and `list_csv`.

mod advice;
mod figures;
pub mod list;
pub mod list_csv;
pub mod list_output;
mod notes;
mod plot;
mod rated;
mod resources;
mod summary;
pub mod tables;
pub mod text;
mod totals;
mod warnings;
mod waste;

pub use summary::JobSummary;

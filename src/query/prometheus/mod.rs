//! Reads jobs' energy and CPU time from Prometheus. It has the series of every node's exporter, and
//! those of `jobwatt cluster`, which publishes what Slurm's controller knows of jobs and nodes.
//!
//! `jobs` answers `jobwatt job`, and `period` answers `jobwatt report`. Both rest on `counters`,
//! which works out exactly how much counters increased, and on `runs`, which finds when each job
//! ran on each node and which user, account and partition it had at that time.

mod api;
mod clusters;
mod counters;
mod gauges;
mod jobs;
mod matchers;
mod nodes;
mod period;
mod rounding;
mod runs;
mod times;

pub use api::Prometheus;
#[cfg(feature = "internals")]
pub use api::parse_response;
pub use jobs::PrometheusJobs;
pub use period::PrometheusPeriods;

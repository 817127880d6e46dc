//! Decides when jobwatt reads a node or asks Slurm, and publishes each result as a snapshot that
//! cannot be changed, from which scrapes and OTLP pushes are served.
//!
//! On a node, the [`Sampler`] reads the energy meters, CPUs and cgroups on a [`schedule`]. It
//! adds each such *sample* to the ledger (the accounting), saves the result and publishes it. In
//! `jobwatt cluster`, the [`poller`] asks Slurm. Neither ever waits for a scrape or a push.
//! [`privacy`] tracks what Slurm's `PrivateData` hides, and [`history`] collects the nodes'
//! journals into the job history.

mod health_log;
pub mod history;
mod latest;
mod limit_hits;
mod pipeline;
pub mod poller;
pub mod privacy;
mod sample_loop;
mod sampled_node;
pub mod schedule;
mod stall;
mod threads;
mod unusable_sources;
mod update_budget;
mod waiter;
mod watchdog;

pub use latest::{LatestSnapshot, SnapshotPublisher};
pub use pipeline::SamplerSetup;
pub use sampled_node::SampledNode;
pub use threads::Sampler;
pub use unusable_sources::mark_unusable_sources;

//! The plain data that all other layers share: ids and units, *samples* (one reading of a node's
//! counters), *usage* (the energy and CPU time that the accounting adds up for a job or step), and
//! *snapshots* (the latest results, from which metrics and status pages are made). Nothing here
//! does I/O.

mod access;
mod cluster;
mod cpuset;
mod device;
mod gpu_layout;
mod health;
mod history_health;
mod ids;
mod journal;
mod meter_usage;
mod privacy;
mod rapl_energy;
mod rates;
pub mod readable;
mod resources;
mod sample;
mod sampling;
mod slot;
mod slurm_job;
mod snapshot;
mod streak;
pub mod text;
mod units;
mod usage;

pub use access::{AccessRules, VisibleJobs};
pub use cluster::*;
pub use cpuset::*;
pub use device::*;
pub use gpu_layout::*;
pub use health::*;
pub use history_health::*;
pub use ids::*;
pub use journal::*;
pub use meter_usage::*;
pub use privacy::*;
pub use rapl_energy::*;
pub use rates::*;
pub use resources::*;
pub use sample::*;
pub use sampling::*;
pub use slot::*;
pub use slurm_job::*;
pub use snapshot::*;
pub use streak::*;
pub use units::*;
pub use usage::*;

//! Plain data that every other layer shares: ids, units, samples and snapshots.

mod cluster;
mod cpuset;
mod device;
mod health;
mod ids;
mod privacy;
mod sample;
mod slurm_job;
mod snapshot;
mod streak;
pub mod text;
mod units;
mod usage;

pub use cluster::*;
pub use cpuset::*;
pub use device::*;
pub use health::*;
pub use ids::*;
pub use privacy::*;
pub use sample::*;
pub use slurm_job::*;
pub use snapshot::*;
pub use streak::*;
pub use units::*;
pub use usage::*;

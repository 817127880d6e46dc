//! Follows Slurm's cgroups, and keeps the totals of energy and CPU time of jobs and steps.
//!
//! Usage is kept in two places:
//!
//! - Each cgroup has a `UsageSoFar`. When its job or step ends, that
//!   becomes a *record*, a line of JSON in a file on the node.
//! - Each job id and step id has a `UsageSeries`, which is published as metrics. The cgroups add to
//!   it at every periodic reading of the node.
//!
//! So a requeued job has one record for each start, but one set of counters. And short steps have a
//! record each, but can be published together under the made-up step id `other`.
//!
//! `root` follows the cgroup that holds one slurmd's jobs. `leftover` is the CPU time of a parent
//! cgroup that its children do not account for. `consumers` has the four totals that a node's
//! energy is divided into: all jobs, work outside Slurm, CPUs and GPUs that no job holds, and jobs
//! that cannot be identified.

mod bandwidth;
mod cgroup;
mod consumers;
mod cpu_waste;
mod ended;
mod job;
mod job_gpus;
mod job_series;
mod leftover;
mod leftover_split;
mod published;
mod publisher;
mod root;
mod runs;
mod series;
mod step;
mod usage_so_far;

pub use cgroup::{AccountedCgroup, CgroupStatus};
pub use consumers::{ConsumerTotals, KnownTotals, PerConsumer};
pub use ended::close_ended;
pub use job::AccountedJob;
pub use published::PublishedJobs;
pub use publisher::Publisher;
pub use root::{AccountedRoot, all_jobs, all_jobs_mut};
pub use runs::CONFINED_BY;
pub use usage_so_far::UsageSoFar;

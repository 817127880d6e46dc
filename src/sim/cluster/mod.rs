//! A simulated cluster: nodes that each run jobwatt's real code for charging energy to jobs, under
//! a simulated Slurm.
//!
//! `simulation` advances the nodes (`node`) and Slurm (`scheduler`) a second at a time, and `live`
//! does so at the speed of the real clock. The same `config` always gives the same jobs. A `job` is
//! made from a `request`, may wait in the `queue`, and adds up its `truth` for the tests.

mod arrays;
mod config;
mod drains;
mod fault;
mod job;
mod live;
mod names;
mod node;
mod queue;
mod request;
mod scheduler;
mod simulation;
mod truth;

pub use config::SimClusterConfig;
pub use fault::InjectedFault;
pub use live::LiveCluster;
pub use names::{ACCOUNTS, JOB_NAMES, USERS, account_name, node_name, user_name};
pub use node::is_shared;
#[cfg(feature = "internals")]
pub use {
    simulation::SimCluster,
    truth::{TrueJob, TrueRun},
};

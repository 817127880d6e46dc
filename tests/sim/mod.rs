//! The simulations behind `jobwatt demo`.

pub mod cluster_jobs;
pub mod demo_cluster;
mod demo_history;

//! A simulated node and cluster, for the demo and for tests. They keep the truth that a ledger
//! should arrive at.

pub mod cluster;
pub mod demo;
pub mod devices;
pub mod node;
pub mod workload;

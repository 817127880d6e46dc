//! A simulated node, for the demo and for tests. It keeps the truth that a ledger should arrive at.

pub mod demo;
pub mod node;
pub mod workload;

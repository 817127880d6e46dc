//! A simulated node and cluster, for `jobwatt demo` and for tests.
//!
//! The simulation stands in for the kernel: it gives the same kind of samples to the *ledger*, the
//! code that divides energy and CPU time among jobs. It also knows what each job really used, so a
//! test can compare the ledger's result with that.

pub mod cluster;
pub mod demo;
pub mod demo_history;
pub mod devices;
pub mod hardware;
pub mod node;
mod past;
pub mod past_cluster;
pub mod workload;

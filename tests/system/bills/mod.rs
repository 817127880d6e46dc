//! Tests of `jobwatt report` and `jobwatt job` on made-up histories, in real stores. They need no
//! Slurm. Each test also checks that all its stores give the same answers.
//!
//! The tests in `faults`, `histories`, `late_data`, `limits`, `played` and `resources` run on every
//! kind of store. Those in `properties` and `two_days` take minutes, and run on Debian's Prometheus
//! unless the variable `STORES` names others. The other modules make and load the histories.

mod answers;
mod backfill;
mod faults;
mod histories;
mod late_data;
mod limits;
mod played;
mod properties;
mod random_history;
mod resources;
mod scene;
mod simulated_exporters;
mod stores;
mod two_day_cluster;
mod two_days;

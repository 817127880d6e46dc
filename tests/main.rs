//! Every test that needs more than one module, in folders named like those of `src`. The tests
//! under `system` need root or other programs, so plain `cargo test` ignores them and `tests/run`
//! runs them.

mod api;
mod cli;
mod commands;
mod effort;
mod export;
mod history;
mod layers;
mod ledger;
mod metrics;
mod parsers;
mod probe;
mod sampler;
mod shipped_files;
mod sim;
mod slurm;
mod store;
mod support;
mod system;

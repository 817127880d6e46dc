//! Every test that needs more than one module. Those under `system` need root or other programs,
//! are ignored by plain `cargo test`, and are run by `tests/run`.

mod captures;
mod cgroups;
mod cluster_commands;
mod cluster_rest;
mod command_line;
mod counters;
mod crowds;
mod demo_cluster;
mod effort;
mod energy;
mod exposition;
mod faults;
mod frequency;
mod history;
mod idle;
mod limits;
mod listings;
mod lives;
mod parsers;
mod processes;
mod properties;
mod push_settings;
mod pushes;
mod service;
mod sharing;
mod shipped_files;
mod state;
mod store;
mod support;
mod system;
mod undelivered;
mod web_config;
mod year;

//! The outputs: the HTTP server, with its scrape, status pages and list of nodes for Prometheus to
//! discover (`targets`), a node's `journal`, and OTLP pushes.
//!
//! Outputs read *snapshots*, the latest results of measuring the node or of polling Slurm, and
//! never change them. No output reads the kernel or asks Slurm, so neither a scrape nor a push puts
//! load on either. `redaction` leaves out what Slurm's `PrivateData` hides.

pub mod journal;
pub mod otlp;
pub mod page;
mod redaction;
pub mod response;
pub mod routes;
pub mod scrape;
pub mod server;
pub mod targets;
pub mod web_config;

//! Outputs. They read a snapshot and nothing else.

pub mod otlp;
pub mod page;
mod redaction;
pub mod response;
pub mod routes;
pub mod scrape;
pub mod server;
pub mod targets;
pub mod web_config;

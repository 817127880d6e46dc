//! The HTTP server, its protection, and pushes over OTLP.

pub mod connection_limits;
pub mod journal;
pub mod private_data;
pub mod push_queue;
pub mod push_restarts;
pub mod pushes;
pub mod status_page;
pub mod throttling;
pub mod web_config;

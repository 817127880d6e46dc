//! Outputs. They read a snapshot and nothing else.

pub mod page;
pub mod scrape;
pub mod server;

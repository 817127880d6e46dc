//! The status pages that a node's exporter and `jobwatt cluster` serve at `/`. Each is made from
//! the latest figures that were read from the node or from Slurm.
//!
//! A page has no script and loads nothing else. It is written with `maud`, which escapes all text.

mod cluster;
mod common;
mod figures;
mod history;
mod job_table;
mod node;
mod power_bar;

pub use cluster::render as cluster;
pub use common::styled_document;
pub use node::render as node;

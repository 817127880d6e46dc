//! Parsers for the answers of `scontrol`, `squeue`, `sacct` and slurmrestd, from Slurm 17.11 to 26.05.
//!
//! Each parser reads from an [`AnswerReader`], a stream with limits on its size, and holds one node
//! or job in memory at a time, besides the list that it returns. An entry that makes no sense is
//! counted and skipped. An answer that is cut short, too large or in an unknown form is an error as
//! a whole.

pub mod access;
pub mod config;
pub mod fields;
pub mod gpus;
pub mod json;
mod json_entries;
mod json_values;
mod lists;
mod node_state;
mod non_finite;
mod reader;
pub mod sacct;
pub mod scontrol;
mod squeue;

pub use lists::{JobList, NodeList};
pub use reader::AnswerReader;
pub use squeue::SqueueFormat;

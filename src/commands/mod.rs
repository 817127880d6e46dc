//! The subcommands that run once and print an answer for people to read.
//!
//! `audit` finds impossible figures in sacct's output. `bill` is `jobwatt report`: a period's
//! energy by account, user or partition. `check_split` tests how well energy is split between two
//! jobs. `doctor` checks a node's setup, and `job` shows what a job used and lists jobs. `import` adds records to
//! the history, and `mail` a job's figures to Slurm's mail.
//! `cost` turns energy into carbon and money, `rate_file` reads files of prices and
//! carbon intensities, and `terminal` and `csv_text` format figures and tables.

pub mod audit;
pub mod bill;
pub mod check_split;
pub mod cost;
mod csv_text;
pub mod doctor;
pub mod import;
pub mod job;
pub mod mail;
pub mod rate_file;
pub mod terminal;

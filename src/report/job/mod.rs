//! `jobwatt job`: what a job used, from whichever source has it.

mod facts;
mod figures;
pub mod from_exporter;
pub mod from_prometheus;
pub mod from_records;
mod summary;
pub mod text;
mod wanted;
mod warnings;

pub use facts::Facts;
pub use summary::Summary;
pub use wanted::Wanted;

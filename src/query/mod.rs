//! Where `jobwatt job` and `jobwatt report` get jobs' energy and CPU time from.
//!
//! A command asks a [`JobSource`] for some jobs, or a [`PeriodSource`] for the totals of a span of
//! time, and gets the same types back whichever source answers. Each source has a folder:
//! `history` (the cluster role's file), `prometheus`, `exporter` (one scrape of a node) and `records`
//! (the lines of JSON that nodes write for ended jobs). `exporter_then_records` combines the last two, and the other files are
//! what the sources share.

mod caveats;
mod counter_families;
mod error;
pub mod exporter;
mod exporter_then_records;
pub mod history;
pub mod http;
mod job_choice;
mod job_selection;
mod job_usage;
mod period_usage;
pub mod prometheus;
pub mod records;
mod resource_gauges;
mod series;
mod source;
mod time_range;
mod usage_totals;

pub use caveats::{Caveat, TOLERATED_SHARE};
pub use counter_families::RAPL_CORRECTION;
pub use error::{QueryError, Result};
pub use exporter_then_records::ExporterThenRecords;
pub use job_selection::JobSelection;
pub use job_usage::{JobOnNode, JobUsage, OwnerEnergy, SampledWatts, SlotEnergy, SlurmLabels};
pub use period_usage::{
    BilledEnergy, DataCoverage, Grouping, OwnerFilter, OwnerUsage, PeriodCorrection, PeriodRequest,
    PeriodTotals, PeriodUsage, RowKey, RowOrder,
};
#[cfg(feature = "internals")]
pub use series::TimeSeries;
pub use source::{FoundJobs, JobSource, PeriodSource};
pub use time_range::TimeRange;
pub use usage_totals::{RunTime, UsageTotals};

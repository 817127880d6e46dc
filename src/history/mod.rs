//! The *history*: one SQLite file in which the cluster role keeps every node's journal, joined to
//! the owners that Slurm lists. `job` and `report` read it. `docs/reference/history.md` has the rules.
//!
//! A *run* is one start of a job, as Slurm has it. A *node run* is what one node saw of a run. A
//! *slot* is a quarter hour. An *owner* is a user, account, partition and QOS together.
//!
//! `file` opens it, `writing` adds to it, `reading` adds it up, and `closing` stores a period's
//! figures for good. The other files are the rows that those share.

mod amounts;
mod closing;
mod error;
mod file;
mod node_run;
mod reading;
mod run;
mod spans;
mod sql;
mod writing;

pub use amounts::Payer;
pub use closing::Statement;
pub use error::HistoryError;
pub use node_run::{NodeRun, StoredStep};
pub use reading::{
    BillingTerms, HistoryReader, JobFiguresInPeriod, ListedRun, NodeRunWithUsage, PayerFigures,
    PeriodFigures, StoredJob, rows_due_until,
};
pub use run::{Owner, StoredRun, StoredRunState};
#[cfg(feature = "internals")]
pub use writing::HistoryStatus;
pub use writing::{HistoryBatch, HistoryWriter, OwnerQuestion};

//! jobwatt tells a Slurm site what each job and step cost in joules, watts, CPU seconds and clock
//! rate. It is a program: its interfaces are its flags, metrics and files, not this crate.
//!
//! On each node, the `sampler` has `probe` read the kernel's counters, `ledger` divide the energy
//! among jobs, and `store` save the totals. `export` publishes them as the `metrics`. `slurm` asks
//! the controller for nodes' states and jobs' owners, and `history` keeps what all nodes
//! report. `query` reads usage back for the `commands`, whose answers `api` serves to users.
//! `sim` simulates nodes for the demo and the tests.
//!
//! The table "Code map" in `CONTRIBUTING.md` lists every module. Each uses only those below it
//! there.

mod api;
mod cli;
mod commands;
mod export;
mod history;
mod ledger;
mod log_once;
mod metrics;
mod model;
mod net;
mod probe;
mod query;
mod sampler;
mod sim;
mod slurm;
mod store;

pub use cli::run;

/// For this crate's own tests, benchmarks and fuzz targets. Anything here may change.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::cli::values;
    pub use crate::commands::{audit, job, rate_file};
    pub use crate::export::journal::{JournalQuery, JournalRoute, RecentCollectors};
    pub use crate::export::{otlp, page, response, routes, scrape, server, targets, web_config};
    pub use crate::history::{
        BillingTerms, HistoryBatch, HistoryError, HistoryReader, HistoryStatus, HistoryWriter,
        OwnerQuestion,
    };
    pub use crate::ledger::{
        Ledger, LedgerConfig, LedgerState, OpenRows, RowOutput, SampleOutcome,
    };
    pub use crate::metrics::{
        ExporterSnapshot, Metric, MetricKind, MetricSelection, Published, catalogue, label_pairs,
        reference,
    };
    pub use crate::model::*;
    pub use crate::net::{HttpOrigin, decode, pin, tls};
    pub use crate::probe::{
        Observation, Paths, PermitPool, ProbeConfig, Probes, capabilities, cgroup, clock,
        counter_schedule, cpu, devices, energy, frequency, gpu_allocations, guard, machine, perf,
        resctrl,
    };
    pub use crate::query::{TimeSeries, exporter, prometheus};
    pub use crate::sampler::history::{
        HistoryFeed, HistoryKeeper, HistorySettings, JournalSource, NodeCredentialFiles,
        NodeCredentials, NodeExpectation,
    };
    pub use crate::sampler::{SnapshotPublisher, mark_unusable_sources, schedule};
    pub use crate::sim::past_cluster::{PastCluster, PastClusterConfig, PastTotals};
    pub use crate::sim::{cluster, devices::SimDevices, hardware::*, node::*, workload::*};
    pub use crate::slurm::{
        PollAnswer, RestUrl, conf_file, node_names::NodeNames, parse, poll_memory, token,
    };
    pub use crate::store::{EncodedState, Store, StoreConfig, journal, record, state};
}

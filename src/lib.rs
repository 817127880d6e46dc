//! jobwatt tells a Slurm site what each job and step cost in joules, watts, CPU seconds and clock
//! rate. It is a program: its interfaces are its flags, metrics and files, not this crate.
//!
//! Each module uses only those after it in `docs/architecture.md`.

mod cli;
mod export;
mod ledger;
mod metrics;
mod model;
mod net;
mod probe;
mod query;
mod report;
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
    pub use crate::export::{otlp, page, response, routes, scrape, server, web_config};
    pub use crate::ledger::{Books, Config, Ledger, Outcome};
    pub use crate::metrics::{Kind, Metric, Selection, Subject, catalogue, reference};
    pub use crate::model::*;
    pub use crate::net::tls;
    pub use crate::probe::{
        Access, Budget, Kernel, Observation, Paths, cgroup, clock, cpu, devices, energy, frequency,
        guard, machine, needs, perf,
    };
    pub use crate::query::{Series, exposition, prometheus};
    pub use crate::report::{audit, job};
    pub use crate::sampler::{Latest, note_meter_fault};
    pub use crate::sim::{cluster, devices::SimDevices, node::*, workload::*};
    pub use crate::slurm::{
        Answer, conf_file, history, node_names::NodeNames, parse, rest::RestUrl, token,
    };
    pub use crate::store::{Encoded, Store, StoreConfig, record, state};
}

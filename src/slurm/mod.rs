//! Asks Slurm's controller for its nodes, its jobs and its `PrivateData` setting.
//!
//! `jobwatt cluster`, which runs once for the whole cluster, polls either through `scontrol` and
//! `squeue` (`commands`) or through slurmrestd (`rest`). Both hand each answer to a parser in
//! `formats` as it arrives, and both return a [`PollAnswer`]. `poll_memory` then adds what only
//! earlier polls can tell, such as when a node began to drain. A jobwatt on a compute node never
//! asks the controller, and reads `PrivateData` from slurm.conf instead (`conf_file`).
//!
//! `sacct` asks the accounting database for the runs that the polls have missed, and `access` asks
//! who may see which jobs.

pub mod access;
mod commands;
pub mod conf_file;
mod formats;
pub mod gres;
pub mod node_names;
#[cfg(feature = "internals")]
pub mod parse;
mod poll;
pub mod poll_memory;
mod problems;
mod rest;
mod rest_url;
mod running_command;
pub mod sacct;
mod stream;
pub mod token;

use std::time::Duration;

pub use commands::SlurmCommands;
pub use poll::{JobLabels, PollAnswer};
pub use rest::RestClient;
pub use rest_url::RestUrl;

use crate::model::{Problem, Withheld};

/// The way in which the controller is asked.
pub enum Controller {
    Commands(SlurmCommands),
    Rest(Box<RestClient>),
}

impl Controller {
    /// Lists the nodes, and also the jobs unless `labels` is `None`. It says which of a job's
    /// details, such as its user and account, are to be published. `timeout` applies to each
    /// command or request.
    pub async fn ask(
        &mut self,
        labels: Option<JobLabels>,
        timeout: Duration,
    ) -> Result<PollAnswer, Problem> {
        match self {
            Self::Commands(commands) => commands.ask(labels, timeout).await,
            Self::Rest(rest) => rest.ask(labels, timeout).await,
        }
    }

    /// Returns what Slurm's `PrivateData` hides from ordinary users, or `None` if it hides neither
    /// jobs nor nodes.
    pub async fn private_data(&self, timeout: Duration) -> Result<Option<Withheld>, Problem> {
        match self {
            // The text names where the setting was found, for messages.
            Self::Commands(_) => Ok(Withheld::under(
                commands::private_data(timeout).await?,
                "Slurm",
            )),
            Self::Rest(rest) => rest.private_data(timeout).await,
        }
    }
}

//! The controller: `scontrol`, `squeue` and slurmrestd in, a listing of nodes and jobs out.

mod commands;
pub mod conf_file;
mod config;
mod entries;
mod fields;
pub mod history;
mod json;
mod json_entries;
pub mod node_names;
mod node_state;
pub mod rest;
mod scontrol;
mod sift;
mod squeue;
mod stream;
pub mod token;

use std::time::Duration;

pub use commands::Commands;
pub use entries::JobLabels;
pub use rest::Rest;

use crate::model::{Entries, Problem, SlurmJob, SlurmNode, Withheld};

/// For tests and fuzzing: each parser on text that arrives in pieces of a given size.
#[cfg(feature = "internals")]
pub mod parse {
    use super::config::Config;
    use super::json::Document;
    use super::stream::{Parser, Stream};
    use super::{Entries, JobLabels, Problem, SlurmJob, SlurmNode, entries, scontrol, squeue};
    use crate::model::PrivateData;

    fn all<P: Parser>(parser: P, text: &[u8], piece: usize) -> Result<P::Output, Problem> {
        let mut stream = Stream::new(parser);
        let fed = text.chunks(piece).try_for_each(|piece| stream.feed(piece));
        fed.and_then(|()| stream.finish())
    }

    pub fn nodes(text: &[u8], piece: usize) -> Result<Entries<SlurmNode>, Problem> {
        all(scontrol::Output::default(), text, piece)
    }

    pub fn json_jobs(text: &[u8], piece: usize) -> Result<Entries<SlurmJob>, Problem> {
        let jobs = entries::Jobs::new(JobLabels::ALL);
        all(Document::new(jobs), text, piece)
    }

    pub fn config(text: &[u8], piece: usize) -> Result<PrivateData, Problem> {
        all(Config::text(), text, piece)
    }

    pub fn json_config(text: &[u8], piece: usize) -> Result<PrivateData, Problem> {
        all(Config::json(), text, piece)
    }

    /// The text has `separator` after each field.
    pub fn squeue(
        text: &[u8],
        separator: &str,
        piece: usize,
    ) -> Result<Entries<SlurmJob>, Problem> {
        all(squeue::Output::new(separator, JobLabels::ALL), text, piece)
    }
}

/// One poll's findings, before anything is added from earlier ones.
#[derive(Debug)]
pub struct Answer {
    pub method: String,
    pub nodes: Entries<SlurmNode>,
    pub jobs: Entries<SlurmJob>,
}

pub enum Controller {
    Commands(Commands),
    Rest(Box<Rest>),
}

impl Controller {
    /// `timeout` is for each command or request. Without `labels`, jobs are not asked for.
    pub async fn ask(
        &mut self,
        labels: Option<JobLabels>,
        timeout: Duration,
    ) -> Result<Answer, Problem> {
        match self {
            Self::Commands(commands) => commands.ask(labels, timeout).await,
            Self::Rest(rest) => rest.ask(labels, timeout).await,
        }
    }

    /// What Slurm's `PrivateData` hides from ordinary users, if anything.
    pub async fn private_data(&self, timeout: Duration) -> Result<Option<Withheld>, Problem> {
        match self {
            Self::Commands(_) => Ok(Withheld::under(
                commands::private_data(timeout).await?,
                "Slurm",
            )),
            Self::Rest(rest) => rest.private_data(timeout).await,
        }
    }
}

fn timed_out(timeout: Duration) -> Problem {
    Problem::new(
        format_args!(
            "no whole answer within {}",
            humantime::format_duration(timeout)
        ),
        "Check that slurmctld runs and can be reached from here, or raise --slurm.timeout.",
    )
}

/// Says which command or request a problem belongs to.
fn about(what: impl std::fmt::Display, problem: Problem) -> Problem {
    Problem::new(format_args!("{what}: {}", problem.cause), problem.remedy)
}

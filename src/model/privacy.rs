//! What Slurm hides from ordinary users, and what is therefore kept from a client that has not
//! authenticated.

use std::fmt;
use std::sync::Arc;

use super::Problem;

/// The parts of Slurm's `PrivateData` that cover anything that jobwatt publishes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PrivateData {
    pub jobs: bool,
    pub nodes: bool,
}

impl PrivateData {
    pub const JOBS: Self = Self {
        jobs: true,
        nodes: false,
    };

    /// Slurm looks for parts of words, so `job` and `Jobs;Nodes` count too.
    pub fn parse(value: &str) -> Self {
        let value = value.to_ascii_lowercase();
        let has = |word| value.contains(word) || value.contains("all");
        Self {
            jobs: has("job"),
            nodes: has("node"),
        }
    }

    pub fn union(self, other: Self) -> Self {
        Self {
            jobs: self.jobs || other.jobs,
            nodes: self.nodes || other.nodes,
        }
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let all = [(self.jobs, "jobs"), (self.nodes, "nodes")];
        all.into_iter()
            .filter_map(|(is_set, name)| is_set.then_some(name))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Withheld {
    pub data: PrivateData,
    /// It follows the word "because".
    pub cause: Arc<str>,
}

impl Withheld {
    pub const REMEDY: &str = "Have clients authenticate, with a password or client certificates in --web.config.file, or open the port to everybody with --web.allow-anonymous.";

    /// `None` if nothing is private. `source` says where the setting was found.
    pub fn under(data: PrivateData, source: impl fmt::Display) -> Option<Self> {
        let names = Vec::from_iter(data.names()).join(",");
        (!names.is_empty()).then(|| Self {
            data,
            cause: format!("{source} has PrivateData={names}").into(),
        })
    }

    pub fn unknown(why: &Problem) -> Self {
        let remedy = why.remedy.trim_end_matches('.');
        Self {
            data: PrivateData::JOBS,
            cause: format!("Slurm's PrivateData is unknown: {}. {remedy}", why.cause).into(),
        }
    }
}

impl fmt::Display for Withheld {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let names = Vec::from_iter(self.data.names()).join(" and ");
        write!(
            f,
            "{names} are withheld from clients that have not authenticated, because {}",
            self.cause
        )
    }
}

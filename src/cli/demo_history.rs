//! Where `jobwatt demo --nodes` keeps its job history, and how that gets the simulated nodes'
//! journals.

use std::fs::{self, Permissions};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use clap::Args;
use tempfile::TempDir;
use tracing::warn;

use super::privileges::NeededPrivileges;
use crate::export::routes::HostedJournals;
use crate::export::server::Server;
use crate::metrics::MetricSelection;
use crate::sim::cluster::LiveCluster;
use crate::sim::demo_history::{DemoHistory, DemoPast};

const FILE_NAME: &str = "history.db";

#[derive(Debug, Args)]
pub struct DemoHistoryFlags {
    /// With --nodes, keep the simulated job history in this file. Only an earlier demo's is replaced
    /// [default: under --state.dir, or else a temporary file]
    #[arg(
        id = "history_file",
        long = "history.file",
        env = "JOBWATT_HISTORY_FILE",
        value_name = "FILE"
    )]
    file: Option<PathBuf>,

    /// The days of made-up jobs that this history begins with, up to 400. With 0, no history is kept
    /// [default: since the start of last month, and fewer for over 32 nodes]
    #[arg(
        long = "history.days",
        env = "JOBWATT_HISTORY_DAYS",
        value_name = "COUNT"
    )]
    #[arg(value_parser = clap::value_parser!(u64).range(..=400))]
    days: Option<u64>,
}

/// Dropping it closes the history, and removes a temporary one.
pub struct KeptDemoHistory {
    pub history: Arc<DemoHistory>,
    days: Option<u64>,
    _temporary_folder: Option<TempDir>,
}

impl DemoHistoryFlags {
    /// `folder` is the demo's part of `--state.dir`, here and below.
    pub fn needed_privileges(&self, folder: Option<&Path>) -> NeededPrivileges {
        let file = self.file.clone().or(folder.map(|it| it.join(FILE_NAME)));
        let nothing = NeededPrivileges::NOTHING;
        file.map_or(nothing, |file| nothing.and_history_at(&file))
    }

    /// Returns `None` if no history is to be kept, or if there is no place for a temporary one.
    pub fn create(&self, folder: Option<&Path>) -> Result<Option<KeptDemoHistory>> {
        let (file, temporary_folder) = match (&self.file, folder) {
            _ if self.days == Some(0) => return Ok(None),
            (Some(file), _) => (file.clone(), None),
            (None, Some(folder)) => {
                fs::create_dir_all(folder).with_context(|| {
                    format!("cannot make {folder:?}. Give a --state.dir that this user can write")
                })?;
                (folder.join(FILE_NAME), None)
            }
            (None, None) => {
                let mut builder = tempfile::Builder::new();
                let private = builder.permissions(Permissions::from_mode(0o700));
                match private.prefix("jobwatt-demo-").tempdir() {
                    Ok(folder) => (folder.path().join(FILE_NAME), Some(folder)),
                    Err(error) => {
                        warn!("the demo has no job history: {error}. Give --history.file.");
                        return Ok(None);
                    }
                }
            }
        };
        Ok(Some(KeptDemoHistory {
            history: DemoHistory::create(&file)?,
            days: self.days,
            _temporary_folder: temporary_folder,
        }))
    }
}

impl KeptDemoHistory {
    /// Starts filling the history. The collector gets the journals on a loopback port of their own,
    /// because the demo's port may be closed or ask for a password.
    pub fn start(&self, live: &LiveCluster, selection: &MetricSelection) -> Result<()> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let routes = HostedJournals::new(&live.nodes, selection);
        tokio::spawn(Server::new(Box::new(routes), None).serve(listener.try_into()?, None));
        let url = |name: &String| (name.clone(), format!("http://{address}/{name}"));
        let past = DemoPast {
            journals: live.nodes.iter().map(|node| url(&node.name)).collect(),
            days: self.days,
            end: live.first_sample,
        };
        let (history, thread) = (self.history.clone(), thread::Builder::new());
        thread
            .name("past".into())
            .spawn(move || history.fill(past))?;
        Ok(())
    }
}

impl Drop for KeptDemoHistory {
    fn drop(&mut self) {
        self.history.stop();
    }
}

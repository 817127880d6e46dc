//! The job history of `jobwatt demo --nodes`. A thread first fills it with a made-up past. The real
//! collector then takes over, and adds the simulated nodes' journals and the simulated Slurm's polls.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use tracing::{info, warn};

use super::cluster::{ACCOUNTS, USERS, is_shared};
use super::past_cluster::{PastCluster, PastClusterConfig};
use crate::history::{HistoryReader, HistoryWriter};
use crate::model::{HistoryHealth, Listing, UnixMicros};
use crate::sampler::history::{
    HistoryKeeper, HistorySettings, JournalSource, NodeCredentials, NodeExpectation,
};

/// Every report shows this name, and a real cluster role refuses a history that has it.
const CLUSTER_NAME: &str = "demo (simulated)";
const DAY: UnixMicros = UnixMicros::from_secs(86_400);
/// By default, the nodes times the days are no more than this, so that filling takes seconds.
const MOST_NODE_DAYS: u64 = 2_000;

enum HistoryPhase {
    /// These polls wait for the past to be written.
    Filling(Vec<Arc<Listing>>),
    Collecting(HistoryKeeper),
    Ended,
}

pub struct DemoHistory {
    file: PathBuf,
    phase: Mutex<HistoryPhase>,
}

pub struct DemoPast {
    /// Each node's name, and the URL of its journal.
    pub journals: Vec<(String, String)>,
    /// With `None`, it reaches back to the start of last month, if the cluster is small enough.
    pub days: Option<u64>,
    /// When the simulated cluster takes over.
    pub end: UnixMicros,
}

impl DemoHistory {
    /// Makes an empty history, in place of one that an earlier demo has left. Any other file is
    /// refused.
    pub fn create(file: &Path) -> Result<Arc<Self>> {
        if file.symlink_metadata().is_ok() {
            let earlier = HistoryReader::open(file).ok();
            ensure!(
                earlier.is_some_and(|it| it.cluster() == Some(CLUSTER_NAME)),
                "{file:?} exists, and is not a demo's history. It has been left as it is. Give --history.file the name of a new file"
            );
            // This fails while another demo has it open.
            drop(HistoryWriter::open(file, Some(CLUSTER_NAME))?);
            for suffix in ["-wal", "-shm"] {
                let mut beside = file.as_os_str().to_owned();
                beside.push(suffix);
                _ = fs::remove_file(beside);
            }
            fs::remove_file(file).with_context(|| format!("cannot replace {file:?}"))?;
        }
        drop(HistoryWriter::open(file, Some(CLUSTER_NAME))?);
        Ok(Arc::new(Self {
            file: file.into(),
            phase: Mutex::new(HistoryPhase::Filling(Vec::new())),
        }))
    }

    fn phase(&self) -> MutexGuard<'_, HistoryPhase> {
        self.phase.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns `None` until the past has been written.
    pub fn add_poll(&self, listing: Arc<Listing>) -> Option<HistoryHealth> {
        match &mut *self.phase() {
            HistoryPhase::Filling(polls) => polls.push(listing),
            HistoryPhase::Collecting(keeper) => {
                keeper.feed().add_poll(listing.at, listing, false);
                return Some(keeper.feed().health());
            }
            HistoryPhase::Ended => {}
        }
        None
    }

    /// Writes the past, and starts the collector. Call it on a thread of its own.
    pub fn fill(&self, past: DemoPast) {
        let last_month = start_of_last_month().unwrap_or(past.end - DAY);
        let days = |days: u64| past.end - UnixMicros(days * DAY.0);
        let most_days = (MOST_NODE_DAYS / past.journals.len() as u64).max(1);
        let start = (past.days).map_or(last_month.max(days(most_days)), days);
        let file = &self.file;
        let count = past.end.since(start).seconds() / DAY.seconds();
        info!("making up {count:.0} days of job history in {file:?}");
        match self.write_and_collect(&past, start) {
            Ok(()) if start <= last_month => {
                info!("the history is ready. Try: jobwatt report --history.file {file:?}")
            }
            Ok(()) => {
                // A report rounds its start down, to before the history's.
                let from = Timestamp::from_second(start.seconds() as i64 / 3_600 * 3_600 + 3_600);
                let from = from.unwrap_or_default();
                info!(
                    "the history is ready. Try: jobwatt report --history.file {file:?} --from {from}"
                )
            }
            Err(error) => {
                if !matches!(self.take_phase(), HistoryPhase::Ended) {
                    warn!("the demo goes on without a history: {error:#}");
                }
            }
        }
    }

    fn write_and_collect(&self, past: &DemoPast, start: UnixMicros) -> Result<()> {
        let mut writer = HistoryWriter::open(&self.file, Some(CLUSTER_NAME))?;
        let mut cluster = PastCluster::new(PastClusterConfig {
            nodes: past.journals.len(),
            jobs_on_node: |index| if is_shared(index) { 4 } else { 1 },
            users: USERS,
            accounts: ACCOUNTS.len(),
            mean_run_seconds: 10_000,
            longest_wait_seconds: 6 * 3_600,
            start,
            seed: 1,
        });
        cluster.write_until(&mut writer, past.end, UnixMicros::from_secs(6 * 3_600))?;
        cluster.stop();
        cluster.write_to(&mut writer)?;

        // The simulation waits meanwhile, so that no poll falls between the two writers.
        let mut phase = self.phase();
        let HistoryPhase::Filling(polls) = &*phase else {
            return Err(anyhow!("the demo has stopped"));
        };
        writer.write(|batch| {
            (polls.iter()).try_for_each(|it| batch.add_poll(it.at, &it.nodes.read, &it.jobs.read))
        })?;
        drop(writer);
        let keeper = HistoryKeeper::start(HistorySettings {
            file: self.file.clone(),
            cluster: Some(CLUSTER_NAME.into()),
            interval: Duration::from_secs((past.journals.len() as u64 / 50).clamp(2, 20)),
            retention: None,
            credentials: NodeCredentials::default(),
            sacct: None,
        });
        let keeper = keeper.map_err(|problem| anyhow!("{problem}"))?;
        // A simulated node's journal is served even while the node is off.
        let source = |(node, url)| JournalSource {
            node,
            url,
            expectation: NodeExpectation::Running,
        };
        (keeper.feed()).set_nodes(past.journals.iter().cloned().map(source).collect());
        *phase = HistoryPhase::Collecting(keeper);
        Ok(())
    }

    fn take_phase(&self) -> HistoryPhase {
        std::mem::replace(&mut self.phase(), HistoryPhase::Ended)
    }

    /// It does not wait for a past that is still being written.
    pub fn stop(&self) {
        if let HistoryPhase::Collecting(keeper) = self.take_phase() {
            keeper.stop();
        }
    }
}

/// The month is local, as that of `jobwatt report` is.
fn start_of_last_month() -> Option<UnixMicros> {
    let today = Timestamp::now()
        .to_zoned_datetime(TimeZone::system())
        .date();
    let first = today.first_of_month().yesterday().ok()?.first_of_month();
    let start = DateTime::from(first).to_zoned_datetime(TimeZone::system());
    let seconds = start.ok()?.timestamp().as_second();
    Some(UnixMicros::from_secs(seconds.try_into().ok()?))
}

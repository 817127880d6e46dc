//! Decides, when jobwatt starts, how much to keep of the state that it saved before.
//!
//! The state holds the ledger, which is jobwatt's running totals of energy and CPU time, and the
//! *records* (lines of JSON with an ended job's or step's totals) that were still waiting to be
//! written. The records go to the `Recorder`, which writes them to their file. The totals are kept
//! only if the node has not rebooted and Prometheus cannot have scraped newer ones. Otherwise they
//! start from 0, because counters that fell back to older values would give wrong rates.

use std::borrow::Cow;

use tracing::{info, warn};

use super::config::StoreConfig;
use super::journal::{Journal, SavedJobs};
use super::recorder::Recorder;
use super::state::SavedState;
use crate::ledger::LedgerState;

/// Returns the ledger's state to go on from, and hands the saved records to `recorder`, and the
/// saved rows and entries to `journal`. `is_latest` says that no newer totals than those in `saved`
/// can have been served.
pub fn restore(
    mut saved: SavedState,
    is_latest: bool,
    config: &StoreConfig,
    recorder: &Recorder,
    journal: Option<&Journal>,
) -> LedgerState {
    let same_boot = is_from_this_boot(&saved, config);
    let same_processor = saved.cpu_model == config.node.cpu_model;
    if let Some(journal) = journal {
        let (own, ledger) = (saved.journal.take().map(Cow::into_owned), &saved.ledger);
        match (same_boot, is_latest) {
            (true, true) => journal.resume(own, ledger),
            (true, false) => journal.recover(own, ledger, SavedJobs::Unchecked),
            (false, _) => journal.recover(own, ledger, SavedJobs::Ended),
        }
    }
    let mut ledger = recover_records(saved, config, recorder);
    match (same_boot, is_latest) {
        (true, true) => return ledger,
        (true, false) => {
            // `close_all` ends every job and step that was running in the saved state, and returns
            // its usage for a record. Some may still be running, so a record is written only if the
            // next reading shows that its cgroup is gone.
            if recorder.is_enabled() {
                recorder.hold_until_checked(&ledger.close_all());
            }
            warn!("the saved state is out of date, so counters start from 0");
        }
        (false, _) => info!("the node has rebooted, so counters start from 0"),
    }
    // Starting over keeps what was learned of the node's idle power. That is valid only for the
    // same processor, and one system image may boot on many kinds of hardware.
    match same_processor {
        true => ledger.start_over(),
        false => LedgerState::default(),
    }
}

/// Takes the records and the journal's entries out of a state that is older than the one in use.
pub fn salvage(
    mut older: SavedState,
    config: &StoreConfig,
    recorder: &Recorder,
    journal: Option<&Journal>,
) {
    if let Some((journal, own)) = journal.zip(older.journal.take()) {
        let jobs = match is_from_this_boot(&older, config) {
            true => SavedJobs::CountedAnew,
            false => SavedJobs::Ended,
        };
        journal.recover(Some(own.into_owned()), &older.ledger, jobs);
    }
    recover_records(older, config, recorder);
}

/// Queues the records that waited in `saved`, and returns its ledger. If the node has rebooted
/// since, the jobs and steps that were running are ended at the time of the saved totals, and get
/// records too.
fn recover_records(saved: SavedState, config: &StoreConfig, recorder: &Recorder) -> LedgerState {
    let rebooted = !is_from_this_boot(&saved, config);
    let mut ledger = saved.ledger.into_owned();
    let cut_off = match rebooted && recorder.is_enabled() {
        true => ledger.close_all(),
        false => Vec::new(),
    };
    recorder.queue_recovered(saved.unwritten.into_owned(), &cut_off);
    ledger
}

fn is_from_this_boot(saved: &SavedState, config: &StoreConfig) -> bool {
    saved.boot_id.is_some() && saved.boot_id.as_deref() == config.boot_id.as_deref()
}

//! The settings for the files that a node keeps. The *state* is its counters, which are saved so
//! that they survive a restart of jobwatt. A *record* is a line of JSON for an ended job or step.

use std::path::PathBuf;
use std::sync::Arc;

use crate::model::NodeInfo;

pub struct StoreConfig {
    /// The state folder, from `--state.dir`.
    pub folder: PathBuf,
    /// The most bytes that the records, which are in an older and a newer file, may take in all.
    /// Zero turns records off.
    pub max_records_size: u64,
    /// The most bytes that the journal's files may take. Zero turns the journal off.
    pub max_journal_size: u64,
    /// The kernel's id for this boot. If it is `None`, any saved state is taken to be from an
    /// earlier boot.
    pub boot_id: Option<String>,
    /// The node's name and processor model, among other fixed facts.
    pub node: Arc<NodeInfo>,
}

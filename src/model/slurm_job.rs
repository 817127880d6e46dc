//! A job as the controller lists it.

use super::{JobId, UnixMicros};

/// A job that runs or has run. Text that is unknown or not wanted is empty.
#[derive(Clone, Debug, PartialEq)]
pub struct SlurmJob {
    pub id: JobId,
    pub user: String,
    pub account: String,
    pub partition: String,
    pub name: String,
    /// The array's job id and this element's index.
    pub array: Option<(JobId, u32)>,
    pub nodes: Option<u32>,
    pub cpus: Option<u32>,
    pub start: Option<UnixMicros>,
    /// `None` while it holds nodes.
    pub end: Option<UnixMicros>,
}

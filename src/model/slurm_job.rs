//! A job as the controller lists it.

use super::{JobId, UnixMicros};

/// One run of a job. Text that is unknown or not wanted is empty.
#[derive(Clone, Debug, PartialEq)]
pub struct SlurmJob {
    pub id: JobId,
    pub user: String,
    pub account: String,
    pub partition: String,
    pub name: String,
    /// The array's job id and this element's index.
    pub array: Option<(JobId, u32)>,
    /// The heterogeneous job's id and this component's offset.
    pub heterogeneous: Option<(JobId, u32)>,
    pub nodes: Option<u32>,
    pub cpus: Option<u32>,
    pub start: Option<UnixMicros>,
    /// `None` while it runs.
    pub end: Option<UnixMicros>,
    /// It has ended, and still holds some of its nodes.
    pub completing: bool,
    /// The last poll that found it completing.
    pub last_completing: Option<UnixMicros>,
    /// A later run that waits for the next poll, so that this one is published with its end first.
    pub next_run: Option<Box<SlurmJob>>,
}

impl SlurmJob {
    /// A run of which nothing else is known.
    pub fn new(id: JobId) -> Self {
        Self {
            id,
            user: String::new(),
            account: String::new(),
            partition: String::new(),
            name: String::new(),
            array: None,
            heterogeneous: None,
            nodes: None,
            cpus: None,
            start: None,
            end: None,
            completing: false,
            last_completing: None,
            next_run: None,
        }
    }
}

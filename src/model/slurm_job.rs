//! A job as slurmctld lists it, with its owner. `jobwatt cluster`, which polls slurmctld, publishes
//! this, so that the nodes' metrics, which have only job ids, can be joined to users and accounts.

use super::{JobId, Micros, Sluid, UnixMicros};

/// An id that stays away for longer than this is taken to have been given to another job.
pub const LONGEST_REQUEUE_WAIT: Micros = Micros::from_secs(7 * 86_400);

/// Whether this is what Slurm prints for a uid whose name it cannot look up, as while LDAP is down:
/// `nobody` before Slurm 23.11, and since then the number.
pub fn is_unresolved_user(name: &str) -> bool {
    name == "nobody" || name.parse::<u32>().is_ok()
}

/// One run of a job, which is one start of it: a requeue leads to another. A text field is empty if
/// it is unknown or is not to be published.
#[derive(Clone, Debug, PartialEq)]
pub struct SlurmJob {
    pub id: JobId,
    pub user: String,
    pub account: String,
    pub partition: String,
    pub qos: String,
    pub name: String,
    /// The SLUID that names its cgroups, where Slurm has one.
    pub sluid: Option<Sluid>,
    /// Its nodes, as Slurm writes them: `gpu[01-04],login1`.
    pub node_list: String,
    /// The array's job id and this element's index.
    pub array: Option<(JobId, u32)>,
    /// The heterogeneous job's id and this component's offset.
    pub heterogeneous: Option<(JobId, u32)>,
    /// The number of nodes allocated to it.
    pub nodes: Option<u32>,
    /// The number of CPUs allocated to it, over all nodes.
    pub cpus: Option<u32>,
    /// The number of GPUs allocated to it, over all nodes. `None` if it has none, or if Slurm does
    /// not say.
    pub gpus: Option<u32>,
    pub start: Option<UnixMicros>,
    /// `None` while it runs.
    pub end: Option<UnixMicros>,
    /// The state in which it ended, such as `TIMEOUT`. `None` if it has not, or Slurm has not said.
    pub outcome: Option<&'static str>,
    /// Whether it has ended but still holds some of its nodes.
    pub completing: bool,
    /// The time of the last poll of Slurm that found it completing.
    pub last_completing: Option<UnixMicros>,
    /// A later run of the same job. It is held back for one poll, so that this run is first
    /// published with its end time.
    pub next_run: Option<Box<SlurmJob>>,
}

impl SlurmJob {
    /// A run of which only the job id is known.
    pub fn new(id: JobId) -> Self {
        Self {
            id,
            user: String::new(),
            account: String::new(),
            partition: String::new(),
            qos: String::new(),
            name: String::new(),
            sluid: None,
            node_list: String::new(),
            array: None,
            heterogeneous: None,
            nodes: None,
            cpus: None,
            gpus: None,
            start: None,
            end: None,
            outcome: None,
            completing: false,
            last_completing: None,
            next_run: None,
        }
    }
}

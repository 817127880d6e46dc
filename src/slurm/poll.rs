//! What a poll of Slurm's controller asks for, and what it returns.

use crate::model::{Entries, SlurmJob, SlurmNode};

/// What one poll found, before anything is added from earlier polls, such as ended jobs that Slurm
/// no longer lists. `Entries` is a list, with a count of the entries that could not be understood.
#[derive(Debug)]
pub struct PollAnswer {
    /// How the controller was asked, such as `scontrol_json` or `rest_v0.0.42`.
    pub method: String,
    /// Sorted by name.
    pub nodes: Entries<SlurmNode>,
    /// The jobs that have started, sorted by id.
    pub jobs: Entries<SlurmJob>,
}

/// Which facts about each job are wanted: those that `--slurm.job-labels` publishes as labels, and
/// those that the history needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JobLabels {
    pub user: bool,
    pub account: bool,
    pub partition: bool,
    /// The array's job id and the task id, and also the labels that tie
    /// a heterogeneous job's components together.
    pub array: bool,
    pub name: bool,
    /// The QOS, the SLUID and the list of nodes, which only the history takes.
    pub run_details: bool,
}

impl JobLabels {
    /// What Slurm is asked for if there is a history.
    pub const ALL: Self = Self {
        user: true,
        account: true,
        partition: true,
        array: true,
        name: true,
        run_details: true,
    };

    /// Erases the facts that were not chosen, so that no output can show them.
    pub fn strip(self, mut job: SlurmJob) -> SlurmJob {
        for (wanted, text) in [
            (self.user, &mut job.user),
            (self.account, &mut job.account),
            (self.partition, &mut job.partition),
            (self.name, &mut job.name),
            (self.run_details, &mut job.qos),
            (self.run_details, &mut job.node_list),
        ] {
            if !wanted {
                *text = String::new();
            }
        }
        if !self.array {
            (job.array, job.heterogeneous) = (None, None);
        }
        job.sluid.take_if(|_| !self.run_details);
        job.next_run = job.next_run.map(|next| Box::new(self.strip(*next)));
        job
    }
}

//! Whose the processes on a GPU are, by their cgroups.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::Answer;
use crate::model::{GpuUser, Micros, Owner, Problem};
use crate::probe::cgroup::{HIDDEN_REMEDY, parse};
use crate::probe::file::read;

/// A driver lists a process for a moment after it has exited.
const HIDDEN_AFTER: Micros = Micros::from_secs(5);

pub struct Owners {
    procfs: PathBuf,
    /// Processes that a driver lists and `/proc` does not, in this answer.
    missing: BTreeSet<u32>,
    /// Those that have been missing from every answer since a time.
    lasting: (BTreeSet<u32>, Micros),
}

impl Owners {
    pub fn new(procfs: PathBuf) -> Self {
        Self {
            procfs,
            missing: BTreeSet::new(),
            lasting: Default::default(),
        }
    }

    pub fn of(&self, pid: u32) -> Owner {
        read(&self.procfs.join(format!("{pid}/cgroup")), parse::owner).unwrap_or(Owner::Unknown)
    }

    pub fn user(&mut self, pid: u32, utilisation: u64) -> GpuUser {
        let owner = self.of(pid);
        if owner == Owner::Unknown {
            self.missing.insert(pid);
        }
        GpuUser { owner, utilisation }
    }

    /// Call it once for each answer, last.
    pub fn report_hidden(&mut self, answer: &mut Answer) {
        let (missing, (lasting, since)) = (std::mem::take(&mut self.missing), &mut self.lasting);
        lasting.retain(|pid| missing.contains(pid));
        match lasting.first() {
            None => (*lasting, *since) = (missing, answer.asked.0),
            Some(pid) if answer.asked.0 - *since >= HIDDEN_AFTER => answer.report(Problem::new(
                format_args!(
                    "process {pid} is on a GPU but not in {:?}, so its job is unknown",
                    self.procfs
                ),
                HIDDEN_REMEDY,
            )),
            Some(_) => {}
        }
    }
}

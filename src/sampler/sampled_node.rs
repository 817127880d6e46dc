//! What the sampler, the thread that reads a node at each interval, needs from that node. The node
//! is simulated, or is the real machine, which [`Probes`] reads.

use std::os::fd::{AsFd, BorrowedFd};

use crate::model::{CgroupUpdate, Micros};
use crate::probe::guard::ThreadProgress;
use crate::probe::{Observation, Probes, clock};

/// Each `ThreadProgress` lets a watchdog thread see whether the calling thread is stuck in a read.
pub trait SampledNode: Send + Sync {
    /// Takes a *sample*: reads the energy meters, CPUs and cgroups, and says which of them work.
    fn sample(&self, progress: &ThreadProgress) -> Observation;

    /// A descriptor that becomes readable when a cgroup is made or removed.
    fn change_fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// An eventfd that is written to when a GPU has a new process.
    fn gpu_process_fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Between two samples, reads the CPU time of the cgroups that have changed. The second value
    /// says when to call this again even without a change, as a time since boot.
    /// Returns `None` if the cgroups could not be read.
    fn update_cgroups(&self, _: &ThreadProgress) -> Option<(CgroupUpdate, Option<Micros>)> {
        None
    }

    /// After the last sample, undoes whatever sampling has changed on the node.
    fn stop(&self, _: &ThreadProgress) {}
}

impl SampledNode for Probes {
    fn sample(&self, progress: &ThreadProgress) -> Observation {
        self.sample(clock::now(), progress)
    }

    fn change_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.change_fd().as_fd())
    }

    fn gpu_process_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.gpu_process_fd().as_fd())
    }

    fn update_cgroups(&self, progress: &ThreadProgress) -> Option<(CgroupUpdate, Option<Micros>)> {
        self.update_cgroups(clock::now(), progress)
    }

    fn stop(&self, progress: &ThreadProgress) {
        self.stop(progress);
    }
}

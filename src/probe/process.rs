//! The exporter's own use of the machine, from `/proc/self`.

use procfs::process::Process;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::clock::{self, UserHz};
use super::file::Budget;
use crate::model::{ProcessStats, UnixMicros};

/// Left for connections, the state folder and files that are open for one read.
const RESERVED_DESCRIPTORS: u64 = 256;

pub fn own_stats(start: Option<UnixMicros>) -> Option<ProcessStats> {
    let process = Process::myself().ok()?;
    let stat = process.stat().ok()?;
    let started = UserHz::of_this_machine().time(stat.starttime);
    Some(ProcessStats {
        cpu: clock::process_cpu_time(),
        start: start.unwrap_or_else(|| clock::now().back_to(started).wall),
        resident_bytes: stat.rss * procfs::page_size(),
        virtual_bytes: stat.vsize,
        open_descriptors: process.fd_count().ok()? as u64,
        max_descriptors: getrlimit(Resource::Nofile).current,
    })
}

/// Raises the soft limit as far as it goes, and returns how many files may be kept open.
pub fn descriptor_budget() -> Budget {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    // If this is refused, the limit that is read back is simply the old one.
    _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let spare = limit.saturating_sub(RESERVED_DESCRIPTORS);
    Budget::new(usize::try_from(spare).unwrap_or(usize::MAX))
}

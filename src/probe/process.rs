//! jobwatt's own process: its CPU time, memory and open files, for the `process_*` metrics, and its
//! limit on open files.

use procfs::FromRead;
use procfs::process::{Process, Schedstat};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::clock::{self, UserHz};
use super::file::read;
use super::permits::PermitPool;
use crate::model::{Micros, ProcessStats, UnixMicros};

/// The *probes* read the kernel's files every few seconds, and keep them open if they can. They
/// must leave this many file descriptors for connections, the state directory, and files that are
/// open for one read.
const RESERVED_DESCRIPTORS: u64 = 256;

/// Reads `/proc/self`. `start` is the start time from an earlier call, so that it does not move
/// when the wall clock is adjusted.
pub fn own_stats(start: Option<UnixMicros>) -> Option<ProcessStats> {
    let process = Process::myself().ok()?;
    let stat = process.stat().ok()?;
    let started = UserHz::of_this_machine().time(stat.starttime);
    Some(ProcessStats {
        cpu: clock::process_cpu_time(),
        start: start.unwrap_or_else(|| clock::now().at_earlier_boot_time(started).wall),
        resident_bytes: stat.rss * procfs::page_size(),
        virtual_bytes: stat.vsize,
        open_descriptors: process.fd_count().ok()? as u64,
        max_descriptors: getrlimit(Resource::Nofile).current,
    })
}

/// For how long the calling thread has been ready to run without getting a CPU.
pub fn time_waiting_for_a_cpu() -> Option<Micros> {
    let parse = |text: &str| Schedstat::from_read(text.as_bytes()).ok();
    let stats = read("/proc/thread-self/schedstat".as_ref(), parse).ok()?;
    Some(Micros(stats.run_delay / 1_000))
}

/// Raises the soft limit on open files to the hard limit, and returns a pool of permits. A probe
/// must hold one for each file that it keeps open.
pub fn descriptor_permits() -> PermitPool {
    PermitPool::new(spare_descriptors(u64::MAX))
}

/// Raises the soft limit on open files until `wanted` are spare, as far as the hard limit allows.
/// Returns how many are spare, up to `wanted`.
pub fn spare_descriptors(wanted: u64) -> usize {
    let limit = || getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let maximum = getrlimit(Resource::Nofile).maximum;
    let needed = wanted.saturating_add(RESERVED_DESCRIPTORS).max(limit());
    let current = Some(needed.min(maximum.unwrap_or(u64::MAX)));
    // If this is refused, the limit that is read back is simply the old one.
    _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    let spare = limit().saturating_sub(RESERVED_DESCRIPTORS).min(wanted);
    usize::try_from(spare).unwrap_or(usize::MAX)
}

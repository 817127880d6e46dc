//! What a process has used.

use std::fs;

use crate::support::exporter::Process;

/// Without its children. Threads' own counts are exact, but go with a thread that exits.
pub fn cpu_millis(process: &Process) -> f64 {
    let id = process.0.id();
    let threads = fs::read_dir(format!("/proc/{id}/task")).unwrap().flatten();
    let stats = threads.flat_map(|thread| fs::read_to_string(thread.path().join("schedstat")));
    let exact = stats.map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e6);
    let whole = procfs::process::Process::new(id as i32)
        .unwrap()
        .stat()
        .unwrap();
    let ticks = (whole.utime + whole.stime) as f64;
    f64::max(exact.sum(), ticks * 1e3 / procfs::ticks_per_second() as f64)
}

pub fn mebibytes(process: &Process, field: &str) -> f64 {
    mebibytes_if_running(process, field).unwrap()
}

pub fn mebibytes_if_running(process: &Process, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.0.id())).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(value.trim().trim_end_matches(" kB").parse::<f64>().ok()? / 1_024.0)
}

//! What a process has used.

use std::fs;

use crate::support::exporter::Exporter;

/// Without its children.
pub fn cpu_millis(exporter: &Exporter) -> f64 {
    let threads = fs::read_dir(format!("/proc/{}/task", exporter.process.0.id())).unwrap();
    let stats = threads
        .flatten()
        .flat_map(|thread| fs::read_to_string(thread.path().join("schedstat")));
    stats
        .map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e6)
        .sum()
}

pub fn mebibytes(exporter: &Exporter, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", exporter.process.0.id())).unwrap();
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(field))
        .unwrap();
    value.trim().trim_end_matches(" kB").parse::<f64>().unwrap() / 1_024.0
}

//! What the tests and benchmarks share: fake nodes and servers, ways to run jobwatt, and ways to
//! read what it serves.
//!
//! A typical test writes a fake `/sys` and `/proc` with [`tree::Tree`], starts the built program on
//! them with [`exporter::Exporter::on`], changes some files, and waits until a [`scrape::Scrape`]
//! shows the result. Tests wait for a condition, with [`wait_for`], instead of sleeping for a fixed
//! time, so that they also pass on a busy machine.

pub mod acpi_meters;
pub mod amd_nodes;
pub mod certificates;
pub mod client;
pub mod collector;
pub mod command_output;
pub mod controller;
pub mod devices;
pub mod exporter;
pub mod fake_perf;
pub mod fake_resctrl;
pub mod grafana;
pub mod hostile_clients;
pub mod in_process;
pub mod journal;
pub mod made_history;
pub mod mock_collector;
pub mod mock_journal;
pub mod mock_server;
pub mod played_history;
pub mod prometheus;
pub mod real_node;
pub mod remote_write;
pub mod scrape;
pub mod served_cluster;
pub mod shared_socket;
pub mod shipped;
pub mod simulation;
pub mod store_kind;
pub mod tree;

use std::path::PathBuf;
use std::time::{Duration, Instant};

/// The longest time for which a test waits for anything. It is generous, because only a failing
/// test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Calls `attempt` until it returns `Some`, and returns that value. After [`PATIENCE`] it panics
/// with a message that names `what`.
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        // The pause grows with the wait, so a short wait ends promptly and a long one uses little
        // CPU.
        std::thread::sleep(
            (began.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(250)),
        );
    }
}

/// Asserts that two numbers differ by at most `tolerance`, which is absolute, not a ratio.
#[track_caller]
pub fn assert_near(actual: f64, expected: f64, tolerance: f64) {
    assert!(
        (actual - expected).abs() <= tolerance,
        "{actual} is not within {tolerance} of {expected}"
    );
}

/// Returns `127.0.0.1:PORT` for a port that was free a moment ago. It is for servers that cannot be
/// given port 0 and then asked which port they got.
pub fn free_address() -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().to_string()
}

/// Makes an absolute path from one that is relative to the repository's root.
pub fn project_file(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Asserts that the repository's file at `path` holds exactly `text`. With `UPDATE=1` in the
/// environment, it writes `text` to the file instead.
#[track_caller]
pub fn assert_golden(path: &str, text: &str) {
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(project_file(path), text).unwrap();
    }
    let stored = std::fs::read_to_string(project_file(path)).unwrap();
    let first_difference = stored
        .lines()
        .zip(text.lines())
        .find(|(old, new)| old != new);
    assert!(
        stored == text,
        "{path} differs, first in {first_difference:#?}. If that is meant, run the test with UPDATE=1"
    );
}

/// Raises this process's soft limit on open files to its hard limit.
pub fn raise_open_file_limit() {
    use rustix::process::{Resource, getrlimit, setrlimit};
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).unwrap();
}

//! Stand-in nodes, and ways to run jobwatt and read what it serves.

pub mod certificates;
pub mod client;
pub mod collector;
pub mod controller;
pub mod crowd;
pub mod devices;
pub mod exporter;
pub mod fake_perf;
pub mod mock_collector;
pub mod mock_server;
pub mod prometheus;
pub mod real_node;
pub mod rig;
pub mod said;
pub mod scrape;
pub mod shipped;
pub mod simulation;
pub mod tree;
pub mod variables;

use std::path::PathBuf;
use std::time::{Duration, Instant};

/// Generous, because it only bounds how long a failing test takes.
pub const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(
            (began.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(250)),
        );
    }
}

#[track_caller]
pub fn assert_near(actual: f64, expected: f64, tolerance: f64) {
    assert!(
        (actual - expected).abs() <= tolerance,
        "{actual} is not within {tolerance} of {expected}"
    );
}

pub fn free_address() -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().to_string()
}

pub fn project_file(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(path)
}

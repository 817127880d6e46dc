//! Tests against the real thing. `tests/run` installs what they need and runs them one at a time.

mod alerts;
mod browser;
mod dashboards;
mod exposition;
mod kernel;
mod lab;
mod node_states;
mod prometheus;
mod slurm;

use std::net::TcpListener;
use std::process::Command;

fn free_address() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().to_string()
}

/// Returns its standard output.
#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    assert!(
        output.status.success(),
        "{command:?} failed:\n{}{}",
        text(&output.stdout),
        text(&output.stderr)
    );
    text(&output.stdout)
}

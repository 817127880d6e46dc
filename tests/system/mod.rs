//! Tests against the real thing. `tests/run` installs what they need and runs them one at a time.

mod agents;
mod alerts;
mod billing_on_slurm;
mod bills;
mod browser;
mod browser_my_jobs;
mod cargo_install;
mod check_split;
mod chromium;
mod collector;
mod containers;
mod dashboards;
mod exposition;
mod gpus_on_slurm;
mod history_on_slurm;
mod installed;
mod kernel;
mod lab;
mod mail_on_slurm;
mod node_states;
mod otlp_receiver;
mod packages;
mod perf;
mod played_history;
mod private_data;
mod privileges;
mod protected;
mod slurm;
mod users_on_slurm;

use std::path::Path;
use std::process::Command;

use crate::support::exporter::PROGRAM;

fn target_directory() -> &'static Path {
    Path::new(PROGRAM).ancestors().nth(2).unwrap()
}

/// Runs a command that must succeed, and returns its standard output.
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

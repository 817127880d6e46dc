//! `cargo install`, from a git repository and from a packed crate. The builds are not optimised.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::succeed;
use crate::support::exporter::{Exporter, command, command_for};
use crate::support::project_file;
use crate::support::tree::{INTEL_RANGE, Tree};

/// For a build that is as quick as it can be, and shares its dependencies with the other such builds.
pub const QUICK_BUILD: [&str; 6] = [
    "--quiet",
    "--locked",
    "--config=profile.dev.package.jobwatt.opt-level=0",
    "--config=profile.dev.debug=false",
    "--config=profile.dev.incremental=false",
    concat!("--target-dir=", env!("CARGO_TARGET_TMPDIR"), "/install"),
];

/// Each source is removed before its binary runs.
fn install_and_run(source: TempDir, from: &[&str]) {
    let root = TempDir::new().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["install", "--debug", "--root"])
        .arg(root.path())
        .args(QUICK_BUILD);
    succeed(cargo.args(from).current_dir(&source));
    drop(source);

    let (program, tree) = (root.path().join("bin/jobwatt"), Tree::new(1, 2));
    tree.add_zone("intel-rapl:0", "package-0", INTEL_RANGE, 0);
    tree.add_jobs(2, 3);
    let exporter = Exporter::start(command_for(&tree, &program).current_dir(&root));
    assert_eq!(exporter.scrape().sum("job_cpu_seconds_total"), 6.0);
    let demo = Exporter::start(command(&program).arg("demo").current_dir(&root));
    assert!(demo.scrape().sum("job_power_watts") > 0.0 && demo.get("/").1.contains("<style>"));
}

fn shell(script: &str, folder: &TempDir) {
    let mut bash = Command::new("bash");
    bash.args(["-euo", "pipefail", "-c", script])
        .arg(project_file(""));
    succeed(bash.env("CARGO", env!("CARGO")).current_dir(folder));
}

#[test]
#[ignore = "builds the program again; tests/run runs it"]
fn from_git() {
    let clone = TempDir::new().unwrap();
    // Of the files as they are now, committed or not.
    shell(
        "tar -C \"$0\" --exclude=./.git --exclude=target --exclude=node_modules -c . | tar -x
        git init -q && git add -A
        git -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false commit -qm test",
        &clone,
    );
    let url = format!("file://{}", clone.path().display());
    install_and_run(clone, &["--git", &url, "jobwatt"]);
}

#[test]
#[ignore = "builds the program again; tests/run runs it"]
fn from_a_packed_crate() {
    let folder = TempDir::new().unwrap();
    shell(
        "$CARGO package --quiet --locked --allow-dirty --no-verify --manifest-path \"$0/Cargo.toml\" --target-dir .
        tar -xf package/jobwatt-*.crate --strip-components=1",
        &folder,
    );
    assert!(fs::exists(folder.path().join("LICENSE")).unwrap());
    install_and_run(folder, &["--path", "."]);
}

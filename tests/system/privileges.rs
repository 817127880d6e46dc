//! Started as root by hand.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use rustix::thread::CapabilitySet;

use crate::command_line::unprivileged;
use crate::support::exporter::{Exporter, PROGRAM, command, command_for};
use crate::support::tree::{INTEL_RANGE, Tree};

/// A line of `/proc/PID/status`, which must be the same for every thread.
#[track_caller]
pub fn status(process: u32, name: &str) -> String {
    let threads = fs::read_dir(format!("/proc/{process}/task")).unwrap();
    let texts =
        threads.flat_map(|thread| fs::read_to_string(thread.unwrap().path().join("status")));
    let value = |text: String| {
        text.lines().find_map(|line| {
            Some(
                line.strip_prefix(name)?
                    .strip_prefix(':')?
                    .trim()
                    .to_owned(),
            )
        })
    };
    let mut values: BTreeSet<_> = texts.map(|text| value(text).unwrap()).collect();
    assert_eq!(values.len(), 1, "{name}: {values:?}");
    values.pop_first().unwrap()
}

#[track_caller]
pub fn capabilities(process: u32, set: &str) -> CapabilitySet {
    CapabilitySet::from_bits_retain(u64::from_str_radix(&status(process, set), 16).unwrap())
}

#[track_caller]
fn assert_holds(exporter: &Exporter, expected: CapabilitySet) {
    let process = exporter.process.0.id();
    for set in ["CapEff", "CapPrm", "CapBnd"] {
        assert_eq!(capabilities(process, set), expected, "{set}");
    }
    assert_eq!(status(process, "NoNewPrivs"), "1");
}

fn tree_with_a_root_only_meter() -> Tree {
    let tree = Tree::new(1, 2);
    tree.add_zone("intel-rapl:0", "package-0", INTEL_RANGE, 0);
    let meter = tree.path("sys/class/powercap/intel-rapl:0/energy_uj");
    fs::set_permissions(meter, Permissions::from_mode(0o400)).unwrap();
    tree
}

#[test]
#[ignore = "needs root; tests/run runs it"]
fn each_role_keeps_only_what_its_sources_need() {
    let (tree, read) = (
        tree_with_a_root_only_meter(),
        CapabilitySet::DAC_READ_SEARCH,
    );
    assert_holds(&Exporter::on(&tree, &[]), read | CapabilitySet::PERFMON);
    assert_holds(&Exporter::on(&tree, &["--frequency.source=cpufreq"]), read);
    assert_holds(
        &Exporter::start(command(PROGRAM).arg("demo")),
        CapabilitySet::empty(),
    );
    // With this PATH the cluster role finds no Slurm to ask.
    assert_holds(
        &Exporter::start(
            command(PROGRAM)
                .arg("cluster")
                .env("PATH", tree.path("none")),
        ),
        read,
    );

    let mut narrowed = command_for(&tree, "/usr/bin/setpriv");
    narrowed.args(["--bounding-set=-perfmon,-dac_read_search", PROGRAM]);
    assert_holds(
        &Exporter::start(&mut narrowed),
        CapabilitySet::SYS_ADMIN | CapabilitySet::DAC_OVERRIDE,
    );
}

#[test]
#[ignore = "needs root; tests/run runs it"]
fn root_becomes_the_user_whose_state_it_finds() {
    let tree = tree_with_a_root_only_meter();
    tree.add_jobs(1, 1);
    Exporter::start(&mut unprivileged(&tree)).stop();
    fs::remove_file(tree.path("state/checkpoint.json")).unwrap();

    let mut exporter = Exporter::on(&tree, &["--frequency.source=none"]);
    assert!(
        status(exporter.process.0.id(), "Uid")
            .split('\t')
            .all(|id| id == "65534")
    );
    assert_holds(&exporter, CapabilitySet::DAC_READ_SEARCH);
    let scrape = exporter.after_samples(2);
    assert_eq!(scrape.sum("source_up source=state"), 1.0);
    assert!(scrape.get("rapl_energy_joules_total").is_some());
    exporter.stop();
    for file in fs::read_dir(tree.path("state")).unwrap() {
        assert_eq!(file.unwrap().metadata().unwrap().uid(), 65_534);
    }
}

#[test]
#[ignore = "needs root; tests/run runs it"]
fn root_can_still_keep_its_own_state_in_another_s_folder() {
    let tree = tree_with_a_root_only_meter();
    Exporter::on(&tree, &[]).stop();
    chown(tree.path("state"), Some(65_534), None).unwrap();
    for folder in ["state", "state/new"] {
        let exporter = Exporter::start(
            command_for(&tree, PROGRAM)
                .arg("--state.dir")
                .arg(tree.path(folder)),
        );
        assert_eq!(exporter.after_samples(2).sum("source_up source=state"), 1.0);
        assert!(status(exporter.process.0.id(), "Uid").starts_with("0\t"));
    }
}

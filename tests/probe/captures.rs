//! Trees captured from real Slurm releases, rebuilt as plain files.

use std::collections::BTreeMap;
use std::fs;

use jobwatt::internals::cgroup::CgroupProbe;
use jobwatt::internals::clock;
use jobwatt::internals::{CgroupReading, CgroupState, Limits, SourceCondition};

use crate::support::in_process::InProcessExporter;
use crate::support::tree::Tree;
use crate::support::{assert_near, project_file};

fn rebuild(capture: &str) -> Tree {
    let read = |file| {
        fs::read_to_string(project_file(&format!(
            "tests/fixtures/cgroups/{capture}/{file}"
        )))
        .unwrap()
    };
    let tree = Tree::new(1, 2);
    read("cgroup-dirs.txt")
        .lines()
        .for_each(|directory| tree.mkdir(&directory[1..]));
    let (lines, mut files) = (read("cgroup-files.txt"), BTreeMap::<_, Vec<_>>::new());
    for (path, line) in lines.lines().map(|line| line.split_once(':').unwrap()) {
        files.entry(&path[1..]).or_default().push(line);
    }
    files
        .iter()
        .for_each(|(path, lines)| tree.write(path, lines.join("\n")));
    for process in read("processes.txt").split("pid=").skip(1) {
        let word_after = |mark| {
            process
                .split_once(mark)
                .unwrap()
                .1
                .split(' ')
                .next()
                .unwrap()
        };
        let title = process
            .split_once("cmdline=")
            .unwrap()
            .1
            .lines()
            .next()
            .unwrap();
        let (pid, uid) = (
            word_after("").parse().unwrap(),
            word_after("Uid: ").parse().unwrap(),
        );
        tree.set_title(pid, uid, &title.replace("^@", "\0"));
    }
    tree
}

/// `expected` has, for each job and step, its microseconds of CPU time and its CPUs.
#[track_caller]
fn assert_read(capture: &str, method: &str, expected: &[&str]) {
    let tree = rebuild(capture);
    let mut probe = CgroupProbe::new(&tree.probe_config()).unwrap();
    let (roots, status) = probe.sample(
        clock::now(),
        &[],
        &Default::default(),
        &mut Limits::default(),
    );
    assert_eq!(
        (status.method, status.condition),
        (method, SourceCondition::Up)
    );

    let describe = |name: String, cgroup: &CgroupReading| {
        assert_eq!(cgroup.state, CgroupState::Running, "{name}");
        format!(
            "{name} {} {}",
            cgroup.cpu.unwrap().total.0,
            cgroup.cpus.as_ref().unwrap()
        )
    };
    let (scrape, mut found) = (InProcessExporter::new(&tree).after(1.0), Vec::new());
    for job in roots.unwrap().iter().flat_map(|root| &root.jobs) {
        let id = job.id.unwrap();
        found.push(describe(id.to_string(), &job.cgroup));
        found.extend(
            job.steps
                .iter()
                .map(|s| describe(format!("{id}.{}", s.id), &s.cgroup)),
        );
        let served = scrape.sum(&format!("job_cpu_seconds_total job={id}"));
        assert_near(served, job.cgroup.cpu.unwrap().total.seconds(), 1e-9);
    }
    assert_eq!(found, expected);
}

#[test]
fn version_1_one_cpu() {
    let expected = ["1 15506 0", "1.0 1828 0", "1.batch 13678 0", "1.extern 0 0"];
    assert_read("22.05.8-cgroup-v1-one-cpu", "v1", &expected);
}

#[test]
fn version_1_overlapping_steps() {
    let expected = [
        "2 1372695 0-1",
        "2.0 1492 0-1",
        "2.1 1345407 0-1",
        "2.batch 24166 0-1",
        "2.extern 1629 0-1",
    ];
    assert_read("22.05.8-cgroup-v1-overlap", "v1", &expected);
    // `cpuacct.stat` has 131 and 2 ticks.
    let scrape = InProcessExporter::new(&rebuild("22.05.8-cgroup-v1-overlap")).scrape();
    assert_near(
        scrape.sum("step_cpu_seconds_total step=1 cpu_mode=system"),
        1.345407 * 2.0 / 133.0,
        1e-6,
    );
}

#[test]
fn version_1_array() {
    let expected = [
        ["4 3321 0", "4.batch 3321 0", "4.extern 0 0"],
        ["5 3505 0", "5.batch 3044 0", "5.extern 461 0"],
        ["6 3260 1", "6.batch 3260 1", "6.extern 0 1"],
    ];
    assert_read("22.05.8-cgroup-v1-array", "v1", expected.as_flattened());
}

#[test]
fn version_1_interactive() {
    let expected = ["8 3293 0", "8.extern 1651 0", "8.interactive 1642 0"];
    assert_read("22.05.8-cgroup-v1-interactive", "v1", &expected);
}

#[test]
fn version_1_with_a_forged_environment() {
    let expected = ["11 2696 0", "11.batch 2696 0", "11.extern 0 0"];
    assert_read("22.05.8-cgroup-v1-changed-environment", "v1", &expected);
}

#[test]
fn no_jobs() {
    assert_read("22.05.8-cgroup-v1-no-jobs", "v1", &[]);
    assert_read("22.05.8-cgroup-v2-no-jobs", "v2", &[]);
}

#[test]
fn version_2_overlapping_steps() {
    let expected = [
        "1 8165083 0-1",
        "1.0 4498316 0-1",
        "1.1 597361 0-1",
        "1.batch 2805162 0-1",
        "1.extern 264242 0-1",
    ];
    assert_read("22.05.8-cgroup-v2-overlap", "v2", &expected);
}

#[test]
fn version_2_with_a_sluid() {
    let expected = [
        "1 6215670 0-1",
        "1.0 224808 0-1",
        "1.1 4169930 0-1",
        "1.batch 1791024 0-1",
        "1.extern 29907 0-1",
    ];
    assert_read("26.05.3-cgroup-v2-overlap", "v2", &expected);
}

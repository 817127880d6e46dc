//! When and where the built program samples if `--sample.interval` is not given.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use jobwatt::internals::CpuSet;
use rustix::process::Signal;

use crate::probe::cgroups::running_job;
use crate::support::exporter::{Exporter, PROGRAM, command_for, record_microjoules, records};
use crate::support::tree::{SCOPE, Tree};
use crate::support::wait_for;

fn start(tree: &Tree) -> Exporter {
    Exporter::start(command_for(tree, PROGRAM).env_remove("JOBWATT_SAMPLE_INTERVAL"))
}

#[test]
fn a_job_pays_for_the_energy_up_to_its_end_and_not_the_mean_of_the_interval() {
    let tree = running_job();
    let exporter = start(&tree);
    sleep(Duration::from_millis(1_200));
    tree.set_energy("intel-rapl:0", 100_000_000);
    tree.remove(&format!("{SCOPE}/job_42"));
    let is_job = |record: &serde_json::Value| record["kind"] == "job";
    let record = wait_for("a record", || {
        records(&tree.path("state")).into_iter().find(is_job)
    });
    // By the time that it was there, it would pay 24 J of the 100 J in the 5 s.
    assert!(record_microjoules(&record) > 60_000_000, "{record}");
    exporter.until_value("rapl_energy_joules_total", 100.0);
}

#[test]
fn clients_see_energy_advance_only_every_five_seconds_however_jobs_come_and_go() {
    let tree = running_job();
    let exporter = start(&tree);
    let mut seen: Vec<(f64, f64)> = Vec::new();
    for round in 1.. {
        tree.set_energy("intel-rapl:0", round * 1_000_000_u64);
        tree.set_cpu_stat(&format!("{SCOPE}/job_{}", 100 + round), 0.0);
        if round > 1 {
            tree.remove(&format!("{SCOPE}/job_{}", 99 + round));
        }
        let scrape = exporter.scrape();
        let joules = scrape.sum("rapl_energy_joules_total");
        if seen.last().is_none_or(|last| last.1 != joules) {
            seen.push((scrape.sum("last_sample_time_seconds"), joules));
        }
        if seen.len() == 3 {
            break;
        }
        sleep(Duration::from_millis(200));
    }
    assert!(
        seen.windows(2).all(|pair| pair[1].0 - pair[0].0 >= 4.49),
        "{seen:?}"
    );
}

#[test]
fn a_stop_of_the_process_between_two_samples_is_noticed() {
    let tree = running_job();
    let exporter = start(&tree);
    exporter.signal(Signal::STOP);
    sleep(Duration::from_millis(3_100));
    tree.remove(&format!("{SCOPE}/job_42"));
    exporter.signal(Signal::CONT);
    let scrape = exporter.until("the job's end", |s| s.count("job_end_time_seconds") == 1);
    assert!(scrape.sum("job_estimated_seconds_total reason=unwatched") > 3.0);
}

fn affinity(status_file: std::path::PathBuf) -> CpuSet {
    let status = fs::read_to_string(status_file).unwrap();
    let mut lines = status.lines();
    let list = lines.find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    list.unwrap().parse().unwrap()
}

#[test]
fn all_threads_move_to_the_specialised_cores_and_off_isolated_cpus() {
    let all = affinity("/proc/self/status".into());
    let last: CpuSet = all.iter().last().into_iter().collect();
    // With one CPU, jobwatt has nowhere else to go.
    let others = Some(all.without(&last)).filter(|cpus| !cpus.is_empty());
    let others = others.unwrap_or(all.clone());
    // The owner and the CPUs of a process called slurmd, slurm.conf, `nohz_full`, and the result.
    for (uid, of_slurmd, conf, nohz_full, expected) in [
        (0, &last, "", None, &last),
        (
            0,
            &last,
            "TaskPluginParam=Cores,SlurmdOffSpec",
            None,
            &others,
        ),
        (1_000, &last, "", None, &all),
        (0, &all, "", Some(&last), &others),
    ] {
        let tree = Tree::new(1, last.iter().sum::<u32>() as usize + 1);
        tree.write("proc/77/comm", "slurmd");
        let status = format!("Uid:\t{uid}\t{uid}\nCpus_allowed_list:\t{of_slurmd}");
        tree.write("proc/77/status", status);
        tree.write("slurm.conf", conf);
        let nohz_full = nohz_full.map_or("(null)".into(), CpuSet::to_string);
        tree.write("sys/devices/system/cpu/nohz_full", nohz_full);
        let mut command = command_for(&tree, PROGRAM);
        let exporter = Exporter::start(command.env("SLURM_CONF", tree.path("slurm.conf")));
        for thread in fs::read_dir(format!("/proc/{}/task", exporter.process.0.id())).unwrap() {
            let found = affinity(thread.unwrap().path().join("status"));
            assert_eq!(found, *expected, "{uid} {conf}");
        }
    }
}

//! The fuzz targets' checks, on seeded mutations of their sample inputs.

mod checks;

use std::fs;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::TestRunner;

use crate::properties::seeded;
use crate::support::project_file;

fn check_mutations(target: &str, cases: u32, check: fn(&str)) {
    let folder = fs::read_dir(project_file(&format!("fuzz/seeds/{target}"))).unwrap();
    let mut seeds: Vec<_> = folder
        .map(|seed| fs::read_to_string(seed.unwrap().path()).unwrap())
        .collect();
    seeds.sort();
    let awkward = [
        "",
        "0",
        "-1",
        "4294967296",
        "18446744073709551615",
        "1e308",
        "null",
        "é",
        "\0",
    ];
    let insertion = prop_oneof![
        select(awkward.to_vec()).prop_map(String::from),
        "[ -~\n\t]{0,3}"
    ];
    let edits = proptest::collection::vec((any::<Index>(), 0..4_usize, insertion), 0..4);
    let outcome = TestRunner::new(seeded(cases)).run(&(select(seeds), edits), |(seed, edits)| {
        let mut text: Vec<char> = seed.chars().collect();
        for (place, removed, inserted) in edits {
            let from = place.index(text.len() + 1);
            text.splice(from..(from + removed).min(text.len()), inserted.chars());
        }
        check(&String::from_iter(text));
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn cpu_list() {
    check_mutations("cpu_list", 2_000, checks::cpu_list);
}

#[test]
fn proc_stat() {
    check_mutations("proc_stat", 2_000, checks::proc_stat);
}

#[test]
fn cpuinfo() {
    check_mutations("cpuinfo", 2_000, checks::cpuinfo);
}

#[test]
fn counter_files() {
    check_mutations("counter_files", 2_000, checks::counter_files);
}

#[test]
fn zone_names() {
    check_mutations("zone_names", 2_000, checks::zone_names);
}

#[test]
fn slurm_names() {
    check_mutations("slurm_names", 2_000, checks::slurm_names);
}

#[test]
fn cgroup_files() {
    check_mutations("cgroup_files", 2_000, checks::cgroup_files);
}

#[test]
fn process_files() {
    check_mutations("process_files", 2_000, checks::process_files);
}

#[test]
fn flag_values() {
    check_mutations("flag_values", 2_000, checks::flag_values);
}

#[test]
fn accept_encoding() {
    check_mutations("accept_encoding", 2_000, checks::accept_encoding);
}

#[test]
fn record_line() {
    check_mutations("record_line", 2_000, checks::record_line);
}

#[test]
fn saved_state() {
    check_mutations("saved_state", 2_000, checks::saved_state);
}

#[test]
fn node_listing() {
    check_mutations("node_listing", 2_000, checks::node_listing);
}

#[test]
fn job_listing() {
    check_mutations("job_listing", 2_000, checks::job_listing);
}

#[test]
fn cluster_settings() {
    check_mutations("cluster_settings", 2_000, checks::cluster_settings);
}

#[test]
fn slurm_config() {
    check_mutations("slurm_config", 2_000, checks::slurm_config);
}

#[test]
fn push_settings() {
    check_mutations("push_settings", 2_000, checks::push_settings);
}

#[test]
fn web_settings() {
    check_mutations("web_settings", 2_000, checks::web_settings);
}

#[test]
fn sacct_table() {
    check_mutations("sacct_table", 1_000, checks::sacct_table);
}

#[test]
fn published_figures() {
    check_mutations("published_figures", 1_000, checks::published_figures);
}

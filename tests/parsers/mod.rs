//! The fuzz targets' checks, on seeded mutations of their sample inputs.

mod checks;

use std::fs;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::TestRunner;

use crate::ledger::properties::seeded;
use crate::support::project_file;

/// Values that parsers tend to get wrong: the limits of number types, text that is not ASCII, bytes
/// that are not UTF-8, and byte order marks.
const AWKWARD: [&[u8]; 13] = [
    b"",
    b"0",
    b"-1",
    b"4294967296",
    b"18446744073709551615",
    b"1e308",
    b"null",
    "é".as_bytes(),
    b"\0",
    b"\xff",
    b"\xc3",
    b"\xef\xbb\xbf",
    b"\xff\xfe",
];

/// Runs `check` on `cases` inputs. Each is a file from `fuzz/seeds/<target>` with up to three
/// edits.
fn check_mutations(target: &str, cases: u32, check: impl Fn(&[u8])) {
    let folder = fs::read_dir(project_file(&format!("fuzz/seeds/{target}"))).unwrap();
    let mut seeds = Vec::from_iter(folder.map(|seed| fs::read(seed.unwrap().path()).unwrap()));
    seeds.sort();
    let insertion = prop_oneof![
        3 => select(AWKWARD.to_vec()).prop_map(Vec::from),
        3 => "[ -~\n\t]{0,3}".prop_map(String::into_bytes),
        1 => vec(any::<u8>(), 0..4),
    ];
    let edits = vec((any::<Index>(), 0..4_usize, insertion), 0..4);
    let inputs = (select(seeds), edits);
    let outcome = TestRunner::new(seeded(cases)).run(&inputs, |(mut bytes, edits)| {
        for (place, removed, inserted) in edits {
            let from = place.index(bytes.len() + 1);
            bytes.splice(from..(from + removed).min(bytes.len()), inserted);
        }
        check(&bytes);
        Ok(())
    });
    outcome.unwrap();
}

/// Lets a check of text take mutated bytes.
fn as_text(check: fn(&str)) -> impl Fn(&[u8]) {
    move |bytes| check(&String::from_utf8_lossy(bytes))
}

#[test]
fn accounted_runs() {
    check_mutations("accounted_runs", 2_000, checks::accounted_runs);
}

#[test]
fn cgroup_files() {
    check_mutations("cgroup_files", 2_000, checks::cgroup_files);
}

#[test]
fn cluster_settings() {
    check_mutations("cluster_settings", 2_000, as_text(checks::cluster_settings));
}

#[test]
fn counter_files() {
    check_mutations("counter_files", 2_000, checks::counter_files);
}

#[test]
fn cpu_list() {
    check_mutations("cpu_list", 2_000, checks::cpu_list);
}

#[test]
fn cpuinfo() {
    check_mutations("cpuinfo", 2_000, checks::cpuinfo);
}

#[test]
fn flag_values() {
    check_mutations("flag_values", 2_000, as_text(checks::flag_values));
}

#[test]
fn http_headers() {
    check_mutations("http_headers", 2_000, checks::http_headers);
}

#[test]
fn ipmi_reply() {
    check_mutations("ipmi_reply", 2_000, checks::ipmi_reply);
}

#[test]
fn job_listing() {
    check_mutations("job_listing", 2_000, checks::job_listing);
}

#[test]
fn journal_text() {
    check_mutations("journal_text", 1_000, checks::journal_text);
}

#[test]
fn node_listing() {
    check_mutations("node_listing", 2_000, checks::node_listing);
}

#[test]
fn proc_stat() {
    check_mutations("proc_stat", 2_000, checks::proc_stat);
}

#[test]
fn process_files() {
    check_mutations("process_files", 2_000, checks::process_files);
}

#[test]
fn published_figures() {
    check_mutations("published_figures", 1_000, checks::published_figures);
}

#[test]
fn push_settings() {
    check_mutations("push_settings", 2_000, as_text(checks::push_settings));
}

#[test]
fn rate_file() {
    check_mutations("rate_file", 1_000, checks::rate_file);
}

#[test]
fn record_line() {
    check_mutations("record_line", 2_000, checks::record_line);
}

#[test]
fn redfish_text() {
    check_mutations("redfish_text", 2_000, checks::redfish_text);
}

#[test]
fn sacct_table() {
    check_mutations("sacct_table", 1_000, checks::sacct_table);
}

#[test]
fn saved_state() {
    check_mutations("saved_state", 2_000, checks::saved_state);
}

#[test]
fn slurm_config() {
    check_mutations("slurm_config", 2_000, checks::slurm_config);
}

#[test]
fn slurm_names() {
    check_mutations("slurm_names", 2_000, checks::slurm_names);
}

#[test]
fn token_file() {
    check_mutations("token_file", 2_000, checks::token_file);
}

#[test]
fn web_settings() {
    check_mutations("web_settings", 2_000, checks::web_settings);
}

#[test]
fn zone_names() {
    check_mutations("zone_names", 2_000, checks::zone_names);
}

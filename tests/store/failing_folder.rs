//! Stops and crashes while the state folder is slow or cannot be written.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::cli::command_line::unprivileged;
use crate::store::common::{ENERGY, ids};
use crate::support::exporter::{Exporter, records};
use crate::support::journal::CollectedJournal;
use crate::support::tree::{INTEL_RANGE, SCOPE, Tree};

/// Where an exporter that runs as the state folder's owner may put its fallback.
fn fallbacks(tree: &Tree) -> [PathBuf; 2] {
    let folder = tree.path("state");
    let hash = crc32fast::hash(folder.as_os_str().as_encoded_bytes());
    let name = format!("jobwatt-{}-{hash:08x}", folder.metadata().unwrap().uid());
    ["/run/jobwatt", "/dev/shm"].map(|place| Path::new(place).join(&name))
}

/// The fallback folder that is used when there is no `/run/jobwatt`.
pub fn fallback(tree: &Tree) -> PathBuf {
    fallbacks(tree)[1].clone()
}

/// Removes the fallback folder, as an epilog that empties `/dev/shm` would.
pub fn remove_fallback(tree: &Tree) {
    (fallbacks(tree).iter()).for_each(|path| _ = fs::remove_dir_all(path));
}

/// Makes writing the file `name` to the fallback folder fail, as if the folder were full. An empty
/// file can still be made there.
pub fn block_in_fallback(tree: &Tree, name: &str) {
    let (path, owner) = (fallback(tree), tree.path("state").metadata().unwrap().uid());
    fs::create_dir_all(path.join(format!("{name}.spare"))).unwrap();
    set_mode(&path, 0o700);
    std::os::unix::fs::chown(path, Some(owner), None).unwrap();
}

pub fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn node() -> Tree {
    let tree = Tree::new(1, 2);
    tree.add_zone("intel-rapl:0", "package-0", INTEL_RANGE, 0);
    tree.set_cpu_stat(SCOPE, 0.0);
    tree
}

/// Twelve jobs of one step come and go, and the meter moves to 20 J.
fn run_jobs(tree: &Tree, exporter: &Exporter) {
    for job in 1..=12 {
        tree.set_cpu_stat("staged/step_0", 0.0);
        tree.set_cpu_stat("staged", 0.0);
        let cgroup = tree.path(&format!("{SCOPE}/job_{job}"));
        fs::rename(tree.path("staged"), cgroup).unwrap();
    }
    exporter.until("the jobs", |scrape| scrape.jobs().len() == 12);
    tree.set_energy("intel-rapl:0", 20_000_000);
    exporter.until_value(ENERGY, 20.0);
    (1..=12).for_each(|job| tree.remove(&format!("{SCOPE}/job_{job}")));
    exporter.until("their ends", |s| s.count("job_end_time_seconds") == 12);
}

#[track_caller]
fn assert_one_record_each(tree: &Tree) {
    let records = records(&tree.path("state"));
    assert!(records.iter().all(|record| record["cut_off"] == false));
    let both = |job| [format!("{job}.0"), format!("{job}.job")];
    let (mut found, mut wanted) = (ids(&records), Vec::from_iter((1..=12).flat_map(both)));
    found.sort();
    wanted.sort();
    assert_eq!(found, wanted);
}

fn run_jobs_with_a_read_only_folder(tree: &Tree) -> Exporter {
    let exporter = Exporter::start(&mut unprivileged(tree));
    set_mode(&tree.path("state"), 0o500);
    exporter.until_value("source_up source=state", 0.0);
    run_jobs(tree, &exporter);
    exporter
}

#[test]
fn a_stop_saves_to_a_folder_that_was_being_left_alone_for_hanging() {
    let tree = node();
    let mut exporter = Exporter::on(&tree, &[]);
    // The folder is skipped for a while only after two hangs in a row.
    tree.make_hang("state/state.spare");
    exporter.until_value("source_up source=state", 0.0);
    let first = tree.path("first-fifo");
    fs::hard_link(tree.path("state/state.spare"), &first).unwrap();
    tree.make_hang("state/state.spare");
    let _both_ends = fs::File::options().read(true).write(true).open(first);
    // The sample that hangs is not published, so these samples come after the watchdog has
    // abandoned it.
    exporter.after_samples(3);
    run_jobs(&tree, &exporter);
    tree.end_hang("state/state.spare", "");
    assert!(exporter.stop().success());

    assert_one_record_each(&tree);
    remove_fallback(&tree);
    assert_eq!(Exporter::on(&tree, &[]).scrape().sum(ENERGY), 20.0);
    assert_one_record_each(&tree);
}

#[test]
fn records_and_counters_outlast_a_stop_or_a_crash_with_a_read_only_folder() {
    for crash in [false, true] {
        let tree = node();
        let mut exporter = run_jobs_with_a_read_only_folder(&tree);
        if !crash {
            assert!(exporter.stop().success());
            assert!(exporter.log().contains("24 waiting records are kept in"));
        }
        drop(exporter);
        let mode = |path: PathBuf| path.metadata().unwrap().mode() & 0o777;
        let kept = [fallback(&tree), fallback(&tree).join("state.json")];
        assert_eq!(kept.map(mode), [0o700, 0o600]);

        // The first of these starts finds the folder as it was.
        for mode in [0o500, 0o700, 0o700] {
            set_mode(&tree.path("state"), mode);
            let scrape = Exporter::start(&mut unprivileged(&tree)).scrape();
            assert_eq!(scrape.sum(ENERGY), 20.0);
            assert_eq!(scrape.sum("limit_hits_total"), 0.0);
        }
        assert_one_record_each(&tree);
        assert!(!fallback(&tree).exists());
    }
}

#[test]
fn the_journal_is_collected_while_the_folder_is_read_only_or_hangs_and_outlasts_a_kill() {
    for hangs in [false, true] {
        let (tree, mut early) = (node(), CollectedJournal::default());
        let exporter = match hangs {
            false => run_jobs_with_a_read_only_folder(&tree),
            true => {
                let exporter = Exporter::start(&mut unprivileged(&tree));
                tree.make_hang("state/state.spare");
                set_mode(&tree.path("state/state.spare"), 0o666);
                exporter.until_value("source_up source=journal", 0.0);
                run_jobs(&tree, &exporter);
                exporter
            }
        };
        early.poll_exporter(&exporter);
        assert_eq!(
            early
                .records()
                .iter()
                .filter(|it| it.ends_with("job"))
                .count(),
            12
        );
        drop(exporter);
        set_mode(&tree.path("state"), 0o700);
        _ = fs::remove_file(tree.path("state/state.spare"));
        assert!(Exporter::start(&mut unprivileged(&tree)).stop().success());

        let (exporter, mut late) = (
            Exporter::start(&mut unprivileged(&tree)),
            CollectedJournal::default(),
        );
        for collected in [&mut early, &mut late] {
            collected.poll_exporter(&exporter);
            assert!(collected.is_complete());
            assert_eq!(collected.energy().joules(), 20.0);
        }
        assert_eq!(late.records(), early.records());
    }
}

#[test]
fn records_that_fit_nowhere_are_logged_and_counted_once_after_the_next_start() {
    let tree = node();
    unprivileged(&tree);
    tree.mkdir("state");
    block_in_fallback(&tree, "state.json");
    let mut exporter = run_jobs_with_a_read_only_folder(&tree);
    assert!(exporter.stop().success());
    assert!(exporter.log().contains("24 records are lost"));
    set_mode(&tree.path("state"), 0o700);
    for lost in [24.0, 0.0] {
        let scrape = Exporter::start(&mut unprivileged(&tree)).scrape();
        assert_eq!(scrape.sum("limit_hits_total limit=records"), lost);
    }
    remove_fallback(&tree);
}

#[test]
fn a_fallback_that_others_could_have_planted_is_neither_read_nor_written() {
    let donor = node();
    run_jobs(&donor, &Exporter::on(&donor, &[]));
    let planted = fs::read(donor.path("state/state.json")).unwrap();
    let is_root = rustix::process::geteuid().is_root();
    for flaw in ["a link", "open to all", "another owner"] {
        if flaw == "another owner" && !is_root {
            continue;
        }
        let tree = node();
        unprivileged(&tree);
        tree.mkdir("state");
        let path = fallback(&tree);
        if flaw == "a link" {
            tree.mkdir("target");
            symlink(tree.path("target"), &path).unwrap();
        }
        fs::create_dir_all(&path).unwrap();
        fs::write(path.join("state.json"), &planted).unwrap();
        set_mode(&path, if flaw == "open to all" { 0o777 } else { 0o700 });
        let mut command = unprivileged(&tree);
        let owner = tree.path("state").metadata().unwrap().uid();
        let owner = if flaw == "another owner" { 0 } else { owner };
        std::os::unix::fs::chown(&path, Some(owner), None).unwrap();

        let mut exporter = Exporter::start(&mut command);
        assert_eq!(exporter.scrape().jobs().len(), 0, "{flaw}");
        set_mode(&tree.path("state"), 0o500);
        exporter.until_value("source_up source=state", 0.0);
        assert!(exporter.stop().success());
        assert_eq!(fs::read_dir(&path).unwrap().count(), 1, "{flaw}");
        assert!(fs::read(path.join("state.json")).unwrap() == planted);
        set_mode(&tree.path("state"), 0o700);
        remove_fallback(&tree);
        _ = fs::remove_file(path.with_extension("stale"));
    }
}

#[test]
fn a_state_file_that_is_too_large_is_counted() {
    let tree = node();
    tree.mkdir("state");
    let file = fs::File::create(tree.path("state/state.json")).unwrap();
    file.set_len((64 << 20) + 1).unwrap();
    let scrape = Exporter::on(&tree, &[]).after_samples(1);
    assert_eq!(scrape.sum("limit_hits_total limit=state_size"), 1.0);
}

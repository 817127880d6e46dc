//! The history's flags, its retention, and what the metrics and the status page say of it.

use std::fs;

use jobwatt::internals::clock;

use super::{query, until_collected};
use crate::export::private_data::{assert_hides, shown_to_anybody};
use crate::support::command_output::CommandOutput;
use crate::support::exporter::Exporter;
use crate::support::mock_journal::MockNodes;
use crate::support::wait_for;

#[test]
fn a_wrong_flag_stops_the_start_before_the_file_is_made() {
    let nodes = MockNodes::new();
    for (flags, words) in [
        (&["--history.retention=3m"][..], "at least 62d"),
        (&["--history.retention=forever"], "such as 400d"),
        (&["--history.interval=1h"], "from 100ms to 5m"),
        (&["--history.user=me"], "--history.password-file"),
        (
            &["--history.user=me", "--history.password-file=secret"],
            "cannot use --history.password-file",
        ),
        (&["--history.ca-file=/nowhere"], "cannot read"),
        (
            &["--history.ca-file=x", "--history.scheme=http"],
            "--history.scheme is http",
        ),
        (&["--history.server-name=a:1"], "without a port"),
        (&["--metrics.exclude=nothing"], "matches no metric"),
    ] {
        let output = CommandOutput::of(nodes.cluster_role().args(flags));
        output.assert(2, &[words]);
        assert!(!output.stderr.contains("secret\"") && !nodes.history_file().exists());
    }
    let mut without_file = nodes.slurm.cluster_role();
    CommandOutput::of(without_file.arg("--history.retention=1y"))
        .assert(2, &["Give --history.file"]);
}

#[test]
fn a_file_that_is_refused_ends_the_start_and_stays_as_it_is() {
    let nodes = MockNodes::new();
    let text = "This is a letter, and no database.\n".repeat(9);
    fs::write(nodes.history_file(), &text).unwrap();
    CommandOutput::of(&mut nodes.cluster_role()).assert(2, &["history.db", "not an SQLite file"]);
    assert_eq!(fs::read_to_string(nodes.history_file()).unwrap(), text);

    fs::remove_file(nodes.history_file()).unwrap();
    let _first = Exporter::start(&mut nodes.cluster_role());
    CommandOutput::of(&mut nodes.cluster_role()).assert(2, &["in use by another cluster role"]);
}

#[test]
fn an_empty_variable_turns_the_history_off() {
    let mut nodes = MockNodes::new();
    nodes.add_working("n1", "IDLE");
    let role = Exporter::start(nodes.cluster_role().env("JOBWATT_HISTORY_FILE", ""));
    assert!(!shown_to_anybody(&role).contains("jobwatt_history") && !nodes.history_file().exists());
}

#[test]
fn only_a_retention_removes_what_is_old() {
    let mut nodes = MockNodes::new();
    let (journal, file) = (nodes.add_working("n1", "IDLE"), nodes.history_file());
    let days_ago = |days: u64| clock::now().wall.0 / 1_000_000 - days * 86_400;
    journal.add_run(1, days_ago(70));
    journal.add_run(2, days_ago(60));
    let jobs = || {
        query(
            &file,
            "SELECT '' || job_id FROM energy_by_run ORDER BY job_id",
        )
    };
    let mut role = Exporter::start(&mut nodes.cluster_role());
    wait_for("both jobs", || (jobs() == ["1", "2"]).then_some(()));
    role.stop();
    let _role = Exporter::start(nodes.cluster_role().arg("--history.retention=62d"));
    wait_for("the removal", || (jobs() == ["2"]).then_some(()));
}

#[test]
fn a_run_counts_as_without_an_owner_only_once_the_polls_have_had_time() {
    let mut nodes = MockNodes::new();
    let journal = nodes.add_working("n1", "IDLE");
    let now = clock::now().wall.0 / 1_000_000;
    journal.add_run(1, now);
    journal.add_row_of_run(2, now - 600, now);
    let role = Exporter::start(&mut nodes.cluster_role());
    let scrape = role.until("a run without an owner", |scrape| {
        scrape.sum("history_runs_without_owner") > 0.0
    });
    assert_eq!(scrape.sum("history_runs_without_owner"), 1.0);
}

#[test]
fn the_page_has_this_month_s_energy_and_follows_private_data() {
    let mut nodes = MockNodes::new();
    nodes.add_working("n1", "IDLE").add_rows(122);
    nodes.add("secret-node", "IDLE", |_| (404, "secret-answer".into()));
    let role = Exporter::start(&mut nodes.cluster_role());
    until_collected(&nodes.history_file(), &["n1=123"]);
    let until_shown = |words: &[&str]| {
        wait_for(words[0], || {
            let shown = shown_to_anybody(&role);
            words.iter().all(|word| shown.contains(word)).then_some(())
        })
    };
    let (energy, of_jobs) = ("<dd>123.0 kWh</dd>", "<dd>0.0 kWh</dd>");
    until_shown(&[energy, of_jobs, "secret-node is behind", "secret-answer"]);
    let scrape = role.scrape();
    assert!(scrape.sum("history_size_bytes") > 0.0 && scrape.sum("history_disk_free_bytes") > 0.0);
    assert_eq!(
        scrape.sum("history_holes") + scrape.sum("history_runs_without_owner"),
        0.0
    );

    nodes.slurm.set_private_data("jobs");
    role.until_value("withheld_info data=jobs", 1.0);
    until_shown(&[energy, "secret-node is behind", "Upgrade the node"]);
    assert_hides(
        &role,
        &[
            of_jobs,
            "secret-answer",
            "jobwatt_history_runs_without_owner",
        ],
    );

    nodes.slurm.set_private_data("nodes");
    role.until_value("withheld_info data=nodes", 1.0);
    assert_hides(&role, &["kWh", "secret-"]);
}

#[test]
fn where_no_jobs_are_published_the_history_changes_nothing_else() {
    let mut nodes = MockNodes::new();
    nodes.add_working("n1", "IDLE").add_rows(3);
    nodes
        .slurm
        .write("squeue.sh", "echo secret-user >&2; exit 1");
    nodes.slurm.set_private_data("jobs");
    let role = Exporter::start(nodes.cluster_role().arg("--slurm.job-labels=none"));
    until_collected(&nodes.history_file(), &["n1=4"]);
    role.until_value("history_up", 0.0);
    assert_eq!(
        (role.scrape().sum("slurm_up"), role.get("/targets").0),
        (1.0, 200)
    );
    assert_hides(
        &role,
        &["secret-user", "jobwatt_history_runs_without_owner"],
    );
}

//! How runs get their owners, from the polls and from sacct.

use std::fs;

use jobwatt::internals::{Slot, clock};

use super::collecting::until_asked_again;
use super::{query, until_collected};
use crate::support::exporter::Exporter;
use crate::support::mock_journal::{MockJournal, MockNodes};
use crate::support::{mock_server, wait_for};

/// Long enough ago for the history to ask sacct about a run at once.
fn a_while_ago() -> u64 {
    Slot::containing(clock::now().wall).start().0 / 1_000_000 - 600
}

/// A node on which job 5 ran, and a Slurm that lists only job 6. sacct logs its arguments, and prints
/// the file `accounted`.
fn cluster_with_a_missed_run() -> (MockNodes, MockJournal, u64) {
    let (mut nodes, start) = (MockNodes::new(), a_while_ago());
    let journal = nodes.add_working("n1", "IDLE");
    journal.add_run(5, start);
    let slurm = &nodes.slurm;
    slurm.set_jobs(format!(
        "6|RUNNING|6|N/A|1|1|{start}|N/A|n1|bo|main|chem|low||sleep|"
    ));
    slurm.write("accounted", "");
    slurm.write(
        "sacct.sh",
        r#"echo "$*" >>asked; [ "$1" = --helpformat ] || cat accounted"#,
    );
    (nodes, journal, start)
}

fn accounted(job: u32, user: &str, start: u64) -> String {
    let end = start + 1;
    format!("{job}|{job}|{user}|phys|main|high|{start}|{end}|COMPLETED|1|1|cpu=1|n1\n")
}

#[track_caller]
fn until_owner_is(nodes: &MockNodes, owner: &str) {
    let sql = "SELECT concat_ws(' ', user, account, partition, qos) FROM energy_by_run";
    wait_for(owner, || {
        (query(&nodes.history_file(), sql) == [owner]).then_some(())
    });
}

#[test]
fn the_history_gets_every_label_and_only_the_chosen_ones_are_published() {
    let (mut nodes, start) = (MockNodes::new(), a_while_ago());
    nodes.add_working("n1", "MIXED").add_run(5, start);
    let job =
        format!("5|RUNNING|4_7|7|1|8|{start}|N/A|n1|ann|main|phys|high|s991MAPY4TJ600|relax|");
    nodes.slurm.set_jobs(job);
    let stored = "SELECT concat_ws(' ', array_id, array_index, sluid, node_list, name) FROM runs";
    for (labels, published) in [
        ("none", None),
        (
            "account",
            Some(r#"{slurm_job_id="5",slurm_account="phys"} 1"#),
        ),
        (
            "name",
            Some(r#"{slurm_job_id="5",slurm_job_name="relax"} 1"#),
        ),
    ] {
        let mut role = Exporter::start(nodes.cluster_role().args(["--slurm.job-labels", labels]));
        until_owner_is(&nodes, "ann phys main high");
        let text = role.scrape().text;
        let info = text
            .lines()
            .find_map(|line| line.strip_prefix("jobwatt_slurm_job_info"));
        assert_eq!(
            (info, text.contains("slurm_job_id=")),
            (published, published.is_some())
        );
        assert!(role.stop().success());
        let expected = "4 7 s991MAPY4TJ600 n1 relax";
        assert_eq!(query(&nodes.history_file(), stored), [expected]);
        fs::remove_file(nodes.history_file()).unwrap();
    }
}

#[test]
fn without_sacct_the_rest_works_and_owners_are_filled_in_once_it_does() {
    let (nodes, journal, start) = cluster_with_a_missed_run();
    let working = fs::read(nodes.slurm.path("sacct.sh")).unwrap();
    let failing = "echo >>failures; echo 'Slurm accounting storage is disabled' >&2; exit 1";
    nodes.slurm.write("sacct.sh", failing);
    let role = Exporter::start(nodes.cluster_role().env("SACCT_FEDERATION", "1"));
    role.until_value("history_sacct_up", 0.0);
    wait_for("another try", || {
        (fs::read(nodes.slurm.path("failures")).unwrap().len() > 1).then_some(())
    });
    journal.add_rows(1);
    until_collected(&nodes.history_file(), &["n1=2"]);
    let scrape = role.scrape();
    assert_eq!([scrape.sum("slurm_up"), scrape.sum("history_up")], [1.0; 2]);
    let [warning] = &role.warnings()[..] else {
        panic!("{}", role.log());
    };
    assert!(warning.contains("storage is disabled") && warning.contains("slurmdbd runs"));

    nodes.slurm.write("accounted", accounted(5, "ann", start));
    let unless_federated = b"[ -z \"$SACCT_FEDERATION\" ] || exit 1; ";
    nodes
        .slurm
        .write("sacct.sh", [&unless_federated[..], &working].concat());
    until_owner_is(&nodes, "ann phys main high");
    role.until_value("history_sacct_up", 1.0);
    let asked = fs::read_to_string(nodes.slurm.path("asked")).unwrap();
    assert!(
        asked.contains("--jobs=5") && !asked.contains("SLUID"),
        "{asked}"
    );
}

#[test]
fn an_empty_answer_is_not_believed_if_sacct_hides_a_job_that_a_poll_has_listed() {
    let (nodes, _, start) = cluster_with_a_missed_run();
    let role = Exporter::start(&mut nodes.cluster_role());
    role.until_logged("sacct does not show job 6", 1);
    role.until_value("history_sacct_up", 0.0);
    // Had the empty answer been recorded, the next question would be minutes away.
    nodes.slurm.write("accounted", accounted(5, "ann", start));
    until_owner_is(&nodes, "ann phys main high");
}

#[test]
fn with_slurmrestd_the_sacct_of_another_cluster_gives_no_owner() {
    let (nodes, _, start) = cluster_with_a_missed_run();
    let node_list = fs::read(nodes.slurm.path("nodes")).unwrap();
    let jobs = format!(
        r#"{{"jobs": [{{"job_id": 6, "job_state": "RUNNING", "user_name": "bo", "start_time": {start}}}]}}"#
    );
    let rest = mock_server::http(move |request| match request.path.ends_with("/jobs") {
        true => (200, jobs.clone().into()),
        false => (200, node_list.clone()),
    });
    let foreign = accounted(5, "stranger", start) + &accounted(6, "stranger", start - 99);
    nodes.slurm.write("accounted", foreign);
    let flags = ["--slurm.rest-url", &rest, "--web.allow-anonymous"];
    let role = Exporter::start(nodes.cluster_role().args(flags));
    role.until_logged("sacct does not show job 6", 1);
    until_owner_is(&nodes, "");
    nodes.slurm.write(
        "accounted",
        accounted(5, "ann", start) + &accounted(6, "bo", start),
    );
    until_owner_is(&nodes, "ann phys main high");
}

#[test]
fn while_slurm_hides_the_jobs_no_poll_and_no_empty_answer_is_recorded() {
    let (mut nodes, journal, start) = cluster_with_a_missed_run();
    nodes.slurm.set_jobs("");
    nodes.set_state("n1", "MIXED");
    let role = Exporter::start(&mut nodes.cluster_role());
    role.until_logged("sacct shows no jobs, and neither does the controller", 1);
    // An idle cluster is no sign that the jobs can be seen again.
    nodes.set_state("n1", "IDLE");
    role.until_value("slurm_node_state state=idle", 1.0);
    until_asked_again(&journal, 3);
    let polled_nodes = "SELECT name FROM nodes WHERE slurm_state IS NOT NULL";
    assert_eq!(query(&nodes.history_file(), polled_nodes), [""; 0]);

    nodes.slurm.set_jobs(format!(
        "6|RUNNING|6|N/A|1|1|{start}|N/A|n1|bo|main|chem|low||sleep|"
    ));
    nodes.slurm.write("accounted", accounted(5, "ann", start));
    until_owner_is(&nodes, "ann phys main high");
    wait_for("a poll", || {
        query(&nodes.history_file(), polled_nodes).pop()
    });
}

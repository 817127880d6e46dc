//! Which nodes are asked, and what becomes of their answers.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::Mutex;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use jobwatt::internals::{
    HistoryKeeper, HistorySettings, JournalSource, NodeExpectation, SlurmNode, flag,
};
use rusqlite::Connection;
use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use super::{collected, settings, until_collected};
use crate::support::exporter::Exporter;
use crate::support::mock_journal::{MockJournal, MockNodes};
use crate::support::{mock_server, wait_for};

#[track_caller]
pub fn until_asked_again(journal: &MockJournal, times: usize) {
    let wanted = journal.asked_after().len() + times;
    wait_for("requests", || {
        (journal.asked_after().len() >= wanted).then_some(())
    });
}

fn running(node: &str, url: &str) -> JournalSource {
    JournalSource {
        node: node.into(),
        url: format!("{url}/journal"),
        expectation: NodeExpectation::Running,
    }
}

#[test]
fn each_entry_is_fetched_once_across_pages_a_restart_and_an_outage_of_slurm() {
    let mut nodes = MockNodes::new();
    let (journal, file) = (nodes.add_working("n1", "IDLE"), nodes.history_file());
    journal.add_rows(249);
    let mut role = Exporter::start(&mut nodes.cluster_role());
    until_collected(&file, &["n1=250"]);
    assert!(role.stop().success());
    assert_eq!(role.warnings(), [""; 0]);

    let role = Exporter::start(&mut nodes.cluster_role());
    nodes.slurm.write("scontrol.sh", "exit 1");
    role.until_value("slurm_up", 0.0);
    journal.add_rows(1);
    until_collected(&file, &["n1=251"]);
    until_asked_again(&journal, 2);
    let mut asked_after = journal.asked_after();
    asked_after.dedup();
    assert_eq!(asked_after, [0, 100, 200, 250, 251]);
}

#[test]
fn a_node_that_misbehaves_harms_no_other_and_is_logged_once() {
    let mut nodes = MockNodes::new();
    let good = nodes.add_working("good", "IDLE");
    let page = |entry| json!({"version": 1, "entries": [entry], "more": true}).to_string();
    let begin = |sequence| json!({"journal": 1, "sequence": sequence, "content": {"begin": {"at": 1, "previous": null}}});
    let newer = r#"{"version": 2, "rows": 5}"#;
    let answers = [
        (
            "garbage",
            200,
            "\u{1b}[2J<html>".into(),
            "no page of a journal",
        ),
        ("large", 200, " ".repeat(300_000), "over 256 KiB"),
        ("newer", 200, newer.into(), "Upgrade the cluster role"),
        ("senseless", 200, page(begin(0)), "an impossible number"),
        ("cached", 200, page(begin(1)), "repeats entries"),
        ("moved", 302, String::new(), "no proxy in between"),
        ("locked", 401, String::new(), "--history.password-file"),
        ("private", 403, "\u{1b}[2J".into(), "--web.config.file"),
        ("old", 404, String::new(), "Upgrade the node's jobwatt"),
        ("broken", 500, String::new(), "Look in the log"),
    ];
    let mut expected = vec![
        ("endless", "over 256 KiB"),
        ("mute", "no answer within 3s"),
        ("rude", "Check that jobwatt runs there"),
    ];
    for (name, status, body, words) in answers {
        nodes.add(name, "IDLE", move |_| (status, body.clone().into()));
        expected.push((name, words));
    }
    let _mute = nodes.listener("mute", "IDLE");
    let (endless, rude) = (
        nodes.listener("endless", "IDLE"),
        nodes.listener("rude", "IDLE"),
    );
    thread::spawn(move || rude.incoming().for_each(drop));
    thread::spawn(move || {
        for mut stream in endless.incoming().flatten() {
            _ = stream.read(&mut [0; 4_096]);
            _ = stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
            while stream.write_all(&[b' '; 4_096]).is_ok() {}
        }
    });

    let role = Exporter::start(&mut nodes.cluster_role());
    role.until_logged("cannot collect the journal of", expected.len());
    good.add_rows(1);
    until_collected(&nodes.history_file(), &["good=2"]);
    let warnings = role.warnings();
    assert_eq!(warnings.len(), expected.len(), "{warnings:#?}");
    for (name, words) in &expected {
        let is_its = |line: &String| line.contains(&format!(" of {name} ")) && line.contains(words);
        assert!(warnings.iter().any(is_its), "{name}: {warnings:#?}");
    }
    assert!(!role.log().contains('\u{1b}'));
    let mut names = Vec::from_iter(expected.iter().map(|(name, _)| *name));
    names.sort();
    let scrape = role.until("the nodes that are behind", |scrape| {
        scrape.labels("history_node_behind_seconds", "slurm_node") == names
    });
    assert_eq!(scrape.sum("history_up"), 1.0);
}

#[test]
fn a_node_that_is_off_is_asked_rarely_and_neither_it_nor_a_down_one_is_behind() {
    let mut nodes = MockNodes::new();
    let awake = nodes.add_working("awake", "IDLE+POWERED_DOWN");
    nodes.add_working("excluded", "IDLE");
    let silent = [
        ("off", "IDLE+POWERED_DOWN"),
        ("stopping", "IDLE+POWERED_DOWN+POWERING_DOWN"),
        ("down", "DOWN"),
    ];
    let [off, stopping, _] = silent.map(|(name, state)| {
        let journal = MockJournal::with_rows(0);
        let counter = journal.clone();
        nodes.add(name, state, move |request| {
            (503, counter.answer(&request).1)
        });
        journal
    });
    let role = Exporter::start(nodes.cluster_role().arg("--targets.exclude=excluded"));
    until_asked_again(&off, 2);
    let [off_count, often @ ..] = [&off, &awake, &stopping].map(|it| it.asked_after().len());
    assert!(often.iter().all(|&count| count > off_count), "{often:?}");
    until_collected(&nodes.history_file(), &["awake=1"]);
    assert_eq!(role.scrape().count("history_node_behind_seconds"), 0);
    assert_eq!(role.warnings(), [""; 0]);

    nodes.set_state("off", "IDLE");
    role.until("a node that is behind", |scrape| {
        scrape.labels("history_node_behind_seconds", "slurm_node") == ["off"]
    });
    nodes.set_state("off", "DOWN");
    role.until("no node that is behind", |scrape| {
        scrape.count("history_node_behind_seconds") == 0
    });
}

#[test]
fn an_address_that_two_nodes_have_belongs_to_the_one_that_is_on() {
    let mut nodes = ["a", "b"].map(|name| SlurmNode {
        name: name.into(),
        address: Some("fd00::1".into()),
        ..SlurmNode::default()
    });
    nodes[0].state.set(flag::POWERED_DOWN);
    let [source] = &JournalSource::of_nodes(&nodes, true, 9)[..] else {
        panic!("one source is expected");
    };
    assert_eq!(
        [&source.node, &source.url],
        ["b", "https://[fd00::1]:9/journal"]
    );
}

#[test]
fn two_thousand_nodes_that_never_answer_do_not_keep_a_live_one_waiting() {
    let (folder, journal) = (TempDir::new().unwrap(), MockJournal::with_rows(1));
    let file = folder.path().join("history.db");
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let mute_url = format!("http://{}", mute.local_addr().unwrap());
    let mut sources = Vec::from_iter((0..2_000).map(|n| running(&format!("n{n}"), &mute_url)));
    sources.push(running("live", &mock_server::http(journal.handler())));
    let keeper = HistoryKeeper::start(settings(&file)).unwrap();
    keeper.feed().set_nodes(sources);
    until_collected(&file, &["live=1"]);
    // One after another, these requests would take most of an hour.
    wait_for("every node to have been tried", || {
        let behind = keeper.feed().health().nodes_behind;
        (behind.iter().filter(|node| node.problem.is_some()).count() == 2_000).then_some(())
    });
    journal.add_rows(1);
    until_collected(&file, &["live=2"]);
    keeper.stop();
}

/// A node that serves `journal` once and is then gone, as a diskless one that was stopping.
pub fn add_stopping_node(nodes: &mut MockNodes, journal: &MockJournal) -> mpsc::Sender<()> {
    let (release, released) = mpsc::channel();
    let (journal, released) = (journal.clone(), Mutex::new(released));
    nodes.add(
        "diskless",
        "IDLE+POWERING_DOWN",
        move |request| match released.lock().unwrap().try_recv() {
            Ok(()) => journal.answer(&request),
            Err(_) => (503, Vec::new()),
        },
    );
    release
}

/// No page can be written without the table `journals`.
fn rename_table(file: &Path, from: &str, to: &str) {
    let sql = format!("BEGIN IMMEDIATE; ALTER TABLE {from} RENAME TO {to}; COMMIT");
    Connection::open(file).unwrap().execute_batch(&sql).unwrap();
}

#[test]
fn no_further_node_is_asked_while_16_mib_of_pages_wait() {
    let (folder, idle) = (TempDir::new().unwrap(), MockJournal::with_rows(0));
    let file = folder.path().join("history.db");
    let keeper = HistoryKeeper::start(settings(&file)).unwrap();
    rename_table(&file, "journals", "elsewhere");
    let with_largest_page = |number| {
        let journal = MockJournal::with_rows(1);
        let url = mock_server::http(move |request| {
            let (status, mut page) = journal.answer(&request);
            page.resize(
                if request.path.contains("after=") {
                    page.len()
                } else {
                    256 << 10
                },
                b' ',
            );
            (status, page)
        });
        running(&format!("n{number}"), &url)
    };
    let mut sources = Vec::from_iter((0..64).map(with_largest_page));
    sources.push(running("idle", &mock_server::http(idle.handler())));
    keeper.feed().set_nodes(sources);
    wait_for("the idle node to be held back", || {
        let behind = keeper.feed().health().nodes_behind;
        let idle = behind.into_iter().find(|node| node.name == "idle")?;
        (idle.time.seconds() > 1.0 && idle.problem.is_none()).then_some(())
    });
    assert_eq!(keeper.feed().cursor("n0"), None);

    rename_table(&file, "elsewhere", "journals");
    wait_for("every page", || {
        (collected(&file).len() == 64).then_some(())
    });
    until_asked_again(&idle, 1);
    keeper.stop();
}

#[test]
fn a_page_is_kept_while_the_history_cannot_be_written_even_through_sigterm() {
    let (mut nodes, journal) = (MockNodes::new(), MockJournal::with_rows(3));
    let release = add_stopping_node(&mut nodes, &journal);
    let mut role = Exporter::start(&mut nodes.cluster_role());
    rename_table(&nodes.history_file(), "journals", "elsewhere");
    release.send(()).unwrap();
    wait_for("the page", || journal.asked_after().pop());
    role.until_value("history_up", 0.0);
    assert!(role.get("/").1.contains("no such table"));

    role.signal(Signal::TERM);
    role.until_logged("stopped", 1);
    rename_table(&nodes.history_file(), "elsewhere", "journals");
    assert!(role.stop().success());
    assert_eq!(collected(&nodes.history_file()), ["diskless=3"]);
    assert_eq!(role.warnings().len(), 1, "{}", role.log());
}

#[test]
fn a_stop_commits_a_page_that_was_on_its_way() {
    let (folder, journal) = (TempDir::new().unwrap(), MockJournal::with_rows(2));
    let (file, served) = (folder.path().join("history.db"), journal.clone());
    let url = mock_server::http(move |request| {
        let answer = served.answer(&request);
        thread::sleep(Duration::from_millis(300));
        answer
    });
    let keeper = HistoryKeeper::start(HistorySettings {
        interval: Duration::from_secs(1),
        ..settings(&file)
    });
    let keeper = keeper.unwrap();
    keeper.feed().set_nodes(vec![running("n1", &url)]);
    wait_for("the request", || journal.asked_after().pop());
    assert_eq!(keeper.feed().cursor("n1"), None);
    keeper.stop();
    assert_eq!(collected(&file), ["n1=2"]);
}

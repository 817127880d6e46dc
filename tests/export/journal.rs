//! The route `/journal`, and the wait for the cluster role at a stop.

use std::time::{Duration, Instant};

use jobwatt::internals::RecentCollectors;
use jobwatt::internals::journal::{EntryContent, JournalCursor, JournalId, JournalPage};
use rustix::process::Signal;

use crate::support::exporter::{Exporter, PROGRAM, command};
use crate::support::mock_collector::MockCollector;
use crate::support::tree::{INTEL_RANGE, SCOPE, Tree};
use crate::support::wait_for;

fn node_with_a_job() -> (Tree, Exporter) {
    let tree = Tree::new(1, 2);
    tree.add_zone("intel-rapl:0", "package-0", INTEL_RANGE, 0);
    tree.add_jobs(1, 1);
    let exporter = Exporter::on(&tree, &[]);
    (tree, exporter)
}

fn page(exporter: &Exporter, query: &str) -> JournalPage {
    let (status, body) = exporter.get(&format!("/journal?{query}"));
    assert_eq!(status, 200, "{body}");
    serde_json::from_str(&body).unwrap()
}

/// The query for what follows a page.
fn after(page: &JournalPage) -> String {
    let JournalCursor { journal, sequence } = page.entries.last().unwrap().cursor;
    format!("journal={}&after={sequence}", journal.0)
}

fn until_exit(exporter: &mut Exporter) {
    assert!(wait_for("the exit", || exporter.process.0.try_wait().unwrap()).success());
}

#[test]
fn a_stopping_node_serves_until_each_collector_has_its_last_entries() {
    let (tree, mut exporter) = node_with_a_job();
    exporter.until_value("source_up source=journal", 1.0);
    let first = page(&exporter, "collector=1&interval=25");
    assert!(matches!(
        first.entries[0].content,
        EntryContent::Begin { previous: None, .. }
    ));
    page(&exporter, "collector=2&interval=25");
    exporter.signal(Signal::TERM);
    exporter.until_logged("to collect the journal", 1);
    // The node goes on measuring while it waits, so it sees this job end.
    tree.remove(&format!("{SCOPE}/job_1"));
    exporter.after_samples(2);
    for collector in [1, 2] {
        let rest = page(
            &exporter,
            &format!("{}&collector={collector}", after(&first)),
        );
        let has = |is: fn(&EntryContent) -> bool| rest.entries.iter().any(|it| is(&it.content));
        assert!(has(
            |it| matches!(it, EntryContent::Run(row) if row.run.job_id == Some(1))
        ));
        assert!(has(|it| matches!(it, EntryContent::Record { .. })));
        assert!(has(|it| matches!(it, EntryContent::Node(_))) && !rest.more);
    }
    until_exit(&mut exporter);
    assert!(!exporter.log().contains("were not collected"));
}

#[test]
fn a_second_signal_ends_the_wait_and_without_a_collector_there_is_none() {
    let (tree, mut exporter) = node_with_a_job();
    let first = page(&exporter, "collector=1&interval=25");
    exporter.signal(Signal::TERM);
    exporter.until_logged("to collect the journal", 1);
    exporter.signal(Signal::INT);
    until_exit(&mut exporter);
    assert!(!exporter.log().contains("were not collected"));

    let mut exporter = Exporter::on(&tree, &[]);
    let rest = page(&exporter, &after(&first));
    assert_eq!(
        rest.entries[0].cursor,
        first.entries.last().unwrap().cursor.next()
    );
    assert!(exporter.stop().success() && !exporter.log().contains("to collect"));
}

#[test]
fn the_last_push_does_not_wait_for_a_second_collector() {
    let (tree, collector) = (Tree::new(1, 2), MockCollector::start("http/protobuf"));
    let [endpoint, protocol, _] = collector.flags();
    let mut exporter = Exporter::on(&tree, &[&endpoint, &protocol, "--otlp.interval=5m"]);
    let first = page(&exporter, "collector=1&interval=25");
    page(&exporter, "collector=2&interval=25");
    let before = exporter.scrape().sum("last_sample_time_seconds");
    exporter.signal(Signal::TERM);
    exporter.until_logged("to collect the journal", 1);
    page(&exporter, &format!("{}&collector=2", after(&first)));
    wait_for("the last push", || {
        collector
            .values("last_sample_time")
            .pop()
            .filter(|&at| at > before)
    });
    page(&exporter, &format!("{}&collector=1", after(&first)));
    until_exit(&mut exporter);
    assert!(!exporter.log().contains("were not collected"));
}

#[test]
fn the_wait_is_bounded_and_only_for_collectors_that_have_asked_lately() {
    let (asked, seconds) = (Instant::now(), Duration::from_secs);
    let at = |sequence| JournalCursor {
        journal: JournalId(1),
        sequence,
    };
    for (interval, has, silence, wait) in [
        (20, 8, 45, Some(25)),
        (20, 8, 46, None),
        (20, 9, 1, None),
        (u64::MAX, 8, 1, Some(30)),
        (u64::MAX, 8, 606, None),
    ] {
        let (mut collectors, stop) = (RecentCollectors::default(), asked + seconds(silence));
        collectors.note(1, seconds(interval), Some(at(has)), asked);
        // Other clients cannot push it out.
        (2..99).for_each(|id| collectors.note(id, seconds(0), Some(at(9)), asked));
        let expected = wait.map(|wait| stop + seconds(wait));
        assert_eq!(collectors.wait_until(at(9), stop), expected);
    }
}

#[test]
fn a_bad_query_is_told_why_and_a_file_that_hangs_holds_up_nothing_else() {
    let (tree, exporter) = node_with_a_job();
    for (query, cause) in [
        ("after=1", "both journal and after"),
        ("journal=x&after=1", "journal as a whole number"),
        ("journal=1&after=-1", "after as a whole number"),
        ("collector=1&collector=2", "collector only once"),
        ("interval=NaN", "interval as a number of seconds"),
    ] {
        let (status, body) = exporter.get(&format!("/journal?{query}"));
        assert!(status == 400 && body.contains(cause), "{query}: {body}");
    }
    let first = page(&exporter, "");
    let id = first.entries[0].cursor.journal.0;
    let file = format!("state/journal/00000001-{id}-1.jsonl");
    let lines = std::fs::read_to_string(tree.path(&file)).unwrap();
    tree.make_hang(&file);
    std::thread::scope(|scope| {
        let hung = scope.spawn(|| exporter.get("/journal"));
        exporter.after_samples(3);
        let (status, body) = hung.join().unwrap();
        assert!(status == 503 && body.contains("hangs"), "{body}");
    });
    // The read is still stuck. A number that no entry has reached needs none.
    assert!(
        page(&exporter, &format!("journal={id}&after=99"))
            .entries
            .is_empty()
    );
    exporter.after_samples(1);
    tree.end_hang(&file, lines.trim_end());
}

#[test]
fn the_demo_has_a_journal_if_it_has_a_state_folder() {
    let tree = Tree::new(1, 1);
    let demo = Exporter::start(
        command(PROGRAM)
            .args(["demo", "--state.dir"])
            .arg(tree.path("state")),
    );
    assert_eq!(page(&demo, "").entries[0].cursor.sequence, 1);
    let (status, body) = Exporter::start(command(PROGRAM).arg("demo")).get("/journal");
    assert!(status == 404 && body.contains("--state.dir"), "{body}");
}

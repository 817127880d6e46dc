//! The history's file: what is refused, who can read it, its backup, and its views.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use jobwatt::internals::HistoryWriter;
use rusqlite::Connection;

use super::*;

fn filled() -> MadeHistory {
    let mut history = three_days();
    history.add_job(1, "a", "n1", hours(1, 2), 100);
    history
}

/// The bytes of a whole history.
fn backup_of(history: &MadeHistory) -> Vec<u8> {
    history.run("backup-history copy.db").assert(0, &[]);
    fs::read(history.folder.path().join("copy.db")).unwrap()
}

#[track_caller]
fn assert_refused(history: &MadeHistory, path: &Path, cause: &str) {
    let before = fs::read(path).unwrap();
    let refusal = HistoryWriter::open(path, None)
        .err()
        .expect(cause)
        .to_string();
    assert!(refusal.contains(cause), "{refusal}");
    history
        .run(&format!("report {DAY} --history.file {}", path.display()))
        .assert(2, &[cause]);
    assert!(fs::read(path).unwrap() == before, "{cause}");
}

#[test]
fn a_truncated_foreign_or_newer_file_is_refused_and_left_as_it_is() {
    let history = filled();
    let (whole, path) = (backup_of(&history), history.folder.path().join("other.db"));
    for length in [
        0,
        1,
        50,
        4_096,
        whole.len() / 2,
        whole.len() - 4_096,
        whole.len() - 1,
    ] {
        fs::write(&path, &whole[..length]).unwrap();
        assert_refused(&history, &path, "truncated");
    }
    fs::write(&path, "JobID|User\n".repeat(1_000)).unwrap();
    assert_refused(&history, &path, "not an SQLite file");
    fs::remove_file(&path).unwrap();
    Connection::open(&path)
        .unwrap()
        .execute_batch("CREATE TABLE facts (a)")
        .unwrap();
    assert_refused(&history, &path, "another program's database");
    fs::write(&path, &whole).unwrap();
    Connection::open(&path)
        .unwrap()
        .execute_batch("PRAGMA user_version = 99")
        .unwrap();
    assert_refused(&history, &path, "format version 99");
}

#[test]
fn a_file_belongs_to_one_cluster_and_one_cluster_role() {
    let MadeHistory { folder, writer, .. } = MadeHistory::new(Some("east"));
    let refusal = |name| {
        HistoryWriter::open(&folder.path().join("history.db"), name)
            .err()
            .map(|it| it.to_string())
    };
    assert!(
        refusal(Some("east"))
            .unwrap()
            .contains("in use by another cluster role")
    );
    drop(writer);
    // A child of another test may still hold the lock, between its fork and its exec.
    crate::support::wait_for("the lock", || refusal(Some("east")).is_none().then_some(()));
    for other in [Some("west"), None] {
        crate::support::wait_for("the name", || {
            refusal(other)
                .unwrap()
                .contains("cluster \"east\"")
                .then_some(())
        });
    }
}

#[test]
fn a_backup_of_a_running_history_is_whole_private_and_replaces_nothing() {
    let history = filled();
    let copy = backup_of(&history);
    for file in fs::read_dir(history.folder.path()).unwrap() {
        assert_eq!(
            file.unwrap().metadata().unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
    history
        .run("backup-history copy.db")
        .assert(2, &["exists already"]);
    let restored = MadeHistory::new(None);
    let path = restored.folder.path().join("restored.db");
    fs::write(&path, copy).unwrap();
    assert_eq!(
        HistoryWriter::open(&path, None).unwrap().cursors().unwrap(),
        history.cursors
    );
}

#[test]
fn the_log_of_a_file_that_was_moved_away_is_not_applied_to_a_new_one() {
    let history = filled();
    fs::rename(history.path(), history.folder.path().join("moved.db")).unwrap();
    let refusal = HistoryWriter::open(&history.path(), None).err().unwrap();
    assert!(refusal.to_string().contains("its -wal file"), "{refusal}");
}

#[test]
fn the_documented_queries_agree_with_the_bill() {
    let history = filled();
    let db = Connection::open(history.path()).unwrap();
    let number = |sql: &str| db.query_row(sql, [], |row| row.get::<_, f64>(0)).unwrap();
    assert_eq!(
        number("SELECT sum(energy_joules) FROM energy_by_slot WHERE account = 'a'"),
        360_000.0
    );
    assert_eq!(
        number("SELECT sum(jobs_joules + unallocated_joules) / 3600 FROM energy_by_node"),
        820.0
    );
    assert_eq!(
        number("SELECT energy_joules / cpu_seconds FROM energy_by_run WHERE job_id = 1"),
        100.0
    );

    let page =
        fs::read_to_string(crate::support::project_file("docs/reference/history.md")).unwrap();
    let queries = Vec::from_iter(
        page.split("```sql")
            .skip(1)
            .map(|rest| rest.split("```").next().unwrap()),
    );
    assert!(!queries.is_empty());
    for query in queries {
        assert!(db.prepare(query).unwrap().exists([]).unwrap(), "{query}");
    }
    for view in [
        "energy_by_slot",
        "energy_by_run",
        "energy_by_node",
        "journal_holes",
    ] {
        let row = page
            .lines()
            .find(|line| line.starts_with(&format!("| `{view}`")))
            .unwrap();
        for column in db
            .prepare(&format!("SELECT * FROM {view}"))
            .unwrap()
            .column_names()
        {
            assert!(row.contains(&format!("`{column}`")), "{view}.{column}");
        }
    }
}

/// Makes the history that `tests/fixtures/formats` has a sample of: a closed day with a price file,
/// and a late job whose correction is closed with the next day.
fn sample_history() -> MadeHistory {
    let mut history = filled();
    let prices = "start,end,EUR/kWh\n2026-11-02T00:00Z,2026-11-03T00:00Z,0.5\n";
    fs::write(history.folder.path().join("prices.csv"), prices).unwrap();
    history
        .run(&format!("report {DAY} --close --price prices.csv"))
        .assert(0, &[]);
    history.add_job(2, "b", "n1", hours(3, 4), 200);
    history
        .run(&format!("report {NEXT_DAY} --close"))
        .assert(0, &[]);
    history.add_job(3, "b", "n1", hours(5, 6), 400);
    history
}

#[test]
fn the_history_of_every_release_opens_whole() {
    let present = sample_history();
    let version: u32 = Connection::open(present.path())
        .unwrap()
        .query_row("PRAGMA user_version", [], |row| row.get(0))
        .unwrap();
    let sample = |version| {
        crate::support::project_file(&format!("tests/fixtures/formats/history-v{version}.db.gz"))
    };
    if std::env::var_os("UPDATE").is_some() && !sample(version).exists() {
        let mut packed = GzEncoder::new(
            fs::File::create(sample(version)).unwrap(),
            Compression::best(),
        );
        packed.write_all(&backup_of(&present)).unwrap();
    }
    for version in 1..=version {
        let folder = tempfile::tempdir().unwrap();
        let (path, mut bytes) = (folder.path().join("history.db"), Vec::new());
        GzDecoder::new(fs::File::open(sample(version)).unwrap())
            .read_to_end(&mut bytes)
            .unwrap();
        fs::write(&path, bytes).unwrap();
        let writer = crate::support::wait_for("the lock", || HistoryWriter::open(&path, None).ok());
        let mut history = MadeHistory {
            folder,
            cursors: writer.cursors().unwrap(),
            writer,
        };
        history.add_job(4, "b", "n1", hours(7, 8), 100);
        let jobs = history
            .run(&format!("report --json {DAY} --by job"))
            .json(0);
        assert_rows(&jobs["rows"], &[("1", 100), ("unallocated", 240)]);
        let third_day = history
            .run("report --json --from 2026-11-04 --to 2026-11-05")
            .json(0);
        assert_rows(&third_day["corrections"][0]["rows"], &[("b", 500)]);
        assert_eq!(third_day["corrections"][0]["rows"][0]["cost"], 0.25);
        assert_eq!(
            history.run("job 2 --json").json(0)["total"]["energy_joules"],
            720_000.0
        );
    }
}

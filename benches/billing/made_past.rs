//! The history that is measured. It ends a day before it is made, so that there is an outage to
//! catch up with.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use jobwatt::internals::*;
use serde::Deserialize;

use crate::support::exporter::{PROGRAM, command};

pub const DAY: UnixMicros = UnixMicros::from_secs(86_400);
/// Each transaction has this much of every node's journal.
const STEP: UnixMicros = UnixMicros::from_secs(3_600);

pub struct MadePast {
    /// The benchmark may change this file.
    pub file: PathBuf,
    pub period: Range<UnixMicros>,
    pub days: u64,
    /// The generator, at the period's end.
    pub cluster: PastCluster,
}

impl MadePast {
    pub fn new(nodes: usize, days: u64, scratch: &Path, kept_in: Option<&Path>) -> Self {
        let file = scratch.join("history.db");
        let kept = kept_in.map(|folder| folder.join(format!("{nodes}-nodes-{days}-days.db")));
        let yesterday = Slot::containing(clock::now().wall).start() - DAY;
        let end_of = |kept| HistoryReader::open(kept).ok()?.last_poll();
        let kept_end = (kept.as_deref().and_then(end_of)).filter(|&end| end + DAY > yesterday);
        let end = kept_end.unwrap_or(yesterday);
        let start = end - UnixMicros(days * DAY.0);
        let mut cluster = PastCluster::new(PastClusterConfig {
            nodes,
            jobs_on_node: |_| 4,
            users: nodes,
            accounts: nodes.div_ceil(5),
            // This gives a little over a million jobs for 1,000 nodes in 30 days.
            mean_run_seconds: 8_200,
            longest_wait_seconds: 60,
            start,
            seed: 1,
        });
        if let Some(kept) = kept_end.and(kept.as_ref()) {
            fs::copy(kept, &file).unwrap();
            for time in (start.0..=end.0).step_by(STEP.0 as usize) {
                cluster.advance_to(UnixMicros(time));
                cluster.take_entries().for_each(drop);
                cluster.poll();
            }
        } else {
            let mut history = HistoryWriter::open(&file, None).unwrap();
            cluster.write_until(&mut history, end, STEP).unwrap();
            drop(history);
            let seconds = clock::process_cpu_time().seconds();
            println!("Making and writing the history took {seconds:.0} s of CPU.");
            if let Some((folder, kept)) = kept_in.zip(kept) {
                // Only a whole history may have the name, and an older one's log must not outlive it.
                fs::create_dir_all(folder).unwrap();
                fs::copy(&file, kept.with_extension("new")).unwrap();
                _ = fs::remove_file(kept.with_extension("db-wal"));
                fs::rename(kept.with_extension("new"), kept).unwrap();
            }
        }
        Self {
            file,
            period: start..end,
            days,
            cluster,
        }
    }

    /// The arguments have spaces between them.
    pub fn jobwatt(&self, arguments: &str) -> Command {
        let mut jobwatt = command(PROGRAM);
        jobwatt.current_dir(self.file.parent().unwrap());
        (jobwatt.args(arguments.split_whitespace())).arg("--history.file=history.db");
        jobwatt
    }

    pub fn report(&self, period: &Range<UnixMicros>, flags: &str) -> Command {
        let [from, to] = [period.start, period.end].map(timestamp);
        self.jobwatt(&format!("report --from {from} --to {to} {flags}"))
    }

    /// Asserts that a report has no doubt and exactly these totals. Returns how many jobs it counts.
    pub fn check_bill(&self, period: &Range<UnixMicros>, expected: &PastTotals) -> u64 {
        // A `Value` would round an integer beyond 64 bits.
        #[derive(Deserialize)]
        struct ExactBill {
            rows: Vec<ExactRow>,
        }
        #[derive(Deserialize)]
        struct ExactRow {
            name: Option<String>,
            jobs: Option<u64>,
            energy_microjoules: Option<i128>,
        }
        let output = self.report(period, "--by account --json").output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success(), "{text:.3000}\n{:?}", output.stderr);
        let (mut found, mut jobs) = (PastTotals::default(), 0);
        for row in serde_json::from_str::<ExactBill>(&text).unwrap().rows {
            let energy = row.energy_microjoules.unwrap_or(0);
            match row.name {
                Some(account) => _ = found.by_account.insert(account, energy),
                None => found.overhead += energy,
            }
            jobs += row.jobs.unwrap_or(0);
        }
        assert_eq!(found, *expected);
        jobs
    }
}

pub fn timestamp(time: UnixMicros) -> jiff::Timestamp {
    jiff::Timestamp::from_second(time.seconds() as i64).unwrap()
}

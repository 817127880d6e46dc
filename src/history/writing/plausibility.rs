//! Refuses entries that no node can have made, before any of them reaches the sums.

use crate::history::node_run::{micros, usage_of};
use crate::model::{Micros, RunIdentity, RunRowUsage, Slot, Sluid, UnixMicros};
use crate::store::journal::{EntryContent, JournalCursor, JournalEntry};
use crate::store::record::Record;

/// Ids, sequence numbers and times since 1970 are all below this.
const LARGEST_NUMBER: u64 = 1 << 53;
/// No run lasts longer.
const LONGEST_RUN: Micros = Micros::from_secs(3 * 366 * 86_400);
/// No row lasts longer, even if it has time that was counted late.
const LONGEST_ROW: Micros = Micros::from_secs(366 * 86_400);
const LONGEST_STEP_ID: usize = 16;

/// The error says what is wrong with the entry.
pub type Verdict = Result<(), &'static str>;

fn require(condition: bool, otherwise: &'static str) -> Verdict {
    condition.then_some(()).ok_or(otherwise)
}

pub fn check_entry(entry: &JournalEntry) -> Verdict {
    require(entry.cursor.sequence > 0, "an impossible number")?;
    check_cursor(Some(entry.cursor))?;
    check_cursor(entry.recovered_after)?;
    match &entry.content {
        EntryContent::Begin { at, previous } => check_cursor(*previous).and(check_time(*at)),
        EntryContent::Run(row) => {
            check_identity(&row.run)?;
            check_row_times(row.from, row.to)?;
            check_durations(&row.usage, LONGEST_ROW)
        }
        EntryContent::Node(row) => check_row_times(row.from, row.to),
        EntryContent::Record { run, record } => check_identity(run).and(check_record(record)),
    }
}

pub fn check_record(record: &Record) -> Verdict {
    for seconds in [record.identity.start_time, record.end_time] {
        require(seconds >= 0.0, "an impossible time")?;
        check_time(UnixMicros(micros(seconds).0))?;
    }
    let step = record.identity.step_id.as_deref().unwrap_or_default();
    require(step.len() <= LONGEST_STEP_ID, "an impossible step id")?;
    check_durations(&usage_of(record), LONGEST_RUN)
}

pub fn check_identity(run: &RunIdentity) -> Verdict {
    let has_id = match &run.sluid {
        Some(sluid) => Sluid::parse(sluid).is_some(),
        None => run.job_id.is_some(),
    };
    require(has_id, "a run without an id").and(check_time(run.start))
}

fn check_cursor(cursor: Option<JournalCursor>) -> Verdict {
    let fits = |cursor: JournalCursor| cursor.journal.0.max(cursor.sequence) < LARGEST_NUMBER;
    require(cursor.is_none_or(fits), "an impossible number")
}

fn check_time(time: UnixMicros) -> Verdict {
    require(time.0 < LARGEST_NUMBER, "an impossible time")
}

fn check_row_times(from: UnixMicros, to: UnixMicros) -> Verdict {
    check_time(from)?;
    let in_one_slot = (from..=Slot::containing(from).next().start()).contains(&to);
    require(in_one_slot, "a row that is not within one quarter hour")
}

fn check_durations(usage: &RunRowUsage, longest: Micros) -> Verdict {
    let durations = [
        usage.elapsed,
        usage.rapl_unmeasured,
        usage.gpu_unmeasured,
        usage.estimated,
        usage.unconfined,
    ];
    require(
        durations.iter().all(|&time| time <= longest),
        "an impossible duration",
    )
}

//! Keeps the list of what to ask sacct, and takes its answers. It is asked for jobs whose owner or
//! end the polls missed, and for all jobs of a time without polls.

use rusqlite::Result;

use super::owners::LARGEST_CLOCK_ERROR;
use super::{HistoryBatch, HistoryWriter};
use crate::history::error::{self, InFile};
use crate::history::run::StoredRunState;
use crate::history::spans::Span;
use crate::history::sql::CachedSql;
use crate::model::{JobId, SlurmJob, UnixMicros};

/// Most jobs that a node reports first are listed by the next poll, and need no question.
const FIRST_WAIT: UnixMicros = UnixMicros::from_secs(60);
/// The wait grows fourfold with each answer that does not settle the job, since slurmdbd can lag.
/// It stops growing at about three days, and the questions never end, since sacct may be mended.
const GROWING_WAITS: u32 = 6;
const MOST_JOBS_IN_A_QUESTION: i64 = 200;
/// This bounds slurmdbd's work for a question about all jobs.
const LONGEST_TIME_IN_A_QUESTION: UnixMicros = UnixMicros::from_secs(3 * 3_600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnerQuestion {
    /// If this is empty, the question is about all jobs that ran between the two times.
    pub job_ids: Vec<JobId>,
    pub from: UnixMicros,
    pub to: UnixMicros,
}

impl HistoryWriter {
    /// What to ask sacct next, if anything is due.
    pub fn owner_question(&self, now: UnixMicros) -> error::Result<Option<OwnerQuestion>> {
        self.next_question(now).in_file(&self.path)
    }

    /// An administrator who has mended sacct's rights restarts the cluster role, and expects an effect.
    pub(super) fn ask_everything_again(&self) -> error::Result<()> {
        let sql = "UPDATE jobs_to_ask SET due = 0 WHERE answers > 1";
        match self.db.run(sql, []).in_file(&self.path) {
            Err(error) if !error.is_disk_full() => Err(error),
            _ => Ok(()),
        }
    }

    fn next_question(&self, now: UnixMicros) -> Result<Option<OwnerQuestion>> {
        let sql = "SELECT start, end FROM times_to_ask WHERE start < ? ORDER BY start";
        let times: Option<(UnixMicros, UnixMicros)> =
            self.db.first(sql, [now], |row| row.try_into())?;
        if let Some((from, end)) = times {
            return Ok(Some(OwnerQuestion {
                job_ids: Vec::new(),
                from,
                to: end.min(from + LONGEST_TIME_IN_A_QUESTION),
            }));
        }
        let sql = "SELECT job_id, start, end FROM jobs_to_ask WHERE due <= ? ORDER BY due LIMIT ?";
        let jobs: Vec<(u32, UnixMicros, UnixMicros)> =
            (self.db).all(sql, (now, MOST_JOBS_IN_A_QUESTION), |row| row.try_into())?;
        let earliest = jobs.iter().map(|&(_, start, _)| start).min();
        let latest = jobs.iter().map(|&(_, _, end)| end).max();
        Ok(earliest
            .zip(latest)
            .map(|(earliest, latest)| OwnerQuestion {
                job_ids: jobs.iter().map(|&(id, ..)| JobId(id)).collect(),
                from: earliest.min(now) - LARGEST_CLOCK_ERROR,
                to: (latest + LARGEST_CLOCK_ERROR).min(now),
            }))
    }
}

impl HistoryBatch<'_> {
    /// Takes sacct's answer: the runs that started, without an end if it shows them running.
    pub fn add_accounted(
        &mut self,
        question: &OwnerQuestion,
        runs: &[SlurmJob],
        now: UnixMicros,
    ) -> error::Result<()> {
        self.add_answer(question, runs, now).in_file(self.path)
    }

    fn add_answer(
        &mut self,
        question: &OwnerQuestion,
        runs: &[SlurmJob],
        now: UnixMicros,
    ) -> Result<()> {
        for run in runs {
            // Only the controller knows that a job is still running, since sacct can show that for ever.
            let state = run
                .end
                .map_or(StoredRunState::EndUnknown, |_| StoredRunState::Ended);
            self.add_run(run, state, true)?;
        }
        if question.job_ids.is_empty() {
            let sql = "DELETE FROM times_to_ask WHERE start = ? RETURNING end";
            if let Some(end) = self.db.value(sql, [question.from])? {
                self.ask_about_time(question.to..end)?;
            }
        }
        for &JobId(job_id) in &question.job_ids {
            let sql = "SELECT answers + 1 FROM jobs_to_ask WHERE job_id = ?";
            let Some(answers) = self.db.value::<u32>(sql, [job_id])? else {
                continue;
            };
            let due = now + UnixMicros(FIRST_WAIT.0 << (2 * answers.min(GROWING_WAITS)));
            let sql = "UPDATE jobs_to_ask SET answers = ?, due = ? WHERE job_id = ?";
            self.db.run(sql, (answers, due, job_id))?;
            // One answer may lack a run that slurmdbd has yet to hear of.
            if answers > 1 {
                let sql = "UPDATE node_runs SET is_checked = 1 WHERE job_id = ? AND owner = 0";
                self.db.run(sql, [job_id])?;
            }
            self.find_owners_of_job(job_id)?;
        }
        Ok(())
    }

    pub(super) fn ask_about_job(&self, job_id: u32, span: Span) -> Result<()> {
        // A node's clock may be ahead, and must not put the question off.
        let due = span.end.min(self.facts.last_poll.unwrap_or(span.end)) + FIRST_WAIT;
        // A run that began after all those asked about is a new question, such as a reused id.
        let sql = "INSERT INTO jobs_to_ask VALUES (?1, ?2, ?3, ?4, 0) ON CONFLICT DO UPDATE SET
                due = iif(?2 > end, ?4, due), answers = iif(?2 > end, 0, answers),
                start = min(start, ?2), end = max(end, ?3)
            WHERE ?2 < start OR ?3 > end";
        self.db
            .run(sql, (job_id, span.start, span.end, due))
            .map(drop)
    }

    pub(super) fn ask_about_time(&self, span: Span) -> Result<()> {
        if span.is_empty() {
            return Ok(());
        }
        let sql =
            "INSERT INTO times_to_ask VALUES (?1, ?2) ON CONFLICT DO UPDATE SET end = max(end, ?2)";
        self.db.run(sql, (span.start, span.end)).map(drop)
    }

    pub(super) fn forget_question_if_settled(&self, job_id: u32) -> Result<()> {
        let sql = "DELETE FROM jobs_to_ask WHERE job_id = ?1
            AND NOT EXISTS (SELECT 1 FROM node_runs WHERE job_id = ?1 AND owner = 0)
            AND NOT EXISTS (SELECT 1 FROM runs WHERE job_id = ?1 AND state = 2)";
        self.db.run(sql, [job_id]).map(drop)
    }
}

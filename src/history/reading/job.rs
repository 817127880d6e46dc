//! Looks up single jobs by their ids, and finds the runs of a period.

use std::ops::Range;

use rusqlite::Result;

use super::HistoryReader;
use super::period::RunOfJob;
use crate::history::amounts::{Amounts, Payer};
use crate::history::error::{self, InFile};
use crate::history::node_run::{NodeRun, StoredStep};
use crate::history::run::StoredRun;
use crate::history::sql::CachedSql;
use crate::model::{Slot, UnixMicros};

/// One job, with all its runs. It has at least one run of either kind.
pub struct StoredJob {
    pub id: u32,
    pub start: UnixMicros,
    pub last_seen: UnixMicros,
    /// Oldest first.
    pub runs: Vec<StoredRun>,
    pub node_runs: Vec<NodeRun>,
}

pub struct NodeRunWithUsage {
    pub node: String,
    pub steps: Vec<StoredStep>,
    pub by_slot: Vec<(Slot, Amounts)>,
}

/// What it takes to find a run's job, and to tell which runs are of one array.
pub struct ListedRun {
    pub job_id: u32,
    pub start: UnixMicros,
    pub owner: Payer,
    pub array_id: Option<u32>,
}

impl HistoryReader {
    /// Visits the runs that were going at some time in `period`, newest first, for as long as `visit`
    /// returns true.
    pub fn each_run_in(
        &self,
        period: Range<UnixMicros>,
        mut visit: impl FnMut(ListedRun) -> bool,
    ) -> error::Result<()> {
        let sql = "SELECT job_id, start, owner, array_id FROM runs
            WHERE start >= ?1 AND start < ?3 AND (last_seen > ?2 OR start >= ?2 OR state = 0)
            ORDER BY start DESC, job_id DESC";
        let earliest = period.start - UnixMicros(self.facts.longest_run.0);
        let mut read = || {
            let mut statement = self.db.prepare_cached(sql)?;
            let mut rows = statement.query((earliest, period.start, period.end))?;
            while let Some(row) = rows.next()? {
                let (job_id, start, owner, array_id) = row.try_into()?;
                if self.may_show(owner)
                    && !visit(ListedRun {
                        job_id,
                        start,
                        owner,
                        array_id,
                    })
                {
                    break;
                }
            }
            Ok(())
        };
        read().in_file(&self.path)
    }

    /// The raw ids of the elements of arrays, and of the components of heterogeneous jobs, that have
    /// had this id.
    pub fn members_of(&self, parent_id: u32) -> error::Result<Vec<u32>> {
        let sql = "SELECT job_id, owner FROM runs WHERE array_id = ?1
            UNION SELECT job_id, owner FROM runs WHERE het_id = ?1";
        let members: Vec<(u32, Payer)> =
            (self.db.all(sql, [parent_id], |row| row.try_into())).in_file(&self.path)?;
        let shown = members
            .into_iter()
            .filter(|&(_, owner)| self.may_show(owner));
        Ok(shown.map(|(id, _)| id).collect())
    }

    /// The jobs that have had this raw id, oldest first.
    pub fn jobs_with_id(&self, id: u32) -> error::Result<Vec<StoredJob>> {
        self.read_jobs(id).in_file(&self.path)
    }

    fn read_jobs(&self, id: u32) -> Result<Vec<StoredJob>> {
        let mut node_runs = self.db.all(
            "SELECT * FROM node_runs WHERE job_id = ?",
            [id],
            NodeRun::read,
        )?;
        node_runs.retain(|node_run| self.may_show(node_run.owner));
        let (mut parts, runs) = (
            Vec::new(),
            StoredRun::with_id(&self.db, id, self.facts.last_poll)?,
        );
        for run in runs.into_iter().filter(|run| self.may_show(run.owner)) {
            parts.push(StoredJob {
                id,
                start: run.start,
                last_seen: run.last_seen,
                node_runs: node_runs
                    .extract_if(.., |it| it.run_start == Some(run.start))
                    .collect(),
                runs: vec![run],
            });
        }
        parts.extend(node_runs.into_iter().map(|node_run| StoredJob {
            id,
            start: node_run.start,
            last_seen: node_run.end,
            runs: Vec::new(),
            node_runs: vec![node_run],
        }));
        parts.sort_by_key(|part| part.start);
        parts.dedup_by(|later, job| {
            // A run without an owner is taken to be the same user's as its neighbour.
            let payers = [job.runs.last(), later.runs.last()].map(|run| run.map(|run| run.owner));
            let [earlier_payer, later_payer] = match payers {
                [Some(earlier), Some(later)] => [earlier, later],
                _ => [Payer::UNKNOWN_OWNER; 2],
            };
            let as_run = |part: &StoredJob, payer| RunOfJob {
                job_id: id,
                start: part.start,
                end: part.last_seen,
                payer,
            };
            let is_same =
                self.is_same_job(&as_run(job, earlier_payer), &as_run(later, later_payer));
            if is_same {
                job.last_seen = job.last_seen.max(later.last_seen);
                job.runs.append(&mut later.runs);
                job.node_runs.append(&mut later.node_runs);
            }
            is_same
        });
        Ok(parts)
    }

    pub fn usage_of(&self, run: &NodeRun) -> error::Result<NodeRunWithUsage> {
        let read = || {
            let name = self
                .db
                .value("SELECT name FROM nodes WHERE id = ?", [run.node])?;
            let steps = "SELECT * FROM steps WHERE node_run = ?";
            let slots = "SELECT * FROM run_usage WHERE node_run = ?";
            Ok(NodeRunWithUsage {
                node: name.unwrap_or_default(),
                steps: self.db.all(steps, [run.id], StoredStep::read)?,
                by_slot: self.db.all(slots, [run.id], |row| {
                    Ok((row.get(1)?, Amounts::read_from_column(row, 3)?))
                })?,
            })
        };
        read().in_file(&self.path)
    }
}

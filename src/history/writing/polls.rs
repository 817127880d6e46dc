//! Takes what a poll of Slurm's controller found: the runs with their owners, and which nodes are on.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use rusqlite::Result;

use super::HistoryBatch;
use crate::history::amounts::Payer;
use crate::history::error::{self, InFile};
use crate::history::run::{StoredRun, StoredRunState};
use crate::history::spans::{SpanKind, add_span};
use crate::history::sql::CachedSql;
use crate::model::{
    BaseState, Micros, Slot, SlurmJob, SlurmNode, UnixMicros, flag, is_unresolved_user,
};

/// The controller lists an ended job for 300 s by default (`MinJobAge`). After a longer time than
/// this between polls, sacct is asked for the jobs that may have come and gone.
const LONGEST_TIME_BETWEEN_POLLS: Micros = Micros::from_secs(240);

impl HistoryBatch<'_> {
    /// `at` must not be later than when Slurm was asked for its jobs.
    pub fn add_poll(
        &mut self,
        at: UnixMicros,
        nodes: &[SlurmNode],
        jobs: &[SlurmJob],
    ) -> error::Result<()> {
        (self
            .add_node_states(at, nodes)
            .and_then(|()| self.add_listed_runs(at, jobs)))
        .in_file(self.path)
    }

    fn add_node_states(&self, at: UnixMicros, nodes: &[SlurmNode]) -> Result<()> {
        let mut states: HashMap<_, _> = (nodes.iter())
            .map(|node| (node.name.as_str(), span_kind(node).map(|kind| kind as i64)))
            .collect();
        let set = "UPDATE nodes SET slurm_state = ?, slurm_state_since = ? WHERE id = ?";
        let sql = "SELECT id, name, slurm_state, slurm_state_since FROM nodes";
        let stored: Vec<(i64, String, Option<i64>, Option<UnixMicros>)> =
            self.db.all(sql, [], |row| row.try_into())?;
        for (id, name, before, since) in stored {
            let now = states.remove(name.as_str()).flatten();
            if now == before {
                continue;
            }
            // A state lasts until a poll finds another. So after a time without polls, a node that
            // reported nothing counts as unmeasured, although it may have been off.
            if let Some((kind, since)) = before.zip(since) {
                add_span(self.db, id, kind, since..at)?;
            }
            self.db.run(set, (now, at, id))?;
        }
        for (name, state) in states {
            self.db.run(set, (state, at, self.node_id(name)?))?;
        }
        Ok(())
    }

    fn add_listed_runs(&mut self, at: UnixMicros, jobs: &[SlurmJob]) -> Result<()> {
        let earlier_poll = self.facts.last_poll;
        let sql = "SELECT job_id, start FROM runs INDEXED BY runs_running WHERE state = 0";
        let were_running: Vec<(u32, UnixMicros)> = self.db.all(sql, [], |row| row.try_into())?;
        let oldest = were_running.iter().map(|&(_, start)| start).min();
        self.note_length(oldest.map_or(Micros::ZERO, |start| at.since(start)));
        let mut are_gone = HashSet::<_>::from_iter(were_running);
        let runs = jobs
            .iter()
            .flat_map(|job| [Some(job), job.next_run.as_deref()])
            .flatten();
        let goes_on = |job: &&SlurmJob| {
            job.end.is_none()
                && job
                    .start
                    .is_some_and(|start| are_gone.remove(&(job.id.0, start)))
        };
        let (_, changed): (Vec<_>, Vec<_>) = runs.partition(goes_on);

        // This comes first, because a run in the state `Running` counts as seen at the last poll.
        for &(job_id, start) in &are_gone {
            let last_seen = earlier_poll.unwrap_or(start).max(start);
            let sql = "UPDATE runs SET state = 2, last_seen = ? WHERE start = ? AND job_id = ?";
            self.db.run(sql, (last_seen, start, job_id))?;
            self.ask_about_job(job_id, start..at)?;
        }
        self.facts.last_poll = Some(at);
        self.facts.first_poll.get_or_insert(at);
        for job in changed {
            let state = job
                .end
                .map_or(StoredRunState::Running, |_| StoredRunState::Ended);
            self.add_run(job, state, false)?;
        }
        // A node may have begun its part of a running job since the poll before.
        let sql =
            "SELECT DISTINCT job_id FROM runs INDEXED BY runs_running WHERE state = 0 AND EXISTS (
            SELECT 1 FROM node_runs INDEXED BY node_runs_without_owner
            WHERE owner = 0 AND node_runs.job_id = runs.job_id AND node_runs.end >= runs.start)";
        for job_id in self.db.all(sql, [], |row| row.get(0))? {
            self.find_owners_of_job(job_id)?;
        }
        match earlier_poll {
            Some(earlier) if at.since(earlier) > LONGEST_TIME_BETWEEN_POLLS => {
                self.ask_about_time(earlier..at)
            }
            _ => Ok(()),
        }
    }

    /// Stores a run, or completes what is known of it. sacct has a run's exact end, while a poll may
    /// only have noticed that the run is over.
    pub(super) fn add_run(
        &mut self,
        job: &SlurmJob,
        state: StoredRunState,
        is_from_sacct: bool,
    ) -> Result<()> {
        static SAVE: LazyLock<String> =
            LazyLock::new(|| format!("REPLACE INTO runs VALUES ({})", StoredRun::placeholders()));
        let Some(start) = job.start else {
            return Ok(());
        };
        if job
            .end
            .is_some_and(|end| self.is_removed(Slot::containing(end)))
        {
            return Ok(());
        }
        let known = StoredRun::with_id(self.db, job.id.0, self.facts.last_poll)?;
        let mut run = self.stored_form(job, start, state)?;
        // sacct begins a new line when a job is resized, although its run goes on.
        let was_resized = |other: &&StoredRun| {
            is_from_sacct
                && other.owner == run.owner
                && other.start < start
                && start < other.last_seen
        };
        let stored =
            (known.iter().find(|other| other.start == start)).or(known.iter().find(was_resized));
        let start = stored.map_or(start, |stored| stored.start);
        if let Some(stored) = stored {
            let keeps_its_end = match (stored.state, state) {
                (_, StoredRunState::EndUnknown) => true,
                (StoredRunState::Ended, StoredRunState::Ended) => !is_from_sacct,
                _ => false,
            };
            // The controller can list a requeued job with its next run's account and this run's start.
            let owner = if is_from_sacct
                || (run.owner != stored.owner
                    && self.lacks_user_name(stored.owner)?
                    && !is_unresolved_user(&job.user))
            {
                run.owner
            } else {
                stored.owner
            };
            run = StoredRun {
                owner,
                ..completed(stored.clone(), run, keeps_its_end)
            };
        }
        // One job id never runs twice at once.
        if let Some(next) = known.iter().find(|other| other.start > start) {
            run.last_seen = run.last_seen.min(next.start);
        }
        if stored == Some(&run) {
            return Ok(());
        }
        let sql =
            "UPDATE runs SET last_seen = ?1 WHERE job_id = ?2 AND start < ?1 AND last_seen > ?1";
        self.db.run(sql, (start, run.job_id))?;
        self.db.run(&SAVE, &*run.values())?;
        let is_running = run.state == StoredRunState::Running;
        self.note_length(
            self.facts
                .last_poll
                .filter(|_| is_running)
                .unwrap_or(run.last_seen)
                .since(start),
        );
        self.find_owners_of_job(run.job_id)
    }

    fn stored_form(
        &self,
        job: &SlurmJob,
        start: UnixMicros,
        state: StoredRunState,
    ) -> Result<StoredRun> {
        let (array_id, array_index) = job.array.map(|(id, index)| (id.0, index)).unzip();
        let (het_id, het_offset) = job.heterogeneous.map(|(id, offset)| (id.0, offset)).unzip();
        Ok(StoredRun {
            start,
            job_id: job.id.0,
            last_seen: job.end.unwrap_or(start).max(start),
            state,
            owner: self.owner_id(job)?,
            nodes: job.nodes,
            node_list: job.node_list.clone(),
            cpus: job.cpus,
            gpus: job.gpus,
            array_id,
            array_index,
            het_id,
            het_offset,
            sluid: job.sluid.map(|sluid| sluid.to_string()),
            name: Some(job.name.clone()).filter(|name| !name.is_empty()),
            outcome: job.outcome.map(String::from),
        })
    }

    fn lacks_user_name(&self, owner: Payer) -> Result<bool> {
        let user: Option<String> = self
            .db
            .value("SELECT user FROM owners WHERE id = ?", [owner])?;
        Ok(user.is_some_and(|name| is_unresolved_user(&name)))
    }

    fn owner_id(&self, job: &SlurmJob) -> Result<Payer> {
        let names = (&job.user, &job.account, &job.partition, &job.qos);
        let find = "SELECT id FROM owners WHERE (user, account, partition, qos) = (?, ?, ?, ?)";
        if let Some(id) = self.db.value(find, names)? {
            return Ok(id);
        }
        self.db
            .run("INSERT INTO owners VALUES (NULL, ?, ?, ?, ?)", names)?;
        Ok(Payer(self.db.last_insert_rowid()))
    }
}

/// Fills in what `stored` lacks from `new`.
fn completed(stored: StoredRun, new: StoredRun, keeps_its_end: bool) -> StoredRun {
    let with_end = if keeps_its_end { &stored } else { &new };
    let (last_seen, state) = (with_end.last_seen, with_end.state);
    StoredRun {
        last_seen,
        state,
        nodes: stored.nodes.or(new.nodes),
        node_list: if stored.node_list.is_empty() {
            new.node_list
        } else {
            stored.node_list
        },
        cpus: stored.cpus.or(new.cpus),
        gpus: stored.gpus.or(new.gpus),
        array_id: stored.array_id.or(new.array_id),
        array_index: stored.array_index.or(new.array_index),
        het_id: stored.het_id.or(new.het_id),
        het_offset: stored.het_offset.or(new.het_offset),
        sluid: stored.sluid.or(new.sluid),
        name: stored.name.or(new.name),
        outcome: new.outcome.or(stored.outcome),
        ..stored
    }
}

/// `None` for a node of which no journal is expected: it is off, on its way, or runs no jobwatt.
fn span_kind(node: &SlurmNode) -> Option<SpanKind> {
    let (state, off) = (
        &node.state,
        [flag::POWERED_DOWN, flag::POWERING_DOWN, flag::POWERING_UP],
    );
    if node.excluded || state.base == BaseState::Future || off.iter().any(|flag| state.has(flag)) {
        return None;
    }
    match state.base == BaseState::Down || state.has(flag::NOT_RESPONDING) {
        true => Some(SpanKind::DownBySlurm),
        false => Some(SpanKind::OnBySlurm),
    }
}

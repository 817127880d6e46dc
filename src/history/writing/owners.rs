//! Joins what nodes saw to the runs that Slurm lists, and so gives each node run its owner.
//!
//! Either side may arrive first, and a better match may arrive later. The run's usage then moves
//! from one owner's sums to another's. A node run that fits no run has no owner: it is never given
//! to the job id's latest owner, since a requeued job may have had another.

use rusqlite::Result;

use super::HistoryBatch;
use crate::history::amounts::Payer;
use crate::history::node_run::NodeRun;
use crate::history::run::StoredRun;
use crate::history::spans::{Span, overlap};
use crate::history::sql::CachedSql;
use crate::model::{Micros, Slot, UnixMicros};
use crate::slurm::node_names;

/// A node's clock may be this far behind the controller's without any notice being taken.
const CLOCK_SLACK: UnixMicros = UnixMicros::from_secs(2);
/// Slurm's times are rounded down to whole seconds.
const ROUNDING: UnixMicros = UnixMicros::from_secs(1);
/// Once sacct has listed all of a job's runs, a node's clock may be this far off.
pub const LARGEST_CLOCK_ERROR: UnixMicros = UnixMicros::from_secs(86_400);

impl HistoryBatch<'_> {
    /// Gives the node run the best owner that is known. The caller saves it.
    pub(super) fn find_owner(&mut self, node_run: &mut NodeRun) -> Result<()> {
        let last_poll = self.facts.last_poll;
        if let (None, Some(sluid)) = (node_run.job_id, &node_run.sluid) {
            let sql = "SELECT job_id FROM runs WHERE sluid = ?";
            node_run.job_id = self.db.value(sql, [sluid])?;
        }
        let runs = match node_run.job_id {
            Some(job_id) => StoredRun::with_id(self.db, job_id, last_poll)?,
            None => Vec::new(),
        };
        self.assign(node_run, &runs)
    }

    /// Matches the node runs of a job again, after Slurm has said something new about it.
    pub(super) fn find_owners_of_job(&mut self, job_id: u32) -> Result<()> {
        let runs = StoredRun::with_id(self.db, job_id, self.facts.last_poll)?;
        for sluid in runs.iter().filter_map(|run| run.sluid.as_ref()) {
            let sql = "UPDATE node_runs SET job_id = ? WHERE sluid = ? AND +job_id IS NULL";
            self.db.run(sql, (job_id, sluid))?;
        }
        let sql = "SELECT * FROM node_runs WHERE job_id = ?";
        for before in self.db.all(sql, [job_id], NodeRun::read)? {
            let mut node_run = before.clone();
            self.assign(&mut node_run, &runs)?;
            node_run.save(self.db, &before)?;
        }
        self.forget_question_if_settled(job_id)
    }

    /// If a node's clock is off, its run of a requeued job can seem to lie in the time of a run on
    /// other nodes. So if a run lists this node, those on nodes with journals of their own are left
    /// out. A node without one may be another slurmd on this machine.
    fn without_runs_elsewhere<'a>(
        &self,
        node_run: &NodeRun,
        runs: &'a [StoredRun],
    ) -> Result<Vec<&'a StoredRun>> {
        let near = Vec::from_iter(runs.iter().filter(|run| is_near(run, node_run)));
        if near.len() < 2 {
            return Ok(runs.iter().collect());
        }
        let sql = "SELECT name FROM nodes WHERE id = ?";
        let node: Option<String> = self.db.value(sql, [node_run.node])?;
        let (mut here, mut elsewhere) = (false, Vec::new());
        for run in near {
            let (mut has_node, mut first) = (false, None);
            node_names::expand(&run.node_list, |name| {
                has_node |= Some(name) == node.as_deref();
                first.get_or_insert_with(|| name.to_owned());
            });
            let sql = "SELECT last_slot FROM nodes WHERE name = ?";
            if !has_node && self.db.value::<Slot>(sql, [first])?.is_some() {
                elsewhere.push(run.start);
            }
            here |= has_node;
        }
        let is_kept = |run: &&StoredRun| !(here && elsewhere.contains(&run.start));
        Ok(runs.iter().filter(is_kept).collect())
    }

    fn assign(&mut self, node_run: &mut NodeRun, runs: &[StoredRun]) -> Result<()> {
        let run = best_match(node_run, &self.without_runs_elsewhere(node_run, runs)?);
        let owner = run.map_or(Payer::UNKNOWN_OWNER, |run| run.owner);
        let cpus_per_node = run.and_then(|run| run.cpus?.checked_div(run.nodes?));
        let has_whole_node = cpus_per_node.is_some_and(|cpus| cpus >= node_run.cpus);
        if (owner, has_whole_node) != (node_run.owner, node_run.has_whole_node) {
            for (slot, _, amounts) in self.usage_of(node_run)? {
                if !self.is_removed(slot) {
                    let billed = amounts.as_billed(node_run.has_whole_node);
                    self.sums
                        .add_to_payer(slot, node_run.owner, billed.negated());
                    self.sums
                        .add_to_payer(slot, owner, amounts.as_billed(has_whole_node));
                }
            }
        }
        node_run.run_start = run.map(|run| run.start);
        (node_run.owner, node_run.has_whole_node) = (owner, has_whole_node);
        match (run, node_run.job_id) {
            (None, Some(job_id)) => self.ask_about_job(job_id, node_run.span()),
            (None, None) if node_run.has_ended => self.ask_about_time(node_run.span()),
            _ => Ok(()),
        }
    }
}

/// `runs` are those that are known to have had the node run's job id.
fn best_match<'a>(node_run: &NodeRun, runs: &[&'a StoredRun]) -> Option<&'a StoredRun> {
    let both_have_sluids = |run: &&StoredRun| run.sluid.is_some() && node_run.sluid.is_some();
    if let Some(run) = runs
        .iter()
        .copied()
        .filter(both_have_sluids)
        .find(|run| run.sluid == node_run.sluid)
    {
        return Some(run);
    }
    let on_node = node_run.span();
    let candidates = || runs.iter().copied().filter(|run| !both_have_sluids(run));
    let fits = |run: &&StoredRun| {
        let began_within = (run.start - CLOCK_SLACK..in_slurm(run).end).contains(&on_node.start);
        began_within
            || overlap(&in_slurm(run), &on_node).times(2) > on_node.end.since(on_node.start)
    };
    let closeness = |run: &&StoredRun| {
        let apart = distance(&in_slurm(run), &on_node);
        (overlap(&in_slurm(run), &on_node), std::cmp::Reverse(apart))
    };
    if let Some(run) = candidates().filter(fits).max_by_key(closeness) {
        return Some(run);
    }
    // The node's clock is off. That leaves no doubt if all runs that it could be had one owner.
    let is_near = |run: &&StoredRun| is_near(run, node_run);
    let nearest = candidates().filter(is_near).max_by_key(closeness)?;
    let has_one_owner = candidates()
        .filter(is_near)
        .all(|run| run.owner == nearest.owner);
    (node_run.is_checked && has_one_owner).then_some(nearest)
}

fn in_slurm(run: &StoredRun) -> Span {
    run.start..run.last_seen + ROUNDING
}

fn is_near(run: &StoredRun, node_run: &NodeRun) -> bool {
    distance(&in_slurm(run), &node_run.span()).0 <= LARGEST_CLOCK_ERROR.0
}

fn distance(a: &Span, b: &Span) -> Micros {
    a.start.since(b.end).max(b.start.since(a.end))
}

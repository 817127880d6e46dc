//! Finds the times of a period for which nodes' journals have no rows, or lack some energy.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use rusqlite::Result;
use serde::{Deserialize, Serialize};

use super::HistoryReader;
use crate::history::spans::{Span, SpanKind, Spans};
use crate::history::sql::CachedSql;
use crate::model::{Micros, Slot, UnixMicros};
use crate::slurm::node_names;

/// Nodes close a quarter hour at its end, and are asked for it soon after.
const TIME_TO_COLLECT: UnixMicros = UnixMicros::from_secs(120);

/// The end of the last quarter hour whose rows should have arrived. Later ones are not missing yet.
pub fn rows_due_until(now: UnixMicros) -> UnixMicros {
    Slot::containing(now - TIME_TO_COLLECT).start()
}

/// Times are in seconds, added up over nodes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeCoverage {
    /// The time for which a node's journal or Slurm has the node as on.
    pub node_seconds: f64,
    /// The part of that for which energy is missing, by the node's name.
    pub unmeasured_seconds: BTreeMap<String, f64>,
    pub down_seconds: f64,
    /// The entries that nodes dropped before they were collected, by the node's name.
    pub lost_entries: BTreeMap<String, u64>,
    /// The Unix seconds before the history begins, and after it ends.
    pub gaps: Vec<Range<i64>>,
}

impl NodeCoverage {
    /// Adds up all nodes under one name that gives none away.
    pub fn hide_node_names(&mut self) {
        fn merge<T: Copy>(by_node: &mut BTreeMap<String, T>, add: fn(T, T) -> T) {
            let sum = std::mem::take(by_node).into_values().reduce(add);
            by_node.extend(sum.map(|sum| ("nodes that Slurm does not show you".into(), sum)));
        }
        merge(&mut self.unmeasured_seconds, |a, b| a + b);
        merge(&mut self.lost_entries, u64::saturating_add);
    }
}

/// For each node, the times for which the history cannot know what its jobs used.
pub struct UnreportedTimes {
    by_node: HashMap<String, UnreportedOnNode>,
    /// All of the period for which rows can have arrived.
    due: Spans,
}

struct UnreportedOnNode {
    id: i64,
    without_rows: Spans,
    /// The other times that lack energy. They include those in which jobwatt was down, and so did
    /// not see a run that came and went.
    unmeasured: Spans,
}

impl HistoryReader {
    /// How much of a run's time on its nodes is unreported.
    pub(super) fn unreported_of_run(
        &self,
        times: &UnreportedTimes,
        job_id: u32,
        node_list: &str,
        run: &Span,
    ) -> Result<Micros> {
        let (mut sum, mut if_unseen) = (Micros::ZERO, Vec::new());
        node_names::expand(node_list, |name| match times.by_node.get(name) {
            Some(node) => {
                sum += node.without_rows.time_in(run);
                let unmeasured = node.unmeasured.time_in(run);
                if_unseen.extend((!unmeasured.is_zero()).then_some((node.id, unmeasured)));
            }
            None => sum += times.due.time_in(run),
        });
        // A run that the node has seen has its unmeasured time in its own rows.
        let sql = "SELECT id FROM node_runs WHERE job_id = ? AND node = ? AND run_start = ?";
        for (node, unmeasured) in if_unseen {
            let seen: Option<i64> = self.db.value(sql, (job_id, node, run.start))?;
            sum += seen.map_or(unmeasured, |_| Micros::ZERO);
        }
        Ok(sum)
    }

    pub(super) fn coverage(
        &self,
        period: &Span,
        now: UnixMicros,
    ) -> Result<(NodeCoverage, UnreportedTimes)> {
        let kept = period.start.max(self.facts.kept_from)..period.end;
        let due_until = kept.end.min(rows_due_until(now));
        let mut unreported = UnreportedTimes {
            by_node: HashMap::new(),
            due: Spans::from_iter([kept.start..due_until]),
        };
        let not_due = Spans::from_iter([due_until..UnixMicros(u64::MAX)]);
        let (mut coverage, mut holes) = (NodeCoverage::default(), self.holes(&kept)?);
        let sql = "SELECT id, name, slurm_state, slurm_state_since FROM nodes";
        let nodes: Vec<(i64, String, Option<i64>, Option<UnixMicros>)> =
            self.db.all(sql, [], |row| row.try_into())?;
        for (id, name, state, since) in nodes {
            let load = |kind| Spans::load(&self.db, id, kind, &kept);
            let by_slurm = |kind: SpanKind| {
                let present = since.filter(|_| state == Some(kind as i64));
                let present = present.map(|since| since..due_until).into_iter().collect();
                load(kind).map(|earlier| earlier.with(&present).without(&not_due))
            };
            let (lost, lost_entries) = holes.remove(&id).unwrap_or_default();
            let (lost, measured) = (Spans::from_iter(lost), load(SpanKind::Measured)?);
            let reported = measured.with(&load(SpanKind::Unmeasured)?);
            let on = reported.with(&by_slurm(SpanKind::OnBySlurm)?);
            let seconds = |spans: Spans| spans.time_in(&kept).seconds();
            let unmeasured = seconds(on.without(&measured.without(&lost)));
            coverage.node_seconds += seconds(on);
            coverage.down_seconds += seconds(by_slurm(SpanKind::DownBySlurm)?.without(&reported));
            if unmeasured > 0.0 {
                coverage.unmeasured_seconds.insert(name.clone(), unmeasured);
            }
            if lost_entries > 0 {
                coverage.lost_entries.insert(name.clone(), lost_entries);
            }
            let without_rows = unreported.due.without(&reported.without(&lost));
            let on_node = UnreportedOnNode {
                id,
                unmeasured: unreported.due.without(&without_rows).without(&measured),
                without_rows,
            };
            unreported.by_node.insert(name, on_node);
        }
        coverage.gaps = self.gaps(&(period.start..due_until.max(period.start)))?;
        Ok((coverage, unreported))
    }

    /// Each node's holes that reach into the period, and how many entries they lack.
    fn holes(&self, period: &Span) -> Result<HashMap<i64, (Vec<Span>, u64)>> {
        let mut by_node = HashMap::<i64, (Vec<Span>, u64)>::new();
        let sql = "SELECT node, start, end, entries FROM holes WHERE end > ? AND start < ?";
        self.db.each(sql, (period.start, period.end), |row| {
            let (spans, entries) = by_node.entry(row.get(0)?).or_default();
            spans.push(row.get(1)?..row.get(2)?);
            *entries = entries.saturating_add(row.get::<_, i64>(3)? as u64);
            Ok(())
        })?;
        Ok(by_node)
    }

    /// The parts of the period before the first poll, and after the last poll or row. There may be
    /// rows before the first poll, but only Slurm's states can show that a node's rows are missing.
    fn gaps(&self, period: &Span) -> Result<Vec<Range<i64>>> {
        let last_row = self
            .db
            .value::<Slot>("SELECT max(slot) FROM node_usage", [])?;
        let last_row = last_row.map(|slot| slot.next().start());
        let first = self
            .facts
            .first_poll
            .unwrap_or(period.end)
            .max(self.facts.kept_from);
        let last = last_row
            .max(self.facts.last_poll)
            .unwrap_or_default()
            .max(first);
        let gaps = [
            period.start..first.min(period.end),
            last.max(period.start)..period.end,
        ];
        let in_seconds = |gap: Span| gap.start.seconds() as i64..gap.end.seconds() as i64;
        Ok(gaps
            .map(in_seconds)
            .into_iter()
            .filter(|gap| !gap.is_empty())
            .collect())
    }
}

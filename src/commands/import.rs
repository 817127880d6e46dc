//! `jobwatt import-records`: adds nodes' *records*, their lines of JSON for ended runs and steps, to
//! the history. What the history has already is not added again.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;

use super::terminal::{self, count, first_few};
use crate::history::HistoryWriter;
use crate::query::records::RecordFiles;
use crate::query::{self, QueryError};
use crate::store::record::Record;

/// A running cluster role waits for each transaction.
const RUNS_IN_A_TRANSACTION: usize = 500;

#[derive(Default)]
pub struct ImportOutcome {
    runs: usize,
    new_runs: usize,
    damaged_lines: usize,
    /// Names each record that no node can have written, and says why.
    impossible: Vec<String>,
    /// For each node's name in the records, whether Slurm has never listed it.
    is_foreign: BTreeMap<String, bool>,
}

pub fn run(files: &RecordFiles, history: &mut HistoryWriter) -> Result<ImportOutcome> {
    let (mut outcome, mut waiting) = (ImportOutcome::default(), Vec::new());
    // A node writes a run's record after those of its steps.
    let mut steps = HashMap::<(String, u32), Vec<Record>>::new();
    let damaged_lines = files.each_record(&mut |job_id, record| {
        let key = (record.node.clone(), job_id);
        if record.identity.step_id.is_some() {
            steps.entry(key).or_default().push(record);
            return Ok(());
        }
        let mut own_steps = steps.remove(&key).unwrap_or_default();
        own_steps
            .retain(|step| step.run == record.run && step.end_time >= record.identity.start_time);
        waiting.push((record, own_steps));
        match waiting.len() < RUNS_IN_A_TRANSACTION {
            true => Ok(()),
            false => outcome.add(history, std::mem::take(&mut waiting)),
        }
    })?;
    outcome.add(history, waiting)?;
    Ok(ImportOutcome {
        damaged_lines,
        ..outcome
    })
}

impl ImportOutcome {
    fn add(
        &mut self,
        history: &mut HistoryWriter,
        runs: Vec<(Record, Vec<Record>)>,
    ) -> query::Result<()> {
        let written = history.write(|batch| {
            for (record, steps) in &runs {
                self.runs += 1;
                if !self.is_foreign.contains_key(&record.node) {
                    self.is_foreign
                        .insert(record.node.clone(), batch.is_foreign_node(&record.node)?);
                }
                match batch.import(record, steps)? {
                    Ok(is_new) => self.new_runs += usize::from(is_new),
                    Err(why) => {
                        let job = record.identity.job_id.unwrap_or_default();
                        self.impossible
                            .push(format!("job {job} on {} has {why}", record.node));
                    }
                }
            }
            Ok(())
        });
        written.map_err(|error| QueryError(error.0))
    }

    pub fn warnings(&self) -> Vec<String> {
        let damaged = count(self.damaged_lines, "damaged line");
        let foreign = self
            .is_foreign
            .iter()
            .filter(|(_, is_foreign)| **is_foreign);
        let foreign = first_few(foreign.map(|(name, _)| name));
        let warnings = [
            (!foreign.is_empty()).then(|| format!("Slurm has no node called {foreign}, so reports may mark those jobs as unreported although they count.")),
            (self.runs == 0).then(|| "The files have no record of an ended job.".into()),
            (self.damaged_lines > 0)
                .then(|| format!("The files have {damaged}, so some jobs may be missing.")),
            (!self.impossible.is_empty()).then(|| {
                format!(
                    "Some records were left out: {}.",
                    first_few(&self.impossible)
                )
            }),
        ];
        warnings.into_iter().flatten().collect()
    }

    pub fn text(&self) -> String {
        format!(
            "Read the records of {}, of which {} added to the history.\n{}",
            count(self.runs, "run"),
            terminal::decimal(self.new_runs as f64, 0),
            terminal::warnings(&self.warnings())
        )
    }
}

//! Writes the made-up past to a history, through the same calls as a cluster role makes.

use anyhow::{Result, anyhow};

use super::PastCluster;
use crate::history::HistoryWriter;
use crate::model::{SlurmNode, UnixMicros};

impl PastCluster {
    /// Adds a poll and all entries that have not been taken, in one transaction.
    pub fn write_to(&mut self, history: &mut HistoryWriter) -> Result<()> {
        let listed = |name: &String| SlurmNode {
            name: name.clone(),
            ..SlurmNode::default()
        };
        let nodes = Vec::from_iter(self.nodes.iter().map(|node| listed(&node.name)));
        let (now, jobs) = (self.now, self.poll());
        let refusal = history.write(|batch| {
            batch.add_poll(now, &nodes, &jobs)?;
            for (node, entries) in self.take_entries() {
                if let Err(problem) = batch.add_entries(node, &entries)? {
                    return Ok(Some(anyhow!("the history refuses {node}: {problem}")));
                }
            }
            Ok(None)
        })?;
        refusal.map_or(Ok(()), Err)
    }

    /// Advances to `end`, and writes at the start and then after every `step`.
    pub fn write_until(
        &mut self,
        history: &mut HistoryWriter,
        end: UnixMicros,
        step: UnixMicros,
    ) -> Result<()> {
        self.write_to(history)?;
        while self.now < end {
            self.advance_to(end.min(self.now + step));
            self.write_to(history)?;
        }
        // The history wants to ask sacct about the times between the polls, but these missed no run.
        while let Some(question) = history.owner_question(end)? {
            history.write(|batch| batch.add_accounted(&question, &[], end))?;
        }
        Ok(())
    }
}

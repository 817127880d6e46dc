//! Keeps the sums that reports read, as rows arrive and as runs get their owners. A batch adds up
//! its changes in memory, since thousands of rows change the same few sums.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use rusqlite::{Connection, Result, ToSql};

use super::HistoryBatch;
use crate::history::amounts::{Amounts, Payer, SLOTS_IN_A_DAY, Total, day_of};
use crate::history::node_run::NodeRun;
use crate::history::sql::{CachedSql, Facts};
use crate::model::{Micros, Slot};

#[derive(Default)]
pub struct PendingSums {
    totals: BTreeMap<(Slot, Payer), Amounts>,
    /// The bits of the meters that each day has.
    meters: BTreeMap<Slot, u8>,
    /// By slot and node: the columns of `node_usage`.
    of_nodes: BTreeMap<(Slot, i64), [i128; 5]>,
}

impl PendingSums {
    pub fn add_to_payer(&mut self, slot: Slot, payer: Payer, amounts: Amounts) {
        *self.totals.entry((slot, payer)).or_default() += amounts;
    }

    pub fn add_to_node(
        &mut self,
        slot: Slot,
        node: i64,
        payer: Payer,
        amounts: &Amounts,
        meters: u8,
    ) {
        let columns = self.of_nodes.entry((slot, node)).or_default();
        columns[payer.consumer() as usize] += amounts.microjoules(false);
        columns[4] += amounts.rest_of_node.0;
        *self.meters.entry(day_of(slot)).or_default() |= meters;
    }

    /// This fails if a node's energy in a slot becomes impossible.
    pub fn store_nodes(&mut self, db: &Connection) -> Result<()> {
        let change = "UPDATE node_usage SET jobs = jobs + ?3, system = system + ?4,
                unallocated = unallocated + ?5, unidentified = unidentified + ?6,
                rest_of_node = rest_of_node + ?7
            WHERE slot = ?1 AND node = ?2";
        for ((slot, node), columns) in std::mem::take(&mut self.of_nodes) {
            let [a, b, c, d, e] = columns.map(Total);
            let values = (slot, node, a, b, c, d, e);
            if db.run(change, values)? == 0 {
                db.run(
                    "INSERT INTO node_usage VALUES (?, ?, ?, ?, ?, ?, ?)",
                    values,
                )?;
            }
        }
        Ok(())
    }

    /// Takes over the changes of `other`, whose nodes have been stored.
    pub fn absorb(&mut self, other: Self) {
        for ((slot, payer), amounts) in other.totals {
            self.add_to_payer(slot, payer, amounts);
        }
        for (day, meters) in other.meters {
            *self.meters.entry(day).or_default() |= meters;
        }
    }

    pub fn store(&mut self, db: &Connection, facts: &mut Facts) -> Result<()> {
        static ADD: LazyLock<String> = LazyLock::new(|| Amounts::sql_to_add_to("totals"));
        let add = |slots: i64, (slot, payer): (Slot, Payer), amounts: Amounts| {
            let key: [&dyn ToSql; 3] = [&slots, &slot, &payer];
            db.run(&ADD, &*[&key[..], &amounts.values()].concat())
        };
        self.store_nodes(db)?;
        let mut of_days = BTreeMap::<_, Amounts>::new();
        for (key @ (slot, payer), amounts) in std::mem::take(&mut self.totals) {
            add(1, key, amounts)?;
            *of_days.entry((day_of(slot), payer)).or_default() += amounts;
            self.meters.entry(day_of(slot)).or_default();
        }
        for (key, amounts) in of_days {
            add(SLOTS_IN_A_DAY, key, amounts)?;
        }
        facts.revision += i64::from(!self.meters.is_empty());
        let note = "INSERT INTO days VALUES (?, ?, ?)
            ON CONFLICT DO UPDATE SET revision = excluded.revision, meters = meters | excluded.meters";
        for (day, meters) in std::mem::take(&mut self.meters) {
            db.run(note, (day, facts.revision, meters))?;
        }
        Ok(())
    }
}

impl HistoryBatch<'_> {
    /// Adds to what a run used in a slot, and to every sum that contains that.
    pub(super) fn add_usage(
        &mut self,
        run: &mut NodeRun,
        slot: Slot,
        amounts: Amounts,
        is_from_record: bool,
    ) -> Result<()> {
        static ADD: LazyLock<String> = LazyLock::new(|| Amounts::sql_to_add_to("run_usage"));
        let key: [&dyn ToSql; 3] = [&run.id, &slot, &is_from_record];
        self.db
            .run(&ADD, &*[&key[..], &amounts.values()].concat())?;
        (run.first_slot, run.last_slot) = (run.first_slot.min(slot), run.last_slot.max(slot));
        self.note_length(run.last_slot.next().start().since(run.first_slot.start()));
        if !self.is_removed(slot) {
            (self.sums).add_to_payer(slot, run.owner, amounts.as_billed(run.has_whole_node));
            (self.sums).add_to_node(slot, run.node, run.owner, &amounts, run.meters());
        }
        Ok(())
    }

    pub(super) fn note_length(&mut self, length_of_run: Micros) {
        self.facts.longest_run = self.facts.longest_run.max(length_of_run);
    }

    /// A run's rows, each with its slot and whether it is from the record.
    pub(super) fn usage_of(&self, run: &NodeRun) -> Result<Vec<(Slot, bool, Amounts)>> {
        self.db.all(
            "SELECT * FROM run_usage WHERE node_run = ?",
            [run.id],
            |row| Ok((row.get(1)?, row.get(2)?, Amounts::read_from_column(row, 3)?)),
        )
    }
}

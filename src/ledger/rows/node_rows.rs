//! The node's own rows: the energy that no run was charged, and the time that went unmeasured.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::RowOutput;
use super::amounts::Amounts;
use super::open_row::OpenRow;
use super::timeline::RowInterval;
use crate::ledger::state::LedgerTotals;
use crate::ledger::usage::KnownTotals;
use crate::model::{
    Consumer, Domain, MeterKind, Micros, NodeRow, OverheadEnergy, RaplMeterId, UnixMicros,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeRows {
    row: OpenRow,
    /// All the time in which at least one meter went unmeasured.
    unmeasured: Micros,
    /// How far the clock was set forward before the open row.
    pub skipped: Micros,
    /// Each meter's own unmeasured time at the last sample.
    #[serde(skip)]
    by_rapl_meter: Vec<(RaplMeterId, Micros)>,
    #[serde(skip)]
    by_gpu: Vec<(Arc<str>, Micros)>,
}

impl NodeRows {
    pub fn starting_at(ledger: &LedgerTotals) -> Self {
        let mut rows = Self::default();
        rows.resume(ledger);
        rows.row.closed = rows.row.latest;
        rows
    }

    /// Fills in what is not saved, from the ledger that was saved with it.
    pub fn resume(&mut self, ledger: &LedgerTotals) {
        self.newly_unmeasured(ledger);
        self.row.latest = self.totals(ledger);
    }

    pub fn advance(
        &mut self,
        ledger: &LedgerTotals,
        interval: &RowInterval,
        out: &mut Vec<RowOutput>,
    ) {
        let unmeasured = self.newly_unmeasured(ledger);
        self.unmeasured += match ledger.rapl_meters.attributed().next() {
            Some(_) => unmeasured,
            None => interval.length(),
        };
        let totals = self.totals(ledger);
        let mut emit = |span, amounts| out.push(row(span, amounts, &mut self.skipped));
        (self.row).advance(totals, interval, interval.wall.clone(), &mut emit);
    }

    pub fn close(&mut self, out: &mut Vec<RowOutput>) {
        (self.row).close(&mut |span, amounts| out.push(row(span, amounts, &mut self.skipped)));
    }

    /// The most that any one meter's unmeasured time has grown since the last call.
    fn newly_unmeasured(&mut self, ledger: &LedgerTotals) -> Micros {
        let rapl = (ledger.rapl_meters.attributed())
            .map(|it| growth(&mut self.by_rapl_meter, &it.id, it.totals.usage.unmeasured));
        let gpus = (ledger.gpus.meters())
            .map(|it| growth(&mut self.by_gpu, &it.name, it.totals.usage.unmeasured));
        rapl.chain(gpus).max().unwrap_or_default()
    }

    fn totals(&self, ledger: &LedgerTotals) -> Amounts {
        let views = ledger.consumers.views(KnownTotals {
            rapl_domains: Domain::ATTRIBUTED.map(|it| ledger.rapl_meters.has_energy_for(it)),
            rapl_power: false,
            gpus: (ledger.gpus.meters()).any(|gpu| gpu.totals.usage.energy.is_some()),
        });
        let consumers = [
            Consumer::System,
            Consumer::Unallocated,
            Consumer::Unidentified,
        ];
        let energy = |consumer: Consumer| {
            let view = &views[consumer as usize];
            let [package, dram] = view.rapl_by_domain;
            OverheadEnergy {
                package,
                dram,
                gpu: view.energy[MeterKind::Gpu],
                platform: view.energy[MeterKind::Platform],
            }
        };
        Amounts::of_node(consumers.map(energy), self.unmeasured)
    }
}

/// Notes a meter's `total` in `seen`, and returns how much it has grown.
fn growth<K: Clone + PartialEq>(seen: &mut Vec<(K, Micros)>, meter: &K, total: Micros) -> Micros {
    match seen.iter_mut().find(|(known, _)| known == meter) {
        Some((_, before)) => total - std::mem::replace(before, total),
        None => {
            seen.push((meter.clone(), total));
            total
        }
    }
}

fn row(span: Range<UnixMicros>, amounts: Amounts, skipped: &mut Micros) -> RowOutput {
    let row = amounts.to_node();
    RowOutput::Node(NodeRow {
        from: span.start,
        to: span.end,
        // A GPU can report late on time that earlier rows cover.
        unmeasured: row.unmeasured.min(span.end.since(span.start)),
        skipped: std::mem::take(skipped),
        ..row
    })
}

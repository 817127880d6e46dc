//! The row that one run, or the node, has open. A row is the difference of two running totals, so
//! the rows add up to the last total exactly, however the intervals were divided.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::amounts::Amounts;
use super::timeline::RowInterval;
use crate::model::{Slot, UnixMicros};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OpenRow {
    /// The time that it covers so far, which lies in one quarter hour.
    span: Option<Range<UnixMicros>>,
    /// The totals that earlier rows have.
    pub closed: Amounts,
    /// The totals at the last sample. They are not saved, because the saved ledger has them.
    #[serde(skip)]
    pub latest: Amounts,
}

impl OpenRow {
    pub fn starting_at(totals: Amounts) -> Self {
        Self {
            span: None,
            closed: totals,
            latest: totals,
        }
    }

    /// Takes the `totals` at the end of `interval`. What they have gained is divided evenly over
    /// `alive`, which is a part of the interval. `emit` gets each row that is closed.
    pub fn advance(
        &mut self,
        totals: Amounts,
        interval: &RowInterval,
        alive: Range<UnixMicros>,
        emit: &mut impl FnMut(Range<UnixMicros>, Amounts),
    ) {
        let (before, mut start) = (self.latest, interval.wall.start);
        loop {
            let slot_end = Slot::containing(start).next().start();
            // The second case is the last slot that a Unix time can hold.
            let is_last = slot_end > interval.wall.end || slot_end <= start;
            let (from, to) = (alive.start.max(start), alive.end.min(slot_end));
            if from <= to && (from < slot_end || is_last) {
                let span = self.span.get_or_insert(from..to);
                if from < to {
                    span.end = to;
                }
                let (part, whole) = (to.since(alive.start), alive.end.since(alive.start));
                self.latest = match part == whole {
                    true => totals,
                    false => totals.on_the_way_from(before, part, whole),
                };
            }
            if is_last {
                return;
            }
            self.close(emit);
            start = slot_end;
        }
    }

    /// A row without time or usage is left out.
    pub fn close(&mut self, emit: &mut impl FnMut(Range<UnixMicros>, Amounts)) {
        let amounts = self.latest.since(self.closed);
        if let Some(span) = (self.span.take()).filter(|it| !it.is_empty() || !amounts.is_zero()) {
            self.closed.raise_to(self.latest);
            emit(span, amounts);
        }
    }
}

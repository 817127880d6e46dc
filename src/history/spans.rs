//! Sets of times, such as those for which a node's journal has rows.

use std::ops::Range;

use rusqlite::{Connection, Result};

use super::sql::CachedSql;
use crate::model::{Micros, UnixMicros};

pub type Span = Range<UnixMicros>;

/// The values of `node_spans.kind`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SpanKind {
    /// The journal has all of the node's energy.
    Measured = 0,
    /// The node's jobs are known, but some of its energy is not.
    Unmeasured = 1,
    OnBySlurm = 2,
    DownBySlurm = 3,
}

const FROM_END: &str =
    "SELECT start, end FROM node_spans WHERE node = ? AND kind = ? AND end >= ? ORDER BY end";

/// Stores a span, merged with those that it touches.
pub fn add_span(db: &Connection, node: i64, kind: i64, mut span: Span) -> Result<()> {
    if span.is_empty() {
        return Ok(());
    }
    let read = |row: &rusqlite::Row| Ok(row.get::<_, UnixMicros>(0)?..row.get(1)?);
    while let Some(other) = db.first(FROM_END, (node, kind, span.start), read)?
        && other.start <= span.end
    {
        let remove = "DELETE FROM node_spans WHERE node = ? AND kind = ? AND end = ?";
        db.run(remove, (node, kind, other.end))?;
        span = span.start.min(other.start)..span.end.max(other.end);
    }
    let insert = "INSERT INTO node_spans VALUES (?, ?, ?, ?)";
    db.run(insert, (node, kind, span.end, span.start)).map(drop)
}

/// The spans are in order, and none is empty or touches another.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spans(Vec<Span>);

impl Spans {
    /// The stored spans of one node and kind that reach into `within`.
    pub fn load(db: &Connection, node: i64, kind: SpanKind, within: &Span) -> Result<Self> {
        let mut statement = db.prepare_cached(FROM_END)?;
        let mut rows = statement.query((node, kind as i64, within.start))?;
        let mut spans = Vec::new();
        while let Some(row) = rows.next()?
            && row.get::<_, UnixMicros>(0)? < within.end
        {
            spans.push(row.get(0)?..row.get(1)?);
        }
        Ok(Self(spans))
    }

    pub fn with(&self, other: &Self) -> Self {
        self.0.iter().chain(&other.0).cloned().collect()
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut rest = Vec::new();
        for span in &self.0 {
            let mut start = span.start;
            for cut in other.overlapping(span) {
                rest.push(start..cut.start);
                start = cut.end;
            }
            rest.push(start..span.end);
        }
        rest.into_iter().collect()
    }

    /// How much of `span` the set has.
    pub fn time_in(&self, span: &Span) -> Micros {
        self.overlapping(span)
            .iter()
            .map(|own| overlap(own, span))
            .sum()
    }

    fn overlapping(&self, span: &Span) -> &[Span] {
        let later = &self.0[self.0.partition_point(|own| own.end <= span.start)..];
        &later[..later.partition_point(|own| own.start < span.end)]
    }
}

impl FromIterator<Span> for Spans {
    fn from_iter<T: IntoIterator<Item = Span>>(spans: T) -> Self {
        let mut spans = Vec::from_iter(spans.into_iter().filter(|span| !span.is_empty()));
        spans.sort_by_key(|span| span.start);
        spans.dedup_by(|next, span| {
            let touches = next.start <= span.end;
            if touches {
                span.end = span.end.max(next.end);
            }
            touches
        });
        Self(spans)
    }
}

pub fn overlap(a: &Span, b: &Span) -> Micros {
    a.end.min(b.end).since(a.start.max(b.start))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spans(pairs: &[(u64, u64)]) -> Spans {
        pairs
            .iter()
            .map(|&(start, end)| UnixMicros(start)..UnixMicros(end))
            .collect()
    }

    #[test]
    fn sets_of_times_are_joined_and_cut() {
        let (a, b) = (
            spans(&[(10, 20), (0, 5), (5, 7)]),
            spans(&[(6, 12), (14, 15), (18, 30)]),
        );
        assert_eq!(a.with(&b), spans(&[(0, 30)]));
        assert_eq!(a.without(&b), spans(&[(0, 6), (12, 14), (15, 18)]));
        assert_eq!(a.time_in(&(UnixMicros(6)..UnixMicros(13))), Micros(4));
    }
}

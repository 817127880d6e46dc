//! Records on their way to their file, numbered in the order in which they came.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use super::record::identity;
use super::retention::Summary;

/// How many records may wait while their file cannot be written.
const MAX_WAITING: usize = 10_000;

#[derive(Default)]
pub struct Queue {
    waiting: VecDeque<Waiting>,
    next_number: u64,
}

struct Waiting {
    number: u64,
    is_job: bool,
    line: Arc<str>,
}

impl Queue {
    /// Every record so far has a lower one.
    pub fn next_number(&self) -> u64 {
        self.next_number
    }

    pub fn extend(&mut self, lines: impl IntoIterator<Item = Arc<str>>) {
        for line in lines {
            self.waiting.push_back(Waiting {
                number: self.next_number,
                is_job: Summary::of(line.as_bytes()).is_job,
                line,
            });
            self.next_number += 1;
        }
    }

    /// Leaves out those whose job or step has a record waiting already.
    pub fn merge(&mut self, lines: VecDeque<Arc<str>>) {
        let identity = |line: &Arc<str>| identity(line.as_bytes());
        let known: HashSet<_> = self.lines().filter_map(identity).collect();
        let is_new = |line: &Arc<str>| identity(line).is_none_or(|id| !known.contains(&id));
        self.extend(lines.into_iter().filter(is_new));
    }

    pub fn lines(&self) -> impl Iterator<Item = &Arc<str>> {
        self.waiting.iter().map(|record| &record.line)
    }

    /// The numbers and lines of those that came before `end`.
    pub fn before(&self, end: u64) -> (Vec<u64>, Vec<Arc<str>>) {
        let first = self.waiting.iter().take_while(|record| record.number < end);
        first
            .map(|record| (record.number, record.line.clone()))
            .unzip()
    }

    pub fn count_from(&self, first: u64) -> usize {
        self.waiting.len() - self.waiting.partition_point(|record| record.number < first)
    }

    pub fn remove_through(&mut self, last: u64) {
        let count = self.waiting.partition_point(|record| record.number <= last);
        self.waiting.drain(..count);
    }

    /// Drops what is past the bound, and returns how many. The oldest steps go first, since their
    /// jobs' records hold their usage too, and then the oldest jobs.
    pub fn trim(&mut self) -> usize {
        let excess = self.waiting.len().saturating_sub(MAX_WAITING);
        if excess > 0 {
            let mut left = excess;
            self.waiting.retain(|record| {
                let goes = left > 0 && !record.is_job;
                left -= usize::from(goes);
                !goes
            });
            self.waiting.drain(..left);
        }
        excess
    }
}

//! Parsing an answer as it arrives. A large cluster's jobs are hundreds of megabytes of JSON.

use crate::model::Problem;

const MAX_ANSWER: usize = 2 << 30;
/// A job on every node of a large cluster lists each of their cores.
const MAX_ENTRY: usize = 64 << 20;

pub trait Parser {
    type Output;

    /// Takes the whole entries at the front of `text`, and returns their length. With `last`, no
    /// more text follows.
    fn consume(&mut self, text: &[u8], last: bool) -> Result<usize, Problem>;

    fn finish(self) -> Result<Self::Output, Problem>;
}

pub struct Stream<P> {
    parser: P,
    waiting: Vec<u8>,
    /// An unfinished entry is tried again only at twice its length, which keeps the work linear.
    retry_at: usize,
    total: usize,
}

impl<P: Parser> Stream<P> {
    pub fn new(parser: P) -> Self {
        Self {
            parser,
            waiting: Vec::new(),
            retry_at: 0,
            total: 0,
        }
    }

    pub fn feed(&mut self, piece: &[u8]) -> Result<(), Problem> {
        self.total = self.total.saturating_add(piece.len());
        if self.total > MAX_ANSWER {
            return Err(too_large("the answer is over 2 GiB"));
        }
        self.waiting.extend_from_slice(piece);
        if self.waiting.len() >= self.retry_at {
            let used = self.parser.consume(&self.waiting, false)?;
            self.waiting.drain(..used);
            if self.waiting.len() >= MAX_ENTRY {
                return Err(too_large("one entry is over 64 MiB"));
            }
            self.retry_at = (2 * self.waiting.len()).min(MAX_ENTRY);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<P::Output, Problem> {
        let used = self.parser.consume(&self.waiting, true)?;
        if !self.waiting[used..].trim_ascii().is_empty() {
            return Err(cut_short());
        }
        self.parser.finish()
    }
}

pub fn too_large(what: impl std::fmt::Display) -> Problem {
    Problem::new(
        what,
        "If the cluster really is that large, leave its jobs out with --slurm.job-labels=none.",
    )
}

pub fn cut_short() -> Problem {
    garbled("the answer is cut short")
}

pub fn garbled(what: impl std::fmt::Display) -> Problem {
    Problem::new(
        what,
        "Try it by hand. It must be the output of Slurm 17.11 to 26.05, unchanged by a wrapper or proxy.",
    )
}

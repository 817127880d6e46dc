//! `jobwatt job`: what one job used, from whichever source has it.

mod facts;
pub mod from_exporter;
pub mod from_prometheus;
pub mod from_records;
mod runs;
mod summary;
pub mod text;

use std::fmt;

pub use facts::Facts;
pub use summary::Summary;

/// A job's id as users know it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wanted {
    pub id: u32,
    /// For an element of an array.
    pub index: Option<u32>,
}

impl Wanted {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        let number = |digits: &str| digits.parse().ok().filter(|_| !digits.starts_with('+'));
        let parsed = match text.split_once('_') {
            Some((id, index)) => number(id).zip(number(index).map(Some)),
            None => number(text).zip(Some(None)),
        };
        match parsed {
            Some((id, index)) => Ok(Self { id, index }),
            None if text.contains('.') => {
                Err("give the job without the step: all its steps are shown")
            }
            None if text.contains('+') => Err(
                "give a component of a heterogeneous job by its own id, which is sacct's JobIDRaw",
            ),
            None => {
                Err("give one job's id, such as 4242, or one element of an array, such as 123_4")
            }
        }
    }
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.index {
            Some(index) => write!(f, "{}_{index}", self.id),
            None => self.id.fmt(f),
        }
    }
}

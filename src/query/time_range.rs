//! A range of time in whole seconds, such as a report's period or what one query covers.

/// The time after `from`, up to and including `to`, in Unix seconds. Two ranges that meet
/// therefore have no moment in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeRange {
    pub from: i64,
    pub to: i64,
}

impl TimeRange {
    /// The last `seconds` up to `to`, but nothing before 1970.
    pub fn before(to: i64, seconds: i64) -> Self {
        Self {
            from: (to - seconds).max(0),
            to,
        }
    }

    pub fn seconds(self) -> i64 {
        self.to - self.from
    }

    /// The same range with `seconds` more at each end.
    pub fn widened(self, seconds: i64) -> Self {
        Self::before(self.to + seconds, self.seconds() + 2 * seconds)
    }

    /// The length, as PromQL wants it in square brackets.
    pub fn as_promql(self) -> String {
        format!("{}s", self.seconds().max(1))
    }
}

//! The reasons why an owner's energy in `jobwatt report` may not be right. An *owner* is the
//! account, user or partition that a row is for. Users see a row's caveats in its column `doubts`.
//!
//! A caveat is weighed against the owner's own usage, not the cluster's. If one node in 1,000
//! reports nothing, the cluster's total is nearly right. But an account that ran only on that node
//! lacks all its energy.

use serde::{Deserialize, Serialize};

/// A caveat is shown once it affects more than this share of the owner's energy or time on nodes.
pub const TOLERATED_SHARE: f64 = 0.001;
/// A node reads its energy meters only at intervals, and may miss an interval or two at a job's
/// start. So this much time is never worth a caveat.
const TOLERATED_SECONDS: f64 = 5.0;
const TOLERATED_JOULES: f64 = 1.0;

/// How much of an owner's time on nodes may be in doubt without that being shown.
pub fn tolerated_seconds(node_seconds: f64) -> f64 {
    (node_seconds * TOLERATED_SHARE).max(TOLERATED_SECONDS)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Caveat {
    /// Slurm gave the jobs time on nodes that reported no energy for it.
    Unreported,
    /// RAPL or a GPU was not read for some of the jobs' time.
    Unmeasured,
    /// Jobs began or ended while a node's exporter was stopped or stalled, so their usage was
    /// partly guessed.
    Estimated,
    /// Jobs had only some of a node's CPUs, but no cpusets that would show which. They then share
    /// the node's idle energy equally, whatever their size.
    Unconfined,
    /// With `--whole-node`: some of the jobs' time had no usable figure from a meter for the whole
    /// node, such as a BMC's. It counts only the energy of RAPL and GPUs, or a slow meter's mean.
    RaplOnly,
    /// An energy counter in Prometheus decreased although it was not reset.
    CounterFell,
    /// A job id started again under another owner, and one increase between two scrapes spans both
    /// starts. That energy was divided between the owners by time.
    SplitByTime,
    /// Some energy may have been used before the report's period, because a gap in scraping spans
    /// the period's start.
    OtherPeriod,
    /// Some energy is known only from the records of whole runs, and is spread evenly over their time.
    FromRecords,
}

/// The code that tables and CSV show, which is also the one in JSON.
impl From<Caveat> for &'static str {
    fn from(caveat: Caveat) -> Self {
        match caveat {
            Caveat::Unreported => "unreported",
            Caveat::Unmeasured => "unmeasured",
            Caveat::Estimated => "estimated",
            Caveat::Unconfined => "unconfined",
            Caveat::RaplOnly => "rapl_only",
            Caveat::CounterFell => "counter_fell",
            Caveat::SplitByTime => "split_by_time",
            Caveat::OtherPeriod => "other_period",
            Caveat::FromRecords => "from_records",
        }
    }
}

impl Caveat {
    pub const ALL: [Self; 9] = [
        Self::Unreported,
        Self::Unmeasured,
        Self::Estimated,
        Self::Unconfined,
        Self::RaplOnly,
        Self::CounterFell,
        Self::SplitByTime,
        Self::OtherPeriod,
        Self::FromRecords,
    ];

    /// Whether the caveat's amount is in joules. Otherwise it is in seconds, added up over nodes.
    fn is_in_joules(self) -> bool {
        matches!(
            self,
            Self::CounterFell | Self::SplitByTime | Self::OtherPeriod
        )
    }
}

/// How much of one owner's usage each caveat affects.
#[derive(Clone, Debug, Default)]
pub struct CaveatAmounts([f64; Caveat::ALL.len()]);

impl CaveatAmounts {
    /// `amount` is in joules or in seconds, as [`Caveat::is_in_joules`] says.
    pub fn add(&mut self, caveat: Caveat, amount: f64) {
        self.0[caveat as usize] += amount;
    }

    /// The caveats to show for an owner who used this much energy and time on nodes.
    pub fn above_tolerance(&self, joules: f64, node_seconds: f64) -> Vec<Caveat> {
        let tolerated = |caveat: Caveat| match caveat.is_in_joules() {
            true => (joules * TOLERATED_SHARE).max(TOLERATED_JOULES),
            false => tolerated_seconds(node_seconds),
        };
        let matters = |&caveat: &Caveat| self.0[caveat as usize] > tolerated(caveat);
        Caveat::ALL.into_iter().filter(matters).collect()
    }
}

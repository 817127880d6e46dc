//! Why an owner's energy may not be right. Each owner is judged apart, since a node that is a
//! hundredth of the cluster may be all of one account's.

use serde::Serialize;

/// Of the owner's time on nodes, or of its energy.
pub const TOLERATED_SHARE: f64 = 0.001;
/// A job loses a sample or two at its start.
const TOLERATED_SECONDS: f64 = 5.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&'static str")]
pub enum Doubt {
    Unreported,
    Unmeasured,
    Estimated,
    Unconfined,
    RaplOnly,
    CounterFell,
    SplitByTime,
    OtherPeriod,
}

impl From<Doubt> for &'static str {
    fn from(doubt: Doubt) -> Self {
        match doubt {
            Doubt::Unreported => "unreported",
            Doubt::Unmeasured => "unmeasured",
            Doubt::Estimated => "estimated",
            Doubt::Unconfined => "unconfined",
            Doubt::RaplOnly => "rapl_only",
            Doubt::CounterFell => "counter_fell",
            Doubt::SplitByTime => "split_by_time",
            Doubt::OtherPeriod => "other_period",
        }
    }
}

impl Doubt {
    pub const ALL: [Self; 8] = [
        Self::Unreported,
        Self::Unmeasured,
        Self::Estimated,
        Self::Unconfined,
        Self::RaplOnly,
        Self::CounterFell,
        Self::SplitByTime,
        Self::OtherPeriod,
    ];

    /// The others are weighed in seconds on a node.
    fn is_in_joules(self) -> bool {
        matches!(
            self,
            Self::CounterFell | Self::SplitByTime | Self::OtherPeriod
        )
    }

    pub fn explanation(self) -> &'static str {
        match self {
            Self::Unreported => {
                "nodes reported no energy for some of the time that Slurm gave to the jobs, so it is too low or unknown. Check that those nodes run jobwatt and are scraped. Without PrologFlags=Contain, a node sees a job only while a step runs there"
            }
            Self::Unmeasured => "a meter was not read for some of the jobs' time, so it is too low",
            Self::Estimated => {
                "jobs ended or began while jobwatt could not watch their cgroups, so their shares of that time are estimates"
            }
            Self::Unconfined => {
                "jobs had no cpusets, so they share their nodes' idle energy equally, whatever their size. Set ConstrainCores=yes"
            }
            Self::RaplOnly => {
                "for some of the jobs' time there was no whole-node meter, so that time is billed by RAPL and GPUs alone"
            }
            Self::CounterFell => {
                "stored counters went back without starting again, so it may be too low"
            }
            Self::SplitByTime => {
                "two runs with different owners fell between two scrapes, so that energy is split by time"
            }
            Self::OtherPeriod => {
                "gaps in scraping began before the period, so energy from before it is included, or some from within it is left out"
            }
        }
    }
}

/// How much of an owner's usage each doubt touches.
#[derive(Clone, Debug, Default)]
pub struct Doubts([f64; Doubt::ALL.len()]);

impl Doubts {
    pub fn add(&mut self, doubt: Doubt, amount: f64) {
        self.0[doubt as usize] += amount;
    }

    pub fn that_matter(&self, joules: f64, node_seconds: f64) -> Vec<Doubt> {
        let matters = |doubt: &Doubt| {
            self.0[*doubt as usize]
                > match doubt.is_in_joules() {
                    true => (joules * TOLERATED_SHARE).max(1.0),
                    false => (node_seconds * TOLERATED_SHARE).max(TOLERATED_SECONDS),
                }
        };
        Doubt::ALL.into_iter().filter(matters).collect()
    }
}

//! Which counters a bill is made from.

use crate::query::counters::Counter;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meter {
    Rapl,
    Gpu,
    /// The estimate from a whole-node meter, which contains the other two.
    Platform,
}

pub const UNMEASURED_OF_JOBS: Counter =
    Counter::new("job_unmeasured_seconds_total", &["meter"], &[]);
pub const ESTIMATED_OF_JOBS: Counter =
    Counter::new("job_estimated_seconds_total", &["reason"], &[]);

impl Meter {
    /// As the label `meter` has it.
    pub fn name(self) -> &'static str {
        ["rapl", "gpu", "platform"][self as usize]
    }

    pub fn of_jobs(self) -> Counter {
        match self {
            Self::Rapl => Counter::new("job_energy_joules_total", &[], &["domain", "part"]),
            Self::Gpu => Counter::new("job_gpu_energy_joules_total", &[], &[]),
            Self::Platform => Counter::new("job_platform_estimate_joules_total", &[], &[]),
        }
    }

    /// The consumer is the first of its parts.
    pub fn of_consumers(self) -> Counter {
        match self {
            Self::Rapl => Counter::new("node_energy_joules_total", &["consumer", "domain"], &[]),
            Self::Gpu => Counter::new("node_gpu_energy_joules_total", &["consumer"], &[]),
            Self::Platform => {
                Counter::new("node_platform_estimate_joules_total", &["consumer"], &[])
            }
        }
    }

    /// One whole-node meter may stand in for another, so none says by itself what is unmeasured.
    pub fn unmeasured(self) -> Option<Counter> {
        match self {
            Self::Rapl => Some(Counter::new(
                "rapl_unmeasured_seconds_total",
                &["domain", "package"],
                &[],
            )),
            Self::Gpu => Some(Counter::new("gpu_unmeasured_seconds_total", &["gpu"], &[])),
            Self::Platform => None,
        }
    }
}

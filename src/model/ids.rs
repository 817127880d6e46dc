//! Names of jobs, steps and meters. None holds free text, so none can spoil a label or a page.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Slurm's raw job id: each element of an array has its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(pub u32);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What Slurm 26.05 names a job's cgroup by. The job id cannot be computed from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sluid(u64);

/// What a job's cgroup is named by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobName {
    Id(JobId),
    Sluid(Sluid),
}

const CROCKFORD_DIGITS: &[u8; 32] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";
const SLUID_DIGITS: usize = 13;

impl Sluid {
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.strip_prefix('s').filter(|d| d.len() == SLUID_DIGITS)?;
        let value = digits.bytes().try_fold(0_u64, |value, digit| {
            let digit = CROCKFORD_DIGITS.iter().position(|&known| known == digit)?;
            Some(value.checked_mul(32)? + digit as u64)
        });
        value.map(Self)
    }

    /// Whether a requeue can have led from `earlier` to this one. The top 12 bits name the
    /// cluster, and the rest rise with the time at which it was issued.
    pub fn can_follow(self, earlier: Self) -> bool {
        self.0 >> 52 == earlier.0 >> 52 && self.0 >= earlier.0
    }
}

impl fmt::Display for Sluid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("s")?;
        (0..SLUID_DIGITS).rev().try_for_each(|place| {
            char::from(CROCKFORD_DIGITS[(self.0 >> (5 * place)) as usize % 32]).fmt(f)
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepId {
    Batch,
    Extern,
    Interactive,
    Numbered(u32),
    /// Everything in a job that has no series of its own, steps with unknown names included.
    Other,
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Batch => f.write_str("batch"),
            Self::Extern => f.write_str("extern"),
            Self::Interactive => f.write_str("interactive"),
            Self::Numbered(number) => number.fmt(f),
            Self::Other => f.write_str("other"),
        }
    }
}

/// Tells a cgroup from a later one at the same path, and stays the same across a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CgroupKey(pub u64);

/// What a RAPL zone measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Domain {
    Package,
    Dram,
    Core,
    Uncore,
    Psys,
}

impl Domain {
    /// The domains that add up to the node and are shared out. The rest overlap with them.
    pub const SHARED: [Self; 2] = [Self::Package, Self::Dram];

    /// The domain's place in [`Self::SHARED`].
    pub fn shared_index(self) -> Option<usize> {
        Self::SHARED.iter().position(|&shared| shared == self)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Package => "package",
            Self::Dram => "dram",
            Self::Core => "core",
            Self::Uncore => "uncore",
            Self::Psys => "psys",
        }
    }
}

/// One published meter: a domain of a package, with its dies added up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MeterId {
    pub domain: Domain,
    pub package: u32,
}

/// One hardware counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ZoneId {
    pub meter: MeterId,
    pub die: u32,
}

/// Whom the node's energy is booked to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consumer {
    Jobs,
    System,
    Unallocated,
    Unidentified,
}

impl Consumer {
    pub const ALL: [Self; 4] = [
        Self::Jobs,
        Self::System,
        Self::Unallocated,
        Self::Unidentified,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Jobs => "jobs",
            Self::System => "system",
            Self::Unallocated => "unallocated",
            Self::Unidentified => "unidentified",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sluid_prints_as_it_was_read() {
        for text in ["s5C5MAPFAQ3F00", "sFZZZZZZZZZZZZ", "s0000000000000"] {
            assert_eq!(Sluid::parse(text).unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_sluids_siblings_are_not_sluids() {
        for text in ["system", "slurmd", "sG000000000000", "s5C5MAPFAQ3FU0", "s"] {
            assert_eq!(Sluid::parse(text), None, "{text}");
        }
    }
}

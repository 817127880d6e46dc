//! A set of CPU ids. It is read from and printed in the kernel's list syntax, such as `0-3,8`, and
//! is kept as ranges so that a whole node takes no more room than one CPU.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The largest `NR_CPUS` that Linux can be built with.
pub const MAX_CPUS: u32 = 8_192;

/// Each pair is the first and the last CPU of a range. The ranges are sorted, and neither overlap
/// nor touch. A clone shares them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuSet(Arc<[(u32, u32)]>);

#[derive(Debug, thiserror::Error)]
#[error("not a list of CPUs below {MAX_CPUS}")]
pub struct BadCpuList;

impl CpuSet {
    /// Sorts the ranges, and merges those that overlap or touch.
    fn from_ranges(mut ranges: Vec<(u32, u32)>) -> Self {
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1 + 1;
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        Self(ranges.into())
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u32>> + '_ {
        self.0.iter().map(|&(first, last)| first..last + 1)
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.ranges().flatten()
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|(first, last)| last - first + 1).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, cpu: u32) -> bool {
        let index = self.0.partition_point(|&(_, last)| last < cpu);
        self.0.get(index).is_some_and(|&(first, _)| first <= cpu)
    }

    pub fn union(&self, other: &Self) -> Self {
        Self::from_ranges([&self.0[..], &other.0].concat())
    }

    pub fn without(&self, other: &Self) -> Self {
        self.iter().filter(|&cpu| !other.contains(cpu)).collect()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.common_ranges(other).next().is_some()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self::from_ranges(self.common_ranges(other).collect())
    }

    fn common_ranges(&self, other: &Self) -> impl Iterator<Item = (u32, u32)> {
        let pairs = (self.0.iter()).flat_map(|a| other.0.iter().map(move |b| (a, b)));
        let common = pairs.map(|(a, b)| (a.0.max(b.0), a.1.min(b.1)));
        common.filter(|(first, last)| first <= last)
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        let possible = cpus.into_iter().filter(|&cpu| cpu < MAX_CPUS);
        Self::from_ranges(possible.map(|cpu| (cpu, cpu)).collect())
    }
}

impl FromStr for CpuSet {
    type Err = BadCpuList;

    fn from_str(text: &str) -> Result<Self, BadCpuList> {
        let cpu = |text: &str| text.trim().parse().ok().filter(|&cpu| cpu < MAX_CPUS);
        let range = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some((cpu(first)?, cpu(last)?)).filter(|(first, last)| first <= last)
        };
        let ranges: Option<_> = text.trim().split_terminator(',').map(range).collect();
        ranges.map(Self::from_ranges).ok_or(BadCpuList)
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, (first, last)) in self.0.iter().enumerate() {
            write!(f, "{}{first}", if index == 0 { "" } else { "," })?;
            if last > first {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

/// A set is text in JSON, and a list of ranges in MessagePack, in which jobwatt saves its counters
/// across restarts.
impl Serialize for CpuSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.collect_str(self),
            false => self.0.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for CpuSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            let ranges = Vec::<(u32, u32)>::deserialize(deserializer)?;
            let is_valid = ranges
                .iter()
                .all(|&(first, last)| first <= last && last < MAX_CPUS);
            let set = is_valid.then(|| Self::from_ranges(ranges));
            return set.ok_or_else(|| serde::de::Error::custom(BadCpuList));
        }
        let text = String::deserialize(deserializer)?;
        text.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_sorted_and_merged() {
        let set: CpuSet = "8,0-2,3,1\n".parse().unwrap();
        assert_eq!(set.to_string(), "0-3,8");
        assert_eq!(set.count(), 5);
        assert_eq!(set.iter().collect::<Vec<_>>(), [0, 1, 2, 3, 8]);
    }

    #[test]
    fn sets_overlap_only_where_they_have_a_cpu_in_common() {
        let [a, b, c] = ["0-3,8-11", "3-8,20", "4-7"].map(|text| text.parse::<CpuSet>().unwrap());
        assert_eq!(a.intersection(&b).to_string(), "3,8");
        assert!(a.overlaps(&b) && !a.overlaps(&c));
        assert_eq!(a.union(&c).to_string(), "0-11");
        assert_eq!(a.without(&b).to_string(), "0-2,9-11");
    }

    #[test]
    fn a_lone_newline_is_the_empty_set() {
        assert!("\n".parse::<CpuSet>().unwrap().is_empty());
    }

    #[test]
    fn nonsense_and_huge_ranges_are_refused() {
        for text in ["3-1", "a", "0-", "-1", "0,,1", "0-4294967295", "8192"] {
            assert!(text.parse::<CpuSet>().is_err(), "{text}");
        }
    }
}

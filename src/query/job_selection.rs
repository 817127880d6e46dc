//! The jobs that a user asks for, written as squeue and sacct write them: `4242`, `123_[0-3]`,
//! `123+1`, or a list of those.
//!
//! Each element of an array and each component of a heterogeneous job is a job with an id of its
//! own, its *raw id* (sacct's `JobIDRaw`). jobwatt on a compute node knows only raw ids.

use std::fmt;

use anyhow::Context;

const MAX_SELECTORS: usize = 1_000;
const ALLOWED_FORMS: &str = "give one job's id, such as 4242, 123_4, 123_[0-3] or 123+1, or several with commas between them";

/// A job's position in an array or in a heterogeneous job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobPosition {
    /// The id of the array or of the heterogeneous job.
    pub parent_id: u32,
    /// The element's index, or the component's offset.
    pub index: u32,
}

/// Indices of an array, written `4`, `0-3` or `0-15:4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexRange {
    pub first: u32,
    pub last: u32,
    stride: u32,
}

/// One item of the list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobSelector {
    /// A job, or all of the array or heterogeneous job that has this id.
    Whole(u32),
    /// The job with this raw id alone, as in `$SLURM_JOB_ID`. The difference from `Whole` matters
    /// because an array's last element has the array's id as its raw id.
    Raw(u32),
    /// Some elements of the array that has this id.
    Elements(u32, Vec<IndexRange>),
    /// One component of a heterogeneous job.
    Component(JobPosition),
}

/// The whole list: each selector, with the text that the user wrote for it. It is never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobSelection(pub(super) Vec<(JobSelector, String)>);

fn parse_number(digits: &str) -> Option<u32> {
    digits.parse().ok().filter(|_| !digits.starts_with('+'))
}

impl IndexRange {
    fn every_index(first: u32, last: u32) -> Self {
        Self {
            first,
            last,
            stride: 1,
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let (bounds, stride) = text.split_once(':').unwrap_or((text, "1"));
        let (first, last) = bounds.split_once('-').unwrap_or((bounds, bounds));
        let range = Self {
            first: parse_number(first)?,
            last: parse_number(last)?,
            stride: parse_number(stride)?,
        };
        (range.first <= range.last && range.stride > 0).then_some(range)
    }

    fn contains(self, index: u32) -> bool {
        (self.first..=self.last).contains(&index)
            && (index - self.first).is_multiple_of(self.stride)
    }
}

impl JobSelector {
    fn parse(text: &str) -> Option<Self> {
        if let Some((id, offset)) = text.split_once('+') {
            return Some(Self::Component(JobPosition {
                parent_id: parse_number(id)?,
                index: parse_number(offset)?,
            }));
        }
        let Some((id, indices)) = text.split_once('_') else {
            return parse_number(text).map(Self::Whole);
        };
        let in_brackets = (indices.strip_prefix('[')).and_then(|rest| rest.strip_suffix(']'));
        let ranges = match in_brackets {
            Some(list) => {
                // After a percent sign, squeue shows how many elements may run at once.
                let ranges = list.split('%').next()?.split(',');
                ranges.map(IndexRange::parse).collect::<Option<_>>()?
            }
            None if indices == "*" => vec![IndexRange::every_index(0, u32::MAX)],
            None => {
                let index = parse_number(indices)?;
                vec![IndexRange::every_index(index, index)]
            }
        };
        Some(Self::Elements(parse_number(id)?, ranges))
    }

    /// The id that the selector begins with.
    pub fn id(&self) -> u32 {
        match self {
            Self::Whole(id) | Self::Raw(id) | Self::Elements(id, _) => *id,
            Self::Component(position) => position.parent_id,
        }
    }

    /// The id, if the selector is a bare number and so may name a job by its raw id.
    pub fn raw_id(&self) -> Option<u32> {
        matches!(self, Self::Whole(_) | Self::Raw(_)).then(|| self.id())
    }

    /// Whether a job is selected because of its position in an array or in a heterogeneous job.
    pub fn selects_position(&self, array: Option<JobPosition>, het: Option<JobPosition>) -> bool {
        match self {
            Self::Whole(id) => array.or(het).is_some_and(|job| job.parent_id == *id),
            Self::Raw(_) => false,
            Self::Elements(id, ranges) => array.is_some_and(|job| {
                job.parent_id == *id && ranges.iter().any(|range| range.contains(job.index))
            }),
            Self::Component(position) => het == Some(*position),
        }
    }
}

impl JobSelection {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if text.contains('.') {
            return Err("give the job without the step: all its steps are shown");
        }
        let mut is_in_brackets = false;
        let is_separator = |character| {
            is_in_brackets = character == '[' || is_in_brackets && character != ']';
            character == ',' && !is_in_brackets
        };
        let items = text.split(is_separator).map(str::trim);
        let items = items.map(|item| Some((JobSelector::parse(item)?, item.to_owned())));
        match items.collect::<Option<Vec<_>>>().ok_or(ALLOWED_FORMS)? {
            items if items.len() > MAX_SELECTORS => Err("give at most 1,000 ids at once"),
            items => Ok(Self(items)),
        }
    }

    /// Selects the job with this raw id alone.
    pub fn raw(id: u32) -> Self {
        Self(vec![(JobSelector::Raw(id), id.to_string())])
    }

    pub fn is_raw(&self) -> bool {
        matches!(self.0[..], [(JobSelector::Raw(_), _)])
    }

    pub(super) fn selectors(&self) -> impl Iterator<Item = &JobSelector> {
        self.0.iter().map(|(selector, _)| selector)
    }

    /// The id that the list begins with.
    pub fn first_id(&self) -> u32 {
        self.selectors().next().map_or(0, JobSelector::id)
    }

    /// The ids in order, each once, for asking a compute node, which knows only raw ids. It fails
    /// if the list names an element of an array or a component of a heterogeneous job.
    pub(super) fn raw_ids(&self) -> anyhow::Result<Vec<u32>> {
        let ids: Option<Vec<_>> = self.selectors().map(JobSelector::raw_id).collect();
        let mut ids = ids.with_context(|| {
            format!("a node knows only raw ids. Give --server, --history.file or --prometheus, or the ids from `sacct -X -j {self} -o JobIDRaw`")
        })?;
        ids.sort_unstable();
        ids.dedup();
        Ok(ids)
    }
}

impl fmt::Display for JobSelection {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(|(_, text)| text.as_str())).join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_read_as_slurm_writes_them() {
        let position = |parent_id, index| JobPosition { parent_id, index };
        let selection = JobSelection::parse("7, 8_[0-8:4,11%2],9+1").unwrap();
        let selectors = Vec::from_iter(selection.selectors());
        let is_selected =
            |&index: &u32| selectors[1].selects_position(Some(position(8, index)), None);
        assert_eq!(Vec::from_iter((0..13).filter(is_selected)), [0, 4, 8, 11]);
        assert_eq!(selectors[0], &JobSelector::Whole(7));
        assert_eq!(selectors[2], &JobSelector::Component(position(9, 1)));
        for wrong in ["", "7,", "+7", "7_", "7_[3-1]", "7_[1:0]", "7_[1", "7+1+1"] {
            assert_eq!(JobSelection::parse(wrong), Err(ALLOWED_FORMS), "{wrong}");
        }
    }
}

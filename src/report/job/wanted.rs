//! Jobs' ids as users know them from squeue and sacct.

use std::fmt;

const MOST_IN_A_LIST: usize = 1_000;
const FORMS: &str = "give one job's id, such as 4242, 123_4, 123_[0-3] or 123+1, or several with commas between them";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    /// A job, or all of the array or heterogeneous job that has this id.
    Whole(u32),
    /// That job alone, as in `$SLURM_JOB_ID`. An array's last element has the array's id.
    Raw(u32),
    /// An array's id, and ranges of its indices with their steps.
    Elements(u32, Vec<(u32, u32, u32)>),
    /// A heterogeneous job's id and an offset.
    Component(u32, u32),
}

/// Each selector with its text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wanted(pub Vec<(Selector, String)>);

fn number(digits: &str) -> Option<u32> {
    digits.parse().ok().filter(|_| !digits.starts_with('+'))
}

/// `4`, `0-3` or `0-15:4`.
fn range(text: &str) -> Option<(u32, u32, u32)> {
    let (bounds, step) = text.split_once(':').unwrap_or((text, "1"));
    let (first, last) = bounds.split_once('-').unwrap_or((bounds, bounds));
    Some((number(first)?, number(last)?, number(step)?)).filter(|it| it.0 <= it.1 && it.2 > 0)
}

impl Selector {
    fn parse(text: &str) -> Option<Self> {
        if let Some((id, offset)) = text.split_once('+') {
            return Some(Self::Component(number(id)?, number(offset)?));
        }
        let Some((id, indices)) = text.split_once('_') else {
            return number(text).map(Self::Whole);
        };
        let ranges = match indices
            .strip_prefix('[')
            .and_then(|it| it.strip_suffix(']'))
        {
            // squeue shows how many may run at once after a percent sign.
            Some(list) => (list.split('%').next()?.split(',').map(range)).collect::<Option<_>>()?,
            None if indices == "*" => vec![(0, u32::MAX, 1)],
            None => vec![number(indices).map(|index| (index, index, 1))?],
        };
        Some(Self::Elements(number(id)?, ranges))
    }

    pub fn id(&self) -> u32 {
        let (Self::Whole(id) | Self::Raw(id) | Self::Elements(id, _) | Self::Component(id, _)) =
            self;
        *id
    }

    /// `array` and `het` are a job's place in each, as an id and an index.
    pub fn takes_part(&self, array: Option<(u32, u32)>, het: Option<(u32, u32)>) -> bool {
        match self {
            Self::Whole(id) => array.or(het).is_some_and(|(whole, _)| whole == *id),
            Self::Raw(_) => false,
            Self::Elements(id, ranges) => array.is_some_and(|(array, index)| {
                let has = |&(first, last, step): &(u32, u32, u32)| {
                    (first..=last).contains(&index) && (index - first).is_multiple_of(step)
                };
                array == *id && ranges.iter().any(has)
            }),
            Self::Component(id, offset) => het == Some((*id, *offset)),
        }
    }
}

impl Wanted {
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
        let items = items.map(|item| Some((Selector::parse(item)?, item.to_owned())));
        match items.collect::<Option<Vec<_>>>().ok_or(FORMS)? {
            items if items.len() > MOST_IN_A_LIST => Err("give at most 1,000 ids at once"),
            items => Ok(Self(items)),
        }
    }

    pub fn raw(id: u32) -> Self {
        Self(vec![(Selector::Raw(id), id.to_string())])
    }

    /// `None` if any is written as a part of an array or a heterogeneous job.
    pub fn raw_ids(&self) -> Option<Vec<u32>> {
        let id = |(selector, _): &(Selector, _)| match selector {
            Selector::Whole(id) | Selector::Raw(id) => Some(*id),
            _ => None,
        };
        let mut ids = self.0.iter().map(id).collect::<Option<Vec<_>>>()?;
        ids.sort_unstable();
        ids.dedup();
        Some(ids)
    }
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(|(_, text)| text.as_str())).join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_read_as_slurm_writes_them() {
        let Wanted(items) = Wanted::parse("7, 8_[0-8:4,11%2],9+1").unwrap();
        let elements = (0..13).filter(|&index| items[1].0.takes_part(Some((8, index)), None));
        assert_eq!(Vec::from_iter(elements), [0, 4, 8, 11]);
        assert_eq!(
            [&items[0].0, &items[2].0],
            [&Selector::Whole(7), &Selector::Component(9, 1)]
        );
        for wrong in ["", "7,", "+7", "7_", "7_[3-1]", "7_[1:0]", "7_[1", "7+1+1"] {
            assert_eq!(Wanted::parse(wrong), Err(FORMS), "{wrong}");
        }
    }
}

//! Sets of nodes as administrators write them: `login*,gpu[01-04,7]`.

const MAX_PATTERN: usize = 4_096;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeNames(Vec<Vec<Part>>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Byte(u8),
    AnyByte,
    AnyText,
    Number(Vec<Range>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Range {
    first: u64,
    last: u64,
    /// Numbers are filled with zeros to this length.
    width: usize,
}

impl NodeNames {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const FORMS: &str =
            "give names with * for any text and ranges in brackets, such as login*,gpu[01-04,7]";
        if text.len() > MAX_PATTERN {
            return Err("it has at most 4096 bytes. Use ranges, or repeat the flag");
        }
        let (mut patterns, mut pattern, mut rest) = (Vec::new(), Vec::new(), text);
        while let Some(&byte) = rest.as_bytes().first() {
            rest = rest.get(1..).ok_or(FORMS)?;
            match byte {
                b',' | b' ' => patterns.push(std::mem::take(&mut pattern)),
                b'*' => pattern.push(Part::AnyText),
                b'?' => pattern.push(Part::AnyByte),
                b'[' => {
                    let inside;
                    (inside, rest) = rest.split_once(']').ok_or(FORMS)?;
                    let ranges = inside.split(',').map(Range::parse).collect::<Option<_>>();
                    pattern.push(Part::Number(ranges.ok_or(FORMS)?));
                }
                b'-' | b'_' | b'.' | b':' => pattern.push(Part::Byte(byte)),
                _ if byte.is_ascii_alphanumeric() => pattern.push(Part::Byte(byte)),
                _ => return Err(FORMS),
            }
        }
        patterns.push(pattern);
        patterns.retain(|pattern| !pattern.is_empty());
        Ok(Self(patterns))
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0
            .iter()
            .any(|pattern| matches(pattern, name.as_bytes()))
    }
}

impl Range {
    fn parse(text: &str) -> Option<Self> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let range = Self {
            first: first.trim().parse().ok()?,
            last: last.trim().parse().ok()?,
            width: first.trim().len(),
        };
        (range.first <= range.last).then_some(range)
    }

    fn contains(self, digits: &[u8]) -> bool {
        let number = super::fields::integer(digits);
        let is_filled =
            digits.len() == self.width || (digits.len() > self.width && digits[0] != b'0');
        is_filled && number.is_some_and(|number| (self.first..=self.last).contains(&number))
    }
}

/// Follows every place in the name that the pattern can have reached, so nothing backtracks.
fn matches(pattern: &[Part], name: &[u8]) -> bool {
    let mut places = vec![0];
    for part in pattern {
        let Some(&earliest) = places.first() else {
            return false;
        };
        let unfinished = places.iter().copied().filter(|&at| at < name.len());
        places = match part {
            Part::AnyText => (earliest..=name.len()).collect(),
            Part::AnyByte => unfinished.map(|at| at + 1).collect(),
            Part::Byte(byte) => {
                let fitting = unfinished.filter(|&at| name[at] == *byte);
                fitting.map(|at| at + 1).collect()
            }
            Part::Number(ranges) => {
                let ends = unfinished.flat_map(|at| {
                    let digits = name[at..].iter().take_while(|b| b.is_ascii_digit()).count();
                    let fits =
                        move |&end: &usize| ranges.iter().any(|r| r.contains(&name[at..end]));
                    (at + 1..=at + digits).filter(fits)
                });
                Vec::from_iter(ends.collect::<std::collections::BTreeSet<_>>())
            }
        };
    }
    places.last() == Some(&name.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_as_in_slurm() {
        let names = NodeNames::parse("login*, gpu[01-04,7],r[1-2]n[8-12],io?").unwrap();
        for name in [
            "login", "login-a", "gpu01", "gpu04", "gpu7", "r2n8", "r1n12", "io3",
        ] {
            assert!(names.contains(name), "{name}");
        }
        for name in [
            "xlogin", "gpu1", "gpu05", "gpu07", "gpu011", "r3n8", "r1n08", "io", "io33", "",
        ] {
            assert!(!names.contains(name), "{name}");
        }
    }

    #[test]
    fn a_wrong_pattern_is_refused() {
        for text in ["n[1-", "n[4-1]", "n[a]", "n[]", "n]", "^n.+$", "é"] {
            assert!(NodeNames::parse(text).is_err(), "{text}");
        }
    }
}

//! Matches node names against patterns such as `login*,gpu[01-04,7]`, for `--targets.exclude`,
//! which names the nodes that Prometheus should not scrape, and for `NodeName` in Slurm's files.
//!
//! Patterns are separated by commas or spaces. `*` stands for any text, `?` for any one character,
//! and brackets for numbers as in Slurm's host lists. A pattern must match the whole name.

use super::formats::fields;

const MAX_TEXT_BYTES: usize = 4_096;

/// A list of patterns, each a sequence of parts. It contains a name if any pattern matches the
/// name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeNames(Vec<Vec<PatternPart>>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum PatternPart {
    Byte(u8),
    AnyByte,
    AnyText,
    Number(Vec<NumberRange>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct NumberRange {
    first: u64,
    last: u64,
    /// Shorter numbers are padded with leading zeros to this many digits, as `01-04` is to two.
    width: usize,
}

impl NodeNames {
    /// The error tells the user what to give instead.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if text.len() > MAX_TEXT_BYTES {
            return Err("it has at most 4096 bytes. Use ranges, or repeat the flag");
        }
        Self::parse_any_length(text)
    }

    /// This is for the lists in Slurm's own files, which a large site may make very long.
    pub fn parse_any_length(text: &str) -> Result<Self, &'static str> {
        const FORMS: &str =
            "give names with * for any text and ranges in brackets, such as login*,gpu[01-04,7]";
        let (mut patterns, mut pattern, mut rest) = (Vec::new(), Vec::new(), text);
        while let Some(&byte) = rest.as_bytes().first() {
            rest = rest.get(1..).ok_or(FORMS)?;
            match byte {
                b',' | b' ' => patterns.push(std::mem::take(&mut pattern)),
                b'*' => pattern.push(PatternPart::AnyText),
                b'?' => pattern.push(PatternPart::AnyByte),
                b'[' => {
                    let inside;
                    (inside, rest) = rest.split_once(']').ok_or(FORMS)?;
                    let ranges = inside
                        .split(',')
                        .map(NumberRange::parse)
                        .collect::<Option<_>>();
                    pattern.push(PatternPart::Number(ranges.ok_or(FORMS)?));
                }
                b'-' | b'_' | b'.' | b':' => pattern.push(PatternPart::Byte(byte)),
                _ if byte.is_ascii_alphanumeric() => pattern.push(PatternPart::Byte(byte)),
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

/// Calls `visit` with each name in one of Slurm's host lists, such as `gpu[01-04],login1`. A list
/// that cannot be read has no names, and only the first 100,000 of a longer one are visited.
pub fn expand(list: &str, mut visit: impl FnMut(&str)) {
    if !list.is_empty() && !list.contains([',', '[']) {
        return visit(list);
    }
    let mut room = 100_000;
    for pattern in NodeNames::parse_any_length(list).unwrap_or_default().0 {
        let mut names = vec![String::new()];
        for part in pattern {
            match part {
                PatternPart::Byte(byte) => names.iter_mut().for_each(|name| name.push(byte.into())),
                PatternPart::Number(ranges) => {
                    let numbers = || {
                        ranges
                            .iter()
                            .flat_map(|it| (it.first..=it.last).map(|number| (number, it.width)))
                    };
                    let longer = names.iter().flat_map(|name| {
                        numbers().map(move |(number, width)| format!("{name}{number:0width$}"))
                    });
                    names = longer.take(room).collect();
                }
                PatternPart::AnyByte | PatternPart::AnyText => names.clear(),
            }
        }
        room = room.saturating_sub(names.len());
        names.iter().for_each(|name| visit(name));
    }
}

impl NumberRange {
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
        let number = fields::integer(digits);
        let has_right_padding =
            digits.len() == self.width || (digits.len() > self.width && digits[0] != b'0');
        has_right_padding && number.is_some_and(|number| (self.first..=self.last).contains(&number))
    }
}

/// After each part of the pattern, `offsets` holds the length of every prefix of the name that the
/// parts so far can match, in rising order. Nothing backtracks, so no pattern can take exponential
/// time.
fn matches(pattern: &[PatternPart], name: &[u8]) -> bool {
    let mut offsets = vec![0];
    for part in pattern {
        let Some(&earliest) = offsets.first() else {
            return false;
        };
        let unfinished = offsets.iter().copied().filter(|&at| at < name.len());
        offsets = match part {
            PatternPart::AnyText => (earliest..=name.len()).collect(),
            PatternPart::AnyByte => unfinished.map(|at| at + 1).collect(),
            PatternPart::Byte(byte) => {
                let fitting = unfinished.filter(|&at| name[at] == *byte);
                fitting.map(|at| at + 1).collect()
            }
            PatternPart::Number(ranges) => {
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
    offsets.last() == Some(&name.len())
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
    fn a_host_list_is_expanded() {
        let mut names = Vec::new();
        expand("io,r[1-2]n[09-10,7]", |name| names.push(name.to_owned()));
        assert_eq!(
            names,
            ["io", "r1n09", "r1n10", "r1n7", "r2n09", "r2n10", "r2n7"]
        );
    }

    #[test]
    fn a_wrong_pattern_is_refused() {
        for text in ["n[1-", "n[4-1]", "n[a]", "n[]", "n]", "^n.+$", "é"] {
            assert!(NodeNames::parse(text).is_err(), "{text}");
        }
    }
}

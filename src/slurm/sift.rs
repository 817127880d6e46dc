//! Copying a few members out of a JSON object without parsing the others.
//!
//! Of a job's 5 kB, jobwatt wants 300 bytes. Finding the commas between members, 64 bytes at a time,
//! is much faster than having serde_json skip the rest.

use wide::u8x16;

const BLOCK: usize = 64;

/// A bit for each byte of the block that is one of `marks`.
fn mask<const N: usize>(block: &[u8; BLOCK], marks: [u8; N]) -> u64 {
    let quarters = block.as_chunks::<16>().0.iter().rev();
    quarters.fold(0, |mask, &quarter| {
        let found = marks
            .iter()
            .map(|&mark| u8x16::from_array(quarter).simd_eq(u8x16::splat(mark)));
        let any = found.fold(u8x16::splat(0), |any, one| any | one);
        mask << 16 | u64::from(any.to_bitmask())
    })
}

/// What one block leaves open for the next.
#[derive(Default)]
struct Strings {
    inside: bool,
    escaping: bool,
}

impl Strings {
    /// A bit for each bracket, brace and comma that is not in a string.
    fn punctuation(&mut self, block: &[u8; BLOCK]) -> u64 {
        let mut escaped = u64::from(std::mem::take(&mut self.escaping));
        let mut backslashes = mask(block, [b'\\']) & !escaped;
        while backslashes != 0 {
            let first = backslashes & backslashes.wrapping_neg();
            self.escaping = first == 1 << (BLOCK - 1);
            escaped |= first << 1;
            backslashes &= !(first | first << 1);
        }
        // A byte is in a string if an odd number of quotes come before it.
        let quotes = mask(block, [b'"']) & !escaped;
        let odd = [1, 2, 4, 8, 16, 32]
            .into_iter()
            .fold(quotes, |odd, by| odd ^ odd << by);
        let inside = if self.inside { !odd } else { odd };
        self.inside = inside >> (BLOCK - 1) == 1;
        mask(block, *b"{}[],") & !inside
    }
}

/// Names have at least this many bytes, and there are at most `MAX_NAMES`.
const PREFIX: usize = 4;
const MAX_NAMES: usize = 16;

pub struct Sieve {
    names: &'static [&'static str],
    /// Comparing all of these at once rules out most members without a branch for each name.
    prefixes: [u32; MAX_NAMES],
    /// An object of the wanted members of the last one.
    pub kept: Vec<u8>,
}

fn prefix(name: &[u8]) -> u32 {
    name.first_chunk::<PREFIX>()
        .map_or(0, |&bytes| u32::from_ne_bytes(bytes))
}

impl Sieve {
    pub fn new(names: &'static [&'static str]) -> Self {
        assert!(names.len() <= MAX_NAMES && names.iter().all(|name| name.len() >= PREFIX));
        let prefixes = std::array::from_fn(|index| prefix(names[index % names.len()].as_bytes()));
        Self {
            names,
            prefixes,
            kept: Vec::new(),
        }
    }

    /// `text` begins with `{`. Returns the object's length, or `None` if it has not ended. What is
    /// left out is not checked.
    pub fn sift(&mut self, text: &[u8]) -> Option<usize> {
        let (blocks, rest) = text.as_chunks::<BLOCK>();
        let mut last = [b' '; BLOCK];
        last[..rest.len()].copy_from_slice(rest);
        let (mut strings, mut depth, mut member_start) = (Strings::default(), 0, 1);
        self.kept.clear();
        self.kept.push(b'{');
        for (index, block) in blocks.iter().chain([&last]).enumerate() {
            let mut marks = strings.punctuation(block);
            while marks != 0 {
                let place = marks.trailing_zeros() as usize;
                let (at, mark) = (index * BLOCK + place, block[place]);
                marks &= marks - 1;
                depth += isize::from((mark == b'{') | (mark == b'['))
                    - isize::from((mark == b'}') | (mark == b']'));
                if depth + isize::from(mark != b',') == 1 {
                    self.keep_if_wanted(&text[member_start..at]);
                    member_start = at + 1;
                    if depth == 0 {
                        self.kept.push(mark);
                        return Some(at + 1);
                    }
                }
            }
        }
        None
    }

    fn keep_if_wanted(&mut self, member: &[u8]) {
        let key = member.trim_ascii_start().get(1..).unwrap_or_default();
        let start = prefix(key);
        let is_key =
            |name: &&str| key.get(name.len()) == Some(&b'"') && key.starts_with(name.as_bytes());
        if self
            .prefixes
            .iter()
            .fold(false, |any, &known| any | (known == start))
            && self.names.iter().any(is_key)
        {
            self.kept.extend((self.kept.len() > 1).then_some(b','));
            self.kept.extend_from_slice(member);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn any_string_at_any_place_in_a_block_stays_a_string() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5_000 {
            let mut text = || -> String {
                let length = random.usize(..70);
                let any = |_| ['\\', '\\', '"', ',', '{', '}', ']', 'b', 'é'][random.usize(..9)];
                (0..length).map(any).collect()
            };
            let whole = json!({"a": text(), "name": text(), "names": {"name": [text(), {}]}, "state": [1, text()]});
            let (encoded, mut sieve) = (format!("{whole:#}"), Sieve::new(&["name", "state"]));
            assert_eq!(
                sieve.sift(format!("{encoded}, {{").as_bytes()),
                Some(encoded.len())
            );
            let sifted: Value = serde_json::from_slice(&sieve.kept).unwrap();
            assert_eq!(
                sifted,
                json!({"name": whole["name"], "state": whole["state"]})
            );
            assert_eq!(sieve.sift(&encoded.as_bytes()[..encoded.len() - 1]), None);
        }
    }
}

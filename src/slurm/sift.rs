//! Copying a few members out of a JSON object without parsing the others.
//!
//! Of a job's 5 kB, jobwatt wants 300 bytes. Finding the commas between members, 64 bytes at a time,
//! is five times as fast as having serde_json skip the rest.

use wide::u8x16;

const BLOCK: usize = 64;

/// A bit for each byte of the block that is one of `marks`.
fn mask<const N: usize>(block: &[u8; BLOCK], marks: [u8; N]) -> u64 {
    let quarters = block.as_chunks::<16>().0.iter().rev();
    quarters.fold(0, |mask, &quarter| {
        let found = marks.map(|mark| u8x16::from_array(quarter).simd_eq(u8x16::splat(mark)));
        let any = found
            .into_iter()
            .fold(u8x16::splat(0), |any, one| any | one);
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

/// `text` begins with `{`. Writes an object of the `wanted` members, and returns the length of the
/// whole one, or `None` if it has not ended. What is left out is not checked.
pub fn sift(text: &[u8], wanted: &[&str], kept: &mut Vec<u8>) -> Option<usize> {
    let (blocks, rest) = text.as_chunks::<BLOCK>();
    let mut last = [b' '; BLOCK];
    last[..rest.len()].copy_from_slice(rest);
    let (mut strings, mut depth, mut member_start) = (Strings::default(), 0_usize, 1);
    kept.clear();
    kept.push(b'{');
    for (index, block) in blocks.iter().chain([&last]).enumerate() {
        let mut marks = strings.punctuation(block);
        while marks != 0 {
            let at = index * BLOCK + marks.trailing_zeros() as usize;
            marks &= marks - 1;
            match (text[at], depth) {
                (b'{' | b'[', _) => depth += 1,
                (b'}' | b']', 2..) => depth -= 1,
                (_, 2..) => {}
                (mark, _) => {
                    keep_if_wanted(&text[member_start..at], wanted, kept);
                    member_start = at + 1;
                    if mark != b',' {
                        kept.push(mark);
                        return Some(at + 1);
                    }
                }
            }
        }
    }
    None
}

fn keep_if_wanted(member: &[u8], wanted: &[&str], kept: &mut Vec<u8>) {
    let key = member.trim_ascii_start().get(1..).unwrap_or_default();
    let is_key =
        |name: &&str| key.get(name.len()) == Some(&b'"') && key.starts_with(name.as_bytes());
    if wanted.iter().any(is_key) {
        kept.extend((kept.len() > 1).then_some(b','));
        kept.extend_from_slice(member);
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
            let whole =
                json!({"a": text(), "b": text(), "bb": {"b": [text(), {}]}, "c": [1, text()]});
            let (encoded, mut kept) = (format!("{whole:#}"), Vec::new());
            let length = sift(format!("{encoded}, {{").as_bytes(), &["b", "c"], &mut kept);
            assert_eq!(length, Some(encoded.len()));
            let sifted: Value = serde_json::from_slice(&kept).unwrap();
            assert_eq!(sifted, json!({"b": whole["b"], "c": whole["c"]}));
            assert_eq!(
                sift(&encoded.as_bytes()[..encoded.len() - 1], &[], &mut kept),
                None
            );
        }
    }
}

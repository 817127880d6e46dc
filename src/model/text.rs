//! Text from outside, made fit for a label, a page or a log.

/// In characters. Reasons and job names become labels, and can be of any length.
const MAX_TEXT: usize = 256;

/// Free text, bounded, without the control characters that a terminal would obey.
pub fn bounded(bytes: &[u8]) -> String {
    let bytes = bytes.trim_ascii();
    // No character is longer than four bytes.
    let decoded = String::from_utf8_lossy(&bytes[..bytes.len().min(4 * MAX_TEXT + 4)]);
    let is_harmful = |c: char| c.is_control() && !matches!(c, '\n' | '\t');
    if decoded.len() <= MAX_TEXT && !decoded.contains(is_harmful) {
        return decoded.into_owned();
    }
    let harmless = |c| match is_harmful(c) {
        true => char::REPLACEMENT_CHARACTER,
        false => c,
    };
    let characters = decoded.chars().map(harmless);
    match decoded.chars().count() > MAX_TEXT {
        true => characters.take(MAX_TEXT - 1).chain(['…']).collect(),
        false => characters.collect(),
    }
}

/// The start of something that is not what it should be, on one line.
pub fn excerpt(bytes: &[u8]) -> String {
    let words = bounded(bytes);
    let words: Vec<_> = words.split_whitespace().collect();
    words.join(" ")
}

//! The lines of slurm.conf, read as Slurm reads them.

#[derive(Debug, PartialEq, Eq)]
pub enum Statement {
    /// The key is in lower case.
    Set(String, String),
    Include(String),
}

pub fn statements(text: &str) -> Vec<Statement> {
    let mut found = Vec::new();
    for line in joined_lines(text) {
        let mut rest = line.trim();
        match rest.split_once(char::is_whitespace) {
            Some((word, path)) if word.eq_ignore_ascii_case("include") => {
                found.push(Statement::Include(path.trim().into()));
            }
            _ => {
                while let Some((key, value, after)) = setting(rest) {
                    found.push(Statement::Set(key.to_ascii_lowercase(), value.into()));
                    rest = after;
                }
            }
        }
    }
    found
}

/// Without comments and escapes. A backslash continues a line even if a comment follows it.
fn joined_lines(text: &str) -> Vec<String> {
    let (mut lines, mut joined) = (Vec::new(), String::new());
    'lines: for line in text.lines() {
        let mut characters = line.chars();
        while let Some(character) = characters.next() {
            match character {
                '#' => break,
                '\\' if is_blank_or_spaced_comment(characters.as_str()) => continue 'lines,
                '\\' => joined.extend(characters.next()),
                other => joined.push(other),
            }
        }
        lines.push(std::mem::take(&mut joined));
    }
    lines.push(joined);
    lines
}

/// A `#` straight after a backslash is escaped, and begins no comment.
fn is_blank_or_spaced_comment(rest: &str) -> bool {
    let words = rest.trim_start();
    words.is_empty() || (words.starts_with('#') && words.len() < rest.len())
}

/// The first `KEY=VALUE` of a line, and what follows it.
fn setting(line: &str) -> Option<(&str, &str, &str)> {
    let (key, rest) = line.split_once('=')?;
    // Slurm takes `+=` and its like for `=` where the value is text.
    let key = key.trim_end_matches(['+', '-', '*', '/']).trim();
    let rest = rest.trim_start();
    let quoted = rest.strip_prefix('"').and_then(|rest| rest.split_once('"'));
    // Quotes count only around the whole value: `"usage","jobs"` is one word.
    let (value, after) = quoted
        .filter(|(_, after)| after.is_empty() || after.starts_with(char::is_whitespace))
        .or_else(|| rest.split_once(char::is_whitespace))
        .unwrap_or((rest, ""));
    Some((key, value, after))
}

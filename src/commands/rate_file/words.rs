//! Compares a file's text by its words, and shows it in messages.

use crate::commands::terminal::escaped;

/// The words and currency signs of a heading, in lower case.
pub fn words(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    for character in text.to_lowercase().chars() {
        match character {
            '€' | '£' | '$' | '¢' | char::REPLACEMENT_CHARACTER => {
                spaced.extend([' ', character, ' ']);
            }
            _ if character.is_alphanumeric() => spaced.push(character),
            _ => spaced.push(' '),
        }
    }
    spaced.split_whitespace().map(String::from).collect()
}

/// Whether a heading has one of these words, also as a part of a name such as `HourUTC`.
pub fn has_word(heading: &str, wanted: &[&str]) -> bool {
    let mut spaced = String::new();
    for character in heading.chars() {
        if character.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(character);
    }
    (words(&spaced).iter()).any(|word| wanted.contains(&word.as_str()))
}

/// Text from the file in quotes, short, and safe to print.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("'{}...'", escaped(&text[..end])),
        None => format!("'{}'", escaped(text)),
    }
}

/// The choices for a flag, each on a line of its own.
pub fn choices<T: AsRef<str>>(all: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 50;
    let mut all = all.into_iter();
    let lines = (all.by_ref().take(SHOWN)).map(|choice| format!("\n  {}", quoted(choice.as_ref())));
    let lines = String::from_iter(lines);
    match all.count() {
        0 => lines,
        more => format!("{lines}\n  and {more} more"),
    }
}

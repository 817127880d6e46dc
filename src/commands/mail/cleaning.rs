//! Makes the text that a user chooses, such as a job's name and `--mail-user`, safe for a mailer.

use crate::model::readable::escaped;

/// At four bytes each, these still fit in the 998 bytes of a header's line.
const MOST_SUBJECT_CHARACTERS: usize = 240;
/// Slurm puts the job's state after its name, so the end of a subject must be kept.
const END_OF_SUBJECT: usize = 100;
const MOST_VARIABLE_CHARACTERS: usize = 4_096;
const MOST_RECIPIENT_BYTES: usize = 900;

/// One bounded line without control characters.
pub fn subject(text: &str) -> String {
    // A mail reader would decode `=?…?=` into any characters at all (RFC 2047).
    let line = Vec::from_iter(escaped(text).replace("=?", "= ?").chars());
    if line.len() <= MOST_SUBJECT_CHARACTERS {
        return String::from_iter(line);
    }
    let start = &line[..MOST_SUBJECT_CHARACTERS - END_OF_SUBJECT - 1];
    String::from_iter([start, &['…'], &line[line.len() - END_OF_SUBJECT..]].concat())
}

pub fn variable(value: &str) -> String {
    let kept = value.chars().filter(|character| !character.is_control());
    kept.take(MOST_VARIABLE_CHARACTERS).collect()
}

/// The list without spaces around its commas, or `None` unless all of it is plain addresses and
/// user names. mailx takes other text for an option, a command or a file to write to.
pub fn recipients(list: &str) -> Option<String> {
    let names = Vec::from_iter(list.split(',').map(|name| name.trim_matches(' ')));
    (list.len() <= MOST_RECIPIENT_BYTES && names.iter().all(|name| is_plain(name)))
        .then(|| names.join(","))
}

fn is_plain(name: &str) -> bool {
    let is_letter = |character: char| character.is_ascii_alphanumeric() || character == '_';
    let is_word = |word: &str| {
        word.starts_with(is_letter) && word.chars().all(|it| is_letter(it) || ".+-".contains(it))
    };
    name.splitn(2, '@').all(is_word)
}

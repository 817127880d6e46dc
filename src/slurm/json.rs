//! The frame of Slurm's JSON answers: `{"errors": [...], "nodes": [...], ...}`.
//!
//! Only the punctuation around the entries is read here, so that serde_json can take them one at a
//! time and the whole answer is never in memory.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::fields;
use super::json_entries::{SlurmError, Text};
use super::sift::Sieve;
use super::stream::{Parser, cut_short, garbled};
use crate::model::Problem;

/// What the entries of one list are collected in.
pub trait List {
    const KEY: &str;
    /// The fields of `Entry`. It is given no others.
    const FIELDS: &[&str];
    type Entry<'a>: Deserialize<'a>;
    type Output;

    /// `None` is an entry that is JSON, but of the wrong shape.
    fn push(&mut self, entry: Option<Self::Entry<'_>>) -> Result<(), Problem>;

    fn close(self) -> Result<Self::Output, Problem>;
}

/// What comes next.
#[derive(Clone, Copy, PartialEq)]
enum Expect {
    Document,
    Key,
    Colon(Member),
    Value(Member),
    AfterValue,
    Entry,
    AfterEntry,
    Nothing,
}

#[derive(Clone, Copy, PartialEq)]
enum Member {
    List,
    Errors,
    Other,
}

pub struct Document<L> {
    list: L,
    expect: Expect,
    has_list: bool,
    sieve: Sieve,
}

/// One value and its length, or `None` if there is not yet enough text.
type Read<T> = Result<Option<(T, usize)>, Problem>;

fn read<'a, T: Deserialize<'a>>(text: &'a [u8]) -> serde_json::Result<Option<(T, usize)>> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter();
    match values.next() {
        // Something follows every value, and a number that the text ends with may go on.
        Some(Ok(value)) if values.byte_offset() < text.len() => {
            Ok(Some((value, values.byte_offset())))
        }
        Some(Err(error)) if !error.is_eof() && !is_at_end(&error, text) => Err(error),
        _ => Ok(None),
    }
}

/// serde_json calls a skipped number that breaks off at `-` or `.` invalid, not unfinished.
fn is_at_end(error: &serde_json::Error, text: &[u8]) -> bool {
    let lines = text.split(|&b| b == b'\n');
    let last_line = lines.enumerate().last().unwrap_or_default();
    (error.line(), error.column()) >= (last_line.0 + 1, last_line.1.len())
}

/// A value of another shape is skipped. Only broken JSON is an error.
fn read_or_skip<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Read<Option<T>> {
    match read(text) {
        Ok(found) => Ok(found.map(|(value, length)| (Some(value), length))),
        Err(_) => match read::<IgnoredAny>(text) {
            Ok(found) => Ok(found.map(|(_, length)| (None, length))),
            Err(_) => Err(not_json(text)),
        },
    }
}

fn not_json(text: &[u8]) -> Problem {
    let place = fields::excerpt(&text[..text.len().min(80)]);
    garbled(format_args!("the JSON is broken in or at {place:?}"))
}

impl<L: List> Document<L> {
    pub fn new(list: L) -> Self {
        Self {
            list,
            expect: Expect::Document,
            has_list: false,
            sieve: Sieve::new(L::FIELDS),
        }
    }

    /// Reads one mark or value from text that begins with it.
    fn step(&mut self, text: &[u8]) -> Read<Expect> {
        let mark = |next| Ok(Some((next, 1)));
        match (self.expect, text[0]) {
            (Expect::Document, b'{') | (Expect::AfterValue, b',') => mark(Expect::Key),
            (Expect::Key | Expect::AfterValue, b'}') => mark(Expect::Nothing),
            (Expect::Key, b'"') => Ok(read_or_skip::<Text>(text)?.map(|(key, length)| {
                let member = match key.as_ref().map(Text::bytes) {
                    Some(key) if key == L::KEY.as_bytes() => Member::List,
                    Some(b"errors") => Member::Errors,
                    _ => Member::Other,
                };
                (Expect::Colon(member), length)
            })),
            (Expect::Colon(member), b':') => mark(Expect::Value(member)),
            (Expect::Value(Member::List), b'[') | (Expect::AfterEntry, b',') => {
                self.has_list = true;
                mark(Expect::Entry)
            }
            (Expect::Value(Member::Errors), b'[') => match read_or_skip::<Vec<SlurmError>>(text)? {
                Some((Some(errors), length)) if errors.is_empty() => {
                    Ok(Some((Expect::AfterValue, length)))
                }
                Some((errors, length)) => Err(reported(errors, &text[..length])),
                None => Ok(None),
            },
            (Expect::Value(_), _) => {
                let skipped = read_or_skip::<IgnoredAny>(text)?;
                Ok(skipped.map(|(_, length)| (Expect::AfterValue, length)))
            }
            (Expect::Entry | Expect::AfterEntry, b']') => mark(Expect::AfterValue),
            (Expect::Entry, b'{') => {
                let Some(length) = self.sieve.sift(text) else {
                    return Ok(None);
                };
                let entry = serde_json::from_slice(&self.sieve.kept).ok();
                if entry.is_none()
                    && serde_json::from_slice::<IgnoredAny>(&self.sieve.kept).is_err()
                {
                    return Err(not_json(text));
                }
                (self.list.push(entry)).map(|()| Some((Expect::AfterEntry, length)))
            }
            (Expect::Entry, _) => match read_or_skip::<IgnoredAny>(text)? {
                Some((_, length)) => {
                    (self.list.push(None)).map(|()| Some((Expect::AfterEntry, length)))
                }
                None => Ok(None),
            },
            _ => Err(not_json(text)),
        }
    }
}

/// The first of the errors in a whole answer.
pub fn reported_in(page: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Page<'a> {
        #[serde(borrow)]
        errors: Vec<SlurmError<'a>>,
    }
    let page: Page = serde_json::from_slice(page).ok()?;
    page.errors.iter().find_map(SlurmError::words)
}

fn reported(errors: Option<Vec<SlurmError>>, text: &[u8]) -> Problem {
    let words = errors.iter().flatten().find_map(SlurmError::words);
    Problem::new(
        format_args!(
            "Slurm reports {:?}",
            words.unwrap_or_else(|| fields::excerpt(text))
        ),
        "Check that slurmctld runs, and that this user or token may list nodes and jobs.",
    )
}

impl<L: List> Parser for Document<L> {
    type Output = L::Output;

    fn consume(&mut self, text: &[u8], _: bool) -> Result<usize, Problem> {
        let mut rest = text.trim_ascii_start();
        while !rest.is_empty() {
            let Some((next, length)) = self.step(rest)? else {
                break;
            };
            self.expect = next;
            rest = rest[length..].trim_ascii_start();
        }
        Ok(text.len() - rest.len())
    }

    fn finish(self) -> Result<L::Output, Problem> {
        match self.expect {
            Expect::Nothing if self.has_list => self.list.close(),
            Expect::Nothing => Err(garbled(format_args!("the JSON has no list of {}", L::KEY))),
            Expect::Document => Err(garbled("the answer is empty")),
            _ => Err(cut_short()),
        }
    }
}

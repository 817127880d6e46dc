//! How a table's lines divide into cells.

use std::borrow::Cow;
use std::ops::Range;

use csv_core::{ReadFieldResult, ReaderBuilder};
use wide::u8x16;

use super::columns::{self, Columns, Field};

/// Where in a header, in bytes, a delimiter is looked for, and how long it may be.
const START_OF_HEADER: usize = 512;
const MAX_DELIMITER: usize = 32;

#[derive(Clone, Debug)]
enum Form {
    Delimited(u8),
    /// A `--delimiter` of several bytes. Only sacct writes these, so nothing is quoted.
    LongDelimiter(Vec<u8>),
    /// Runs of spaces. Until a line of dashes follows, this is what a fixed-width header looks like.
    Spaced,
    Fixed(Vec<Range<usize>>),
}

#[derive(Clone, Debug)]
pub struct Layout {
    form: Form,
    pub columns: Columns,
    header: Vec<u8>,
}

/// Whether a line has the header's shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Fits,
    /// It has a word for each column, and neither delimiters nor padding to place them by.
    Words,
    WrongCells,
    WrongWords,
}

/// The cells of one line. It is used again for each.
#[derive(Default)]
pub struct Cells {
    text: Vec<u8>,
    spans: Vec<Range<usize>>,
    /// Making one takes far longer than reading a line.
    unquoter: Option<(u8, Box<csv_core::Reader>)>,
}

impl Layout {
    /// The reading of a line in which it names the most columns, if it names any.
    pub fn of_header(line: &[u8]) -> Option<Self> {
        // For `sacct --delimiter`.
        let is_mark = |byte: &&u8| byte.is_ascii_punctuation() && !b"\"_+".contains(byte);
        let delimiters = line.iter().find(is_mark).into_iter().chain(b",;\t|");
        let forms = delimiters.filter(|delimiter| line.contains(delimiter));
        // The last wins a tie. Letters between two names are more likely an unknown column, and
        // "::" is more likely one delimiter than two.
        let (with_letters, without): (Vec<_>, Vec<_>) =
            texts_between_names(line).partition(|text| text.iter().any(u8::is_ascii_alphanumeric));
        let of_text = |text: &[u8]| match text {
            &[delimiter] => Form::Delimited(delimiter),
            _ => Form::LongDelimiter(text.into()),
        };
        let forms = (with_letters.into_iter().map(of_text))
            .chain([Form::Spaced])
            .chain(forms.map(|&delimiter| Form::Delimited(delimiter)))
            .chain(
                without
                    .into_iter()
                    .filter(|text| text.len() > 1 || !text.is_ascii())
                    .map(of_text),
            );
        (forms.map(|form| Self::new(form, line)))
            .max_by_key(|layout| layout.columns.known())
            .filter(|layout| layout.columns.known() + layout.columns.ambiguous.len() > 0)
    }

    fn new(form: Form, header: &[u8]) -> Self {
        let mut cells = Cells::default();
        cells.split(&form, header, 0);
        Self {
            columns: Columns::of((0..cells.spans.len()).map(|place| cells.get(place))),
            form,
            header: header.into(),
        }
    }

    /// sacct's dashes give the widths of the header above them.
    pub fn underlined(&self, dashes: &[u8]) -> Option<Self> {
        let is_plain = dashes.iter().all(|byte| b"- ".contains(byte)) && dashes.contains(&b'-');
        (is_plain && matches!(self.form, Form::Spaced)).then(|| {
            // What else is in a header has no space, so its words are its columns, however indented.
            let spans = words(dashes);
            match spans.len() == self.columns.count {
                true => Self {
                    form: Form::Fixed(spans),
                    ..self.clone()
                },
                false => self.clone(),
            }
        })
    }

    pub fn split(&self, line: &[u8], cells: &mut Cells) -> Shape {
        let wanted = self.columns.count;
        let form = match &self.form {
            Form::Fixed(spans) if !is_aligned(line, spans) => &Form::Spaced,
            form => form,
        };
        cells.split(form, line, wanted);
        let found = cells.spans.len();
        let fits = match form {
            // A lone word is in its place, whatever it is.
            Form::Spaced if found == wanted && wanted > 1 => return Shape::Words,
            _ if found == wanted => true,
            Form::Spaced | Form::Fixed(_) => return Shape::WrongWords,
            _ if found > wanted => {
                let is_padding = (wanted..found).all(|place| cells.get(place).is_empty());
                match self.columns.place_of_surplus() {
                    Some(place) if self.is_sacct_s_own() => {
                        cells.spans.drain(place..place + found - wanted);
                        true
                    }
                    _ => is_padding,
                }
            }
            // Some spreadsheets leave out empty cells at the end. An odd quote shows instead that a
            // line break in a cell has cut the row in two.
            _ => {
                let quotes = memchr::memchr_iter(b'"', line).count();
                found > 1 && !self.is_sacct_s_own() && quotes.is_multiple_of(2)
            }
        };
        if fits { Shape::Fits } else { Shape::WrongCells }
    }

    /// A spreadsheet saves step 123.0 as 123, and then only NTasks tells it from its job.
    pub fn may_hide_step_zero(&self) -> bool {
        matches!(self.form, Form::Delimited(b',' | b';' | b'\t'))
            && self.columns.get(Field::Tasks).is_none()
    }

    fn is_sacct_s_own(&self) -> bool {
        matches!(self.form, Form::Delimited(b'|') | Form::LongDelimiter(_))
            && !self.header.contains(&b'"')
    }
}

impl Cells {
    /// Without the spaces around it. Empty if there is none.
    pub fn get(&self, place: usize) -> &[u8] {
        let span = self.spans.get(place).cloned().unwrap_or_default();
        let end = span.end.min(self.text.len());
        self.text[span.start.min(end)..end].trim_ascii()
    }

    fn split(&mut self, form: &Form, line: &[u8], wanted: usize) {
        match *form {
            Form::Fixed(ref spans) => {
                line.clone_into(&mut self.text);
                self.spans.clone_from(spans);
            }
            Form::Spaced => (self.text, self.spans) = (line.into(), words(line)),
            Form::LongDelimiter(ref delimiter) => {
                line.clone_into(&mut self.text);
                self.spans.clear();
                let mut start = 0;
                for end in memchr::memmem::find_iter(line, delimiter).chain([line.len()]) {
                    self.spans.push(start..end);
                    start = end + delimiter.len();
                }
            }
            Form::Delimited(delimiter) if memchr::memchr(b'"', line).is_none() => {
                self.split_at_each(delimiter, line);
            }
            Form::Delimited(delimiter) => {
                if self.split_simply_quoted(delimiter, line, wanted) {
                    return;
                }
                self.unquote(delimiter, line);
                if self.spans.len() == 1 && wanted != 1 {
                    // A spreadsheet held the whole line in one cell.
                    let whole = self.get(0).to_vec();
                    self.split_at_each(delimiter, &whole);
                } else if self.spans.len() < wanted && delimiter == b'|' {
                    // The quote is part of a name.
                    self.split_at_each(delimiter, line);
                }
            }
        }
    }

    fn split_at_each(&mut self, delimiter: u8, line: &[u8]) {
        line.clone_into(&mut self.text);
        self.spans.clear();
        let mut start = 0;
        // Cells are too short for memchr to pay.
        self.text.resize(line.len().next_multiple_of(16), 0);
        for (index, &block) in self.text.as_chunks().0.iter().enumerate() {
            let mut found = u8x16::from_array(block)
                .simd_eq(u8x16::splat(delimiter))
                .to_bitmask();
            while found != 0 {
                let at = index * 16 + found.trailing_zeros() as usize;
                self.spans.push(start..at);
                (start, found) = (at + 1, found & (found - 1));
            }
        }
        self.spans.push(start..line.len());
    }

    /// The quick way, for a line whose quotes hold neither delimiters nor quotes.
    fn split_simply_quoted(&mut self, delimiter: u8, line: &[u8], wanted: usize) -> bool {
        self.split_at_each(delimiter, line);
        let mut quotes = 0;
        for span in &mut self.spans {
            if let [b'"', .., b'"'] = line[span.clone()] {
                (*span, quotes) = (span.start + 1..span.end - 1, quotes + 2);
            }
        }
        self.spans.len() == wanted && memchr::memchr_iter(b'"', line).count() == quotes
    }

    fn unquote(&mut self, delimiter: u8, mut line: &[u8]) {
        self.unquoter.take_if(|(known, _)| *known != delimiter);
        let new = || {
            (
                delimiter,
                ReaderBuilder::new().delimiter(delimiter).build().into(),
            )
        };
        let (_, reader) = self.unquoter.get_or_insert_with(new);
        reader.reset();
        self.text.resize(line.len() + 1, 0);
        self.spans.clear();
        let (mut start, mut end) = (0, 0);
        loop {
            let (outcome, read, written) = reader.read_field(line, &mut self.text[end..]);
            (line, end) = (&line[read..], end + written);
            match outcome {
                ReadFieldResult::InputEmpty => {}
                ReadFieldResult::Field { .. } => {
                    self.spans.push(std::mem::replace(&mut start, end)..end)
                }
                ReadFieldResult::OutputFull | ReadFieldResult::End => return,
            }
        }
    }
}

/// What `sacct --delimiter` may have been given: the marks after the header's first word, and the
/// whole text between any two names that are known.
fn texts_between_names(header: &[u8]) -> impl Iterator<Item = &[u8]> {
    let header = &header[..header.len().min(START_OF_HEADER)];
    let first_marks = (header.split(u8::is_ascii_alphanumeric).skip(1)).find(|it| !it.is_empty());
    let (mut texts, mut at, mut end_of_last) = (Vec::from_iter(first_marks), 0, None);
    while at < header.len() {
        let length = columns::name_at_start(&header[at..]);
        if let Some(length) = length {
            texts.extend(end_of_last.replace(at + length).map(|end| &header[end..at]));
        }
        at += length.unwrap_or(1);
    }
    texts.sort_unstable();
    texts.dedup();
    // Padding and quotes are no part of a delimiter.
    texts.into_iter().filter(|text| {
        let is_usual = matches!(text.trim_ascii(), [] | [b',' | b';' | b'|' | b'+']);
        !is_usual && text.len() <= MAX_DELIMITER && !text.contains(&b'"')
    })
}

/// Whether a line still has the padding that sacct gave it. A short one whose spaces have collapsed
/// can have them in the right places by chance.
fn is_aligned(line: &[u8], spans: &[Range<usize>]) -> bool {
    let is_gap = |at| line.get(at).is_none_or(|&byte| byte == b' ');
    let is_full = spans.last().is_some_and(|last| line.len() >= last.end);
    spans.iter().all(|span| is_gap(span.end))
        && (is_full || line.windows(2).any(|pair| pair == b"  "))
}

/// Web pages and word processors keep padding as no-break spaces.
pub fn with_plain_spaces(line: &[u8]) -> Cow<'_, [u8]> {
    const NO_BREAK: [char; 3] = ['\u{a0}', '\u{2007}', '\u{202f}'];
    match (!line.is_ascii()).then(|| std::str::from_utf8(line)) {
        Some(Ok(text)) if text.contains(NO_BREAK) => {
            text.replace(NO_BREAK, " ").into_bytes().into()
        }
        _ => line.into(),
    }
}

fn words(line: &[u8]) -> Vec<Range<usize>> {
    let mut end = 0;
    let pieces = line.split(|&byte| byte == b' ').map(|word| {
        let start = end;
        end += word.len() + 1;
        start..start + word.len()
    });
    pieces.filter(|span| !span.is_empty()).collect()
}

/// Blank, or a rule of dashes, in any form.
pub fn is_filler(line: &[u8]) -> bool {
    (line.iter()).all(|byte| {
        matches!(
            byte,
            b' ' | b'\t' | b'|' | b';' | b',' | b'"' | b'\'' | b'-' | b'=' | b'+' | b'`' | 0x1a
        )
    })
}

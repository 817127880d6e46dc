//! How a table's lines divide into cells.

use std::ops::Range;

use csv_core::{ReadFieldResult, ReaderBuilder};
use wide::u8x16;

use super::columns::{Columns, Field};

#[derive(Clone, Debug)]
enum Form {
    Delimited(u8),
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
        let forms = [Form::Spaced]
            .into_iter()
            .chain(forms.map(|&delimiter| Form::Delimited(delimiter)));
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

    /// Returns whether the line has the header's shape.
    pub fn split(&self, line: &[u8], cells: &mut Cells) -> bool {
        let wanted = self.columns.count;
        cells.split(&self.form, line, wanted);
        let found = cells.spans.len();
        match &self.form {
            Form::Fixed(spans) => {
                let is_gap = |at| line.get(at).is_none_or(|&byte| byte == b' ');
                spans.iter().all(|span| is_gap(span.end))
            }
            _ if found == wanted => true,
            Form::Delimited(_) if found > wanted => {
                let is_padding = (wanted..found).all(|place| cells.get(place).is_empty());
                match self.columns.place_of_surplus() {
                    Some(place) if self.is_sacct_s_own() => {
                        cells.spans.drain(place..place + found - wanted);
                        true
                    }
                    _ => is_padding,
                }
            }
            // Some spreadsheets leave out empty cells at the end.
            Form::Delimited(_) => found > 1 && !self.is_sacct_s_own(),
            Form::Spaced => false,
        }
    }

    /// A spreadsheet saves step 123.0 as 123, and then only NTasks tells it from its job.
    pub fn may_hide_step_zero(&self) -> bool {
        matches!(self.form, Form::Delimited(b',' | b';' | b'\t'))
            && self.columns.get(Field::Tasks).is_none()
    }

    fn is_sacct_s_own(&self) -> bool {
        matches!(self.form, Form::Delimited(b'|')) && !self.header.contains(&b'"')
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
            b' ' | b'\t' | b'|' | b';' | b',' | b'"' | b'\'' | b'-' | b'=' | b'+' | 0x1a
        )
    })
}

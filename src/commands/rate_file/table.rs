//! Finds the table in a file's text: its separator, its header, and the records below that.
//!
//! The table is known by its times. It begins with the first records in a row that have a date and
//! hold a number. The header is just above them, and whatever is above that is a title.

use anyhow::{Result, bail, ensure};
use csv::{ReaderBuilder, StringRecord};

use super::number;
use super::written_time::{self, TimeCell};

/// A comma comes last, because it is also found in numbers and dates.
const SEPARATORS: [u8; 4] = *b";\t|,";
/// The separator, the header and the columns of times are found from this many records.
const SAMPLE_RECORDS: usize = 200;
const MAX_LINE_BYTES: usize = 64 << 10;
const MAX_LINES: usize = 1_000_000;

pub struct CsvTable<'a> {
    text: &'a str,
    separator: u8,
    /// A file without a header gets `column 1` and so on.
    pub headings: Vec<String>,
    /// The first records below the header.
    pub sample: Vec<CsvRecord>,
}

pub struct CsvRecord {
    /// The line on which it begins, counted from 1.
    pub line: usize,
    cells: StringRecord,
}

impl CsvRecord {
    /// A cell without the spaces around it. A cell past the end of the record is empty.
    pub fn get(&self, column: usize) -> &str {
        self.cells.get(column).unwrap_or_default().trim()
    }

    /// How many cells it has, without the empty ones at its end.
    pub fn width(&self) -> usize {
        let last = (0..self.cells.len()).rfind(|&column| !self.get(column).is_empty());
        last.map_or(0, |column| column + 1)
    }

    fn date_column(&self) -> Option<usize> {
        let has_date = |cell| TimeCell::parse(cell).is_some_and(|time| time.start.has_date());
        (0..self.width()).find(|&column| has_date(self.get(column)))
    }
}

impl<'a> CsvTable<'a> {
    pub fn find(text: &'a str) -> Result<Self> {
        check_form(text)?;
        let mut tables = SEPARATORS.into_iter();
        match tables.find_map(|separator| Self::separated_by(text, separator)) {
            Some(table) => Ok(table),
            None if text.trim_start().starts_with(['{', '[', '<']) => {
                bail!("it is JSON, XML or a web page. Give a CSV file of times and values")
            }
            None => bail!(
                "none of its first {SAMPLE_RECORDS} rows has a time in one cell and a number in another. {}, not as a count of days or seconds. Separate the cells with commas, semicolons or tabs, and do not put quotes around a whole line",
                written_time::ADVICE
            ),
        }
    }

    fn separated_by(text: &'a str, separator: u8) -> Option<Self> {
        let mut above = Vec::from_iter(records(text, separator).take(SAMPLE_RECORDS));
        let is_dated = Vec::from_iter(above.iter().map(|record| record.date_column().is_some()));
        let has_value = |record: &CsvRecord| record.cells.iter().any(number::is_number);
        // A download can begin with any number of rows whose values are missing.
        let is_table = |&first: &usize| {
            let length = is_dated[first..].iter().take_while(|&&is| is).count();
            above[first..first + length].iter().any(has_value)
                || (first + length == above.len() && above[first].cells.len() > 1)
        };
        let mut first = (0..above.len()).filter(|&at| is_dated[at]).find(is_table)?;
        let date_column = above[first].date_column()?;
        // A first row whose time is mistyped must not pass for the header.
        let is_row = |record: &CsvRecord| record.get(date_column).starts_with(char::is_numeric);
        while first > 0 && is_row(&above[first - 1]) && has_value(&above[first - 1]) {
            first -= 1;
        }
        let sample = above.split_off(first);
        Some(Self {
            text,
            separator,
            headings: headings(&above, &sample[0], date_column),
            sample,
        })
    }

    /// All records below the header.
    pub fn records(&self) -> impl Iterator<Item = CsvRecord> {
        records(self.text, self.separator).skip_while(|record| record.line < self.sample[0].line)
    }
}

fn check_form(text: &str) -> Result<()> {
    ensure!(!text.trim().is_empty(), "it is empty");
    ensure!(
        !text.starts_with("PK\x03\x04") && !text.bytes().take(64).any(|byte| byte == 0),
        "it is not text in UTF-8. Unpack an archive, and save a workbook such as .xlsx as \"CSV UTF-8\""
    );
    let (mut start, mut lines) = (0, 0);
    for end in memchr::memchr2_iter(b'\r', b'\n', text.as_bytes()).chain([text.len()]) {
        lines += usize::from(end > start);
        ensure!(
            end - start <= MAX_LINE_BYTES,
            "it has a line of over 64 KiB. Give a CSV file, with one line for each time"
        );
        ensure!(
            lines <= MAX_LINES,
            "it has over a million lines. Keep only the years that you need"
        );
        start = end + 1;
    }
    Ok(())
}

/// The records that are not blank.
fn records(text: &str, separator: u8) -> impl Iterator<Item = CsvRecord> {
    let (bytes, mut reader) = (text.as_bytes(), ReaderBuilder::new());
    let reader = (reader.delimiter(separator).has_headers(false)).flexible(true);
    let (mut counted, mut line) = (0, 1);
    // A flexible reader of text in memory cannot fail.
    let all = reader.from_reader(bytes).into_records().flatten();
    let numbered = all.map(move |cells| {
        // The crate's own count misses lines that end with CR, and the blank ones before a record.
        let mut start = cells.position().map_or(0, |at| at.byte() as usize);
        start += (bytes[start..].iter().take_while(|b| b"\r\n".contains(b))).count();
        let ends = memchr::memchr2_iter(b'\r', b'\n', &bytes[counted..start]);
        line += (ends.filter(|at| !bytes[counted + at..].starts_with(b"\r\n"))).count();
        counted = start;
        CsvRecord { line, cells }
    });
    numbered.filter(|record| record.width() > 0)
}

fn headings(above: &[CsvRecord], first_row: &CsvRecord, date_column: usize) -> Vec<String> {
    let is_name = |record: &CsvRecord| record.get(date_column).starts_with(char::is_alphabetic);
    let header = match above {
        // The second of these is a row of units.
        [.., names, units] if names.width() > 1 && is_name(names) && !is_name(units) => {
            vec![names, units]
        }
        [.., names] if names.width() > 1 => vec![names],
        _ => Vec::new(),
    };
    let width = header.iter().map(|record| record.width()).max();
    let heading = |column: usize| {
        let parts = header.iter().map(|record| record.get(column));
        let parts = parts.filter(|part| !number::is_missing(part));
        match Vec::from_iter(parts.flat_map(str::split_whitespace)).join(" ") {
            heading if heading.is_empty() => format!("column {}", column + 1),
            heading => heading,
        }
    };
    let width = width.unwrap_or(first_row.cells.len());
    (0..width.max(date_column + 1)).map(heading).collect()
}

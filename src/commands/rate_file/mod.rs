//! Reads the CSV file of prices or carbon intensities that `--price` or `--carbon-intensity` names.
//!
//! `table` finds the header and the records, and `columns` and `rows` the times and values among
//! them. `written_time`, `number` and `unit` parse cells and headings. `date_order`, `zone` and
//! `placing` turn the times into Unix seconds, and `spans` works out how long each value holds.
//! What a file leaves open is never guessed: the error names the flag that settles it.

mod columns;
mod date_order;
mod number;
mod options;
mod placing;
mod rows;
mod spans;
mod table;
mod unit;
mod words;
mod written_time;
mod zone;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ring::digest::{SHA256, digest};

pub use options::{DateOrder, DecimalMark, RateFileOptions, RateKind, RowFilter};
pub use zone::NamedZone;

use super::terminal::escaped;
use crate::model::{RateFile, RateTable};
use crate::net::decode;
use columns::RateColumns;
use table::CsvTable;

const MAX_MEBIBYTES: u64 = 100;

/// What was read from one file.
#[derive(Debug)]
pub struct RatesFromFile {
    pub file: RateFile,
    pub table: RateTable,
    pub currency: Option<String>,
}

pub fn read(path: &Path, options: &RateFileOptions) -> Result<RatesFromFile> {
    let (name, flag) = (path.to_string_lossy(), options.kind.flag());
    let bytes = read_bytes(path).with_context(|| {
        let name = escaped(&name);
        format!("{flag} takes a number or a CSV file, and cannot read {name}")
    })?;
    parse(&name, &bytes, options).with_context(|| format!("{flag} {}", escaped(&name)))
}

fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let (file, mut bytes, limit) = (File::open(path)?, Vec::new(), MAX_MEBIBYTES << 20);
    // A pipe has no length, so the reading is limited too.
    ensure!(
        file.metadata()?.len() <= limit
            && file.take(limit + 1).read_to_end(&mut bytes)? as u64 <= limit,
        "it is over {MAX_MEBIBYTES} MiB. Keep only the rows and columns that you need"
    );
    Ok(bytes)
}

/// Parses the content of the file at `path`.
pub fn parse(path: &str, bytes: &[u8], options: &RateFileOptions) -> Result<RatesFromFile> {
    let text = decode::text(bytes);
    let table = CsvTable::find(&text)?;
    let is_garbled = |heading: &String| heading.contains(char::REPLACEMENT_CHARACTER);
    parse_table(path, bytes, &table, options).map_err(|error| {
        match table.headings.iter().any(is_garbled) {
            true => anyhow!(
                "{error}\nSome characters of its header are lost, because it is not UTF-8. In a spreadsheet, save it as \"CSV UTF-8\""
            ),
            false => error,
        }
    })
}

fn parse_table(
    path: &str,
    bytes: &[u8],
    table: &CsvTable,
    options: &RateFileOptions,
) -> Result<RatesFromFile> {
    let columns = RateColumns::choose(table, options)?;
    let heading = &table.headings[columns.value];
    let rows = rows::read(table, &columns, options)?;
    let unit = unit::choose(heading, options);
    let values = number::read_column(&rows, options);
    let times = date_order::choose(&rows, options)
        .and_then(|order| zone::place(&rows, order, &columns.time_heading(table), options));
    let (unit, values, times) = match (unit, values, times) {
        (Ok(unit), Ok(values), Ok(times)) => (unit, values, times),
        // All questions are asked at once, so that the second try can succeed.
        (unit, values, times) => {
            let errors = [unit.err(), values.err(), times.err()]
                .into_iter()
                .flatten();
            let messages = Vec::from_iter(errors.map(|error| error.to_string()));
            bail!(messages.join("\nAlso, "))
        }
    };
    let rates = (rows.iter().zip(values))
        .map(|(row, value)| value.map(|value| unit.rate_of(value, row)).transpose())
        .collect::<Result<Vec<_>>>()?;
    let spans = spans::of_rows(&times, &rates)?;
    let rate_table = spans::into_table(spans)
        .map_err(|lines| columns.explain_conflict(table, lines, options))?;
    let hash = digest(&SHA256, bytes);
    Ok(RatesFromFile {
        file: RateFile {
            path: path.into(),
            sha256: String::from_iter(hash.as_ref().iter().map(|byte| format!("{byte:02x}"))),
            column: heading.clone(),
            unit: unit.name,
            time_zone: times.zone.map(|zone| zone.name),
            rows: options.rows.as_ref().map(RowFilter::to_string),
        },
        table: rate_table,
        currency: unit.currency,
    })
}

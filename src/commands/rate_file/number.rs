//! Parses a column of numbers, whose decimal mark is a point or a comma. The other of the two, a
//! space or an apostrophe may stand between thousands.

use anyhow::{Result, bail};

use super::options::{DecimalMark, RateFileOptions};
use super::rows::WrittenRow;
use super::words::quoted;

const MARKS: [DecimalMark; 2] = [DecimalMark::Point, DecimalMark::Comma];
const MISSING: [&str; 10] = ["", "-", "–", "—", "n/a", "#n/a", "n/e", "na", "nan", "null"];

pub fn is_missing(cell: &str) -> bool {
    MISSING.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

pub fn is_number(cell: &str) -> bool {
    cell.contains(|c: char| c.is_ascii_digit())
        && MARKS.iter().any(|&mark| parse(cell.trim(), mark).is_some())
}

fn parse(cell: &str, mark: DecimalMark) -> Option<f64> {
    let (decimal, thousands) = match mark {
        DecimalMark::Point => ('.', ','),
        DecimalMark::Comma => (',', '.'),
    };
    let unsigned = cell.strip_prefix(['-', '−']);
    let sign = if unsigned.is_some() { "-" } else { "" };
    let unsigned = unsigned.unwrap_or(cell);
    let (whole, fraction) = match unsigned.split_once(decimal) {
        Some((whole, fraction)) => (whole, format!(".{fraction}")),
        None => (unsigned, String::new()),
    };
    let groups = Vec::from_iter(whole.split([thousands, ' ', '\u{a0}', '\u{202f}', '\'', '’']));
    let is_grouped_well = groups.len() == 1
        || ((1..=3).contains(&groups[0].len())
            && !groups[0].starts_with('0')
            && groups[1..].iter().all(|group| group.len() == 3));
    let number: f64 = format!("{sign}{}{fraction}", groups.concat())
        .parse()
        .ok()?;
    (is_grouped_well && number.is_finite()).then_some(number)
}

/// Each row's number. The whole column has one decimal mark, so `1.022` is settled by any row such
/// as `69,30`.
pub fn read_column(rows: &[WrittenRow], options: &RateFileOptions) -> Result<Vec<Option<f64>>> {
    let flag = options.flag("decimal-mark");
    let cells = (rows.iter()).filter_map(|row| Some((row.line, row.value.as_deref()?)));
    let (mut mark, mut undecided) = (options.decimal_mark, None);
    let mut settled_by = flag.clone();
    for (line, cell) in cells.clone() {
        let fitting = match MARKS.map(|mark| parse(cell, mark)) {
            [None, None] => bail!(
                "line {line}: {} is not a number. Correct it, or leave the cell empty for a gap",
                quoted(cell)
            ),
            [Some(_), None] => DecimalMark::Point,
            [None, Some(_)] => DecimalMark::Comma,
            [point, comma] => {
                undecided = undecided.or((point != comma).then_some((line, cell)));
                continue;
            }
        };
        match mark {
            None => (mark, settled_by) = (Some(fitting), format!("line {line}")),
            Some(mark) if mark == fitting => {}
            Some(_) => bail!(
                "line {line}: {} has another decimal mark than {settled_by}. Use one throughout",
                quoted(cell)
            ),
        }
    }
    if let (None, Some((line, cell))) = (mark, undecided) {
        bail!(
            "the mark in {} on line {line} could be for decimals or for thousands. Give {flag} with point or comma",
            quoted(cell)
        );
    }
    let mark = mark.unwrap_or(DecimalMark::Point);
    Ok(Vec::from_iter(
        (rows.iter()).map(|row| parse(row.value.as_deref()?, mark)),
    ))
}

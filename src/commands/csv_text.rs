//! Writes CSV that a spreadsheet can open safely.

use super::terminal;

pub fn to_csv(
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> csv::Result<String> {
    let mut bytes = Vec::new();
    // Many spreadsheets also split at semicolons, so a cell with one must be quoted. Naming it as
    // the comment character makes the writer do that, and has no other effect.
    let mut writer = (csv::WriterBuilder::new().comment(Some(b';'))).from_writer(&mut bytes);
    rows.into_iter()
        .try_for_each(|row| writer.write_record(row))?;
    writer.flush()?;
    drop(writer);
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Makes text from outside safe for a cell. Control characters are escaped, and a `'` is put before
/// anything that a spreadsheet would run as a formula.
pub fn inert_text(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    let prefix = if is_formula { "'" } else { "" };
    format!("{prefix}{}", terminal::escaped(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_cell_of_text_in_a_spreadsheet() {
        let names = ["plain", "", "a;=1+1", " =cmd|\"a,b\"", "@x", "two\nlines"];
        assert_eq!(
            to_csv([names.map(inert_text)]).unwrap(),
            "plain,,\"a;=1+1\",\"' =cmd|\"\"a,b\"\"\",'@x,two\\nlines\n"
        );
    }
}

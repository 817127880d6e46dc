//! One table, as editors and spreadsheets save it.

use super::{assert_refused, assert_rows};

const CLEAN: &str = "\
Start (UTC);Price [€/MWh]
13.01.2026 23:00:00;1022.5
14.01.2026 00:00:00;-7
14.01.2026 01:00:00;0.25
";

#[track_caller]
fn assert_same(content: impl AsRef<[u8]>) {
    let rows = [(0, 60, 1.0225), (60, 120, -0.007), (120, 180, 0.00025)];
    assert_rows(content, &[], "2026-01-13T23:00Z", &rows);
}

#[test]
fn the_form_of_the_file_does_not_matter() {
    let (header, rows) = CLEAN.split_once('\n').unwrap();
    for file in [
        CLEAN.to_uppercase(),
        CLEAN.to_lowercase(),
        CLEAN.replace(';', "\t"),
        CLEAN.replace(';', " , "),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', ";;\r\n;;;\r\n \r\n"),
        format!(
            "\"{}\"",
            CLEAN.replace(';', "\",\"").replace('\n', "\"\n\"")
        ),
        format!("\u{feff}sep=;\nPrices, 2026\nFrom;2026-01-13\nTo;2026-01-14\n\n{CLEAN}"),
        format!("Start (UTC);Price\n;€/MWh\n{rows}"),
        format!("When;What\n{CLEAN}Total;1015.75\nExported on 2026-02-01\n"),
        format!("{CLEAN}{header}\n{rows}"),
    ] {
        assert_same(file);
    }
    let utf16 = "\u{feff}".encode_utf16().chain(CLEAN.encode_utf16());
    assert_same(Vec::from_iter(utf16.flat_map(u16::to_le_bytes)));
}

#[test]
fn the_spelling_of_times_does_not_matter() {
    for times in [
        "13.1.26 23:00|14.1.26|14.1.26 1:00",
        "13.1.2026 23.00|14.1.2026 0.00|14.1.2026 1.00",
        "13/01/2026 23:00|14/01/2026 00:00|14/01/2026 01:00",
        "1/13/26 11:00 PM|1/14/26 12:00 AM|1/14/26 1:00:00\u{202f}am",
        "2026/1/13 23:00|2026-01-13 24:00|2026-01-14T01:00:00.000",
        "Jan 13, 2026 11:00 PM|14-Jan-26|14 January 2026, 01:00",
        "2026-01-13T18:00-05:00|2026-01-14 05:30+0530|2026-01-14 02:00:00 +01",
    ] {
        let rows = times.split('|').zip(["1022.5", "-7", "0.25"]);
        let lines = String::from_iter(rows.map(|(time, value)| format!("{time};{value}\n")));
        assert_same(format!("Start (UTC);Price [€/MWh]\n{lines}"));
    }
}

#[test]
fn the_spelling_of_numbers_does_not_matter() {
    for thousand in ["1,022.50", "1'022.5", "1.0225E+03", "+1022.5"] {
        assert_same(CLEAN.replace("1022.5", thousand).replace("-7", "−7.000"));
    }
    for thousand in ["1022,5", "1.022,5", "1\u{a0}022,5"] {
        assert_same(CLEAN.replace("1022.5", thousand).replace("0.25", "0,25"));
    }
}

#[test]
fn what_cannot_be_read_is_named() {
    let windows_1252 = Vec::from_iter(CLEAN.chars().map(|c| u8::try_from(c).unwrap_or(0x80)));
    assert_refused(&windows_1252, &[], &["--price.unit", "not UTF-8"]);
    let rows = [(0, 60, 1.0225), (60, 120, -0.007), (120, 180, 0.00025)];
    assert_rows(windows_1252, &["unit=EUR/MWh"], "2026-01-13T23:00Z", &rows);
    assert_refused(b"PK\x03\x04\x14\0\x06\0", &[], &[".xlsx"]);
    assert_refused(r#"{"results": []}"#, &[], &["JSON"]);
    assert_refused(" \n", &[], &["empty"]);
    let in_one_cell = format!("\"{}\"", CLEAN.trim().replace('\n', "\"\n\""));
    assert_refused(in_one_cell, &[], &["quotes around a whole line"]);
    let unquoted = CLEAN.replace(';', ",").replace("0.25", "0,25");
    assert_refused(unquoted, &[], &["line 4 has more cells"]);
    let without_clock = CLEAN.replace(" 23:00:00", "").replace(" 01:00:00", "");
    assert_refused(without_clock, &[], &["lines 3 and 4"]);
}

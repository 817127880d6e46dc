//! Parses the value of `--price` or `--carbon-intensity`, which is a number or a file's path.

use std::path::{Path, PathBuf};

use crate::commands::cost::MOST_CURRENCY_CHARACTERS;
use crate::commands::rate_file::RateKind;

const EXTENSIONS: [&str; 9] = [
    "csv", "tsv", "txt", "dat", "json", "xls", "xlsx", "ods", "zip",
];

#[derive(Clone, Debug, PartialEq)]
pub enum RateValue {
    /// For one kWh, with a price's currency.
    Number(f64, Option<String>),
    File(PathBuf),
}

impl RateValue {
    pub fn price(text: &str) -> Result<Self, String> {
        Self::number_or_file(text, price(text))
    }

    pub fn grams(text: &str) -> Result<Self, String> {
        let grams = number(text, RateKind::Carbon.limits());
        Self::number_or_file(text, grams.map(|grams| Self::Number(grams, None)))
    }

    /// A currency can be any word, so `prices-2026.csv` also parses as a price of -2026.
    fn number_or_file(text: &str, number: Result<Self, String>) -> Result<Self, String> {
        let (path, lower) = (Path::new(text), text.to_lowercase());
        let extension = lower.rsplit_once('.').map(|(_, extension)| extension);
        // No currency stands on both sides of its amount, so any other extension counts there too.
        let is_name = |extension: &str| {
            let is_word = |part: &str| part.starts_with(char::is_alphabetic);
            EXTENSIONS.contains(&extension) || (is_word(text) && is_word(extension))
        };
        let has_folder = text.contains('/') && !lower.trim().ends_with("wh");
        let has_digit = text.contains(char::is_numeric);
        match number {
            _ if extension.is_some_and(is_name) => Ok(Self::File(path.into())),
            Ok(Self::Number(_, Some(_))) if path.is_file() => Err(
                "this is both a price and a file's name. Put ./ before it for the file, or a space after it for the price".into(),
            ),
            Err(_) if path.exists() || has_folder || !has_digit => Ok(Self::File(path.into())),
            Err(why) => Err(format!("{why}, or the path of a CSV file that exists")),
            number => number,
        }
    }
}

pub fn number(text: &str, (least, most): (f64, f64)) -> Result<f64, String> {
    let number = text.trim().parse().ok();
    (number.filter(|number| (least..=most).contains(number)))
        .ok_or_else(|| format!("give a number from {least} to {most}, with a point for decimals"))
}

/// Parses a price into its amount and its currency, which may stand before or after the amount.
fn price(text: &str) -> Result<RateValue, String> {
    let text = text.trim().trim_end_matches("/kWh");
    let is_currency = |c: char| !(c.is_ascii_digit() || c.is_control() || ".,-/".contains(c));
    let amount = text.trim_matches(is_currency);
    let currency = text.replacen(amount, "", 1).trim().to_owned();
    if currency.to_lowercase().contains("wh") {
        return Err("give the price of one kWh, without that unit, as in '0.25 EUR'".into());
    }
    if currency.chars().count() > MOST_CURRENCY_CHARACTERS {
        return Err("give a short name for the currency, as in '0.25 EUR'".into());
    }
    Ok(RateValue::Number(
        number(amount, RateKind::Price.limits())?,
        Some(currency).filter(|name| !name.is_empty()),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prices_and_paths_are_told_apart() {
        for (text, amount, currency) in [
            ("0.25", 0.25, None),
            ("-.02", -0.02, None),
            ("2e-1", 0.2, None),
            ("0.25 EUR/kWh", 0.25, Some("EUR")),
            ("£0.3", 0.3, Some("£")),
            ("SEK2", 2.0, Some("SEK")),
        ] {
            let number = RateValue::Number(amount, currency.map(String::from));
            assert_eq!(RateValue::price(text), Ok(number));
        }
        for path in [
            "prices-2026.csv",
            "2026.CSV",
            "jan26.cvs",
            "./7",
            "a/2026",
            "prices",
        ] {
            assert_eq!(RateValue::price(path), Ok(RateValue::File(path.into())));
            assert_eq!(RateValue::grams(path), Ok(RateValue::File(path.into())));
        }
        for mistyped in ["0,25", "0.2.5", "250 EUR/MWh", "1e9"] {
            assert!(RateValue::price(mistyped).is_err(), "{mistyped}");
            assert!(RateValue::grams(mistyped).is_err(), "{mistyped}");
        }
    }
}

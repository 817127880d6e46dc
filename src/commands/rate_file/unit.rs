//! Finds the unit of a file's values, in their heading or in the flag, and converts them to the
//! currency, or to grams, for one kWh.

use anyhow::{Result, bail, ensure};

use super::options::{RateFileOptions, RateKind};
use super::rows::WrittenRow;
use super::words::{quoted, words};

/// A heading has other words of three letters too, so only these are taken for currencies there.
const CURRENCIES: [&str; 28] = [
    "aud", "bgn", "brl", "cad", "chf", "cny", "czk", "dkk", "eur", "gbp", "hkd", "huf", "ils",
    "inr", "isk", "jpy", "krw", "mxn", "nok", "nzd", "pln", "ron", "rsd", "sek", "sgd", "uah",
    "usd", "zar",
];
const HUNDREDTHS: [&str; 13] = [
    "c", "ct", "cent", "cents", "¢", "snt", "p", "pence", "öre", "øre", "ore", "rp", "rappen",
];

pub struct RateUnit {
    /// Such as `EUR/MWh`.
    pub name: String,
    pub currency: Option<String>,
    kind: RateKind,
    /// A value is divided by this.
    divisor: f64,
}

/// The parts of a unit that some text states.
#[derive(Default)]
struct UnitParts {
    /// `kWh` or `MWh`, and how many kWh that is.
    energy: Option<(&'static str, f64)>,
    /// Such as `EUR`, `ct` or `kg`, and how many of it make one of the currency, or one gram.
    amount: Option<(String, f64)>,
    currency: Option<String>,
    /// The word before the energy, unless it is one such as `price`. It may be an unknown amount.
    last_word: Option<String>,
}

impl UnitParts {
    fn of(text: &str, kind: RateKind) -> Self {
        let mut words = words(text);
        words.retain(|word| !matches!(word.as_str(), "per" | "pro"));
        let energy = (words.iter().enumerate()).find_map(|(at, word)| match word.as_str() {
            "kwh" => Some((at, ("kWh", 1.0))),
            "mwh" | "mwhe" => Some((at, ("MWh", 1e3))),
            _ => None,
        });
        let last_word = energy.and_then(|(at, _)| words[..at].last());
        // A single letter can mean anything, unless it stands as in `p/kWh` or `g CO2/kWh`.
        let is_amount = |&(at, word): &(usize, &String)| {
            !(word.len() == 1 && word != "$")
                || Some(word) == last_word
                || words.get(at + 1).is_some_and(|next| next.starts_with("co"))
        };
        let mut amounts = (words.iter().enumerate().filter(is_amount)).map(|(_, word)| &**word);
        let (amount, currency) = match kind {
            RateKind::Carbon => (amounts.find_map(mass), None),
            RateKind::Price => {
                let currency = amounts.clone().find_map(currency);
                let hundredth = amounts.find(|word| HUNDREDTHS.contains(word));
                let whole = currency.clone().map(|name| (name, 1.0));
                (hundredth.map(|it| (it.into(), 100.0)).or(whole), currency)
            }
        };
        let is_plain = |word: &&String| matches!(word.as_str(), "price" | "cost" | "rate");
        Self {
            energy: energy.map(|(_, energy)| energy),
            amount,
            currency,
            last_word: last_word.filter(|word| !is_plain(word)).cloned(),
        }
    }

    /// A price for each kWh needs no currency: the cost is then in whatever the price is in.
    fn is_complete(&self, kind: RateKind) -> bool {
        let needs_no_amount = kind == RateKind::Price && self.last_word.is_none();
        self.energy.is_some() && (self.amount.is_some() || needs_no_amount)
    }
}

fn currency(word: &str) -> Option<String> {
    match word {
        "€" | "euro" | "euros" => Some("EUR".into()),
        "£" | "p" | "pence" => Some("GBP".into()),
        "rp" | "rappen" => Some("CHF".into()),
        "$" => Some("$".into()),
        _ => CURRENCIES.contains(&word).then(|| word.to_uppercase()),
    }
}

fn mass(word: &str) -> Option<(String, f64)> {
    let (name, grams) = match word.split_once("co").map_or(word, |(mass, _)| mass) {
        "g" | "grams" => ("g", 1.0),
        "kg" => ("kg", 1e3),
        "t" | "tonnes" => ("t", 1e6),
        "lb" | "lbs" => ("lb", 453.592_37),
        _ => return None,
    };
    Some((name.into(), 1.0 / grams))
}

/// Whether a heading has a unit that only this kind of rate has.
pub fn is_in_heading(heading: &str, kind: RateKind) -> bool {
    let parts = UnitParts::of(heading, kind);
    parts.energy.is_some() && parts.amount.is_some()
}

/// The flag may add to what the heading says, but not contradict it.
pub fn choose(heading: &str, options: &RateFileOptions) -> Result<RateUnit> {
    let (kind, flag) = (options.kind, options.flag("unit"));
    let stated = UnitParts::of(heading, kind);
    let examples = match (kind, stated.currency.as_deref().unwrap_or("EUR")) {
        (RateKind::Price, name) => format!("{name}/MWh, {name}/kWh, '{name} cent/kWh' or p/kWh"),
        (RateKind::Carbon, _) => "g/kWh, kg/kWh, kg/MWh or lb/MWh".into(),
    };
    let heading = quoted(heading);
    let mut given = UnitParts::default();
    if let Some(text) = &options.unit {
        given = UnitParts::of(text, kind);
        let is_code = |word: &String| word.len() == 3 && text.contains(&word.to_uppercase());
        if let (RateKind::Price, None) = (kind, &given.amount) {
            given.currency = (given.last_word.clone().filter(is_code)).map(|it| it.to_uppercase());
            given.amount = given.currency.clone().map(|name| (name, 1.0));
        }
        let text = quoted(text);
        ensure!(
            given.is_complete(kind),
            "{flag} {text} is not a unit. Give one such as {examples}"
        );
        // Many currencies have the sign $.
        let currency = |parts: &UnitParts| parts.currency.clone().filter(|name| name != "$");
        let scale = |parts: &UnitParts| parts.amount.as_ref().map(|&(_, scale)| scale);
        ensure!(
            agree(given.energy, stated.energy)
                && agree(scale(&given), scale(&stated))
                && agree(currency(&given), currency(&stated)),
            "{flag} {text} contradicts the heading {heading}. Correct one of them"
        );
    }
    let is_complete = options.unit.is_some() || stated.is_complete(kind);
    let Some((energy, kwh)) = given.energy.or(stated.energy).filter(|_| is_complete) else {
        bail!("the heading {heading} does not give the unit. Give {flag}, such as {examples}");
    };
    let (amount, scale) = (given.amount.or(stated.amount)).unwrap_or(("1".into(), 1.0));
    Ok(RateUnit {
        name: format!("{amount}/{energy}"),
        currency: given.currency.or(stated.currency),
        kind,
        divisor: kwh * scale,
    })
}

fn agree<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
    one.is_none() || other.is_none() || one == other
}

impl RateUnit {
    /// Converts the value of a row.
    pub fn rate_of(&self, value: f64, row: &WrittenRow) -> Result<f64> {
        let (rate, (least, most)) = (value / self.divisor, self.kind.limits());
        ensure!(
            (least..=most).contains(&rate),
            "line {}: {} in {} is not from {least} to {most} for a kWh. Check the column and the unit",
            row.line,
            quoted(row.value.as_deref().unwrap_or_default()),
            self.name
        );
        Ok(rate)
    }
}

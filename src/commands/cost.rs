//! Turns measured energy into the site's energy, carbon and money, by factors that the user gives,
//! and says in words what that energy covers. `jobwatt job` and `jobwatt report` both use it.
//!
//! PUE (power usage effectiveness) is all energy that the site draws, cooling included, divided by
//! the energy of its computers. Carbon and cost are worked out from the measured energy times PUE.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::terminal::{self, JOULES_IN_A_KWH};
use crate::model::{Assumptions, MeterKind, RateFile, RatedEnergy, RatedSum, VaryingRates};

pub const PUE_LIMITS: (f64, f64) = (1.0, 5.0);
pub const MOST_CURRENCY_CHARACTERS: usize = 12;

/// Each field is `None` unless the factor for it was given for all the time in which the energy
/// was used.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Cost {
    /// The energy times PUE.
    pub facility_kwh: Option<f64>,
    pub carbon_kg: Option<f64>,
    /// In the currency of the price.
    pub cost: Option<f64>,
}

impl Assumptions {
    /// The cost of energy that is unknown is unknown too. `rated` is the same energy with the rates
    /// from files applied.
    pub fn cost_of(&self, joules: Option<f64>, rated: RatedEnergy) -> Cost {
        let Some(joules) = joules else {
            return Cost::default();
        };
        let with_pue_in_kwh = |joules: f64| joules / JOULES_IN_A_KWH * self.pue.unwrap_or(1.0);
        let kwh = with_pue_in_kwh(joules);
        let times_rate = |flat: Option<f64>, is_from_file: bool, rated: RatedSum| match is_from_file
        {
            true => rated.if_complete().map(with_pue_in_kwh),
            false => flat.map(|rate| kwh * rate),
        };
        let grams = times_rate(
            self.carbon_grams_per_kwh,
            self.carbon_file.is_some(),
            rated.carbon,
        );
        Cost {
            facility_kwh: self.pue.map(|_| kwh),
            carbon_kg: grams.map(|grams| grams / 1e3),
            cost: times_rate(self.price_per_kwh, self.price_file.is_some(), rated.price),
        }
    }

    /// The text, followed by the currency if one was given.
    pub fn with_currency(&self, text: String) -> String {
        match &self.currency {
            Some(currency) => format!("{text} {currency}"),
            None => text,
        }
    }

    /// The factors as a phrase, or `None` if none was given.
    pub fn in_words(&self) -> Option<String> {
        let from_file = |what: &str, file: &Option<RateFile>| {
            (file.as_ref()).map(|file| format!("{what} from {}", file.in_words()))
        };
        let flat_price = self.price_per_kwh.map(|price| {
            let price = self.with_currency(price.to_string());
            format!("a price of {price} per kWh")
        });
        let rates = [
            (self
                .carbon_grams_per_kwh
                .map(|grams| format!("{grams} g CO2e/kWh")))
            .or(from_file("carbon intensities", &self.carbon_file)),
            flat_price.or(from_file("prices", &self.price_file)),
        ];
        let pue = match self.pue {
            Some(pue) => format!("PUE {pue}"),
            None if rates == [None, None] => return None,
            None => "no cooling or other overhead (PUE 1)".into(),
        };
        Some(Vec::from_iter([pue].into_iter().chain(rates.into_iter().flatten())).join(", "))
    }
}

impl RateFile {
    fn in_words(&self) -> String {
        let details = [
            Some(format!("column '{}' in {}", self.column, self.unit)),
            (self.rows.as_ref()).map(|rows| format!("rows with {rows}")),
            (self.time_zone.as_ref()).map(|zone| format!("times in {zone}")),
            Some(format!("SHA-256 {:.12}", self.sha256)),
        ];
        let details = Vec::from_iter(details.into_iter().flatten()).join(", ");
        terminal::escaped(&format!("{} ({details})", self.path))
    }
}

/// One warning for each file of rates that has gaps within these Unix seconds.
pub fn gap_warnings(
    assumptions: &Assumptions,
    rates: &VaryingRates,
    seconds: Range<i64>,
) -> Vec<String> {
    gap_warnings_in(assumptions, rates, &[seconds])
}

/// Like [`gap_warnings`], for several times that are in order and do not touch.
pub fn gap_warnings_in(
    assumptions: &Assumptions,
    rates: &VaryingRates,
    times: &[Range<i64>],
) -> Vec<String> {
    let files = [
        (&assumptions.price_file, &rates.price, "price", "cost"),
        (
            &assumptions.carbon_file,
            &rates.carbon,
            "carbon intensity",
            "carbon",
        ),
    ];
    let warnings = files.into_iter().filter_map(|(file, table, rate, figure)| {
        let (path, table) = (terminal::escaped(&file.as_ref()?.path), table.as_ref()?);
        let gaps = times.iter().flat_map(|time| table.gaps(time.clone()));
        let gaps = terminal::first_few(gaps.map(|gap| {
            let [from, to] = [gap.start, gap.end].map(|time| terminal::date(time as f64));
            format!("from {from} to {to}")
        }));
        (!gaps.is_empty()).then(|| {
            format!("{path} has no {rate} {gaps}, so the {figure} of any energy used then is unknown. Add the missing rows.")
        })
    });
    warnings.collect()
}

/// Says which parts of a node an energy figure covers, and which it leaves out. Each of `domains`
/// begins with a RAPL domain, such as `package` or `dram`, or with `gpu`.
pub fn describe_domains(domains: &[String]) -> String {
    let (gpu, rapl): (Vec<_>, Vec<_>) = (domains.iter().map(String::as_str))
        .partition(|name| name.starts_with(MeterKind::Gpu.name()));
    let rapl = rapl.join(" + ");
    match (rapl.is_empty(), gpu.first()) {
        (true, None) => terminal::UNKNOWN.into(),
        (true, Some(gpu)) => {
            format!("{gpu}: not processors, memory, fans, disks or power supplies")
        }
        (false, None) => format!("{rapl}, by RAPL: not GPUs, fans, disks or power supplies"),
        (false, Some(gpu)) => {
            format!("{rapl}, by RAPL, and {gpu}: not fans, disks or power supplies")
        }
    }
}

//! From joules to the site's energy, carbon and money, by factors that the user gives.

use serde::Serialize;

use super::show::{self, JOULES_IN_A_KWH};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Assumptions {
    pub pue: Option<f64>,
    pub carbon_grams_per_kwh: Option<f64>,
    pub price_per_kwh: Option<f64>,
    pub currency: Option<String>,
}

/// Each is `None` unless its factor is given.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Cost {
    pub facility_kwh: Option<f64>,
    pub carbon_kg: Option<f64>,
    pub cost: Option<f64>,
}

impl Assumptions {
    pub fn cost_of(&self, joules: f64) -> Cost {
        let kwh = joules / JOULES_IN_A_KWH * self.pue.unwrap_or(1.0);
        Cost {
            facility_kwh: self.pue.map(|_| kwh),
            carbon_kg: self.carbon_grams_per_kwh.map(|grams| kwh * grams / 1e3),
            cost: self.price_per_kwh.map(|price| kwh * price),
        }
    }

    pub fn money(&self, amount: String) -> String {
        match &self.currency {
            Some(currency) => format!("{amount} {currency}"),
            None => amount,
        }
    }

    /// `None` if nothing is assumed.
    pub fn in_words(&self) -> Option<String> {
        let rates = [
            (self.carbon_grams_per_kwh).map(|grams| format!("{grams} g CO2e/kWh")),
            (self.price_per_kwh)
                .map(|price| format!("a price of {} per kWh", self.money(price.to_string()))),
        ];
        let pue = match self.pue {
            Some(pue) => format!("PUE {pue}"),
            None if rates == [None, None] => return None,
            None => "no cooling or other overhead (PUE 1)".into(),
        };
        Some(Vec::from_iter([pue].into_iter().chain(rates.into_iter().flatten())).join(", "))
    }
}

/// Beside RAPL's domains.
pub const GPU: &str = "gpu";

/// What the figures leave out, which goes beside every one of them.
pub fn coverage_of(domains: &[String]) -> String {
    let (gpu, rapl): (Vec<_>, Vec<_>) = domains
        .iter()
        .map(String::as_str)
        .partition(|name| name.starts_with(GPU));
    let rapl = rapl.join(" + ");
    match (rapl.is_empty(), gpu.first()) {
        (true, None) => show::UNKNOWN.into(),
        (true, Some(gpu)) => {
            format!("{gpu}: not processors, memory, fans, disks or power supplies")
        }
        (false, None) => format!("{rapl}, by RAPL: not GPUs, fans, disks or power supplies"),
        (false, Some(gpu)) => {
            format!("{rapl}, by RAPL, and {gpu}: not fans, disks or power supplies")
        }
    }
}

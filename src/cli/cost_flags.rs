//! The flags with which `jobwatt job` and `jobwatt report` turn energy into carbon and money.

use clap::Args;

use crate::model::{Assumptions, VaryingRates};

#[derive(Debug, Args)]
#[command(next_help_heading = "Cost")]
pub struct CostFlags {
    /// Multiply energy by the site's power usage effectiveness, from 1 to 5
    #[arg(long, env = "JOBWATT_PUE", value_name = "FACTOR", value_parser = pue)]
    pue: Option<f64>,

    /// Grams of CO2e for each kWh, up to 2000
    #[arg(long, env = "JOBWATT_CARBON_INTENSITY", value_name = "GRAMS", value_parser = grams)]
    carbon_intensity: Option<f64>,

    /// The price of a kWh, with an optional currency: 0.25, '0.25 EUR' or -0.02
    #[arg(long, env = "JOBWATT_PRICE", value_name = "PRICE", value_parser = price, allow_hyphen_values = true)]
    price: Option<(f64, Option<String>)>,
}

fn number(text: &str, least: f64, most: f64) -> Result<f64, String> {
    let number = text
        .trim()
        .parse()
        .ok()
        .filter(|number| (least..=most).contains(number));
    number.ok_or_else(|| format!("give a number from {least} to {most}, with a point for decimals"))
}

fn pue(text: &str) -> Result<f64, String> {
    number(text, 1.0, 5.0)
}

fn grams(text: &str) -> Result<f64, String> {
    number(text, 0.0, 2_000.0)
}

/// Parses a price into its amount and its currency, which may stand before or after the amount.
fn price(text: &str) -> Result<(f64, Option<String>), String> {
    let text = text.trim().trim_end_matches("/kWh");
    let is_currency = |c: char| !(c.is_ascii_digit() || c.is_control() || ".,-/".contains(c));
    let amount = text.trim_matches(is_currency);
    let currency = text.replacen(amount, "", 1).trim().to_owned();
    if currency.to_lowercase().contains("wh") {
        return Err("give the price of one kWh, without that unit, as in '0.25 EUR'".into());
    }
    if currency.chars().count() > 12 {
        return Err("give a short name for the currency, as in '0.25 EUR'".into());
    }
    Ok((
        number(amount, -1e6, 1e6)?,
        Some(currency).filter(|name| !name.is_empty()),
    ))
}

impl CostFlags {
    /// The factors, and the values of those that are given as files.
    pub fn read(&self) -> anyhow::Result<(Assumptions, VaryingRates)> {
        let (price_per_kwh, currency) = self.price.clone().unzip();
        let assumptions = Assumptions {
            pue: self.pue,
            carbon_grams_per_kwh: self.carbon_intensity,
            price_per_kwh,
            currency: currency.flatten(),
            ..Assumptions::default()
        };
        Ok((assumptions, VaryingRates::default()))
    }
}

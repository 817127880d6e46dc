//! The flags with which the commands, and the cluster role for its users, turn energy into carbon and money.

use anyhow::{Result, ensure};
use clap::Args;

use super::rate_value::{self, RateValue};
use crate::api::ApiQuery;
use crate::commands::cost::PUE_LIMITS;
use crate::commands::rate_file::{
    self, DateOrder, DecimalMark, NamedZone, RateFileOptions, RateKind, RowFilter,
};
use crate::model::{Assumptions, RateFile, RateTable, VaryingRates};

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Cost")]
pub struct CostFlags {
    /// Multiply energy by the site's power usage effectiveness, from 1 to 5
    #[arg(long, env = "JOBWATT_PUE", value_name = "FACTOR", value_parser = pue)]
    pue: Option<f64>,

    /// The price of a kWh, with an optional currency: 0.25, '0.25 EUR' or -0.02. With
    /// --history.file, it can be a CSV file of times and prices
    #[arg(long, env = "JOBWATT_PRICE", value_name = "PRICE|FILE")]
    #[arg(value_parser = RateValue::price, allow_hyphen_values = true)]
    price: Option<RateValue>,

    /// The heading of the file's column of values, a part of it, or the column's number
    #[arg(long = "price.column", env = "JOBWATT_PRICE_COLUMN")]
    #[arg(value_name = "HEADING")]
    price_column: Option<String>,

    /// Read only the file's rows that have this value in this column
    #[arg(long = "price.rows", env = "JOBWATT_PRICE_ROWS")]
    #[arg(value_name = "HEADING=VALUE", value_parser = RowFilter::parse)]
    price_rows: Option<RowFilter>,

    /// The unit of the file's values, such as EUR/MWh or p/kWh
    #[arg(long = "price.unit", env = "JOBWATT_PRICE_UNIT")]
    #[arg(value_name = "UNIT")]
    price_unit: Option<String>,

    /// The zone of the file's times, such as UTC, Europe/Berlin or +01:00
    #[arg(long = "price.time-zone", env = "JOBWATT_PRICE_TIME_ZONE")]
    #[arg(value_name = "ZONE", value_parser = NamedZone::parse, allow_hyphen_values = true)]
    price_time_zone: Option<NamedZone>,

    /// How to read a date such as 01/02/2026 in the file
    #[arg(long = "price.date-order", env = "JOBWATT_PRICE_DATE_ORDER")]
    #[arg(value_name = "ORDER", ignore_case = true)]
    price_date_order: Option<DateOrder>,

    /// How to read a number such as 1.234 in the file
    #[arg(long = "price.decimal-mark", env = "JOBWATT_PRICE_DECIMAL_MARK")]
    #[arg(value_name = "MARK", ignore_case = true)]
    price_decimal_mark: Option<DecimalMark>,

    /// Grams of CO2e for each kWh, up to 2000. With --history.file, it can be a CSV file of times
    /// and intensities
    #[arg(long, env = "JOBWATT_CARBON_INTENSITY", value_name = "GRAMS|FILE")]
    #[arg(value_parser = RateValue::grams)]
    carbon_intensity: Option<RateValue>,

    /// The heading of the file's column of values, a part of it, or the column's number
    #[arg(
        long = "carbon-intensity.column",
        env = "JOBWATT_CARBON_INTENSITY_COLUMN"
    )]
    #[arg(value_name = "HEADING")]
    carbon_column: Option<String>,

    /// Read only the file's rows that have this value in this column
    #[arg(long = "carbon-intensity.rows", env = "JOBWATT_CARBON_INTENSITY_ROWS")]
    #[arg(value_name = "HEADING=VALUE", value_parser = RowFilter::parse)]
    carbon_rows: Option<RowFilter>,

    /// The unit of the file's values, such as g/kWh or kg/MWh
    #[arg(long = "carbon-intensity.unit", env = "JOBWATT_CARBON_INTENSITY_UNIT")]
    #[arg(value_name = "UNIT")]
    carbon_unit: Option<String>,

    /// The zone of the file's times, such as UTC, Europe/Berlin or +01:00
    #[arg(
        long = "carbon-intensity.time-zone",
        env = "JOBWATT_CARBON_INTENSITY_TIME_ZONE"
    )]
    #[arg(value_name = "ZONE", value_parser = NamedZone::parse, allow_hyphen_values = true)]
    carbon_time_zone: Option<NamedZone>,

    /// How to read a date such as 01/02/2026 in the file
    #[arg(
        long = "carbon-intensity.date-order",
        env = "JOBWATT_CARBON_INTENSITY_DATE_ORDER"
    )]
    #[arg(value_name = "ORDER", ignore_case = true)]
    carbon_date_order: Option<DateOrder>,

    /// How to read a number such as 1.234 in the file
    #[arg(
        long = "carbon-intensity.decimal-mark",
        env = "JOBWATT_CARBON_INTENSITY_DECIMAL_MARK"
    )]
    #[arg(value_name = "MARK", ignore_case = true)]
    carbon_decimal_mark: Option<DecimalMark>,
}

fn pue(text: &str) -> Result<f64, String> {
    rate_value::number(text, PUE_LIMITS)
}

/// A price or a carbon intensity, once its file has been read.
#[derive(Default)]
struct GivenRate {
    for_a_kwh: Option<f64>,
    currency: Option<String>,
    file: Option<RateFile>,
    table: Option<RateTable>,
}

impl GivenRate {
    fn read(value: &Option<RateValue>, options: &RateFileOptions) -> Result<Self> {
        Ok(match value {
            None => Self::default(),
            Some(RateValue::Number(amount, currency)) => {
                // Passing over the unit could make the bill a thousand times too high.
                ensure!(
                    options.unit.is_none(),
                    "{0}.unit is only for a file. Give {0} for one kWh, without that flag or its variable",
                    options.kind.flag()
                );
                Self {
                    for_a_kwh: Some(*amount),
                    currency: currency.clone(),
                    ..Self::default()
                }
            }
            Some(RateValue::File(path)) => {
                let read = rate_file::read(path, options)?;
                Self {
                    for_a_kwh: None,
                    currency: read.currency,
                    file: Some(read.file),
                    table: Some(read.table),
                }
            }
        })
    }
}

impl CostFlags {
    /// The factors, and the values of those that are given as files.
    pub fn read(&self) -> Result<(Assumptions, VaryingRates)> {
        let price = GivenRate::read(&self.price, &self.price_options())?;
        let carbon = GivenRate::read(&self.carbon_intensity, &self.carbon_options())?;
        let assumptions = Assumptions {
            pue: self.pue,
            carbon_grams_per_kwh: carbon.for_a_kwh,
            price_per_kwh: price.for_a_kwh,
            currency: price.currency,
            carbon_file: carbon.file,
            price_file: price.file,
        };
        let rates = VaryingRates {
            price: price.table,
            carbon: carbon.table,
        };
        Ok((assumptions, rates))
    }

    /// The factors for the cluster role, which has its own for those that are not given.
    pub fn as_query(&self) -> Result<ApiQuery> {
        ensure!(
            ![&self.price, &self.carbon_intensity]
                .iter()
                .any(|it| matches!(it, Some(RateValue::File(_)))),
            "with --server, give --price and --carbon-intensity as numbers, or leave them out to get the site's. A file is given to `jobwatt cluster`"
        );
        let (assumptions, _) = self.read()?;
        Ok(ApiQuery {
            pue: assumptions.pue,
            price: assumptions.price_per_kwh,
            currency: assumptions.currency,
            carbon_intensity: assumptions.carbon_grams_per_kwh,
            ..ApiQuery::default()
        })
    }

    fn price_options(&self) -> RateFileOptions {
        RateFileOptions {
            kind: RateKind::Price,
            column: self.price_column.clone(),
            rows: self.price_rows.clone(),
            unit: self.price_unit.clone(),
            time_zone: self.price_time_zone.clone(),
            date_order: self.price_date_order,
            decimal_mark: self.price_decimal_mark,
        }
    }

    fn carbon_options(&self) -> RateFileOptions {
        RateFileOptions {
            kind: RateKind::Carbon,
            column: self.carbon_column.clone(),
            rows: self.carbon_rows.clone(),
            unit: self.carbon_unit.clone(),
            time_zone: self.carbon_time_zone.clone(),
            date_order: self.carbon_date_order,
            decimal_mark: self.carbon_decimal_mark,
        }
    }
}

//! What the user can say about a file of rates, where the file itself leaves a choice.

use std::fmt;

use clap::ValueEnum;

use super::NamedZone;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RateKind {
    #[default]
    Price,
    Carbon,
}

impl RateKind {
    pub fn flag(self) -> &'static str {
        match self {
            Self::Price => "--price",
            Self::Carbon => "--carbon-intensity",
        }
    }

    /// The least and the most for one kWh, in the currency or in grams.
    pub fn limits(self) -> (f64, f64) {
        match self {
            Self::Price => (-1e6, 1e6),
            Self::Carbon => (0.0, 2_000.0),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct RateFileOptions {
    pub kind: RateKind,
    pub column: Option<String>,
    pub rows: Option<RowFilter>,
    pub unit: Option<String>,
    pub time_zone: Option<NamedZone>,
    pub date_order: Option<DateOrder>,
    pub decimal_mark: Option<DecimalMark>,
}

impl RateFileOptions {
    /// The flag for one of the options, such as `--price.unit`.
    pub(super) fn flag(&self, option: &str) -> String {
        format!("{}.{option}", self.kind.flag())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum DecimalMark {
    Point,
    Comma,
}

/// Chooses the rows that have `value` in one column, from a file that has several series.
#[derive(Clone, Debug)]
pub struct RowFilter {
    pub column: String,
    pub value: String,
}

impl RowFilter {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (column, value) = (text.split_once('='))
            .ok_or("give a column's heading and a value, as in 'Sequence=Sequence 1'")?;
        Ok(Self {
            column: column.trim().into(),
            value: value.trim().into(),
        })
    }
}

impl fmt::Display for RowFilter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}={}", self.column, self.value)
    }
}

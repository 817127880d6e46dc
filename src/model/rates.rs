//! The factors that turn energy into carbon and money. A *rate* is a price or a carbon intensity
//! for one kWh. It is either one number, or a table of times and values that was read from a file.

use std::ops::{AddAssign, Range};

use serde::{Deserialize, Serialize};

use super::Slot;

/// The factors that the user gave. A rate is given as a number or as a file, never as both.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Assumptions {
    pub pue: Option<f64>,
    pub carbon_grams_per_kwh: Option<f64>,
    pub price_per_kwh: Option<f64>,
    pub currency: Option<String>,
    pub carbon_file: Option<RateFile>,
    pub price_file: Option<RateFile>,
}

/// Which file a rate is from and how it was read, so that somebody else can check a bill.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RateFile {
    pub path: String,
    pub sha256: String,
    pub column: String,
    /// The unit of the values as they stand in the file, such as `EUR/MWh`.
    pub unit: String,
    /// `None` if every time in the file has its own offset.
    pub time_zone: Option<String>,
    /// Which rows were read, such as `Area=SE3`, if the file has several series.
    #[serde(default)]
    pub rows: Option<String>,
}

/// The values of [`Assumptions::price_file`] and [`Assumptions::carbon_file`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VaryingRates {
    /// In the currency, for one kWh.
    pub price: Option<RateTable>,
    /// In grams for one kWh.
    pub carbon: Option<RateTable>,
}

/// The rows are in the order of time, and do not overlap. A time that no row has is a *gap*.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RateTable(pub Vec<RateRow>);

/// A rate from `from` until just before `to`, which are Unix seconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RateRow {
    pub from: i64,
    pub to: i64,
    pub value: f64,
}

/// Energy with each varying rate applied, quarter hour by quarter hour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RatedEnergy {
    pub price: RatedSum,
    pub carbon: RatedSum,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RatedSum {
    /// The sum of each quarter hour's joules times its rate.
    pub joules_times_rate: f64,
    /// The energy that was used in gaps, and is not in that sum.
    pub joules_without_rate: f64,
}

/// A quarter hour has a rate only if all of it has, however little of it is asked for.
fn whole_slots(seconds: Range<i64>) -> Range<i64> {
    if seconds.is_empty() {
        return seconds;
    }
    let [first, last] = [seconds.start, seconds.end - 1].map(Slot::containing_second);
    first.seconds().start..last.seconds().end
}

impl RateTable {
    fn rows_in(&self, seconds: &Range<i64>) -> &[RateRow] {
        let rows = &self.0[self.0.partition_point(|row| row.to <= seconds.start)..];
        &rows[..rows.partition_point(|row| row.from < seconds.end)]
    }

    /// The mean rate of a quarter hour, or `None` if any of it is in a gap.
    pub fn mean_in(&self, slot: Slot) -> Option<f64> {
        let seconds = slot.seconds();
        let (mut covered, mut mean) = (0, 0.0);
        for row in self.rows_in(&seconds) {
            let length = row.to.min(seconds.end) - row.from.max(seconds.start);
            covered += length;
            mean += row.value * (length as f64 / Slot::SECONDS as f64);
        }
        (covered == Slot::SECONDS).then_some(mean)
    }

    /// The gaps in the quarter hours that these Unix seconds touch, oldest first.
    pub fn gaps(&self, seconds: Range<i64>) -> Vec<Range<i64>> {
        let seconds = whole_slots(seconds);
        let rows = self.rows_in(&seconds);
        let starts = [seconds.start]
            .into_iter()
            .chain(rows.iter().map(|row| row.to));
        let ends = rows.iter().map(|row| row.from).chain([seconds.end]);
        let between_rows = starts.zip(ends).map(|(from, to)| from..to);
        between_rows.filter(|gap| !gap.is_empty()).collect()
    }
}

impl VaryingRates {
    pub fn is_empty(&self) -> bool {
        self.price.is_none() && self.carbon.is_none()
    }

    /// Applies the rates to the energy of one quarter hour.
    pub fn apply(&self, slot: Slot, joules: f64) -> RatedEnergy {
        let apply = |table: &Option<RateTable>| match table.as_ref().map(|it| it.mean_in(slot)) {
            None => RatedSum::default(),
            Some(rate) => RatedSum {
                joules_times_rate: joules * rate.unwrap_or(0.0),
                joules_without_rate: rate.map_or(joules, |_| 0.0),
            },
        };
        RatedEnergy {
            price: apply(&self.price),
            carbon: apply(&self.carbon),
        }
    }

    /// Only the rows that these Unix seconds need.
    pub fn within(&self, seconds: Range<i64>) -> Self {
        let seconds = whole_slots(seconds);
        let part = |table: &RateTable| RateTable(table.rows_in(&seconds).to_vec());
        Self {
            price: self.price.as_ref().map(part),
            carbon: self.carbon.as_ref().map(part),
        }
    }
}

impl RatedEnergy {
    pub fn times(self, factor: f64) -> Self {
        let times = |sum: RatedSum| RatedSum {
            joules_times_rate: sum.joules_times_rate * factor,
            joules_without_rate: sum.joules_without_rate * factor,
        };
        Self {
            price: times(self.price),
            carbon: times(self.carbon),
        }
    }
}

impl AddAssign for RatedEnergy {
    fn add_assign(&mut self, other: Self) {
        for (sum, other) in [
            (&mut self.price, other.price),
            (&mut self.carbon, other.carbon),
        ] {
            sum.joules_times_rate += other.joules_times_rate;
            sum.joules_without_rate += other.joules_without_rate;
        }
    }
}

impl RatedSum {
    /// The sum, or `None` if some of the energy has no rate.
    pub fn if_complete(self) -> Option<f64> {
        (self.joules_without_rate == 0.0).then_some(self.joules_times_rate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An hour, a gap of a quarter hour, three rows of five minutes, and one more of those.
    fn rates() -> VaryingRates {
        let rows = [
            (0, 3_600, -2.0),
            (4_500, 4_800, 3.0),
            (4_800, 5_100, 6.0),
            (5_100, 5_400, 12.0),
            (5_400, 5_700, 1.0),
        ];
        let rows = rows.map(|(from, to, value)| RateRow { from, to, value });
        VaryingRates {
            price: Some(RateTable(rows.into())),
            carbon: None,
        }
    }

    #[test]
    fn a_quarter_hour_has_the_mean_of_its_rows_or_no_rate() {
        let table = rates().price.unwrap();
        let means = [-1, 0, 3, 4, 5, 6, 7].map(|slot| table.mean_in(Slot(slot)));
        let hour = Some(-2.0);
        assert_eq!(means, [None, hour, hour, None, Some(7.0), None, None]);
    }

    #[test]
    fn energy_in_a_gap_makes_the_sum_unknown() {
        let mut sum = rates().apply(Slot(0), 10.0);
        sum += rates().apply(Slot(5), 100.0);
        sum += rates().apply(Slot(4), 0.0);
        assert_eq!(sum.times(0.5).price.if_complete(), Some(340.0));
        sum += rates().apply(Slot(4), 1.0);
        assert_eq!(sum.price.if_complete(), None);
    }

    #[test]
    fn gaps_are_found_before_between_and_after_the_rows() {
        let table = rates().price.unwrap();
        assert_eq!(
            table.gaps(-900..7_200),
            [-900..0, 3_600..4_500, 5_700..7_200]
        );
        assert_eq!(table.gaps(0..3_600), []);
        assert_eq!(table.gaps(4_000..4_000), []);
    }

    #[test]
    fn a_part_of_a_quarter_hour_needs_all_its_rows() {
        let part = rates().within(4_900..5_000).price.unwrap();
        assert_eq!((part.0.len(), part.mean_in(Slot(5))), (3, Some(7.0)));
        let gaps = rates().price.unwrap().gaps(5_400..5_500);
        assert_eq!(gaps.first(), Some(&(5_700..6_300)));
    }
}

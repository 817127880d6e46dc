//! Decides whether a date such as 01/02/2026 has the day or the month first.

use anyhow::{Result, bail};

use super::options::{DateOrder, RateFileOptions};
use super::rows::WrittenRow;

/// The whole file has one order. Every date in it exists in the order that is returned.
pub fn choose(rows: &[WrittenRow], options: &RateFileOptions) -> Result<DateOrder> {
    let flag = options.flag("date-order");
    let (mut order, mut settled_by) = (options.date_order, flag.clone());
    let (mut undecided, mut by_midnight) = (None, None);
    for row in rows {
        let (line, start) = (row.line, &row.time.start);
        for time in [start].into_iter().chain(&row.time.end) {
            let fitting = match time.dates {
                [Some(_), None] => DateOrder::DayFirst,
                [None, Some(_)] => DateOrder::MonthFirst,
                [Some(one), Some(other)] if one != other => {
                    undecided = undecided.or(Some((line, one, other)));
                    continue;
                }
                _ => continue,
            };
            match order {
                None => (order, settled_by) = (Some(fitting), format!("line {line}")),
                Some(order) if order == fitting => {}
                Some(_) => bail!(
                    "line {line} has day and month in another order than {settled_by}. Use one throughout"
                ),
            }
        }
        by_midnight = by_midnight.or_else(|| order_across_midnight(row));
    }
    match (order.or(by_midnight), undecided) {
        (None, Some((line, one, other))) => bail!(
            "the date on line {line} could be {one} or {other}. Give {flag} with day-first or month-first"
        ),
        (order, _) => Ok(order.unwrap_or(DateOrder::DayFirst)),
    }
}

/// A row from 23:00 to 00:00 ends on the next day, and not in the next month.
fn order_across_midnight(row: &WrittenRow) -> Option<DateOrder> {
    let start = &row.time.start;
    let end = (row.time.end.as_ref()).filter(|end| end.clock < start.clock)?;
    let orders = [DateOrder::DayFirst, DateOrder::MonthFirst];
    orders.into_iter().find(|&order| {
        let next_day = start.dates[order as usize].and_then(|date| date.tomorrow().ok());
        next_day.is_some() && next_day == end.dates[order as usize]
    })
}

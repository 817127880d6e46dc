//! `jobwatt report`: the bill, which is a period's energy by account, user, partition, QOS or job.
//!
//! The module `query` adds up the period's usage. `from_usage` makes the `rows` from that, and `warnings`
//! says what it may lack. The bill is printed as JSON, by `text` as a table, or by `spreadsheet` as
//! CSV. `period` reads and checks the times that the user gives.

mod from_usage;
pub mod period;
mod rows;
pub mod spreadsheet;
pub mod text;
mod warnings;

use super::cost;
use crate::query::{Grouping, PeriodRequest, PeriodUsage};
pub use rows::Bill;

/// Refuses keys that a bill cannot be grouped by.
pub fn check_groupings(by: &[Grouping]) -> Result<(), &'static str> {
    match by {
        [_] => Ok(()),
        [a, b] if a != b && !by.contains(&Grouping::Job) => Ok(()),
        _ => Err(
            "give --by one key, or two such as account,user. With --by job, each row has all keys",
        ),
    }
}

/// Makes the bill, with its warnings, from the `usage` that was found for `request`.
pub fn make(mut usage: PeriodUsage, request: &PeriodRequest) -> Bill {
    let mut bill = Bill::new(&mut usage, request);
    let found = warnings::of_bill(&bill, &usage);
    // A closed period has its own rates, without gaps.
    let gaps = match usage.closed {
        Some(_) => Vec::new(),
        None => cost::gap_warnings(
            &usage.assumptions,
            &request.rates,
            usage.period.from..usage.period.to,
        ),
    };
    bill.warnings = [usage.warnings, found, gaps].concat();
    // `withheld_notice` says that an exporter hid jobs because of Slurm's PrivateData. Pushes over
    // OTLP hide nothing, so Prometheus may have those jobs all the same. The notice is therefore
    // shown only as a possible cause of other warnings.
    if !bill.warnings.is_empty() {
        bill.warnings.extend(usage.withheld_notice);
    }
    bill
}

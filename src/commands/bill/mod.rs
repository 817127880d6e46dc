//! `jobwatt report`: the bill, which is a period's energy by account, user or partition.
//!
//! The module `query` adds up the period's usage. `rows` makes the bill from that, and `warnings`
//! says what it may lack. The bill is printed as JSON, or by `text` as a table or as CSV. `period`
//! reads and checks the times that the user gives.

pub mod period;
mod rows;
pub mod text;
mod warnings;

use crate::model::Assumptions;
use crate::query::{PeriodRequest, PeriodUsage};
pub use rows::Bill;

/// Makes the bill, with its warnings, from the `usage` that was found for `request`. `assumptions`
/// are the power usage effectiveness (PUE), carbon intensity and price that the user gave.
pub fn make(usage: PeriodUsage, request: &PeriodRequest, assumptions: Assumptions) -> Bill {
    let mut bill = Bill::new(&usage, request, assumptions);
    let found = warnings::of_bill(&bill, &usage);
    bill.warnings = [usage.warnings, found].concat();
    // `withheld_notice` says that an exporter hid jobs because of Slurm's PrivateData. Pushes over
    // OTLP hide nothing, so Prometheus may have those jobs all the same. The notice is therefore
    // shown only as a possible cause of other warnings.
    if !bill.warnings.is_empty() {
        bill.warnings.extend(usage.withheld_notice);
    }
    bill
}

//! A bill and its rows. These structs are also the JSON of `jobwatt report`.
//!
//! There is a row for each *owner*, such as an account or a job, and one for the jobs whose
//! owner is `unknown`. Nodes charge energy to four *consumers*: `jobs`, which those rows divide,
//! and three that get a row each: `system` (work outside jobs), `unallocated` (CPUs and GPUs that
//! no job held) and `unidentified` (what may be a job's, when the node could not tell which job's).
//! The `meter` row is the sum of all other rows, which is what the nodes' meters counted. A bill
//! with a filter, or for a user who may not see every job, has only the owners' rows, and calls their sum `total`.

use std::borrow::Cow;
use std::sync::Arc;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::period::parse_time;
use crate::commands::cost::Cost;
use crate::commands::terminal;
use crate::model::Assumptions;
use crate::query::{Caveat, Grouping, OwnerFilter, TimeRange};

/// Values of [`BillRow::kind`].
pub const UNKNOWN_OWNER: &str = "unknown";
pub const UNIDENTIFIED: &str = "unidentified";
pub const METER: &str = "meter";
pub const TOTAL: &str = "total";

#[derive(Debug, Serialize, Deserialize)]
pub struct Bill {
    /// Such as `account`, or `account,user`.
    pub by: String,
    #[serde(skip)]
    pub groupings: Vec<Grouping>,
    /// `None` if the bill is for all jobs.
    pub filter: Option<OwnerFilter>,
    /// Whether it has only the jobs that Slurm lets the user see.
    pub restricted: bool,
    /// `from`, `to` and `created` are in RFC 3339 form, in UTC.
    pub from: String,
    pub to: String,
    #[serde(skip)]
    pub period: TimeRange,
    pub cluster: Option<String>,
    /// The kind of source, such as `prometheus`, and its URL or paths.
    pub source: String,
    pub location: String,
    pub jobwatt_version: String,
    /// For a closed period, when it was closed.
    pub created: String,
    pub closed: bool,
    /// All rows but the meter's. Owners come first: by falling energy, and jobs by their ids.
    pub rows: Vec<BillRow>,
    pub meter: BillRow,
    /// These are not part of `meter`.
    pub corrections: Vec<BillCorrection>,
    /// Whether the *whole-node estimate* was asked for: shares of a meter for the entire node, such
    /// as a BMC, in place of RAPL and GPUs on the nodes that have one.
    pub estimate: bool,
    /// What the energy covers: RAPL's domains, `gpu` and `whole_node_estimate`.
    pub domains: Vec<String>,
    /// The time for which nodes were on, added up over nodes.
    pub node_hours: f64,
    /// The part of `node_hours` for which energy is missing.
    pub unmeasured_node_hours: f64,
    /// The time for which nodes were down. It is not part of `node_hours`.
    pub down_node_hours: f64,
    /// The time for which the source has nothing from any node.
    pub hours_without_data: f64,
    /// The PUE, carbon intensity and price that the user gave, from which each row's `cost` comes.
    pub assumptions: Assumptions,
    pub warnings: Vec<String>,
}

/// What the bill of an earlier, closed period lacked, or had too much if it is negative.
#[derive(Debug, Serialize, Deserialize)]
pub struct BillCorrection {
    pub from: String,
    pub to: String,
    #[serde(skip)]
    pub period: TimeRange,
    /// Those with which that period was closed.
    pub assumptions: Assumptions,
    pub rows: Vec<BillRow>,
}

/// All that a row is grouped by. What is unknown, or not grouped by, is left out.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RowLabels {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qos: Option<Arc<str>>,
    /// The raw id, while the row's name may be such as `123_4`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_id: Option<u32>,
    /// In Unix seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_time: Option<i64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BillRow {
    /// For an owner's row, the first thing that the bill is grouped by, such as `account`. Otherwise
    /// `unknown`, `system`, `unallocated`, `unidentified`, `meter` or `total`.
    pub kind: Cow<'static, str>,
    /// The name of that first thing.
    pub name: Option<String>,
    #[serde(flatten)]
    pub labels: RowLabels,
    /// `None` for a row that is not about jobs.
    pub jobs: Option<usize>,
    /// `None` for an owner whose nodes reported nothing.
    pub energy_joules: Option<f64>,
    /// The same as an exact integer, which only the history has.
    pub energy_microjoules: Option<i128>,
    pub energy_kwh: Option<f64>,
    /// The part of the energy that is the row's share of the overhead, if that is spread.
    pub overhead_kwh: Option<f64>,
    /// The part of the energy that GPUs measured. It is `None` if the bill has no GPUs.
    pub gpu_kwh: Option<f64>,
    /// The part of the energy that is for CPUs and GPUs which were held and left idle. Only the
    /// history has it, and it is 0 for a row that is not about jobs.
    pub waste_kwh: Option<f64>,
    /// Whether that is known for only some of the jobs' CPUs, GPUs or time.
    pub waste_is_partial: bool,
    #[serde(flatten)]
    pub cost: Cost,
    /// The reasons why an owner's energy may not be right.
    #[serde(rename = "doubts")]
    pub caveats: Vec<Caveat>,
}

impl Bill {
    /// Fills in the fields that JSON leaves out. Returns `None` if the others do not allow that.
    pub fn completed(mut self) -> Option<Self> {
        let times = |from: &str, to: &str| {
            Some(TimeRange {
                from: parse_time(from).ok()?,
                to: parse_time(to).ok()?,
            })
        };
        let groupings = self
            .by
            .split(',')
            .map(|name| Grouping::from_str(name, false).ok());
        self.groupings = groupings.collect::<Option<_>>()?;
        self.period = times(&self.from, &self.to)?;
        for correction in &mut self.corrections {
            correction.period = times(&correction.from, &correction.to)?;
        }
        Some(self)
    }

    /// Every row, with the meter's last.
    pub fn all_rows(&self) -> impl Iterator<Item = &BillRow> {
        self.rows.iter().chain([&self.meter])
    }

    /// A row's figure as it is printed, with so many decimal places. The meter's is the sum of the
    /// other rows after rounding, so that a column adds up to the cent.
    pub fn rounded(&self, row: &BillRow, figure: RowFigure, places: usize) -> Option<f64> {
        // A small cost at a negative price rounds to -0, and adding 0 turns that into 0.
        let round = |row: &BillRow| figure(row).map(|value| terminal::rounded(value, places) + 0.0);
        match row.is_sum() {
            true => figure(row).map(|_| {
                self.rows
                    .iter()
                    .filter_map(round)
                    .fold(0.0, |sum, it| sum + it)
            }),
            false => round(row),
        }
    }
}

/// Picks one figure out of a row.
pub type RowFigure = fn(&BillRow) -> Option<f64>;

impl BillRow {
    pub fn is_sum(&self) -> bool {
        [METER, TOTAL].contains(&&*self.kind)
    }

    /// The name, or the kind in parentheses for a row that has none.
    pub fn title(&self) -> String {
        self.name
            .clone()
            .unwrap_or_else(|| format!("({})", self.kind))
    }

    /// A *caveat* is a reason why a row's energy may be wrong. The output calls caveats "doubts".
    pub fn caveat_codes(&self) -> String {
        Vec::<&str>::from_iter(self.caveats.iter().map(|&caveat| caveat.into())).join(" ")
    }
}

//! What a bill needs to know of some usage, as integers that add up, and who pays for it.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::sql::table_row;
use crate::model::{Consumer, Microjoules, Micros, OverheadEnergy, RunRowUsage, Slot};

pub const SLOTS_IN_A_DAY: i64 = 96;

/// The first slot of the day, in UTC, that contains `slot`.
pub fn day_of(slot: Slot) -> Slot {
    Slot(slot.0 - slot.0.rem_euclid(SLOTS_IN_A_DAY))
}

/// An owner's id in the table `owners`, or one of the constants.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Payer(pub(super) i64);

impl Payer {
    pub const UNKNOWN_OWNER: Self = Self(0);
    pub(super) const SYSTEM: Self = Self(-1);
    pub(super) const UNALLOCATED: Self = Self(-2);
    pub(super) const UNIDENTIFIED: Self = Self(-3);

    pub fn consumer(self) -> Consumer {
        match self {
            Self::SYSTEM => Consumer::System,
            Self::UNALLOCATED => Consumer::Unallocated,
            Self::UNIDENTIFIED => Consumer::Unidentified,
            _ => Consumer::Jobs,
        }
    }
}

/// Microjoules, microseconds or a count. A month of a large cluster needs more than 64 bits, and a
/// correction can be negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Total(pub i128);

impl From<Micros> for Total {
    fn from(time: Micros) -> Self {
        Self(time.0.into())
    }
}

impl Total {
    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1e6
    }
}

table_row! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    pub struct Amounts {
        pub rapl: Total,
        pub gpu: Total,
        /// What the whole-node estimate has beyond `rapl` and `gpu`. It is 0 on a node without a
        /// meter for the whole node, which is then billed those two.
        pub rest_of_node: Total,
        /// While this is 0, the energy is unknown.
        pub rows_with_energy: Total,
        /// The time that runs spent on nodes. The fields below are parts of it.
        pub elapsed: Total,
        pub unmeasured: Total,
        pub estimated: Total,
        pub unconfined: Total,
        pub whole_node_measured: Total,
        /// The time for which the journal's rows are missing, so that a record stands in for them.
        pub from_record: Total,
        /// The part of `rapl` and `gpu` that is for CPUs and GPUs which were held and left idle.
        pub waste: Total,
        /// The waste of CPUs in the time `unconfined`, when a node takes a job to hold all of its
        /// CPUs. It is not in `waste`, and is real only if Slurm did give the job all of them.
        pub unconfined_waste: Total,
        /// The time for which a node has given the energy of CPUs or GPUs, but not their waste.
        pub waste_unknown: Total,
    }
}

impl Amounts {
    pub(super) fn of_run(usage: &RunRowUsage) -> Self {
        let [package, dram] = [usage.package, usage.dram].map(|parts| parts.map(|it| it.total()));
        let with_estimate = usage
            .platform
            .map(|_| usage.elapsed - usage.platform_unmeasured);
        let energy = Self::of_energy(&OverheadEnergy {
            package,
            dram,
            gpu: usage.gpu,
            platform: usage.platform,
        });
        // Energy is checked for overflow, so holding the waste to it protects the sums of both.
        let part_of = |energy: Total, waste: Option<Microjoules>| {
            let known = waste.map(|waste| i128::from(waste.0).min(energy.0));
            known.or((energy.0 == 0).then_some(0))
        };
        let of_cpus = part_of(energy.rapl, usage.cpu_waste);
        let of_gpus = part_of(energy.gpu, usage.gpu_waste);
        let unconfined_waste = of_cpus.filter(|_| !usage.unconfined.is_zero()).unwrap_or(0);
        // Without a driver's busy time, a node sees waste only while a GPU has no process.
        let lacks_busy_time = usage.gpu_busy.is_none() && of_gpus < Some(energy.gpu.0);
        let is_waste_unknown = of_cpus.and(of_gpus).is_none() || lacks_busy_time;
        Self {
            waste: Total(of_cpus.unwrap_or(0) - unconfined_waste + of_gpus.unwrap_or(0)),
            unconfined_waste: Total(unconfined_waste),
            waste_unknown: usage.elapsed.times(is_waste_unknown.into()).into(),
            elapsed: usage.elapsed.into(),
            unmeasured: usage.rapl_unmeasured.max(usage.gpu_unmeasured).into(),
            estimated: usage.estimated.into(),
            unconfined: usage.unconfined.into(),
            whole_node_measured: with_estimate.unwrap_or_default().into(),
            ..energy
        }
    }

    pub(super) fn of_energy(energy: &OverheadEnergy) -> Self {
        let known = |energy: Option<Microjoules>| i128::from(energy.unwrap_or_default().0);
        let (rapl, gpu) = (
            known(energy.package) + known(energy.dram),
            known(energy.gpu),
        );
        let rest = energy
            .platform
            .map_or(0, |all| i128::from(all.0) - rapl - gpu);
        Self {
            rapl: Total(rapl),
            gpu: Total(gpu),
            rest_of_node: Total(rest),
            rows_with_energy: Total((*energy != OverheadEnergy::default()).into()),
            ..Self::default()
        }
    }

    /// The energy that a bill counts.
    pub fn microjoules(&self, whole_node: bool) -> i128 {
        self.rapl.0 + self.gpu.0 + if whole_node { self.rest_of_node.0 } else { 0 }
    }

    pub(super) fn map(self, change: impl Fn(i128) -> i128) -> Self {
        self.zip(self, |value, _| change(value))
    }

    pub(super) fn negated(self) -> Self {
        self.map(|value| -value)
    }

    pub(super) fn zip(self, other: Self, combine: impl Fn(i128, i128) -> i128) -> Self {
        let of = |field: fn(&Self) -> Total| Total(combine(field(&self).0, field(&other).0));
        Self {
            rapl: of(|it| it.rapl),
            gpu: of(|it| it.gpu),
            rest_of_node: of(|it| it.rest_of_node),
            rows_with_energy: of(|it| it.rows_with_energy),
            elapsed: of(|it| it.elapsed),
            unmeasured: of(|it| it.unmeasured),
            estimated: of(|it| it.estimated),
            unconfined: of(|it| it.unconfined),
            whole_node_measured: of(|it| it.whole_node_measured),
            from_record: of(|it| it.from_record),
            waste: of(|it| it.waste),
            unconfined_waste: of(|it| it.unconfined_waste),
            waste_unknown: of(|it| it.waste_unknown),
        }
    }

    /// A job that Slurm gave all of a node's CPUs needs no cpuset to show which it held.
    pub(super) fn as_billed(mut self, has_whole_node: bool) -> Self {
        if has_whole_node {
            self.unconfined = Total(0);
            self.waste.0 += std::mem::take(&mut self.unconfined_waste).0;
        }
        self
    }

    /// The statement that adds these columns to a row of `table`, whose key is three columns.
    pub(super) fn sql_to_add_to(table: &str) -> String {
        let sums = Self::COLUMNS
            .iter()
            .map(|name| format!("{name} = {name} + excluded.{name}"));
        let (values, sums) = (Self::placeholders(), Vec::from_iter(sums).join(", "));
        format!("INSERT INTO {table} VALUES (?, ?, ?, {values}) ON CONFLICT DO UPDATE SET {sums}")
    }
}

impl AddAssign for Amounts {
    fn add_assign(&mut self, other: Self) {
        *self = self.zip(other, |a, b| a + b);
    }
}

/// The meters whose names stand for the bits of `days.meters`, from the lowest.
pub const METER_NAMES: [&str; 4] = ["package", "dram", "gpu", "platform"];

/// The bits for the meters that are present, which are in the order of [`METER_NAMES`].
pub fn meter_bits(are_present: [bool; 4]) -> u8 {
    (0..4).map(|bit| u8::from(are_present[bit]) << bit).sum()
}

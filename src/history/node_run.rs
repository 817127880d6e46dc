//! A *node run*, which is what one node saw of one start of a job, and its steps. Its totals are
//! the sums of the journal's rows, completed by its record once it has ended.

use std::ops::AddAssign;
use std::sync::LazyLock;

use rusqlite::{Connection, Result};

use super::amounts::{Amounts, Payer, meter_bits};
use super::spans::Span;
use super::sql::{CachedSql, table_row};
use crate::model::{
    CpuTime, EnergyParts, Microjoules, Micros, RunIdentity, RunRowUsage, Slot, UnixMicros,
};
use crate::store::record::{DeviceEnergy, JoulesByPart, Record};

/// A record has joules as floating-point numbers, so it may differ from the rows by rounding.
const ROUNDING: Microjoules = Microjoules(1_000);

table_row! {
    #[derive(Clone, Debug, PartialEq)]
    pub struct NodeRun {
        pub id: i64,
        pub node: i64,
        pub job_id: Option<u32>,
        pub sluid: Option<String>,
        pub start: UnixMicros,
        /// Its end, or the end of its latest row.
        pub end: UnixMicros,
        /// Its usage lies in these slots and those between, even if the node's clock was set.
        pub first_slot: Slot,
        pub last_slot: Slot,
        pub has_ended: bool,
        pub is_cut_off: bool,
        /// The start of Slurm's run that it belongs to, if that is known.
        pub run_start: Option<UnixMicros>,
        pub owner: Payer,
        /// Whether Slurm gave that run all of the node's CPUs.
        pub has_whole_node: bool,
        /// Whether sacct has been asked for its job, so that no run of the job is missing.
        pub is_checked: bool,
        /// The entry that was its latest row.
        pub last_journal: Option<i64>,
        pub last_sequence: i64,
        /// This is set if its record had more energy than its rows. The totals up to this time are
        /// then the record's, and rows that arrive for that time add nothing to them.
        pub topped_up_until: Option<UnixMicros>,
        pub package: Option<Microjoules>,
        pub dram: Option<Microjoules>,
        /// The part of `package` and `dram` that the hardware would have used without any work.
        pub idle: Microjoules,
        pub gpu: Option<Microjoules>,
        pub platform: Option<Microjoules>,
        pub cpu: Option<Micros>,
        pub gpu_busy: Option<Micros>,
        pub cpu_waste: Option<Microjoules>,
        pub gpu_waste: Option<Microjoules>,
        pub elapsed: Micros,
        pub rapl_unmeasured: Micros,
        pub gpu_unmeasured: Micros,
        pub platform_unmeasured: Micros,
        pub estimated: Micros,
        pub unconfined: Micros,
        pub cpus: u32,
        /// This and the rest come from its record.
        pub kilohertz: Option<u32>,
        pub is_dram_corrected: bool,
        pub gpus_held: Option<u32>,
        pub gpus_used: Option<u32>,
        pub gpu_memory_peak: Option<i64>,
        pub memory_peak: Option<i64>,
        pub memory_limit: Option<i64>,
    }
}

table_row! {
    #[derive(Clone, Debug)]
    pub struct StoredStep {
        pub node_run: i64,
        pub step: String,
        pub start: UnixMicros,
        pub elapsed: Micros,
        pub unmeasured: Micros,
        pub package: Option<Microjoules>,
        pub dram: Option<Microjoules>,
        pub gpu: Option<Microjoules>,
        pub gpu_unmeasured: Micros,
        pub cpu: Option<Micros>,
        pub kilohertz: Option<u32>,
    }
}

impl NodeRun {
    /// Finds it, or stores it without any usage. `slot` is that of its first usage.
    pub(super) fn find_or_add(
        db: &Connection,
        node: i64,
        run: &RunIdentity,
        slot: Slot,
    ) -> Result<Self> {
        let found = match &run.sluid {
            Some(sluid) => {
                let sql = "SELECT * FROM node_runs WHERE sluid = ? AND node = ? AND start = ?";
                db.first(sql, (sluid, node, run.start), Self::read)?
            }
            None => {
                let sql = "SELECT * FROM node_runs WHERE job_id = ? AND node = ? AND start = ?";
                db.first(sql, (run.job_id, node, run.start), Self::read)?
            }
        };
        if let Some(found) = found {
            return Ok(found);
        }
        let sql = "INSERT INTO node_runs (
                node, job_id, sluid, start, end, first_slot, last_slot, has_ended, is_cut_off, owner,
                has_whole_node, is_checked, last_sequence, idle, elapsed, rapl_unmeasured, gpu_unmeasured,
                platform_unmeasured, estimated, unconfined, cpus, is_dram_corrected)
            VALUES (?1, ?2, ?3, ?4, ?4, ?5, ?5, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)";
        db.run(sql, (node, run.job_id, &run.sluid, run.start, slot))?;
        let mut added = db.prepare_cached("SELECT * FROM node_runs WHERE id = ?")?;
        added.query_row([db.last_insert_rowid()], Self::read)
    }

    /// Writes what differs from `before`. SQLite rewrites the index of every column that a statement
    /// names, so most rows, which change no such column, use a statement that names none.
    pub(super) fn save(&self, db: &Connection, before: &Self) -> Result<()> {
        fn update_except(unchanged: &[&str]) -> String {
            let numbered = NodeRun::COLUMNS.iter().zip(1..).skip(1);
            let changed = numbered.filter(|(name, _)| !unchanged.contains(name));
            let changes = changed.map(|(name, number)| format!("{name} = ?{number}"));
            format!(
                "UPDATE node_runs SET {} WHERE id = ?1",
                Vec::from_iter(changes).join(", ")
            )
        }
        static ALL: LazyLock<String> = LazyLock::new(|| update_except(&[]));
        static UNINDEXED: LazyLock<String> =
            LazyLock::new(|| update_except(&["node", "job_id", "sluid", "first_slot", "owner"]));
        let indexed = |run: &Self| (run.job_id, run.first_slot, run.owner);
        match indexed(self) == indexed(before) {
            true if self == before => Ok(()),
            true => db.run(&UNINDEXED, &*self.values()).map(drop),
            false => db.run(&ALL, &*self.values()).map(drop),
        }
    }

    /// It has none while only some of its steps have been reported.
    pub fn has_usage(&self) -> bool {
        self.last_journal.is_some() || self.has_ended
    }

    pub(super) fn span(&self) -> Span {
        self.start..self.end.max(self.start)
    }

    pub(super) fn add_row(&mut self, row: &RunRowUsage) {
        self.combine(row, true);
    }

    /// Takes the totals of its record where they are higher than those of its rows, as after a hole.
    /// They are lower if the node's counters started from 0 during the run. Returns whether the
    /// record has energy that the rows lack.
    pub(super) fn add_record(&mut self, record: &Record) -> bool {
        let mut usage = usage_of(record);
        let recorded = Amounts::of_run(&usage);
        let surplus = recorded.microjoules(false) - self.amounts().microjoules(false);
        let has_more = !self.has_usage() || surplus > ROUNDING.0.into();
        if !has_more {
            // A run that began before the node's counters did has its earlier time only in the record.
            usage = RunRowUsage {
                cpu: usage.cpu,
                elapsed: usage.elapsed,
                rapl_unmeasured: self.rapl_unmeasured + (usage.elapsed - self.elapsed),
                cpus: usage.cpus,
                ..RunRowUsage::default()
            };
        }
        self.combine(&usage, false);
        let end = UnixMicros(micros(record.end_time).0);
        // A record that was cut off says nothing about the end if later usage is known.
        if !record.cut_off || (!self.has_ended && end >= self.end) {
            (self.end, self.has_ended, self.is_cut_off) = (end, true, record.cut_off);
            self.kilohertz = kilohertz(record);
        }
        let (resources, bytes) = (record.resources(), |bytes: Option<u64>| {
            bytes?.try_into().ok()
        });
        self.is_dram_corrected |= record.dram_corrected;
        self.gpus_held = self.gpus_held.max(resources.gpus_held);
        self.gpus_used = self.gpus_used.max(resources.gpus_used);
        self.gpu_memory_peak = self.gpu_memory_peak.max(bytes(resources.gpu_memory_peak));
        self.memory_peak = self.memory_peak.max(bytes(resources.memory.peak));
        self.memory_limit = self.memory_limit.max(bytes(resources.memory.limit));
        has_more
    }

    /// Adds each figure of `usage`, or keeps the higher of the two.
    fn combine(&mut self, usage: &RunRowUsage, adds: bool) {
        fn one<T: AddAssign + Ord + Copy>(total: &mut T, amount: T, adds: bool) {
            match adds {
                true => *total += amount,
                false => *total = amount.max(*total),
            }
        }
        fn known<T: AddAssign + Ord + Copy + Default>(
            total: &mut Option<T>,
            amount: Option<T>,
            adds: bool,
        ) {
            if let Some(amount) = amount {
                one(total.get_or_insert_default(), amount, adds);
            }
        }
        let idle = [usage.package, usage.dram]
            .into_iter()
            .flatten()
            .map(|parts| parts.idle);
        known(
            &mut self.package,
            usage.package.map(EnergyParts::total),
            adds,
        );
        known(&mut self.dram, usage.dram.map(EnergyParts::total), adds);
        one(&mut self.idle, idle.sum(), adds);
        known(&mut self.gpu, usage.gpu, adds);
        known(&mut self.platform, usage.platform, adds);
        known(&mut self.cpu, usage.cpu.map(|cpu| cpu.total), adds);
        known(&mut self.gpu_busy, usage.gpu_busy, adds);
        known(&mut self.cpu_waste, usage.cpu_waste, adds);
        known(&mut self.gpu_waste, usage.gpu_waste, adds);
        one(&mut self.elapsed, usage.elapsed, adds);
        one(&mut self.rapl_unmeasured, usage.rapl_unmeasured, adds);
        one(&mut self.gpu_unmeasured, usage.gpu_unmeasured, adds);
        one(
            &mut self.platform_unmeasured,
            usage.platform_unmeasured,
            adds,
        );
        one(&mut self.estimated, usage.estimated, adds);
        one(&mut self.unconfined, usage.unconfined, adds);
        self.cpus = usage.cpus;
    }

    /// Its totals, as a bill counts them.
    pub(super) fn amounts(&self) -> Amounts {
        let as_parts = |active| EnergyParts {
            active,
            idle: Microjoules::ZERO,
        };
        Amounts::of_run(&RunRowUsage {
            package: self.package.map(as_parts),
            dram: self.dram.map(as_parts),
            gpu: self.gpu,
            platform: self.platform,
            gpu_busy: self.gpu_busy,
            cpu_waste: self.cpu_waste,
            gpu_waste: self.gpu_waste,
            elapsed: self.elapsed,
            rapl_unmeasured: self.rapl_unmeasured,
            gpu_unmeasured: self.gpu_unmeasured,
            platform_unmeasured: self.platform_unmeasured,
            estimated: self.estimated,
            unconfined: self.unconfined,
            ..RunRowUsage::default()
        })
    }

    pub(super) fn meters(&self) -> u8 {
        meter_bits([self.package, self.dram, self.gpu, self.platform].map(|it| it.is_some()))
    }
}

impl StoredStep {
    /// The step id under which steps that had no series of their own are added up.
    pub(super) const OTHER: &str = "other";

    pub(super) fn new(node_run: i64, step: &str, record: &Record) -> Self {
        let usage = usage_of(record);
        Self {
            node_run,
            step: if record.folded { Self::OTHER } else { step }.into(),
            start: UnixMicros(micros(record.identity.start_time).0),
            elapsed: usage.elapsed,
            unmeasured: usage.rapl_unmeasured,
            package: usage.package.map(EnergyParts::total),
            dram: usage.dram.map(EnergyParts::total),
            gpu: usage.gpu,
            gpu_unmeasured: usage.gpu_unmeasured,
            cpu: usage.cpu.map(|cpu| cpu.total),
            kilohertz: kilohertz(record),
        }
    }
}

/// A negative number becomes 0, and one that is too large the highest value.
pub fn micros(seconds: f64) -> Micros {
    Micros((seconds * 1e6).round() as u64)
}

fn kilohertz(record: &Record) -> Option<u32> {
    (record.average_frequency_hertz).map(|hertz| (hertz / 1e3).round() as u32)
}

/// A record's totals in the form of one row for the whole run.
pub fn usage_of(record: &Record) -> RunRowUsage {
    let energy = |joules: f64| Microjoules((joules * 1e6).round() as u64);
    let parts = |parts: &JoulesByPart| EnergyParts {
        active: energy(parts.active),
        idle: energy(parts.idle),
    };
    let of_device = |device: &Option<DeviceEnergy>| device.as_ref()?.energy_joules.map(energy);
    let unmeasured = |device: &Option<DeviceEnergy>| {
        micros(
            device
                .as_ref()
                .map_or(0.0, |device| device.unmeasured_seconds),
        )
    };
    let elapsed = micros(record.elapsed_seconds);
    RunRowUsage {
        package: record.energy_joules.package.as_ref().map(parts),
        dram: record.energy_joules.dram.as_ref().map(parts),
        gpu: of_device(&record.gpu),
        platform: of_device(&record.platform_estimate),
        cpu: (record.cpu_seconds.as_ref()).map(|modes| CpuTime {
            total: micros(modes.user) + micros(modes.system),
            system: micros(modes.system),
        }),
        gpu_busy: (record.gpu.as_ref()).and_then(|gpu| gpu.busy_seconds.map(micros)),
        cpu_waste: record.cpu_waste_joules.map(energy),
        gpu_waste: record.gpu_waste_joules.map(energy),
        elapsed,
        cpus: record.cpus,
        rapl_unmeasured: elapsed - micros(record.measured_seconds),
        gpu_unmeasured: unmeasured(&record.gpu),
        platform_unmeasured: unmeasured(&record.platform_estimate),
        estimated: micros(record.estimated_seconds.unwrap_or(0.0)),
        unconfined: if record.unconfined {
            elapsed
        } else {
            Micros::ZERO
        },
    }
}

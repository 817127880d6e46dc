//! The format of one line of `records.jsonl`. `docs/files.md` describes it.

use serde::{Deserialize, Serialize};

use crate::model::{Ended, Estimate, Microjoules, Micros, Parts};

const VERSION: u32 = 1;
/// The older half, and the newer.
pub const FILES: [&str; 2] = ["records.jsonl.1", "records.jsonl"];
/// Longer than any record.
pub const MAX_LINE: u64 = 4_096;

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    kind: String,
    pub node: String,
    #[serde(flatten)]
    pub identity: Identity,
    pub run: u32,
    pub end_time: f64,
    pub elapsed_seconds: f64,
    pub cpus: u32,
    pub energy_joules: Domains,
    pub cpu_seconds: Option<Modes>,
    average_watts: Option<f64>,
    pub average_frequency_hertz: Option<f64>,
    pub measured_seconds: f64,
    coverage: Option<f64>,
    pub folded: bool,
    pub estimated: bool,
    /// Absent from the records of releases that did not count it.
    #[serde(default)]
    pub estimated_seconds: Option<f64>,
    #[serde(default)]
    pub unconfined: bool,
    pub cut_off: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<Beyond>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub platform_estimate: Option<Beyond>,
}

/// From meters other than RAPL.
#[derive(Debug, Serialize, Deserialize)]
pub struct Beyond {
    pub energy_joules: Option<f64>,
    pub unmeasured_seconds: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    busy_seconds: Option<f64>,
}

/// What tells a record from every other.
#[derive(Debug, Serialize, Deserialize)]
pub struct Identity {
    pub job_id: Option<u32>,
    sluid: Option<String>,
    pub step_id: Option<String>,
    pub start_time: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Domains {
    pub package: Option<Joules>,
    pub dram: Option<Joules>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Joules {
    pub active: f64,
    pub idle: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Modes {
    pub user: f64,
    pub system: f64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Unreadable {
    Damaged,
    Newer(u32),
}

pub fn read(line: &[u8]) -> Result<Record, Unreadable> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
        #[serde(rename = "kind")]
        _kind: String,
    }
    match serde_json::from_slice::<Record>(line) {
        Ok(record) if record.version == VERSION => Ok(record),
        _ => Err(match serde_json::from_slice(line) {
            Ok(Versioned { version, .. }) if version > VERSION => Unreadable::Newer(version),
            _ => Unreadable::Damaged,
        }),
    }
}

/// The same for two records of one job or step, even if one of them was cut off.
pub fn identity(line: &[u8]) -> Option<String> {
    serde_json::to_string(&serde_json::from_slice::<Identity>(line).ok()?).ok()
}

/// Without the newline.
pub fn line(ended: &Ended, node: &str) -> serde_json::Result<String> {
    let usage = &ended.usage;
    let [package, dram] = usage.energy.map(|parts| {
        parts.map(|Parts { active, idle }| Joules {
            active: active.joules(),
            idle: idle.joules(),
        })
    });
    let share = |of: f64| (usage.flow.measured.seconds() / of).min(1.0);
    serde_json::to_string(&Record {
        version: VERSION,
        kind: if ended.step.is_some() { "step" } else { "job" }.into(),
        node: node.into(),
        identity: Identity {
            job_id: ended.job.map(|id| id.0),
            sluid: ended.sluid.map(|sluid| sluid.to_string()),
            step_id: ended.step.map(|step| step.to_string()),
            start_time: ended.start.seconds(),
        },
        run: ended.run,
        end_time: ended.end.seconds(),
        elapsed_seconds: ended.elapsed.seconds(),
        cpus: ended.cpus,
        energy_joules: Domains { package, dram },
        cpu_seconds: usage.cpu.map(|cpu| Modes {
            user: cpu.user().seconds(),
            system: cpu.system.seconds(),
        }),
        average_watts: usage.flow.power().map(|power| power.watts()),
        average_frequency_hertz: usage.flow.frequency().map(|rate| rate.hertz()),
        measured_seconds: usage.flow.measured.seconds(),
        coverage: (!ended.elapsed.is_zero()).then(|| share(ended.elapsed.seconds())),
        folded: ended.folded,
        estimated: ended.estimated,
        estimated_seconds: Some(ended.unwatched.seconds()),
        unconfined: ended.unconfined,
        cut_off: ended.cut_off,
        gpu: usage.gpu().map(|gpu| Beyond {
            energy_joules: gpu.known_energy().map(Microjoules::joules),
            unmeasured_seconds: gpu.unmeasured.seconds(),
            busy_seconds: gpu.busy.map(Micros::seconds),
        }),
        platform_estimate: (usage.estimate() != Estimate::default()).then(|| Beyond {
            energy_joules: usage.estimate().known_energy().map(Microjoules::joules),
            unmeasured_seconds: usage.estimate().unmeasured.seconds(),
            busy_seconds: None,
        }),
    })
}

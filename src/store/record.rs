//! The format of a *record*: one line of JSON in `records.jsonl`, with the final usage of a step or
//! of one run (one start) of a job. `docs/reference/files.md` describes each field.
//!
//! Other programs read these files, so the field names here never change. A field may be added
//! without raising the version, if it has a default for the records that lack it. `null` means
//! unknown.

use serde::{Deserialize, Serialize};

use crate::model::{
    EndedUsage, EnergyParts, HostMemory, JobResources, MeterKind, Microjoules, Micros, Usage,
};

const VERSION: u32 = 1;
/// The file with the older records, and the one with the newer.
pub const FILES: [&str; 2] = ["records.jsonl.1", "records.jsonl"];
/// No record has this many bytes.
pub const MAX_LINE: u64 = 4_096;

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// This is `job` or `step`.
    kind: String,
    pub node: String,
    #[serde(flatten)]
    pub identity: RecordIdentity,
    /// Which start of the job on this node it is, from 1.
    pub run: u32,
    pub end_time: f64,
    pub elapsed_seconds: f64,
    /// The number of CPUs in its cpuset, or on the node if it had none.
    pub cpus: u32,
    /// The energy by RAPL, the processors' own meters.
    pub energy_joules: JoulesByDomain,
    /// Whether the kernel had the wrong unit for `dram`, so that jobwatt corrected its figure.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dram_corrected: bool,
    pub cpu_seconds: Option<SecondsByMode>,
    average_watts: Option<f64>,
    pub average_frequency_hertz: Option<f64>,
    /// The time for which none of its RAPL energy is missing.
    pub measured_seconds: f64,
    /// The measured time as a fraction of the elapsed time.
    coverage: Option<f64>,
    /// Whether a step had no time series of its own, so that its usage was published in the metrics
    /// under the made-up step id `other`.
    pub folded: bool,
    /// Whether jobwatt had to guess its start, or the CPU time that it used after its cgroup was
    /// last read.
    pub estimated: bool,
    /// The time for which its usage had to be guessed, mostly because jobwatt was down or stalled.
    /// Older releases did not write this.
    #[serde(default)]
    pub estimated_seconds: Option<f64>,
    /// Whether its job had no cpuset of its own.
    #[serde(default)]
    pub unconfined: bool,
    /// Whether its real end was missed, because the node rebooted or jobwatt lost its latest
    /// totals. The record then ends when jobwatt last saved them.
    pub cut_off: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<DeviceEnergy>,
    /// A job's estimated share of a meter for the whole node, such as the BMC. It is the job's RAPL
    /// and GPU energy, plus a share of what that meter shows beyond RAPL and GPUs. The share is in
    /// proportion to the CPUs that the job held.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub platform_estimate: Option<DeviceEnergy>,
    /// The GPUs that Slurm allocated to a job. This and the fields below are left out if they are
    /// unknown, as they are for every step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpus_held: Option<u32>,
    /// The GPUs on which it had a process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpus_used: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_memory_peak_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_peak_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_limit_bytes: Option<u64>,
    /// The part of `energy_joules` that is for CPUs which the job held and left idle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_waste_joules: Option<f64>,
    /// The part of the GPUs' energy that they used while they were idle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_waste_joules: Option<f64>,
}

/// The energy that GPUs or a whole-node meter measured, and the time for which the energy is
/// unknown.
#[derive(Debug, Serialize, Deserialize)]
pub struct DeviceEnergy {
    pub energy_joules: Option<f64>,
    pub unmeasured_seconds: f64,
    /// A job's share of its GPUs' busy time, where the driver gives that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub busy_seconds: Option<f64>,
}

impl DeviceEnergy {
    fn of(usage: &Usage, kind: MeterKind) -> Option<Self> {
        let by_kind = usage.by(kind)?;
        let busy = usage.gpu_busy().filter(|_| kind == MeterKind::Gpu);
        Some(Self {
            energy_joules: by_kind.energy.map(Microjoules::joules),
            unmeasured_seconds: by_kind.unmeasured.seconds(),
            busy_seconds: busy.map(Micros::seconds),
        })
    }
}

/// The fields that tell a record from every other on its node.
#[derive(Debug, Serialize, Deserialize)]
pub struct RecordIdentity {
    pub job_id: Option<u32>,
    /// Slurm's unique id for the job, if its cgroup was named by one. `job_id` may then be unknown.
    pub sluid: Option<String>,
    pub step_id: Option<String>,
    pub start_time: f64,
}

/// RAPL's domains: `package` is the processors, and `dram` is the memory.
#[derive(Debug, Serialize, Deserialize)]
pub struct JoulesByDomain {
    pub package: Option<JoulesByPart>,
    pub dram: Option<JoulesByPart>,
}

/// `idle` is what the hardware would have used with nothing running, and `active` is the rest.
#[derive(Debug, Serialize, Deserialize)]
pub struct JoulesByPart {
    pub active: f64,
    pub idle: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SecondsByMode {
    pub user: f64,
    pub system: f64,
}

/// Why a line cannot be read as a record.
#[derive(Debug, PartialEq, Eq)]
pub enum Unreadable {
    Damaged,
    /// It has this version, which a later jobwatt wrote.
    Newer(u32),
}

pub fn read(line: &[u8]) -> Result<Record, Unreadable> {
    /// `kind` is required too, so that another program's JSON is not taken for a newer record.
    #[derive(Deserialize)]
    struct RecordVersion {
        version: u32,
        #[serde(rename = "kind")]
        _kind: String,
    }
    match serde_json::from_slice::<Record>(line) {
        Ok(record) if record.version == VERSION => Ok(record),
        _ => Err(match serde_json::from_slice(line) {
            Ok(RecordVersion { version, .. }) if version > VERSION => Unreadable::Newer(version),
            _ => Unreadable::Damaged,
        }),
    }
}

/// A key that is the same for two records of one run or step, even if only one of them has
/// `cut_off` set.
pub fn identity(line: &[u8]) -> Option<String> {
    serde_json::to_string(&serde_json::from_slice::<RecordIdentity>(line).ok()?).ok()
}

/// The record of a run or step that has ended on a node whose kernel is right, without a newline.
#[cfg(feature = "internals")]
pub fn line(ended: &EndedUsage, node: &str) -> serde_json::Result<String> {
    serde_json::to_string(&Record::new(ended, node, false))
}

impl Record {
    pub fn new(ended: &EndedUsage, node: &str, is_dram_corrected: bool) -> Self {
        let (usage, resources) = (&ended.usage, ended.resources);
        let [package, dram] = usage.rapl.energy.by_domain().map(|parts| {
            parts.map(|EnergyParts { active, idle }| JoulesByPart {
                active: active.joules(),
                idle: idle.joules(),
            })
        });
        let (measured, elapsed) = (usage.rapl.measured.seconds(), ended.elapsed.seconds());
        Self {
            version: VERSION,
            kind: if ended.step.is_some() { "step" } else { "job" }.into(),
            node: node.into(),
            identity: RecordIdentity {
                job_id: ended.job.map(|id| id.0),
                sluid: ended.sluid.map(|sluid| sluid.to_string()),
                step_id: ended.step.map(|step| step.to_string()),
                start_time: ended.start.seconds(),
            },
            run: ended.run,
            end_time: ended.end.seconds(),
            elapsed_seconds: elapsed,
            cpus: ended.cpus,
            dram_corrected: is_dram_corrected && dram.is_some(),
            energy_joules: JoulesByDomain { package, dram },
            cpu_seconds: usage.cpu.map(|cpu| SecondsByMode {
                user: cpu.user().seconds(),
                system: cpu.system.seconds(),
            }),
            average_watts: usage.average_rapl_power().map(|power| power.watts()),
            average_frequency_hertz: usage.clock.frequency().map(|rate| rate.hertz()),
            measured_seconds: measured,
            coverage: (!ended.elapsed.is_zero()).then(|| (measured / elapsed).min(1.0)),
            folded: ended.folded,
            estimated: ended.estimated,
            estimated_seconds: Some(ended.unwatched.seconds()),
            unconfined: ended.unconfined,
            cut_off: ended.cut_off,
            gpu: DeviceEnergy::of(usage, MeterKind::Gpu),
            platform_estimate: DeviceEnergy::of(usage, MeterKind::Platform),
            gpus_held: resources.gpus_held,
            gpus_used: resources.gpus_used,
            gpu_memory_peak_bytes: resources.gpu_memory_peak,
            memory_peak_bytes: resources.memory.peak,
            memory_limit_bytes: resources.memory.limit,
            cpu_waste_joules: usage.cpu_waste.map(Microjoules::joules),
            gpu_waste_joules: usage.gpu_waste().map(Microjoules::joules),
        }
    }

    pub fn resources(&self) -> JobResources {
        JobResources {
            gpus_held: self.gpus_held,
            gpus_used: self.gpus_used,
            gpu_memory_peak: self.gpu_memory_peak_bytes,
            memory: HostMemory {
                peak: self.memory_peak_bytes,
                limit: self.memory_limit_bytes,
            },
        }
    }
}

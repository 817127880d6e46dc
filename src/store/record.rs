//! The format of one line of `records.jsonl`. `docs/files.md` describes it.

use serde::{Deserialize, Serialize};

use crate::model::{Ended, Parts};

const VERSION: u32 = 1;

#[derive(Serialize)]
struct Record<'a> {
    version: u32,
    kind: &'static str,
    node: &'a str,
    #[serde(flatten)]
    identity: Identity,
    run: u32,
    end_time: f64,
    elapsed_seconds: f64,
    cpus: u32,
    energy_joules: Domains,
    cpu_seconds: Option<Modes>,
    average_watts: Option<f64>,
    average_frequency_hertz: Option<f64>,
    measured_seconds: f64,
    coverage: Option<f64>,
    folded: bool,
    estimated: bool,
    cut_off: bool,
}

/// What tells a record from every other.
#[derive(Debug, Serialize, Deserialize)]
pub struct Identity {
    job_id: Option<u32>,
    sluid: Option<String>,
    step_id: Option<String>,
    start_time: f64,
}

#[derive(Serialize)]
struct Domains {
    package: Option<Joules>,
    dram: Option<Joules>,
}

#[derive(Serialize)]
struct Joules {
    active: f64,
    idle: f64,
}

#[derive(Serialize)]
struct Modes {
    user: f64,
    system: f64,
}

/// The same for two records of one job or step, even if one of them was cut off.
pub fn identity(line: &[u8]) -> Option<String> {
    serde_json::to_string(&serde_json::from_slice::<Identity>(line).ok()?).ok()
}

/// Without the newline.
pub fn line(ended: &Ended, node: &str) -> serde_json::Result<String> {
    let usage = ended.usage;
    let [package, dram] = usage.energy.map(|parts| {
        parts.map(|Parts { active, idle }| Joules {
            active: active.joules(),
            idle: idle.joules(),
        })
    });
    let share = |of: f64| (usage.flow.measured.seconds() / of).min(1.0);
    serde_json::to_string(&Record {
        version: VERSION,
        kind: if ended.step.is_some() { "step" } else { "job" },
        node,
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
        cut_off: ended.cut_off,
    })
}

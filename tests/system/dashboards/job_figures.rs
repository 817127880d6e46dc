//! Compares the Job dashboard's figures with those of `jobwatt job`.

use jobwatt::internals::cluster::TrueJob;
use serde_json::Value;

use crate::support::command_output::CommandOutput;
use crate::support::exporter::{PROGRAM, command};
use crate::support::grafana::{RenderRequest, Renderer};

/// Each stat's title, its field in the command's JSON, and that field's unit in the stat's unit.
const FIGURES: [(&str, &str, f64); 12] = [
    ("Energy", "/energy_kwh", 1.0),
    ("On GPUs", "/joules_by_domain/gpu", 1.0 / 3.6e6),
    ("Average power", "/average_watts", 1.0),
    ("Elapsed", "/elapsed_seconds", 1.0),
    ("CPU time", "/cpu_seconds", 1.0 / 3_600.0),
    ("CPU efficiency", "/cpu_efficiency", 1.0),
    ("Average clock", "/frequency_hertz", 1.0),
    ("Memory", "/memory_peak_bytes", 1.0),
    ("GPUs held", "/gpus_held", 1.0),
    ("GPUs used", "/gpus_used", 1.0),
    ("GPU memory", "/gpu_memory_peak_bytes", 1.0),
    (
        "Whole node, estimated",
        "/whole_node_estimate_joules",
        1.0 / 3.6e6,
    ),
];

/// The job's id as sacct shows it.
pub fn sacct_id(job: &TrueJob) -> String {
    match (job.listed.array, job.listed.heterogeneous) {
        (Some((array, task)), _) => format!("{array}_{task}"),
        (_, Some((leader, offset))) => format!("{leader}+{offset}"),
        _ => job.listed.id.to_string(),
    }
}

/// The parameter of the Job dashboard's URL that chooses a job.
pub fn job_variable(id: &str) -> String {
    format!("var-job_id={}", id.replace('+', "%2B"))
}

/// Chooses 50 jobs, of which at least 6 were requeued and at least 6 had GPUs.
pub fn fifty_jobs(ended: &[TrueJob]) -> Vec<&TrueJob> {
    let is_requeued = |job: &&TrueJob| job.runs.len() > 1;
    let has_gpus = |job: &&TrueJob| job.gpu_joules > 0.0;
    let requeued = ended.iter().filter(is_requeued).take(25);
    let with_gpus = ended.iter().filter(has_gpus).take(10);
    let mut chosen = Vec::<&TrueJob>::new();
    for job in requeued.chain(with_gpus).chain(ended) {
        if chosen.len() < 50 && chosen.iter().all(|it| it.listed.id != job.listed.id) {
            chosen.push(job);
        }
    }
    let count = |kind: &dyn Fn(&&TrueJob) -> bool| chosen.iter().copied().filter(kind).count();
    assert!(chosen.len() == 50 && count(&is_requeued) >= 6 && count(&has_gpus) >= 6);
    chosen
}

pub fn ask_job(store: &str, id: &str) -> Value {
    let output =
        CommandOutput::of(command(PROGRAM).args(["job", id, "--json", "--prometheus", store]));
    assert!(output.code < 2, "{id}: {}", output.stderr);
    output.json(output.code)
}

/// Finds, over many jobs, the figures in which the dashboard and the command differ.
#[derive(Default)]
pub struct Comparison {
    worst: f64,
    compared: usize,
    differences: Vec<String>,
}

impl Comparison {
    /// `request` opens the Job dashboard on the job `id`. Returns the joules that it shows.
    pub fn add(&mut self, renderer: &mut Renderer, request: RenderRequest, id: &str) -> f64 {
        let answer = ask_job(&request.store, id);
        let shown = renderer.render(&request.panels(&FIGURES.map(|figure| figure.0)));
        for (title, field, unit) in FIGURES {
            let right = answer["total"].pointer(field).and_then(Value::as_f64);
            // A job without GPUs may have 0 of something in one place, and nothing in the other.
            let right = right
                .map(|value| value * unit)
                .filter(|&value| value != 0.0);
            let shown = shown.stat(title).numeric.filter(|&value| value != 0.0);
            let error = match (shown, right) {
                (Some(shown), Some(right)) => (shown / right - 1.0).abs(),
                (None, None) => continue,
                _ => f64::INFINITY,
            };
            self.worst = self.worst.max(error);
            self.compared += 1;
            if error > 0.01 {
                (self.differences).push(format!("{title} of {id} is {shown:?}, not {right:?}"));
            }
        }
        shown.stat("Energy").number() * 3.6e6
    }

    #[track_caller]
    pub fn assert_agreement(self, what: &str) {
        assert!(
            self.differences.is_empty(),
            "{what}: {:#?}",
            self.differences
        );
        let (count, percent) = (self.compared, self.worst * 100.0);
        println!("{what}: of {count} figures, the worst differs by {percent:.3}%");
    }
}

//! The table of jobs and steps on a node's status page.

use maud::{Markup, html};

use super::common::{gigahertz, known_watts, or_unknown};
use super::figures::{self, WithGpus};
use super::power_bar;
use crate::model::{
    JobView, LedgerSnapshot, MeterKind, Microjoules, Microwatts, StepView, UsageView,
};

const MAX_JOB_ROWS: usize = 200;
const MAX_STEP_ROWS: usize = 20;

/// Which of the columns that not every node needs are shown.
#[derive(Clone, Copy)]
struct OptionalColumns {
    gpus: bool,
    whole_node: bool,
}

pub fn render(ledger: &LedgerSnapshot, jobs: &[&JobView]) -> Markup {
    if jobs.is_empty() {
        return html! { p.faint { "No job is running here, and none has just ended." } };
    }
    let has_gpus = |job: &&JobView| job.usage.total.by(MeterKind::Gpu).is_some();
    let columns = OptionalColumns {
        gpus: !ledger.gpus.is_empty() || jobs.iter().any(has_gpus),
        whole_node: jobs.iter().any(|job| whole_node_estimate(job).is_some()),
    };
    let of_which = columns.gpus.then_some("of which GPUs");
    let titles = [
        Some("Job or step"),
        Some("State"),
        Some("CPUs"),
        Some("Power"),
        of_which,
        Some("Energy"),
        of_which,
        Some("CPU time"),
        Some("Average clock"),
        Some("Average power"),
        Some("CPU efficiency"),
        columns.whole_node.then_some("Whole node, about"),
    ];
    html! {
        div.scroll { table #jobs {
            thead { tr { @for title in titles.into_iter().flatten() { th scope="col" { (title) } } } }
            @for (rank, job) in jobs.iter().enumerate().take(MAX_JOB_ROWS) {
                tbody.ended[job.end.is_some()] {
                    (job_row(rank, job, columns))
                    @let hidden = job.steps.len().saturating_sub(MAX_STEP_ROWS);
                    @if hidden > 0 {
                        tr.step.faint { td colspan="7" { (hidden) " more steps are in the metrics" } }
                    }
                    @for step in &job.steps[hidden..] { (step_row(step, job, columns)) }
                }
            }
        } }
        @if jobs.len() > MAX_JOB_ROWS {
            p.faint { (jobs.len() - MAX_JOB_ROWS) " more jobs are in the metrics." }
        }
    }
}

/// The job's estimated share of a meter for the entire node, such as a BMC.
fn whole_node_estimate(job: &JobView) -> Option<Microjoules> {
    job.usage.total.energy(MeterKind::Platform)
}

fn job_row(rank: usize, job: &JobView, columns: OptionalColumns) -> Markup {
    let state = match (job.end, job.cpus) {
        (Some(_), _) => "ended",
        (None, 0) => "suspended",
        (None, _) => "running",
    };
    let efficiency = figures::cpu_efficiency(job).map(|share| format!("{:.1}%", share * 100.0));
    html! {
        tr.job {
            td { (power_bar::job_swatch(rank, job)) (job.id) }
            td { (state) @if let Some(run) = job.latest_run { ", " (run.number) " runs" } }
            td { (job.cpus) }
            (usage_cells(figures::job_power(job), &job.usage, job, columns))
            td { (figures::average_power(job).text(known_watts)) }
            td { (or_unknown(efficiency)) }
            @if columns.whole_node { td { (or_unknown(whole_node_estimate(job).map(format_energy))) } }
        }
    }
}

/// A node keeps no start or end of a step, so the figures that need an elapsed time are blank.
fn step_row(step: &StepView, job: &JobView, columns: OptionalColumns) -> Markup {
    html! {
        tr.step.ended[step.ended] {
            td { (job.id) "." (step.id) }
            td { @if step.ended { "ended" } }
            td {}
            (usage_cells(figures::step_power(step, job), &step.usage, job, columns))
            td {}
            td {}
            @if columns.whole_node { td {} }
        }
    }
}

/// The cells that a job and its steps have in common.
fn usage_cells(
    power: WithGpus<Microwatts>,
    usage: &UsageView,
    job: &JobView,
    columns: OptionalColumns,
) -> Markup {
    let energy = figures::energy(usage, job);
    let cpu_time = usage.total.cpu.map(|cpu| match cpu.total.seconds() {
        seconds if seconds < 1_000.0 => format!("{seconds:.1} s"),
        seconds if seconds < 7_200.0 => format!("{:.1} min", seconds / 60.0),
        seconds => format!("{:.1} h", seconds / 3_600.0),
    });
    html! {
        td { (power.total.text(known_watts)) }
        @if columns.gpus { td { @if let Some(gpus) = power.gpus { (gpus.text(known_watts)) } } }
        td { (energy.total.text(format_energy)) }
        @if columns.gpus { td { @if let Some(gpus) = energy.gpus { (gpus.text(format_energy)) } } }
        td { (or_unknown(cpu_time)) }
        td { (gigahertz(usage.total.clock.frequency())) }
    }
}

fn format_energy(energy: Microjoules) -> String {
    match energy.joules() {
        joules if joules < 1e3 => format!("{joules:.1} J"),
        joules if joules < 3.6e5 => format!("{:.1} kJ", joules / 1e3),
        joules => format!("{:.2} kWh", joules / 3.6e6),
    }
}

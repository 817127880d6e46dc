//! A node's page.

use std::cmp::Reverse;

use maud::{Markup, html};

use super::{UNKNOWN, date, frame, or_unknown, pushes, watts, withheld_notice};
use crate::model::{
    Accounts, Condition, Consumer, Figures, IdleMethod, JobView, Kilohertz, Limit, Microjoules,
    Microwatts, Snapshot, Status,
};

/// The jobs that draw the most get a colour each.
const JOB_COLOURS: [&str; 8] = [
    "#2f7ed8", "#e8833a", "#2ca58d", "#c653a0", "#7b68d9", "#d4b106", "#d9534f", "#6aa832",
];
const OTHER_JOBS_COLOUR: &str = "#8fb4dd";
const MAX_JOB_ROWS: usize = 200;
const MAX_STEP_ROWS: usize = 20;

pub fn render(snapshot: &Snapshot) -> String {
    let (node, accounts) = (&snapshot.node, &snapshot.accounts);
    let mut jobs: Vec<_> = accounts.jobs.iter().collect();
    jobs.sort_by_key(|job| (job.end.is_some(), Reverse((job.end, job.figures.power))));
    let content = html! {
        (withheld_notice(&snapshot.withheld))
        (tiles(accounts))
        @if snapshot.withheld.is_none() {
            h2 { "Who is drawing the power" @if !accounts.gpus.is_empty() { ", GPUs aside" } }
            (picture(accounts, &jobs))
            h2 { "Jobs and steps" }
            (job_table(&jobs, !accounts.gpus.is_empty()))
        }
        h2 { "Sources" }
        (source_table(snapshot))
        (pushes(&snapshot.push))
        footer {
            "Power and clocks are means over " (humantime::format_duration(accounts.window.into()))
            "; " (UNKNOWN) " is unknown. RAPL covers processors and memory, not the power at the wall, "
            "and a split between jobs on one socket is a model. Sampled at "
            (date(accounts.at)) " by jobwatt " (env!("CARGO_PKG_VERSION")) "."
        }
    };
    let title = format!("jobwatt on {}", node.name);
    frame(&title, &node.cpu_model, node.simulated, content)
}

fn tiles(accounts: &Accounts) -> Markup {
    html! {
        dl.tiles {
            div {
                dt { @if accounts.gpus.is_empty() && accounts.platform.is_empty() { "Node" } @else { "CPUs + memory" } }
                dd #node-power { (watts(accounts.power)) small { "average " (watts(accounts.average_power)) } }
            }
            @for meter in accounts.meters.iter().filter(|meter| meter.idle_method.is_some()) {
                div {
                    dt { (meter.id.domain.name()) " " (meter.id.package) }
                    dd { (watts(meter.power)) small { "idle " (watts(meter.idle_power)) } }
                }
            }
            @for (kind, devices) in [("GPU", &accounts.gpus), ("Whole node", &accounts.platform)] {
                @for device in devices {
                    div.device {
                        dt { (kind) }
                        dd { (watts(device.power)) small { (device.name) } }
                    }
                }
            }
            div {
                dt { "Clock" }
                dd { (gigahertz(accounts.frequency)) small { (or_unknown(accounts.cpus)) " CPUs" } }
            }
        }
    }
}

struct Slice {
    label: String,
    power: Microwatts,
    colour: &'static str,
}

/// `jobs` is in the table's order, so that the colours match.
fn slices(accounts: &Accounts, jobs: &[&JobView]) -> Vec<Slice> {
    let of = |consumer: Consumer| {
        accounts.consumers[consumer as usize]
            .power
            .unwrap_or_default()
    };
    let slice = |label: &str, power, colour| Slice {
        label: label.into(),
        power,
        colour,
    };
    let job_slice = |(job, colour): (&&JobView, _)| {
        slice(
            &format!("job {}", job.id),
            job.figures.power.unwrap_or_default(),
            colour,
        )
    };
    let mut slices: Vec<_> = jobs.iter().zip(JOB_COLOURS).map(job_slice).collect();
    let named: Microwatts = slices.iter().map(|slice| slice.power).sum();
    // A young job's power is over its own life, which may be more than its part of the window.
    let ahead = named - of(Consumer::Jobs);
    slices.extend([
        slice(
            "other and ended jobs",
            of(Consumer::Jobs) - named,
            OTHER_JOBS_COLOUR,
        ),
        slice("system", of(Consumer::System), "#66707e"),
        slice("unidentified", of(Consumer::Unidentified), "#9c7a5b"),
        slice("unallocated", of(Consumer::Unallocated) - ahead, "#b9c0ca"),
    ]);
    // Less would be shown as 0.0 W.
    slices.retain(|slice| slice.power >= Microwatts(50_000));
    slices
}

fn picture(accounts: &Accounts, jobs: &[&JobView]) -> Markup {
    if accounts.power.is_none() {
        return html! { p.notice #no-power { "The power of processors and memory is unknown. The sources below say why." } };
    }
    let slices = slices(accounts, jobs);
    html! {
        div #power role="img" aria-label="Shares of the node's power, listed below" {
            @for slice in &slices {
                span title={ (slice.label) ": " (watts(Some(slice.power))) }
                    style={ "flex-grow:" (slice.power.0) ";background:" (slice.colour) } {}
            }
        }
        ul #legend {
            @for slice in &slices {
                li { (key(slice.colour)) (slice.label) " " b { (watts(Some(slice.power))) } }
            }
        }
    }
}

fn key(colour: &str) -> Markup {
    html! { span.key style={ "background:" (colour) } {} }
}

fn job_table(jobs: &[&JobView], has_gpus: bool) -> Markup {
    if jobs.is_empty() {
        return html! { p.faint { "No job is running here, and none has just ended." } };
    }
    let estimate = |job: &JobView| job.figures.usage.estimate().known_energy();
    let has_estimates = jobs.iter().any(|job| estimate(job).is_some());
    let state = |job: &JobView| match (job.end, job.cpus) {
        (Some(_), _) => "ended",
        (None, 0) => "suspended",
        (None, _) => "running",
    };
    let colour = |rank: usize, job: &JobView| match job.figures.power.filter(|p| !p.is_zero()) {
        Some(_) => JOB_COLOURS.get(rank).unwrap_or(&OTHER_JOBS_COLOUR),
        None => "transparent",
    };
    html! {
        div.scroll { table #jobs {
            thead { tr {
                @for title in ["Job or step", "State", "CPUs", "Power", "Energy", "CPU time", "Average clock"] {
                    th scope="col" { (title) }
                }
                @if has_gpus { th scope="col" { "GPU power" } th scope="col" { "GPU energy" } }
                @if has_estimates { th scope="col" { "Whole node, about" } }
            } }
            @for (rank, job) in jobs.iter().enumerate().take(MAX_JOB_ROWS) {
                tbody.ended[job.end.is_some()] {
                    tr.job {
                        td { (key(colour(rank, job))) (job.id) }
                        td { (state(job)) }
                        td { (job.cpus) }
                        (figure_cells(&job.figures, has_gpus))
                        @if has_estimates { td { (or_unknown(estimate(job).map(energy))) } }
                    }
                    @let hidden = job.steps.len().saturating_sub(MAX_STEP_ROWS);
                    @if hidden > 0 {
                        tr.step.faint { td colspan="7" { (hidden) " more steps are in the metrics" } }
                    }
                    @for step in &job.steps[hidden..] {
                        tr.step.ended[step.ended] {
                            td { (job.id) "." (step.id) }
                            td { @if step.ended { "ended" } }
                            td {}
                            (figure_cells(&step.figures, has_gpus))
                            @if has_estimates { td {} }
                        }
                    }
                }
            }
        } }
        @if jobs.len() > MAX_JOB_ROWS {
            p.faint { (jobs.len() - MAX_JOB_ROWS) " more jobs are in the metrics." }
        }
    }
}

fn figure_cells(figures: &Figures, has_gpus: bool) -> Markup {
    let cpu_time = figures.usage.cpu.map(|cpu| match cpu.total.seconds() {
        seconds if seconds < 1_000.0 => format!("{seconds:.1} s"),
        seconds if seconds < 7_200.0 => format!("{:.1} min", seconds / 60.0),
        seconds => format!("{:.1} h", seconds / 3_600.0),
    });
    html! {
        td { (watts(figures.power)) }
        td { (or_unknown(figures.usage.total_energy().map(energy))) }
        td { (or_unknown(cpu_time)) }
        td { (gigahertz(figures.usage.flow.frequency())) }
        @if figures.usage.gpu().is_some() && has_gpus {
            td { (watts(figures.gpu_power)) }
            td { (or_unknown(figures.usage.gpu_energy().map(energy))) }
        } @else if has_gpus {
            td {} td {}
        }
    }
}

fn source_table(snapshot: &Snapshot) -> Markup {
    let limits = Limit::ALL
        .iter()
        .zip(snapshot.limit_hits)
        .filter(|(_, hits)| *hits > 0);
    html! {
        div.scroll { table #sources {
            thead { tr { @for title in ["Source", "State", "Method", "Notes"] { th scope="col" { (title) } } } }
            @for status in &snapshot.sources { (source_row(status)) }
            @if let Some(method) = snapshot.accounts.idle_method() {
                tr {
                    td { "idle power" }
                    @if method < IdleMethod::Learned { td.faint { "learning" } } @else { td.up { "known" } }
                    td { (method.name()) }
                    td {
                        @if method < IdleMethod::Learned {
                            "It is learned once every package has been idle for five seconds, or set by --power.idle."
                        }
                    }
                }
            }
        } }
        @for (limit, _) in limits {
            p.notice { "The limit on " (limit.name()) " has been reached. " (limit.consequence()) }
        }
    }
}

fn source_row(status: &Status) -> Markup {
    let (class, state, problem) = match &status.condition {
        Condition::Up => ("up", "up", status.fallback.as_ref().map(|(_, why)| why)),
        Condition::Failing(problem) => ("failing", "failing", Some(problem)),
        Condition::Absent(problem) => ("faint", "absent", Some(problem)),
    };
    html! {
        tr {
            td { (status.source.name()) }
            td class=(class) { (state) }
            td { (status.method) }
            td { @if let Some(problem) = problem { (problem.cause) "." br; b { (problem.remedy) } } }
        }
    }
}

fn gigahertz(rate: Option<Kilohertz>) -> String {
    or_unknown(rate.map(|rate| format!("{:.2} GHz", rate.hertz() / 1e9)))
}

fn energy(energy: Microjoules) -> String {
    match energy.joules() {
        joules if joules < 1e3 => format!("{joules:.1} J"),
        joules if joules < 3.6e5 => format!("{:.1} kJ", joules / 1e3),
        joules => format!("{:.2} kWh", joules / 3.6e6),
    }
}

//! A node's status page: its power now, its jobs and steps, and the state of each *source*, which
//! is something that can fail by itself, such as RAPL or the cgroups. A source's *method* is how it
//! is read.
//!
//! The page is made from the snapshot of the latest sample, in which `ledger` has the accounting's
//! results. While Slurm's `PrivateData` hides jobs from the client (`withheld`), the two sections
//! about jobs are left out. Pushes are those to an OTLP collector.

use std::cmp::Reverse;

use maud::{Markup, html};

use super::common::{
    UNKNOWN, date, document, gigahertz, known_watts, or_unknown, push_section, watts,
    withheld_notice,
};
use super::{figures, job_table, power_bar};
use crate::model::{
    FloorMethod, IdleMethod, LedgerSnapshot, Limit, PushStatus, RaplMeterView, Snapshot,
    SourceCondition, SourceStatus,
};

pub fn render(snapshot: &Snapshot, push_status: Option<&PushStatus>) -> String {
    let (node, ledger) = (&snapshot.node, &snapshot.ledger);
    let mut jobs: Vec<_> = ledger.jobs.iter().collect();
    // Running jobs come first, by falling power. Ended jobs follow, the most recent first.
    jobs.sort_by_cached_key(|job| {
        let power = figures::job_power(job).total.known;
        (job.end.is_some(), Reverse((job.end, power)))
    });
    let content = html! {
        (withheld_notice(&snapshot.withheld))
        (summary_tiles(ledger))
        @if snapshot.withheld.is_none() {
            h2 { "Who is drawing the power" }
            (power_bar::render(ledger, &jobs))
            h2 { "Jobs and steps" }
            (job_table::render(ledger, &jobs))
        }
        h2 { "Sources" }
        (source_table(snapshot))
        (push_section(push_status))
        footer {
            "Power and clocks are means over " (humantime::format_duration(ledger.window.into()))
            "; " (UNKNOWN) " is unknown, and ≥ marks a sum of which a part is unknown. Power and energy are "
            "those of processors, memory and GPUs, not those at the wall, and a split between jobs on one socket is a model. Sampled at "
            (date(ledger.at)) " by jobwatt " (env!("CARGO_PKG_VERSION")) "."
        }
    };
    let title = format!("jobwatt on {}", node.name);
    document(&title, &node.cpu_model, node.simulated, content)
}

/// The boxes at the top: the node's power, each meter's power, and the clock rate. `platform`
/// meters, such as a BMC, measure the whole node.
fn summary_tiles(ledger: &LedgerSnapshot) -> Markup {
    let (power, average) = (
        figures::node_power(ledger),
        figures::node_average_power(ledger),
    );
    html! {
        dl.tiles {
            div {
                dt {
                    @if !ledger.gpus.is_empty() { "CPUs + memory + GPUs" }
                    @else if !ledger.platform.is_empty() { "CPUs + memory" }
                    @else { "Node" }
                }
                dd #node-power {
                    (power.total.text(known_watts))
                    @if let Some(gpus) = power.gpus { small { "of which GPUs " (gpus.text(known_watts)) } }
                    small { "average " (average.total.text(known_watts)) }
                }
            }
            // Only package and dram have a method of finding their idle power, so this picks them.
            @for meter in ledger.meters.iter().filter(|meter| meter.idle_method.is_some()) {
                div {
                    dt { (meter.id.domain.name()) " " (meter.id.package) }
                    dd { (watts(meter.power)) small { (floor_note(meter)) } }
                }
            }
            @for (kind, devices) in [("GPU", &ledger.gpus), ("Whole node", &ledger.platform)] {
                @for device in devices {
                    div.device {
                        dt { (kind) }
                        dd { (watts(device.power)) small { (device.name) } }
                    }
                }
            }
            div {
                dt { "Clock" }
                dd { (gigahertz(ledger.frequency)) small { (or_unknown(ledger.cpus)) " CPUs" } }
            }
        }
    }
}

fn source_table(snapshot: &Snapshot) -> Markup {
    // These are the limits on jobwatt's own work and memory.
    let limits_reached = Limit::ALL
        .iter()
        .zip(snapshot.limit_hits)
        .filter(|(_, hits)| *hits > 0);
    html! {
        div.scroll { table #sources {
            thead { tr { @for title in ["Source", "State", "Method", "Notes"] { th scope="col" { (title) } } } }
            @for status in &snapshot.sources { (source_row(status)) }
            (learning_rows(&snapshot.ledger))
        } }
        @for (limit, _) in limits_reached {
            p.notice { "The limit on " (limit.name()) " has been reached. " (limit.consequence()) }
        }
    }
}

/// A socket that has never been awake has only an idle power to show.
fn floor_note(meter: &RaplMeterView) -> Markup {
    html! {
        @match meter.floor {
            Some(floor) => {
                "floor " (watts(Some(floor.power)))
                @if floor.method == FloorMethod::Guessed { ", a guess" }
            }
            None => { "idle " (watts(meter.idle_power)) }
        }
    }
}

/// Says how far jobwatt has learned what the sockets draw. There are no rows without RAPL.
fn learning_rows(ledger: &LedgerSnapshot) -> Markup {
    let Some(idle) = ledger.idle_method() else {
        return html! {};
    };
    let (floor, curve) = (ledger.floor_method(), ledger.clock_curve_method());
    let rows = [
        (
            "idle power",
            idle >= IdleMethod::Learned,
            Some(idle.name()),
            "It is learned once every package has been idle for five seconds, or set by --power.idle.",
        ),
        (
            "floor",
            floor >= Some(FloorMethod::Learned),
            floor.map(FloorMethod::name),
            "What a socket draws awake but without work. It is learned as jobs of different sizes run, or set by --power.idle.",
        ),
        (
            "clock curve",
            curve == Some("learned"),
            curve,
            "How power grows with the clock rate. It is learned if jobs run at different clock rates, and matters only then.",
        ),
    ];
    html! {
        @for (name, is_known, method, note) in rows {
            tr {
                td { (name) }
                @if is_known { td.up { "known" } } @else { td.faint { "learning" } }
                td { (method.unwrap_or("none")) }
                td { @if !is_known { (note) } }
            }
        }
    }
}

fn source_row(status: &SourceStatus) -> Markup {
    let (class, state, problem) = match &status.condition {
        SourceCondition::Up => ("up", "up", status.fallback.as_ref().map(|(_, why)| why)),
        SourceCondition::Failing(problem) => ("failing", "failing", Some(problem)),
        SourceCondition::Absent(problem) => ("faint", "absent", Some(problem)),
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

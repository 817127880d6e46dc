//! The part of the cluster's status page about the job history: this month's energy, and whatever
//! keeps the history from being whole.

use maud::{Markup, html};

use super::common::or_unknown;
use crate::model::{HistoryHealth, PrivateData, Problem, readable};

const MAX_NODES_BEHIND: usize = 10;

/// A figure that is `hidden` from this client is shown as unknown.
pub fn section(history: &HistoryHealth, hidden: PrivateData) -> Markup {
    let energy =
        |joules: Option<f64>| or_unknown(joules.map(|it| format!("{:.1} kWh", it / 3.6e6)));
    let behind = &history.nodes_behind;
    let tiles = [
        ("Energy this month", energy(history.month_joules)),
        ("Of that, jobs", energy(history.month_joules_of_jobs)),
        (
            "Nodes behind",
            or_unknown((!hidden.nodes).then_some(behind.len())),
        ),
        ("Holes", or_unknown(history.holes)),
        (
            "Runs without an owner",
            or_unknown(history.runs_without_owner),
        ),
    ];
    let size =
        |bytes: Option<u64>| or_unknown(bytes.map(|it| format!("{} MiB", it.div_ceil(1 << 20))));
    html! {
        h2 { "History" }
        dl.tiles #history { @for (title, value) in tiles { div { dt { (title) } dd { (value) } } } }
        p.faint {
            "The energy is what has been collected from the nodes' CPUs, memory and GPUs. The file has "
            (size(history.bytes)) ", and its disk has " (size(history.free_bytes)) " free."
        }
        @if let Some(problem) = &history.problem {
            p.notice #history-problem { span.failing { "The history is failing: " } (explained(problem)) }
        }
        @if let Some(Err(problem)) = &history.sacct {
            p.notice #sacct { "Runs that no poll has seen get no owner: " (explained(problem)) }
        }
        @for node in behind.iter().take(MAX_NODES_BEHIND) {
            p.notice {
                (node.name) " is behind by " (readable::duration(node.time.seconds()))
                @match &node.problem {
                    Some(problem) => { ": " (explained(problem)) }
                    None => ".",
                }
            }
        }
        @if behind.len() > MAX_NODES_BEHIND {
            p.faint { (behind.len() - MAX_NODES_BEHIND) " more nodes that are behind are in the metrics." }
        }
    }
}

fn explained(problem: &Problem) -> Markup {
    html! { (problem.cause) "." br; b { (problem.remedy) } }
}

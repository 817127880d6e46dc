//! The status pages. They have no script and no outside asset, and maud escapes all text in them.

mod cluster;
mod node;

use std::time::{Duration, UNIX_EPOCH};

use maud::{DOCTYPE, Markup, PreEscaped, html};

pub use cluster::render as cluster;
pub use node::render as node;

use crate::model::{Microwatts, PushStatus, UnixMicros, Withheld};

const UNKNOWN: &str = "–";

fn frame(title: &str, subtitle: &str, simulated: bool, content: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="refresh" content="5";
                link rel="icon" href="data:,";
                title { (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header {
                    h1 { (title) }
                    span.faint { (subtitle) }
                    a href="metrics" { "Metrics" }
                }
                @if simulated {
                    p.notice #simulated {
                        b { "Simulated." } " This is the demo: nothing here was measured on this machine."
                    }
                }
                (content)
            }
        }
    };
    page.into_string()
}

fn withheld_notice(withheld: &Option<Withheld>) -> Markup {
    html! {
        @if let Some(withheld) = withheld {
            p.notice #withheld { "This page is not whole: " (withheld) "." br; b { (Withheld::REMEDY) } }
        }
    }
}

fn pushes(status: &Option<PushStatus>) -> Markup {
    html! {
        @if let Some(status) = status {
            h2 { "OTLP" }
            p #otlp {
                "Requests to " (status.collector) ": " (status.accepted) " accepted, " (status.failed) " failed."
                @if status.dropped > 0 { " " (status.dropped) " ended jobs and steps were dropped undelivered." }
            }
            @if let Some(problem) = &status.problem {
                p.notice { span.failing { "The last push failed: " } (problem.cause) "." br; b { (problem.remedy) } }
            }
        }
    }
}

fn or_unknown(value: Option<impl ToString>) -> String {
    value.map_or_else(|| UNKNOWN.into(), |value| value.to_string())
}

fn watts(power: Option<Microwatts>) -> String {
    or_unknown(power.map(|power| format!("{:.1} W", power.watts())))
}

fn date(time: UnixMicros) -> humantime::Rfc3339Timestamp {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_micros(time.0))
}

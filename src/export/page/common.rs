//! What the status pages of a node's exporter and of `jobwatt cluster`, which polls Slurm, share:
//! the HTML around their content, the notices about OTLP pushes and about data that is withheld
//! because of Slurm's `PrivateData`, and the formatting of values.

use std::time::{Duration, UNIX_EPOCH};

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::model::{Kilohertz, Microwatts, PushStatus, UnixMicros, Withheld};

/// Shown in place of a value that is unknown.
pub const UNKNOWN: &str = "–";

/// A whole HTML document, with jobwatt's style and whatever else is in `head`.
pub fn styled_document(title: &str, head: Markup, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                (head)
                link rel="icon" href="data:,";
                title { (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body { (body) }
        }
    };
    page.into_string()
}

/// A status page around `content`. The browser reloads it every five seconds.
pub fn document(title: &str, subtitle: &str, simulated: bool, content: Markup) -> String {
    let body = html! {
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
    };
    styled_document(
        title,
        html! { meta http-equiv="refresh" content="5"; },
        body,
    )
}

/// Tells an unauthenticated client what Slurm's `PrivateData` keeps off the page. Empty if nothing
/// is.
pub fn withheld_notice(withheld: &Option<Withheld>) -> Markup {
    html! {
        @if let Some(withheld) = withheld {
            p.notice #withheld { "This page is not whole: " (withheld) "." br; b { (Withheld::REMEDY) } }
        }
    }
}

/// Empty if no OTLP collector is configured.
pub fn push_section(status: Option<&PushStatus>) -> Markup {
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

pub fn or_unknown(value: Option<impl ToString>) -> String {
    value.map_or_else(|| UNKNOWN.into(), |value| value.to_string())
}

pub fn watts(power: Option<Microwatts>) -> String {
    or_unknown(power.map(known_watts))
}

pub fn known_watts(power: Microwatts) -> String {
    format!("{:.1} W", power.watts())
}

pub fn gigahertz(rate: Option<Kilohertz>) -> String {
    or_unknown(rate.map(|rate| format!("{:.2} GHz", rate.hertz() / 1e9)))
}

pub fn date(time: UnixMicros) -> humantime::Rfc3339Timestamp {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_micros(time.0))
}

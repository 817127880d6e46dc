//! The bar on a node's status page that shows who is drawing the power of its processors, memory
//! and GPUs.
//!
//! That power comes from a `LedgerSnapshot`: the present figures of jobwatt's accounting. The eight
//! jobs that draw the most get a segment each, and all other jobs share one. The rest of what RAPL
//! measures is work outside Slurm (`system`), power whose job could not be told (`unidentified`),
//! and CPUs that no job holds (`unallocated`). The rest of the GPUs' power is one segment. Every
//! `jobs` argument is in the order of the page's table of jobs, so that colours match.

use maud::{Markup, html};

use super::common::known_watts;
use super::figures::{self, KnownSum};
use crate::model::{Consumer, JobView, LedgerSnapshot, Microwatts};

const JOB_COLOURS: [&str; 8] = [
    "#2f7ed8", "#e8833a", "#2ca58d", "#c653a0", "#7b68d9", "#d4b106", "#d9534f", "#6aa832",
];
const OTHER_JOBS_COLOUR: &str = "#8fb4dd";
/// A smaller segment would be labelled 0.0 W, so it is left out.
const MIN_POWER: Microwatts = Microwatts(50_000);

struct BarSegment {
    label: String,
    power: KnownSum<Microwatts>,
    colour: &'static str,
}

fn segments(ledger: &LedgerSnapshot, jobs: &[&JobView]) -> Vec<BarSegment> {
    let known_power_of = |consumer: Consumer| ledger.consumers[consumer as usize].rapl_power;
    let power_of = |consumer| known_power_of(consumer).unwrap_or_default();
    let segment = |label: &str, power, colour| BarSegment {
        label: label.into(),
        power: KnownSum {
            known: Some(power),
            is_complete: true,
        },
        colour,
    };
    let job_segment = |(job, colour): (&&JobView, _)| BarSegment {
        label: format!("job {}", job.id),
        power: figures::job_power(job).total,
        colour,
    };
    let mut segments: Vec<_> = jobs.iter().zip(JOB_COLOURS).map(job_segment).collect();
    let (listed, others) = jobs.split_at(segments.len());
    let listed_rapl: Microwatts = listed.iter().filter_map(|job| job.usage.rapl_power).sum();
    let gpus_of = |jobs: &[&JobView]| -> Microwatts {
        jobs.iter().filter_map(|job| job.usage.gpu_power).sum()
    };
    let all_gpus: Microwatts = ledger.gpus.iter().filter_map(|gpu| gpu.power).sum();
    // A job that has just started has its power averaged over less time than the node's is. The
    // jobs may then add up to more than the node's total for jobs, and that excess is taken off
    // `unallocated`.
    let excess = listed_rapl - power_of(Consumer::Jobs);
    // While no cgroup can be read, the node's power is known, but not whose it is.
    let unidentified = known_power_of(Consumer::Unidentified).or(ledger.power);
    segments.extend([
        segment(
            "other and ended jobs",
            power_of(Consumer::Jobs) - listed_rapl + gpus_of(others),
            OTHER_JOBS_COLOUR,
        ),
        segment("system", power_of(Consumer::System), "#66707e"),
        segment("unidentified", unidentified.unwrap_or_default(), "#9c7a5b"),
        segment(
            "unallocated",
            power_of(Consumer::Unallocated) - excess,
            "#b9c0ca",
        ),
        segment("rest of the GPUs", all_gpus - gpus_of(jobs), "#93a39b"),
    ]);
    segments.retain(|segment| segment.power.known >= Some(MIN_POWER));
    segments
}

pub fn render(ledger: &LedgerSnapshot, jobs: &[&JobView]) -> Markup {
    let segments = segments(ledger, jobs);
    html! {
        @if ledger.power.is_none() {
            p.notice #no-power { "The power of processors and memory is unknown. The sources below say why." }
        }
        @if ledger.gpus.iter().any(|gpu| gpu.power.is_none()) {
            p.notice #no-gpu-power { "The power of a GPU is unknown. The sources below say why." }
        }
        @if figures::node_power(ledger).total.known.is_some() {
            div #power role="img" aria-label="Shares of the node's power, listed below" {
                @for segment in &segments {
                    span title={ (segment.label) ": " (segment.power.text(known_watts)) }
                        style={ "flex-grow:" (segment.power.known.unwrap_or_default().0) ";background:" (segment.colour) } {}
                }
            }
            ul #legend {
                @for segment in &segments {
                    li { (swatch(segment.colour)) (segment.label) " " b { (segment.power.text(known_watts)) } }
                }
            }
        }
    }
}

fn swatch(colour: &str) -> Markup {
    html! { span.key style={ "background:" (colour) } {} }
}

/// The square of colour for the job at position `rank` in the table. It is blank if the job draws
/// nothing.
pub fn job_swatch(rank: usize, job: &JobView) -> Markup {
    swatch(
        match figures::job_power(job)
            .total
            .known
            .filter(|power| !power.is_zero())
        {
            Some(_) => JOB_COLOURS.get(rank).unwrap_or(&OTHER_JOBS_COLOUR),
            None => "transparent",
        },
    )
}

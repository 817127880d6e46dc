//! What makes a bill less than whole, in words.

use super::doubts::{Doubt, TOLERATED_SHARE};
use super::rows::Bill;
use super::totals::Totals;
use super::watch::Watch;
use crate::report::show;

/// Every large cluster has a few nodes that are rebooting, and some work that fits no job.
const TOLERATED_SHARE_OF_NODES: f64 = 0.01;
/// As when Prometheus restarts.
const TOLERATED_BLINDNESS: f64 = 300.0;

/// `added` is the energy of jobs beyond what their nodes' counters show.
pub fn of(bill: &Bill, totals: &Totals, watch: &Watch, added: f64) -> Vec<String> {
    let joules = |kind: &str| {
        let rows = bill.rows.iter().filter(|row| row.kind == kind);
        rows.filter_map(|row| row.energy_joules).sum::<f64>()
    };
    let (by, meter) = (bill.by.name(), bill.meter.energy_joules.unwrap_or(0.0));
    let (unknown, unidentified) = (joules("unknown"), joules("unidentified"));
    let of_jobs = joules(by) + unknown;
    let kwh = show::kilowatt_hours;
    let of_the_whole = [
        gaps(bill, watch),
        unmeasured(watch),
        (unknown - totals.not_yet_listed > of_jobs * TOLERATED_SHARE).then(|| {
            let share = show::percent(unknown / of_jobs);
            format!("{share} of the jobs' energy has no known {by}. Check that `jobwatt cluster` ran and was scraped, with {by} in --slurm.job-labels, and that --ended.linger is several scrape intervals.")
        }),
        (unidentified > (of_jobs + unidentified) * TOLERATED_SHARE_OF_NODES).then(|| {
            format!("{} kWh is unidentified: nodes could not tell which job used it, so some rows are too low. Run `jobwatt doctor` on the nodes.", kwh(unidentified))
        }),
        (totals.carried_in > meter * TOLERATED_SHARE).then(|| {
            format!("{} kWh is from gaps in scraping that began before the period, and was probably used earlier.", kwh(totals.carried_in))
        }),
        (totals.fallen > meter * TOLERATED_SHARE).then(|| {
            format!("Nodes' stored counters went back by {} kWh without starting again, so the meter may be too low by as much.", kwh(totals.fallen))
        }),
        (added > meter * TOLERATED_SHARE).then(|| {
            format!("Jobs used {} kWh before their nodes were first scraped. It is added to the meter.", kwh(added))
        }),
    ];
    let of_owners = Doubt::ALL.map(|doubt| {
        let rows = bill.rows.iter().filter(|row| row.doubts.contains(&doubt));
        let names = show::some_of(rows.filter_map(|row| row.name.as_ref()));
        let (code, why): (&str, _) = (doubt.into(), doubt.explanation());
        (!names.is_empty()).then(|| format!("The energy of {names} is marked {code}: {why}."))
    });
    of_the_whole
        .into_iter()
        .chain(of_owners)
        .flatten()
        .collect()
}

fn gaps(bill: &Bill, watch: &Watch) -> Option<String> {
    let mut gaps = watch.gaps().peekable();
    let late = gaps.next_if(|gap| gap.from as f64 - bill.period[0] < 60.0);
    let late = late.map(|gap| {
        let first = show::date(gap.to as f64);
        format!(" Its data begin about {first}: the rest is beyond its retention, or it was not scraping jobwatt.")
    });
    let within = show::some_of(gaps.map(|gap| {
        let length = show::duration((gap.to - gap.from) as f64);
        format!("{length} from {}", show::date(gap.from as f64))
    }));
    let within = (!within.is_empty()).then(|| {
        format!(" It lacks {within}. Jobs that ran only then are under unknown, and nodes that rebooted then have lost energy.")
    });
    (watch.blind_seconds() > TOLERATED_BLINDNESS).then(|| {
        let (length, why) = (
            show::duration(watch.blind_seconds()),
            late.into_iter().chain(within),
        );
        format!(
            "Prometheus has no data for {length} of the period.{}",
            String::from_iter(why)
        )
    })
}

fn unmeasured(watch: &Watch) -> Option<String> {
    let share = watch.unmeasured_seconds.values().sum::<f64>() / watch.node_seconds;
    let mut worst = Vec::from_iter(&watch.unmeasured_seconds);
    worst.sort_by(|a, b| b.1.total_cmp(a.1));
    (share > TOLERATED_SHARE_OF_NODES).then(|| {
        let (share, nodes) = (
            show::percent(share),
            show::some_of(worst.iter().map(|node| node.0)),
        );
        format!("{share} of the node-hours are unmeasured, most of all on {nodes}.")
    })
}

//! The checks of GPUs and whole-node meters, none of which a node needs to have.

use super::node::{method_in, working};
use super::{Finding, Level};
use crate::model::{Accounts, Condition, DeviceView, Microwatts, Source, Status, platform};
use crate::query::exposition::Scrape;
use crate::report::show;

pub fn findings(
    sources: &[Status],
    accounts: &Accounts,
    exporter: Option<&Scrape>,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for source in Source::GPUS.into_iter().chain(Source::PLATFORM) {
        let status = sources.iter().find(|status| status.source == source);
        findings.extend(status.map(|status| finding(status, accounts, exporter)));
    }
    findings.extend(short_meter(accounts));
    if findings.is_empty() {
        let detail =
            "no GPU or whole-node meter is read. For a BMC, give --platform.ipmi /dev/ipmi0";
        findings.push(Finding::new("devices", Level::Ok, "none", detail));
    }
    findings
}

/// Meters that are out of step differ by less.
const LEAST_SHARE: f64 = 0.8;

fn short_meter(accounts: &Accounts) -> Option<Finding> {
    let gpus = accounts.gpus.iter().filter_map(|gpu| gpu.power);
    let inside = gpus.chain(accounts.power).sum::<Microwatts>().watts();
    let whole = [platform::CRAY, platform::ACPI, platform::IPMI];
    let mut meters = accounts
        .platform
        .iter()
        .filter(|meter| whole.contains(&&*meter.name));
    meters.find_map(|meter| {
        let watts = Some(meter.power?.watts()).filter(|&watts| watts < inside * LEAST_SHARE)?;
        let [watts, inside] = [watts, inside].map(show::watts);
        let detail = format!("{} reads {watts}, but RAPL and GPUs alone {inside}", meter.name);
        let remedy = "If the load was steady, it may see only one power supply. Compare with the BMC's own page.";
        Some(Finding::new("whole_node", Level::Warning, "too_low", detail).remedy(remedy))
    })
}

fn finding(status: &Status, accounts: &Accounts, exporter: Option<&Scrape>) -> Finding {
    let (source, check) = (status.source, status.source.name());
    match (&status.condition, working(exporter, source)) {
        (Condition::Up, None) if method_in(exporter, source).is_some() => {
            let remedy =
                "Its status page has the cause. The service's sandbox may keep it from the device.";
            Finding::new(
                check,
                Level::Warning,
                "not_in_exporter",
                "it works here, but not in the running exporter",
            )
            .remedy(remedy)
        }
        (Condition::Up, _) => {
            Finding::new(check, Level::Ok, status.method, detail(status, accounts))
        }
        // What root finds broken is broken.
        (_, Some(method)) if !rustix::process::geteuid().is_root() => Finding::new(
            check,
            Level::Ok,
            method,
            format_args!("{method} in the running exporter"),
        ),
        (Condition::Failing(problem), _) => Finding::of(check, Level::Warning, "failing", problem),
        (Condition::Absent(problem), _) => Finding::of(check, Level::Note, "none", problem),
    }
}

fn detail(status: &Status, accounts: &Accounts) -> String {
    let now = |watts: Option<f64>| {
        watts.map_or(String::new(), |watts| format!(" at {}", show::watts(watts)))
    };
    let watts = |device: &DeviceView| Some(device.power?.watts());
    let what = if Source::GPUS.contains(&status.source) {
        let all = accounts.gpus.iter().map(watts).sum();
        format!(
            "{} in all{}",
            show::count(accounts.gpus.len(), "GPU"),
            now(all)
        )
    } else {
        let own = accounts
            .platform
            .iter()
            .filter(|meter| meter.name.starts_with(status.source.name()));
        show::some_of(own.map(|meter| format!("{}{}", meter.name, now(watts(meter)))))
    };
    format!("{}: {what}", status.method)
}

//! The checks of what the kernel and Slurm offer, made by sampling as the exporter does.

use std::collections::BTreeSet;
use std::thread;

use rustix::process::geteuid;

use super::{Finding, Level, devices};
use crate::ledger::Ledger;
use crate::model::{
    Accounts, Condition, Domain, IdleMethod, JobReading, Limit, Limits, Micros, Occupancy, Sample,
    Source, Status,
};
use crate::probe::cgroup::HIDDEN_REMEDY;
use crate::probe::energy::DENIED_REMEDY;
use crate::probe::guard::Pulse;
use crate::probe::{Kernel, clock};
use crate::query::exposition::Scrape;
use crate::report::show;
use crate::sampler::note_meter_fault;

pub struct Watched {
    sample: Sample,
    sources: Vec<Status>,
    limits: Limits,
    accounts: Accounts,
}

pub fn watch(kernel: &Kernel, mut ledger: Ledger, time: Micros) -> Watched {
    let (pulse, mut limits) = (Pulse::default(), Limits::default());
    let mut pauses = time.seconds().ceil() as u32;
    let pause = std::time::Duration::from(time) / pauses.max(1);
    loop {
        let mut seen = kernel.sample(clock::now(), &pulse);
        ledger.account(&seen.sample);
        limits.extend(seen.limits);
        if pauses == 0 {
            let accounts = ledger.accounts();
            note_meter_fault(&accounts, &mut seen.sources);
            return Watched {
                sample: seen.sample,
                sources: seen.sources,
                limits,
                accounts,
            };
        }
        pauses -= 1;
        thread::sleep(pause);
    }
}

/// The method of a source that works in the running exporter.
pub(super) fn working(exporter: Option<&Scrape>, source: Source) -> Option<&str> {
    (exporter?.find("source_up", "source", source.name())).filter(|up| up.value() == 1.0)?;
    method_in(exporter, source)
}

pub(super) fn method_in(exporter: Option<&Scrape>, source: Source) -> Option<&str> {
    let info = exporter?.find("source_info", "source", source.name())?;
    Some(info.label("method"))
}

impl Watched {
    /// Also gives the value for `--power.idle`. The exporter may be allowed more than this user is.
    pub fn findings(&self, exporter: Option<&Scrape>) -> (Vec<Finding>, Option<String>) {
        let mut findings = Vec::new();
        for status in &self.sources {
            findings.extend(self.source(status, exporter));
            if status.source == Source::Cgroup && !matches!(status.condition, Condition::Absent(_))
            {
                findings.extend(cpu_accounting(status));
                findings.push(self.confinement(status));
            }
        }
        findings.extend(devices::findings(&self.sources, &self.accounts, exporter));
        for limit in Limit::ALL
            .into_iter()
            .filter(|&limit| self.limits.contains(limit))
        {
            let finding = Finding::new(
                "limits",
                Level::Warning,
                limit.name(),
                format_args!("the limit on {} is reached", limit.name()),
            );
            findings.push(finding.remedy(limit.consequence()));
        }
        let (idle, value) = self.idle_power(exporter).unzip();
        findings.extend(idle);
        (findings, value.flatten())
    }

    fn source(&self, status: &Status, exporter: Option<&Scrape>) -> Option<Finding> {
        let (check, if_lacking) = match status.source {
            Source::Rapl => ("meters", Level::Failure),
            Source::Cgroup => ("cgroups", Level::Failure),
            Source::Frequency => ("frequency", Level::Warning),
            Source::Cpu => ("cpu", Level::Failure),
            Source::CoreEnergy => ("core_meters", Level::Warning),
            _ => return None,
        };
        let is_minor = matches!(check, "cpu" | "core_meters");
        let is_better = |method: &&str| match &status.condition {
            Condition::Up => *method != status.method,
            // What root finds broken is broken.
            Condition::Failing(_) => !geteuid().is_root(),
            Condition::Absent(_) => true,
        };
        if let Some(method) = working(exporter, status.source).filter(is_better) {
            let detail = format_args!(
                "{method} in the running exporter. Run doctor as root, with its settings, for details"
            );
            return (!is_minor).then(|| Finding::new(check, Level::Ok, method, detail));
        }
        // Arm servers have no RAPL to enable.
        let has_another_meter =
            status.source == Source::Rapl && self.accounts.estimated_from.is_some();
        match &status.condition {
            Condition::Absent(problem) if has_another_meter => {
                Some(Finding::of(check, Level::Note, "none", problem))
            }
            Condition::Failing(problem) => Some(match problem.remedy {
                DENIED_REMEDY => Finding::of(check, if_lacking, "no_permission", problem),
                HIDDEN_REMEDY => Finding::of(check, if_lacking, "hidden_processes", problem),
                _ => Finding::of(check, if_lacking, "failing", problem),
            }),
            _ if is_minor => None,
            Condition::Absent(problem) => Some(Finding::of(check, if_lacking, "none", problem)),
            Condition::Up if method_in(exporter, status.source) == Some("none") => {
                let detail = format_args!(
                    "{} is here, but the running exporter has none",
                    status.method
                );
                let remedy = "Compare its --path.* and other flags with doctor's, and in a container its mounts. Its status page says what it misses.";
                Some(Finding::new(check, if_lacking, "not_in_exporter", detail).remedy(remedy))
            }
            Condition::Up => {
                let detail = format!("{}{}", status.method, self.detail(status.source));
                Some(match &status.fallback {
                    None => Finding::new(check, Level::Ok, status.method, detail),
                    Some((_, why)) => Finding::new(
                        check,
                        Level::Note,
                        status.method,
                        format_args!("{detail}, since {}", why.cause),
                    )
                    .remedy(why.remedy),
                })
            }
        }
    }

    fn detail(&self, source: Source) -> String {
        let after_a_comma =
            |text: Option<String>| text.map_or(String::new(), |text| format!(", {text}"));
        match source {
            Source::Rapl => {
                let of = |domain: Domain| {
                    let meters = self
                        .accounts
                        .meters
                        .iter()
                        .filter(|meter| meter.id.domain == domain);
                    Some(meters.count())
                        .filter(|&count| count > 0)
                        .map(|count| format!("{count} × {}", domain.name()))
                };
                let meters = Vec::from_iter(
                    [Domain::Package, Domain::Dram, Domain::Psys]
                        .into_iter()
                        .filter_map(of),
                );
                let power = self
                    .accounts
                    .power
                    .map(|power| format!("{} now", show::watts(power.watts())));
                format!(": {}{}", meters.join(", "), after_a_comma(power))
            }
            Source::Cgroup => {
                let steps = self.jobs().map(|job| job.steps.len()).sum();
                format!(
                    ": {} with {}",
                    show::count(self.jobs().count(), "job"),
                    show::count(steps, "step")
                )
            }
            _ => after_a_comma(
                (self.accounts.frequency)
                    .map(|rate| format!("{} now", show::gigahertz(rate.hertz()))),
            ),
        }
    }

    fn jobs(&self) -> impl Iterator<Item = &JobReading> {
        let all = self
            .sample
            .roots
            .iter()
            .flatten()
            .flat_map(|root| &root.jobs);
        all.filter(|job| matches!(job.cgroup.state, Occupancy::Running | Occupancy::Frozen))
    }

    fn confinement(&self, cgroups: &Status) -> Finding {
        const CHECK: &str = "confinement";
        let holds_all = |job: &&JobReading| {
            (job.cgroup.cpus.as_ref())
                .is_none_or(|cpus| cpus.count() as usize >= self.sample.cpus.len())
        };
        let is_running = |job: &&JobReading| {
            job.steps
                .iter()
                .all(|step| step.cgroup.state != Occupancy::Frozen)
        };
        let free = Vec::from_iter(self.jobs().filter(is_running).filter(holds_all));
        // One job may have been given the whole node.
        if free.len() > 1 || free.iter().any(|job| job.unconfined) {
            let ids = BTreeSet::from_iter(free.iter().filter_map(|job| job.id));
            let detail = format!(
                "{} may run on every CPU ({}), so idle energy is shared equally and CPU efficiency is that of the whole node",
                show::count(free.len(), "job"),
                show::some_of(ids.iter().map(ToString::to_string))
            );
            let remedy =
                "Set TaskPlugin=task/cgroup in slurm.conf, and ConstrainCores=yes in cgroup.conf.";
            return Finding::new(CHECK, Level::Warning, "unconfined", detail).remedy(remedy);
        }
        match self.jobs().next() {
            Some(_) => Finding::new(
                CHECK,
                Level::Ok,
                "confined",
                "jobs are held to sets of CPUs",
            ),
            None if cgroups.condition != Condition::Up => Finding::new(
                CHECK,
                Level::Note,
                "unknown",
                "unknown, since jobs cannot be read",
            ),
            None => Finding::new(CHECK, Level::Note, "no_jobs", "there is no job to tell by"),
        }
    }

    fn idle_power(&self, exporter: Option<&Scrape>) -> Option<(Finding, Option<String>)> {
        let own =
            self.accounts
                .idle_method()
                .filter(|_| self.accounts.power.is_some())
                .map(|method| {
                    let known = self.accounts.meters.iter().filter_map(|meter| {
                        Some((meter.id.domain.name(), meter.idle_power?.watts()))
                    });
                    (method.name(), Vec::from_iter(known))
                });
        let theirs = exporter.and_then(|scrape| {
            let method = scrape
                .find("source_info", "source", "idle_power")?
                .label("method");
            let known = scrape
                .all("rapl_idle_power_watts")
                .iter()
                .map(|series| (series.label("domain"), series.value()));
            (method != "none").then(|| (method, Vec::from_iter(known)))
        });
        let is_sure = |method: &str| {
            [IdleMethod::Learned, IdleMethod::Configured]
                .map(IdleMethod::name)
                .contains(&method)
        };
        // The exporter has had longer to learn, so of two that are equally sure it is the last.
        let (method, meters) = own
            .into_iter()
            .chain(theirs)
            .max_by_key(|(method, meters)| (is_sure(method), !meters.is_empty()))?;
        let mean = |domain: Domain| {
            let watts = Vec::from_iter(
                meters
                    .iter()
                    .filter(|meter| meter.0 == domain.name())
                    .map(|meter| meter.1),
            );
            (!watts.is_empty()).then(|| {
                format!(
                    "{}={:.1}",
                    domain.name(),
                    watts.iter().sum::<f64>() / watts.len() as f64
                )
            })
        };
        let value = Vec::from_iter(Domain::SHARED.into_iter().filter_map(mean)).join(",");
        let remedy =
            "Run doctor on an idle node of this kind, and give the --power.idle that it prints.";
        Some(match is_sure(method) {
            true => (
                Finding::new(
                    "idle_power",
                    Level::Ok,
                    method,
                    format_args!("{method}. For nodes like this one: --power.idle {value}"),
                ),
                Some(value),
            ),
            false if value.is_empty() => (
                Finding::new(
                    "idle_power",
                    Level::Note,
                    method,
                    "not known: the node has not been idle for 5 s",
                )
                .remedy(remedy),
                None,
            ),
            false => (
                Finding::new(
                    "idle_power",
                    Level::Note,
                    method,
                    format_args!("only estimated, as {value}: the node has not been idle for 5 s"),
                )
                .remedy(remedy),
                None,
            ),
        })
    }
}

fn cpu_accounting(cgroups: &Status) -> Option<Finding> {
    let detail = "jobs have no cpuacct cgroups, so CPU time is added up from their processes, which costs more and can miss some";
    let remedy = "Set JobAcctGatherType=jobacct_gather/cgroup in slurm.conf, with the cpuacct controller mounted, or move to cgroup v2.";
    (cgroups.method == "v1_processes")
        .then(|| Finding::new("cpu_time", Level::Warning, "no_cpuacct", detail).remedy(remedy))
}

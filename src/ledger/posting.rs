//! The end of an interval for one job: usage goes to its series, and ended accounts are closed.

use super::cgroup::{Account, Cgroup};
use super::cpus::Cpus;
use super::job::{Decision, Job, Step};
use super::possession::{cpus_of, held_cpus};
use super::root::Root;
use super::runs::{Counted, Run};
use super::series::{Published, Series};
use super::{Config, Tick};
use crate::model::{CpuSet, Ended, Flow, Micros, Moment, StepId, Usage};

/// `extern` holds a slurmstepd that polls. It has done something only past this much CPU time,
/// plus a thousandth of its life.
const EXTERN_BACKGROUND: Micros = Micros::from_millis(250);

pub struct Posting<'a> {
    pub tick: Tick,
    pub config: &'a Config,
    pub cpus: &'a Cpus,
    /// When it was last known which jobs there are.
    pub known_until: Micros,
    pub published: &'a mut Published,
    pub ended: &'a mut Vec<Ended>,
}

impl Posting<'_> {
    /// New runs go last and oldest first, so that each finds the runs before it complete.
    pub fn post_all(&mut self, roots: &mut [Root]) {
        let mut joining = Vec::new();
        for job in roots.iter_mut().flat_map(|root| &mut root.jobs) {
            match job.is_joining() {
                true => joining.push(job),
                false => self.post(job),
            }
        }
        joining.sort_by_key(|job| job.cgroup.account.as_ref().map(|a| a.start.boot));
        joining.into_iter().for_each(|job| self.post(job));
    }

    fn post(&mut self, job: &mut Job) {
        let held = held_cpus(job, self.cpus);
        let cpus = cpus_of(job, self.cpus).count();
        let (now, window) = (self.tick.end.boot, self.tick.window);
        let mut series = match (job.id, &mut job.cgroup.account) {
            (Some(id), Some(account)) => {
                let joining = job.run.is_none();
                let series = match joining {
                    true => self.published.begin_run(id, account.start, job.sluid),
                    false => self.published.job(id, account.start.wall),
                };
                feed(&mut series.total, account, joining, window);
                let number = *job.run.get_or_insert(series.runs);
                series.count(Run {
                    number,
                    sluid: job.sluid,
                    account,
                    counted: &mut job.counted,
                    known_until: self.known_until,
                    cpus: if held == 0 { cpus } else { held },
                    is_suspended: held == 0,
                    is_unconfined: job.unconfined,
                });
                match account.end {
                    Some(end) => series.end = Some(end.wall),
                    None => series.cpus += held,
                }
                Some(series)
            }
            (_, account) => {
                account.as_mut().map(Account::post);
                None
            }
        };

        let is_live_with_series = |(step, account): &(&Step, &Account)| {
            step.series == Decision::Own && account.end.is_none()
        };
        let taken = job.open_steps().filter(is_live_with_series).count();
        let mut places = self.config.max_steps_per_job.saturating_sub(taken);
        let mut other_recent = job.other.flow;
        for step in &mut job.steps {
            step.ran_on.clear();
            let Some(account) = &mut step.cgroup.account else {
                continue;
            };
            let joining = step.series == Decision::Pending;
            if joining && (series.is_some() || account.end.is_some()) {
                let room = series.is_some() && places > 0;
                step.series = decide(step.id, account, now, room, self.config);
                places -= usize::from(step.series == Decision::Own && account.end.is_none());
            }
            match (step.series, &mut series) {
                (Decision::Own, Some(series)) => {
                    feed(series.step(step.id), account, joining, window);
                }
                (Decision::Other, series) => {
                    let (usage, recent) = contribution(account, joining, window);
                    job.other += &usage;
                    other_recent += recent;
                    series.iter_mut().for_each(|s| s.shows_other = true);
                }
                _ => _ = account.post(),
            }
        }
        if let Some(series) = series {
            let other = std::mem::take(&mut job.other);
            series.step(StepId::Other).feed(other, other_recent, false);
        }
        close(job, &self.cpus.online, None, self.ended);
    }
}

/// Posts an account, and returns what it adds to a series' total and to its window. One that is
/// `joining` brings all that it has used so far, which may be more than belongs in the window.
fn contribution(account: &mut Account, joining: bool, window: Micros) -> (Usage, Flow) {
    let fresh = account.post();
    let latest = fresh.flow;
    let usage = if joining {
        account.usage.clone()
    } else {
        fresh
    };
    let recent = if usage.flow.measured <= window {
        usage.flow
    } else {
        latest
    };
    (usage, recent)
}

fn feed(series: &mut Series, account: &mut Account, joining: bool, window: Micros) {
    let (usage, recent) = contribution(account, joining, window);
    series.feed(usage, recent, account.end.is_none());
}

fn decide(id: StepId, account: &Account, now: Micros, room: bool, config: &Config) -> Decision {
    let age = account.age(now);
    let used = [&account.usage, &account.fresh].map(|usage| usage.cpu.unwrap_or_default().total);
    let did_nothing = used[0] + used[1] < EXTERN_BACKGROUND + Micros(age.0 / 1_000);
    let may_grow_up = age < config.min_step_age && account.end.is_none();
    if (id == StepId::Extern && did_nothing) || may_grow_up {
        Decision::Pending
    } else if age >= config.min_step_age && room && id != StepId::Other {
        Decision::Own
    } else {
        Decision::Other
    }
}

/// Closes the accounts that have ended; or all of them, at the last sample before a reboot.
pub fn close(job: &mut Job, online: &CpuSet, cut_off: Option<Moment>, ended: &mut Vec<Ended>) {
    let job_cpus = job.cgroup.cpus.as_ref().unwrap_or(online).count();
    let (id, sluid, run) = (job.id, job.sluid, job.run.unwrap_or(1));
    let unconfined = job.unconfined;
    let mut close = |cgroup: &mut Cgroup, step, folded| {
        let end = cgroup.account.as_ref()?.end.or(cut_off)?;
        let account = cgroup.account.take()?;
        ended.push(Ended {
            cgroup: cgroup.key,
            job: id,
            sluid,
            run,
            step,
            folded,
            start: account.start.wall,
            end: end.wall,
            elapsed: end.boot - account.start.boot,
            cpus: cgroup.cpus.as_ref().map_or(job_cpus, CpuSet::count),
            usage: account.usage,
            estimated: account.estimated,
            unwatched: account.unwatched,
            unconfined,
            cut_off: cut_off.is_some(),
        });
        Some(())
    };
    for step in &mut job.steps {
        let folded = step.series == Decision::Other;
        if close(&mut step.cgroup, Some(step.id), folded).is_some() {
            step.series = Decision::Pending;
        }
    }
    job.steps.retain(|step| !step.cgroup.is_gone());
    if close(&mut job.cgroup, None, false).is_some() {
        (job.run, job.counted) = (None, Counted::default());
    }
}

//! Sharing a GPU's energy among those that hold it.

use super::holds::Hold;
use crate::ledger::Tick;
use crate::ledger::cgroup::{Account, Cgroup};
use crate::ledger::device::Stretch;
use crate::ledger::job::Job;
use crate::ledger::split::Split;
use crate::model::{GpuUsage, Microjoules, Micros, scale};

/// A job's holds, each with how much of a stretch it lived through.
struct Holder {
    index: usize,
    time: Micros,
    parts: Vec<(Hold, Micros)>,
}

fn holders(holds: &[Hold], (from, to): (Micros, Micros), jobs: &[&mut Job]) -> Vec<Holder> {
    let lived = |account: Option<&Account>| {
        account.map_or(Micros::ZERO, |account| account.presence_between(from, to))
    };
    let holder = |holds: &[Hold]| {
        let index = jobs.iter().position(|job| job.cgroup.key == holds[0].job)?;
        let part = |hold: &Hold| (*hold, lived(hold.account(jobs[index])));
        Some(Holder {
            index,
            time: lived(jobs[index].cgroup.account.as_ref()),
            parts: holds.iter().map(part).collect(),
        })
    };
    let by_job = holds.chunk_by(|a, b| a.job == b.job);
    by_job.filter_map(holder).collect()
}

/// Returns what jobs paid.
pub fn pay(
    holds: &[Hold],
    stretch: Stretch,
    busy_percent: Option<u32>,
    jobs: &mut [&mut Job],
) -> Microjoules {
    let holders = holders(holds, (stretch.from, stretch.to), jobs);
    let used = |&(hold, time): &(Hold, Micros)| {
        scale(hold.utilisation.min(u32::MAX.into()), time.0, 1_000)
    };
    let mut parts = holders.iter().flat_map(|holder| &holder.parts);
    let by_use = stretch.is_watched && parts.any(|part| used(part) > 0);
    let weight = |part: &(Hold, Micros)| if by_use { used(part) } else { part.1.0 };
    let job_weight = |holder: &Holder| match by_use {
        true => holder.parts.iter().map(used).sum(),
        false => holder.time.0,
    };

    let times = holders.iter().map(|holder| holder.time);
    let held = times.sum::<Micros>().min(stretch.length());
    let drawn = stretch.energy.unwrap_or_default();
    let payable = scale(drawn.0, held.0, stretch.length().0.max(1));
    let all = holders.iter().map(job_weight).sum();
    let mut energy = Split::new(payable, all);
    let mut busy = busy_percent.map(|percent| Split::new(scale(held.0, percent.into(), 100), all));
    let usage = |energy, time, busy| match stretch.energy {
        Some(_) => GpuUsage {
            energy: Microjoules(energy),
            measured: time,
            unmeasured: Micros::ZERO,
            busy,
        },
        None => unmeasured(time),
    };
    for holder in &holders {
        let (job, own) = (&mut *jobs[holder.index], job_weight(holder));
        let share = energy.take(own);
        let busy = busy.as_mut().map(|busy| Micros(busy.take(own)));
        credit(&mut job.cgroup, usage(share, holder.time, busy));
        // In a long stretch, most of the time may have been between steps.
        let least = if stretch.is_watched { 0 } else { holder.time.0 };
        let steps: u64 = holder.parts.iter().map(weight).sum();
        let mut within = Split::new(share, steps.max(least));
        for part in &holder.parts {
            let share = within.take(weight(part));
            if let Some(step) = step_of(job, part.0) {
                credit(step, usage(share, part.1, None));
            }
        }
    }
    Microjoules(payable - energy.rest())
}

/// The GPU's next reading will cover the time `since` its last, but too late for what ends now.
pub fn wait(holds: &[Hold], since: Micros, tick: Tick, jobs: &mut [&mut Job]) {
    let note = |cgroup: &mut Cgroup, time| {
        let is_ending = (cgroup.account.as_ref()).is_some_and(|account| account.end.is_some());
        credit(
            cgroup,
            unmeasured(if is_ending { time } else { Micros::ZERO }),
        );
    };
    for holder in holders(holds, (since, tick.end.boot), jobs) {
        let job = &mut *jobs[holder.index];
        note(&mut job.cgroup, holder.time);
        for (hold, time) in holder.parts {
            if let Some(step) = step_of(job, hold) {
                note(step, time);
            }
        }
    }
}

/// Nobody knows who was on the GPU, so any job's energy may be short.
pub fn doubt(stretch: Stretch, jobs: &mut [&mut Job]) {
    for job in jobs {
        let account = job.cgroup.account.as_ref();
        if let Some(time) =
            account.map(|account| account.presence_between(stretch.from, stretch.to))
        {
            credit(&mut job.cgroup, unmeasured(time));
        }
    }
}

fn unmeasured(time: Micros) -> GpuUsage {
    GpuUsage {
        unmeasured: time,
        ..GpuUsage::default()
    }
}

fn step_of(job: &mut Job, hold: Hold) -> Option<&mut Cgroup> {
    let mut steps = job.steps.iter_mut().map(|step| &mut step.cgroup);
    steps.find(|step| Some(step.key) == hold.step)
}

fn credit(cgroup: &mut Cgroup, usage: GpuUsage) {
    if let Some(account) = &mut cgroup.account {
        let gpu = &mut account.fresh.devices().gpu;
        gpu.get_or_insert_default().add_beside(usage);
    }
}

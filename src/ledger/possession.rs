//! Who held which CPUs during an interval, for sharing idle energy.
//!
//! Each CPU offers one [`WHOLE`] interval. Those who want it ask for the fraction that they lived
//! through; when together they ask for more than is left, each gets a proportional part.

use super::Tick;
use super::cgroup::Account;
use super::cpus::Cpus;
use super::job::Job;
use super::pot::Stake;
use crate::model::{CpuSet, StepId, scale};

const WHOLE: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, Default)]
struct Offer {
    left: u64,
    wanted: u64,
}

impl Offer {
    fn grant(self, asked: u64) -> u64 {
        if self.wanted <= self.left {
            asked
        } else {
            asked * self.left / self.wanted
        }
    }

    fn close(&mut self) {
        self.left = self.left.saturating_sub(std::mem::take(&mut self.wanted));
    }
}

/// Buffers by cell, kept between intervals.
#[derive(Clone, Debug, Default)]
pub struct Possession {
    /// The node's offer to jobs.
    node: Vec<Offer>,
    /// The offer to its steps of the job being worked on, and how much of the CPU the job holds.
    job: Vec<(Offer, u64)>,
}

fn fraction(account: &Account, tick: Tick) -> u64 {
    match account.presence(tick) {
        presence if presence >= tick.length() && !presence.is_zero() => WHOLE,
        presence => scale(presence.0, WHOLE, tick.length().0.max(1)),
    }
}

fn job_fraction(job: &Job, tick: Tick) -> u64 {
    match &job.cgroup.account {
        Some(account) if !job.is_suspended() => fraction(account, tick),
        _ => 0,
    }
}

/// Steps of a lower rank are served first.
fn rank(step: StepId) -> usize {
    match step {
        StepId::Numbered(_) | StepId::Interactive | StepId::Other => 0,
        StepId::Batch => 1,
        StepId::Extern => 2,
    }
}

/// A job that Slurm does not confine holds every CPU.
pub fn cpus_of<'a>(job: &'a Job, cpus: &'a Cpus) -> &'a CpuSet {
    job.cgroup.cpus.as_ref().unwrap_or(&cpus.online)
}

impl Possession {
    /// Collects the jobs' requests, and gives what none of them wants to `unallocated`.
    pub fn open<'a>(
        &mut self,
        jobs: impl Iterator<Item = &'a Job>,
        cpus: &Cpus,
        tick: Tick,
        unallocated: &mut [Stake],
    ) {
        let offer = Offer {
            left: WHOLE,
            wanted: 0,
        };
        self.node.clear();
        self.node.resize(cpus.cells.all.len(), offer);
        self.job.resize(cpus.cells.all.len(), Default::default());
        for job in jobs {
            let asked = job_fraction(job, tick);
            for (id, _) in cpus.cells.of(cpus_of(job, cpus)) {
                self.node[id].wanted += asked;
            }
        }
        for (id, cell) in cpus.cells.of(&cpus.online) {
            unallocated[cell.socket].held +=
                WHOLE.saturating_sub(self.node[id].wanted) * WHOLE * u64::from(cell.cpus);
        }
    }

    /// Shares a job's CPUs among its open steps, which have a row of `steps` each, and itself.
    pub fn share_job(
        &mut self,
        job: &Job,
        cpus: &Cpus,
        tick: Tick,
        steps: &mut [Stake],
        alone: &mut [Stake],
    ) {
        let job_cpus = cpus_of(job, cpus);
        let left = job_fraction(job, tick);
        for (id, _) in cpus.cells.of(job_cpus) {
            self.job[id] = (Offer { left, wanted: 0 }, self.node[id].grant(WHOLE));
        }
        for served in 0..=rank(StepId::Extern) {
            let askers = || {
                let rows = job.open_steps().enumerate();
                rows.filter(|(_, (step, account))| rank(step.id) == served && !account.frozen)
                    .map(|(row, (step, account))| {
                        let set = step.cgroup.cpus.as_ref().unwrap_or(job_cpus);
                        (row, set, fraction(account, tick))
                    })
            };
            if askers().next().is_none() {
                continue;
            }
            for (_, set, asked) in askers() {
                for (id, _) in cpus.cells.of(set) {
                    self.job[id].0.wanted += asked;
                }
            }
            for (row, set, asked) in askers() {
                for (id, cell) in cpus.cells.of(set) {
                    let (offer, job_part) = self.job[id];
                    steps[row * alone.len() + cell.socket].held +=
                        offer.grant(asked) * job_part * u64::from(cell.cpus);
                }
            }
            for (id, _) in cpus.cells.of(job_cpus) {
                self.job[id].0.close();
            }
        }
        for (id, cell) in cpus.cells.of(job_cpus) {
            // Left at zero, so that another job's step gets nothing from a CPU outside its job.
            let (offer, job_part) = std::mem::take(&mut self.job[id]);
            alone[cell.socket].held += offer.left * job_part * u64::from(cell.cpus);
            alone[cell.socket].touched = true;
        }
    }
}

/// Work that came and went unseen held at least the CPUs that it kept busy.
pub fn take_over(free: &mut [Stake], unseen: &mut [Stake], tick: Tick) {
    for (free, unseen) in free.iter_mut().zip(unseen) {
        let held = scale(unseen.time.0, WHOLE * WHOLE, tick.length().0.max(1)).min(free.held);
        free.held -= held;
        unseen.held += held;
    }
}

pub fn held_cpus(job: &Job, cpus: &Cpus) -> u32 {
    let cells = cpus.cells.of(cpus_of(job, cpus));
    let held = cells.map(|(_, cell)| cell.cpus).sum();
    if job.is_suspended() { 0 } else { held }
}

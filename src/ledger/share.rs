//! Sharing one interval's energy among jobs, steps and the node's other consumers.
//!
//! Everyone gets a row of stakes, one for each socket. Each meter's energy is then split by the
//! stakes in its socket, so the shares add up to the meter whatever the stakes are.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::cgroup::Seen;
use super::cpus::Cpus;
use super::job::Job;
use super::meter::Meter;
use super::placement::Placement;
use super::possession::{Possession, cpus_of, take_over};
use super::pot::{Pot, Stake};
use super::root::Root;
use super::{BOOKING_LAG, Config, Tick};
use crate::model::{Consumer, CpuSet, Flow, Micros, Parts, Usage};

/// How far, for each CPU, cgroups may be ahead of the coarser ticks of `/proc/stat`.
const TICK_SKEW: Micros = Micros::from_millis(100);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sharer {
    /// By package, or -1 if that is unknown: how far the cgroups are ahead of `/proc/stat`.
    ahead: BTreeMap<i64, Micros>,
    /// A row for each consumer, then for each job: its open steps, `other`, and the job alone.
    #[serde(skip)]
    stakes: Vec<Stake>,
    #[serde(skip)]
    totals: Vec<Stake>,
    #[serde(skip)]
    pots: Vec<Pot>,
    #[serde(skip)]
    possession: Possession,
    #[serde(skip)]
    placement: Placement,
}

/// One interval's facts.
pub struct Interval<'a> {
    pub tick: Tick,
    pub config: &'a Config,
    pub cpus: &'a mut Cpus,
    pub meters: &'a mut [Meter],
    /// `None` when it is unknown which jobs there are.
    pub roots: Option<&'a mut [Root]>,
}

fn open_jobs(roots: &mut [Root]) -> impl Iterator<Item = &mut Job> {
    let jobs = roots.iter_mut().flat_map(|root| &mut root.jobs);
    jobs.filter(|job| job.cgroup.account.is_some())
}

impl Sharer {
    /// Adds each job's and step's share to its fresh usage, and returns the consumers' shares.
    pub fn share(&mut self, interval: Interval) -> [Usage; Consumer::ALL.len()] {
        let Interval { tick, cpus, .. } = interval;
        let jobs_known = interval.roots.is_some();
        let roots = interval.roots.unwrap_or_default();
        let width = cpus.sockets.len().max(1);
        self.stakes.clear();
        (self.stakes).resize(Consumer::ALL.len() * width, Stake::default());

        // Idle and busy CPUs are only called unallocated and system if they cannot be a job's.
        let use_known = jobs_known && !open_jobs(roots).any(|job| job.is_opaque());
        let named = |known, consumer| {
            if known {
                consumer
            } else {
                Consumer::Unidentified
            }
        };
        let free = named(jobs_known, Consumer::Unallocated);
        let outside = named(use_known, Consumer::System);
        let row = |consumer: Consumer| consumer as usize * width..(consumer as usize + 1) * width;
        let holders = roots.iter().flat_map(|root| &root.jobs);
        (self.possession).open(holders, cpus, tick, &mut self.stakes[row(free)]);
        self.placement.open(cpus);
        for job in open_jobs(roots) {
            self.stake_job(job, cpus, tick, width);
        }
        let stray = roots
            .iter_mut()
            .map(|root| std::mem::take(&mut root.unidentified));
        let unidentified = &mut self.stakes[row(Consumer::Unidentified)];
        self.placement
            .by_load(stray.sum(), &cpus.online, cpus, unidentified);
        if tick.is_late && jobs_known {
            let rows = [row(free), row(Consumer::Unidentified)];
            if let Ok([free, unidentified]) = self.stakes.get_disjoint_mut(rows) {
                take_over(free, unidentified, tick);
            }
        }
        self.add_up_stakes(cpus, width, row(outside).start);
        self.fill_pots(interval.meters, cpus, tick, interval.config);

        let (consumer_rows, job_rows) = self.stakes.split_at(Consumer::ALL.len() * width);
        let mut rows = job_rows.chunks(width);
        let mut shares: [Usage; Consumer::ALL.len()] = Default::default();
        for job in open_jobs(roots) {
            shares[Consumer::Jobs as usize] += &pay_job(job, &mut rows, &mut self.pots, tick);
        }
        for (share, row) in shares.iter_mut().zip(consumer_rows.chunks(width)) {
            *share += &draw(&mut self.pots, row, [true; 2]);
        }
        // Only a package with no online CPU has anything left.
        for pot in &self.pots {
            *shares[free as usize].energy[pot.domain].get_or_insert_default() += pot.rest();
        }
        shares
    }

    fn stake_job(&mut self, job: &mut Job, cpus: &Cpus, tick: Tick, width: usize) {
        let first = self.stakes.len();
        let step_rows = job.open_steps().count() * width;
        (self.stakes).resize(first + step_rows + 2 * width, Stake::default());
        let (steps, rest) = self.stakes[first..].split_at_mut(step_rows);
        let (other, alone) = rest.split_at_mut(width);
        self.possession.share_job(job, cpus, tick, steps, alone);

        let job_cpus = cpus_of(job, cpus).clone();
        let Some(job_account) = &mut job.cgroup.account else {
            return;
        };
        let mut beyond_steps = job_account.worked;
        // Time that is caught up after a fault was not all used in this interval.
        let possible = |set: &CpuSet| (tick.length() + BOOKING_LAG).times(set.count());
        let open = job.steps.iter_mut().filter(|s| s.cgroup.account.is_some());
        for (step, row) in open.zip(steps.chunks_mut(width)) {
            let set = step.cgroup.cpus.as_ref().unwrap_or(&job_cpus);
            let Some(account) = &mut step.cgroup.account else {
                continue;
            };
            let time = account.worked.min(possible(set));
            let flow = self.placement.as_run(time, &step.ran_on, cpus, row);
            let flow = flow.unwrap_or_else(|| self.placement.by_load(time, set, cpus, row));
            account.fresh.flow += flow;
            job_account.fresh.flow += flow;
            beyond_steps -= account.worked;
        }
        let flow = self.placement.by_load(
            beyond_steps.min(possible(&job_cpus)),
            &job_cpus,
            cpus,
            other,
        );
        job.other.flow += flow;
        job_account.fresh.flow += flow;
    }

    /// Totals the stakes, after giving the row at `outside` the busy time that no cgroup explains.
    fn add_up_stakes(&mut self, cpus: &mut Cpus, width: usize, outside: usize) {
        self.totals.clear();
        self.totals.resize(width, Stake::default());
        for row in self.stakes.chunks(width) {
            (self.totals.iter_mut().zip(row)).for_each(|(total, &stake)| *total += stake);
        }
        for index in 0..cpus.sockets.len() {
            let (socket, total) = (&mut cpus.sockets[index], &mut self.totals[index]);
            socket.ran = socket.busy.max(total.time);
            if socket.busy_known {
                let package = socket.package.map_or(-1, i64::from);
                let ahead = self.ahead.entry(package).or_default();
                let explained = total.time + *ahead;
                *ahead = (explained - socket.busy).min(TICK_SKEW.times(socket.cpus));
                let stake = (self.placement).on_the_rest(socket.busy - explained, index, cpus);
                self.stakes[outside + index] += stake;
                *total += stake;
            }
        }
    }

    fn fill_pots(&mut self, meters: &mut [Meter], cpus: &Cpus, tick: Tick, config: &Config) {
        self.pots.clear();
        self.pots.extend(meters.iter_mut().filter_map(|meter| {
            let index = cpus.socket_of_package(meter.id.package);
            let socket = index.map(|i| cpus.sockets[i].clone()).unwrap_or_default();
            let total = index.map(|i| self.totals[i]).unwrap_or_default();
            Pot::fill(meter, index, &socket, total, tick, config)
        }));
    }
}

/// Takes one row's share from every pot. A domain that is not `known` stays unknown, not zero.
fn draw(pots: &mut [Pot], row: &[Stake], known: [bool; 2]) -> Usage {
    let mut usage = Usage {
        energy: known.map(|known| known.then(Parts::default)),
        ..Usage::default()
    };
    for pot in pots {
        let Some(stake) = pot.socket.map(|socket| row[socket]) else {
            continue;
        };
        let parts = pot.draw(&stake);
        if !parts.total().is_zero() {
            *usage.energy[pot.domain].get_or_insert_default() += parts;
        }
    }
    usage
}

/// Returns the job's share, which is the sum of its rows.
fn pay_job<'a>(
    job: &mut Job,
    rows: &mut (impl Iterator<Item = &'a [Stake]> + Clone),
    pots: &mut [Pot],
    tick: Tick,
) -> Usage {
    let alone = rows
        .clone()
        .nth(job.open_steps().count() + 1)
        .unwrap_or(&[]);
    let (mut known, mut complete) = ([false; 2], true);
    for pot in pots.iter() {
        if pot.socket.is_some_and(|socket| alone[socket].touched) {
            known[pot.domain] |= pot.measured;
            complete &= pot.measured;
        }
    }
    complete &= known.contains(&true) && !job.is_opaque();

    let mut total = Usage::default();
    let mut next_share = |lived: Micros, is_readable: bool| {
        let mut share = rows
            .next()
            .map(|row| draw(pots, row, known))
            .unwrap_or_default();
        if complete {
            share.flow.energy = share.total_energy().unwrap_or_default();
        }
        total += &share;
        share.flow.measured = lived;
        if !(complete && is_readable) {
            share.flow = Flow::default();
        }
        share
    };
    for cgroup in job.steps.iter_mut().map(|step| &mut step.cgroup) {
        if let Some(account) = &mut cgroup.account {
            account.fresh += &next_share(account.presence(tick), cgroup.seen != Seen::Unreadable);
        }
    }
    job.other += &next_share(Micros::ZERO, true);
    if let Some(account) = &mut job.cgroup.account {
        let measured = next_share(account.presence(tick), true).flow.measured;
        account.fresh += &total;
        account.fresh.flow.measured += measured;
    }
    total
}

//! Who holds each GPU, and sharing its energy among them.

use serde::{Deserialize, Serialize};

use super::cgroup::{Account, Cgroup};
use super::device::{Device, Stretch};
use super::job::Job;
use super::root::Root;
use super::split::Split;
use super::{Rejections, Tick, find_or_insert};
use crate::model::{
    CgroupKey, Consumer, DeviceReading, DeviceView, GpuState, GpuUsage, GpuUser, JobName,
    Microjoules, Micros, Owner, scale,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Gpus {
    /// Sorted by name.
    all: Vec<Gpu>,
    /// In the order of `Consumer::ALL`.
    consumers: [Microjoules; Consumer::ALL.len()],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Gpu {
    device: Device,
    holds: Vec<Hold>,
}

/// A job, or a step of it, that is on a GPU or was the last to be.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Hold {
    job: CgroupKey,
    step: Option<CgroupKey>,
    utilisation: u64,
}

impl Gpus {
    /// Adds each job's and step's share to its fresh usage, and returns what all GPUs drew.
    pub fn share(
        &mut self,
        readings: &[DeviceReading],
        roots: &mut [Root],
        tick: Tick,
        rejections: &mut Rejections,
    ) -> Microjoules {
        let readings = || readings.iter().filter(|reading| reading.gpu.is_some());
        for reading in readings() {
            let new = || Gpu {
                device: Device::new(reading),
                holds: Vec::new(),
            };
            find_or_insert(
                &mut self.all,
                reading.name.clone(),
                |gpu| gpu.device.name.clone(),
                new,
            );
        }
        if self.all.is_empty() {
            return Microjoules::ZERO;
        }
        let jobs = roots.iter_mut().flat_map(|root| &mut root.jobs);
        let mut jobs = Vec::from_iter(jobs.filter(|job| job.cgroup.account.is_some()));
        let mut drawn = Microjoules::ZERO;
        for gpu in &mut self.all {
            let reading = readings().find(|reading| reading.name == gpu.device.name);
            if let Some(stretch) = gpu.device.advance(reading, tick, rejections) {
                let unknown = GpuState::default();
                let state = reading.and_then(|r| r.gpu.as_ref()).unwrap_or(&unknown);
                let outside = gpu.follow(state.users.as_deref(), &jobs);
                let paid = gpu.pay(stretch, state.busy_percent, &mut jobs);
                let energy = stretch.energy.unwrap_or_default();
                self.consumers[Consumer::Jobs as usize] += paid;
                self.consumers[outside as usize] += energy - paid;
                drawn += energy;
            }
            gpu.holds.retain_mut(|hold| {
                hold.step = hold.step.filter(|_| !hold.is_ending(&jobs));
                hold.job_in(&jobs).is_some_and(|job| is_open(&job.cgroup))
            });
        }
        drawn
    }

    pub fn views(&self) -> Vec<DeviceView> {
        self.all
            .iter()
            .filter_map(|gpu| gpu.device.view())
            .collect()
    }

    pub fn consumed_by(&self, consumer: usize) -> Option<Microjoules> {
        let is_read = |gpu: &Gpu| gpu.device.is_present && gpu.device.energy.is_some();
        self.all
            .iter()
            .any(is_read)
            .then_some(self.consumers[consumer])
    }
}

fn is_open(cgroup: &Cgroup) -> bool {
    cgroup
        .account
        .as_ref()
        .is_some_and(|account| account.end.is_none())
}

impl Hold {
    fn of(user: &GpuUser, jobs: &[&mut Job]) -> Option<Self> {
        let Owner::Job(name, step) = user.owner else {
            return None;
        };
        let named = jobs.iter().filter(|job| match name {
            JobName::Id(id) => job.id == Some(id),
            JobName::Sluid(sluid) => job.sluid == Some(sluid),
        });
        // A requeued job, or a step, may be there beside its earlier run.
        let job = named.max_by_key(|job| is_open(&job.cgroup))?;
        let steps = job.open_steps().filter(|(known, _)| Some(known.id) == step);
        let step = steps.max_by_key(|(step, _)| is_open(&step.cgroup));
        Some(Self {
            job: job.cgroup.key,
            step: step.map(|(step, _)| step.cgroup.key),
            utilisation: user.utilisation,
        })
    }

    fn job_in<'a>(&self, jobs: &'a [&mut Job]) -> Option<&'a Job> {
        jobs.iter()
            .find(|job| job.cgroup.key == self.job)
            .map(|job| &**job)
    }

    /// The step's, or without one the job's.
    fn account<'a>(&self, job: &'a Job) -> Option<&'a Account> {
        let key = self.step.unwrap_or(self.job);
        job.cgroups()
            .find(|cgroup| cgroup.key == key)?
            .account
            .as_ref()
    }

    fn is_ending(&self, jobs: &[&mut Job]) -> bool {
        let account = self.job_in(jobs).and_then(|job| self.account(job));
        account.is_none_or(|account| account.end.is_some())
    }
}

impl Gpu {
    /// Brings the holds up to date, and returns whom the energy that no job holds is booked to.
    fn follow(&mut self, users: Option<&[GpuUser]>, jobs: &[&mut Job]) -> Consumer {
        let mut current = Vec::<Hold>::new();
        let mut outside = users.map_or(Consumer::Unidentified, |_| Consumer::Unallocated);
        for user in users.unwrap_or_default() {
            match Hold::of(user, jobs) {
                Some(new) => match current
                    .iter_mut()
                    .find(|h| (h.job, h.step) == (new.job, new.step))
                {
                    Some(hold) => {
                        hold.utilisation = hold.utilisation.saturating_add(new.utilisation)
                    }
                    None => current.push(new),
                },
                None if user.owner != Owner::System => outside = Consumer::Unidentified,
                None if outside == Consumer::Unallocated => outside = Consumer::System,
                None => {}
            }
        }
        let is_taken_over = !current.is_empty();
        // What has just ended was on the device until then, though it is not listed any more.
        self.holds.retain_mut(|hold| {
            let is_listed = current
                .iter()
                .any(|h| (h.job, h.step) == (hold.job, hold.step));
            let is_ending = hold.is_ending(jobs);
            if !is_ending {
                hold.utilisation = 0;
            }
            !is_listed && (is_ending || !is_taken_over)
        });
        self.holds.extend(current);
        self.holds.sort_by_key(|hold| hold.job);
        outside
    }

    /// Returns what jobs paid.
    fn pay(
        &self,
        stretch: Stretch,
        busy_percent: Option<u32>,
        jobs: &mut [&mut Job],
    ) -> Microjoules {
        let lived = |account: Option<&Account>| {
            account.map_or(Micros::ZERO, |a| {
                a.presence_between(stretch.from, stretch.to)
            })
        };
        let mut holders = Vec::new();
        for holds in self.holds.chunk_by(|a, b| a.job == b.job) {
            if let Some(index) = jobs.iter().position(|job| job.cgroup.key == holds[0].job) {
                let job = &*jobs[index];
                let parts = holds.iter().map(|hold| (*hold, lived(hold.account(job))));
                holders.push((
                    index,
                    lived(job.cgroup.account.as_ref()),
                    Vec::from_iter(parts),
                ));
            }
        }
        let used = |&(hold, time): &(Hold, Micros)| {
            scale(hold.utilisation.min(u32::MAX.into()), time.0, 1_000)
        };
        let by_use = holders
            .iter()
            .flat_map(|holder| &holder.2)
            .any(|part| used(part) > 0);
        let weight = |part: &(Hold, Micros)| if by_use { used(part) } else { part.1.0 };
        let job_weight = |time: Micros, parts: &[(Hold, Micros)]| match by_use {
            true => parts.iter().map(used).sum(),
            false => time.0,
        };

        let held = holders
            .iter()
            .map(|holder| holder.1)
            .sum::<Micros>()
            .min(stretch.length());
        let payable = scale(
            stretch.energy.unwrap_or_default().0,
            held.0,
            stretch.length().0.max(1),
        );
        let all = holders
            .iter()
            .map(|(_, time, parts)| job_weight(*time, parts))
            .sum();
        let mut energy = Split::new(payable, all);
        let mut busy =
            busy_percent.map(|percent| Split::new(scale(held.0, percent.into(), 100), all));
        let usage = |energy, time, busy| match stretch.energy {
            Some(_) => GpuUsage {
                energy: Microjoules(energy),
                measured: time,
                unmeasured: Micros::ZERO,
                busy,
            },
            None => GpuUsage {
                unmeasured: time,
                ..GpuUsage::default()
            },
        };
        for (index, time, parts) in &holders {
            let (job, own) = (&mut *jobs[*index], job_weight(*time, parts));
            let share = energy.take(own);
            let busy = busy.as_mut().map(|busy| Micros(busy.take(own)));
            credit(&mut job.cgroup, usage(share, *time, busy));
            let mut within = Split::new(share, parts.iter().map(weight).sum());
            for part in parts {
                let share = within.take(weight(part));
                if let Some(step) = job
                    .steps
                    .iter_mut()
                    .find(|step| Some(step.cgroup.key) == part.0.step)
                {
                    credit(&mut step.cgroup, usage(share, part.1, None));
                }
            }
        }
        Microjoules(payable - energy.rest())
    }
}

fn credit(cgroup: &mut Cgroup, usage: GpuUsage) {
    if let Some(account) = &mut cgroup.account {
        account.fresh.gpu.get_or_insert_default().add_beside(usage);
    }
}

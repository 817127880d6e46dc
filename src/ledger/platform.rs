//! Whole-node meters, and each job's estimated share of the best of them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::cgroup::Account;
use super::cpus::Cpus;
use super::device::Device;
use super::job::Job;
use super::meter::Meter;
use super::possession::held_cpus;
use super::root::Root;
use super::split::Split;
use super::{Rejections, Tick, find_or_insert};
use crate::model::{
    Consumer, DeviceReading, DeviceView, Domain, Microjoules, Micros, Microwatts, Usage, platform,
};

/// Those that see the most of a node, and see it most exactly, come first. RAPL's `psys` is last.
const BEST_FIRST: [&str; 5] = [
    platform::CRAY,
    platform::ACPI,
    platform::IPMI,
    platform::GRACE_MODULE,
    platform::GRACE,
];

/// A meter that is further behind the parts in it is not slow, but wrong.
const LONGEST_LAG: Micros = Micros::from_secs(30);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Platform {
    /// Sorted by name.
    meters: Vec<Device>,
    /// In the order of `Consumer::ALL`, once there has been a meter to share.
    consumers: Option<[Microjoules; Consumer::ALL.len()]>,
    /// What RAPL and GPUs have counted that the meter has yet to show.
    #[serde(skip)]
    ahead: Microjoules,
    #[serde(skip)]
    pub in_use: Option<Arc<str>>,
}

/// What the node's other meters showed in one interval.
pub struct Inside<'a> {
    pub meters: &'a [Meter],
    pub gpus: Microjoules,
    pub knows_jobs: bool,
}

impl Inside<'_> {
    fn energy(&self) -> Microjoules {
        let rapl = self.meters.iter().filter(|meter| meter.is_shared());
        let rapl = rapl.filter_map(|meter| Some(meter.latest?.0));
        rapl.sum::<Microjoules>() + self.gpus
    }
}

/// By RAPL and GPUs.
fn measured_energy(usage: &Usage) -> Microjoules {
    usage.total_energy().unwrap_or_default() + usage.gpu().unwrap_or_default().energy
}

/// An estimate contains its job's measured energy, even that from before a meter first worked.
/// Returns what it had to be given for that.
fn catch_up(account: &mut Account) -> Microjoules {
    let (past, so_far) = (&account.usage, account.usage.estimate());
    let energy = measured_energy(past) - so_far.energy;
    let estimate = &mut account.fresh.devices().estimate;
    estimate.energy += energy;
    if so_far == Default::default() {
        let of_gpus = past.gpu().unwrap_or_default().measured;
        estimate.unmeasured += past.flow.measured.max(of_gpus);
    }
    energy
}

fn psys(meters: &[Meter]) -> Option<&Meter> {
    meters
        .iter()
        .find(|meter| meter.id.domain == Domain::Psys && !meter.is_dead())
}

impl Platform {
    pub fn measure(&mut self, readings: &[DeviceReading], tick: Tick, rejections: &mut Rejections) {
        let readings = || readings.iter().filter(|reading| reading.gpu.is_none());
        for reading in readings() {
            let name = |meter: &Device| meter.name.clone();
            find_or_insert(&mut self.meters, reading.name.clone(), name, || {
                Device::new(reading)
            });
        }
        for meter in &mut self.meters {
            let reading = readings().find(|reading| meter.is_followed_by(reading));
            if reading.is_some() || meter.is_present {
                meter.advance(reading, tick, rejections);
            }
        }
    }

    /// Meters overlap, so exactly one is used.
    fn best(&self, rapl: &[Meter]) -> Option<(&'static str, Microwatts)> {
        let power = |name| {
            Some((
                name,
                self.meters
                    .iter()
                    .find(|meter| &*meter.name == name)?
                    .power?,
            ))
        };
        BEST_FIRST.into_iter().find_map(power).or_else(|| {
            let (energy, time) = psys(rapl)?.latest?;
            Some((Domain::Psys.name(), energy.per(time)?))
        })
    }

    /// A job gets what RAPL and its GPUs gave it, and of the rest of the meter the share of the CPUs that it holds.
    pub fn estimate(&mut self, inside: &Inside, roots: &mut [Root], cpus: &Cpus, tick: Tick) {
        let best = self.best(inside.meters);
        if self.in_use.as_deref() != best.map(|(name, _)| name) {
            self.in_use = best.map(|(name, _)| name.into());
        }
        let Some((name, power)) = best else {
            return self.bridge_gap(inside, roots, tick);
        };
        // Grace's own sensor, unlike its module's, sees no GPU.
        let beside = if name == platform::GRACE {
            inside.gpus
        } else {
            Microjoules::ZERO
        };
        let whole = power.during(tick.length()) + beside;
        let parts = inside.energy();

        // A late answer from the GPUs brings energy that the meter has already shown.
        let most_ahead = power.during(LONGEST_LAG).max(inside.gpus).max(self.ahead);
        let beyond = whole - (parts + self.ahead);
        self.ahead = (parts + self.ahead - whole).min(most_ahead);

        let possession = |job: &Job| {
            let account = job.cgroup.account.as_ref();
            account.map_or(Micros::ZERO, |account| {
                account.presence(tick).times(held_cpus(job, cpus))
            })
        };
        let held: Micros = roots
            .iter()
            .flat_map(|root| &root.jobs)
            .map(possession)
            .sum();
        let capacity = tick.length().times(cpus.online.count()).max(held);
        let mut rest = Split::new(beyond.0, capacity.0);
        let (mut paid, mut caught_up) = (Microjoules::ZERO, Microjoules::ZERO);
        for job in roots.iter_mut().flat_map(|root| &mut root.jobs) {
            let of_the_rest = rest.take(possession(job).0);
            if let Some(account) = &mut job.cgroup.account {
                caught_up += catch_up(account);
                let estimate = measured_energy(&account.fresh) + Microjoules(of_the_rest);
                account.fresh.devices().estimate.energy += estimate;
                paid += estimate;
            }
        }
        self.book(paid + caught_up, parts + beyond - paid, inside);
    }

    /// Without a meter, estimates still get what RAPL and GPUs measured.
    fn bridge_gap(&mut self, inside: &Inside, roots: &mut [Root], tick: Tick) {
        if self.consumers.is_none() {
            return;
        }
        let has_a_meter =
            psys(inside.meters).is_some() || self.meters.iter().any(|meter| meter.is_present);
        let (mut paid, mut caught_up) = (Microjoules::ZERO, Microjoules::ZERO);
        let jobs = roots.iter_mut().flat_map(|root| &mut root.jobs);
        for account in jobs.flat_map(|job| &mut job.cgroup.account) {
            // The meter may have gone during a restart.
            if has_a_meter || account.usage.estimate().known_energy().is_some() {
                caught_up += catch_up(account);
                let (time, energy) = (account.presence(tick), measured_energy(&account.fresh));
                let estimate = &mut account.fresh.devices().estimate;
                estimate.unmeasured += time;
                estimate.energy += energy;
                paid += energy;
            }
        }
        if has_a_meter || !paid.is_zero() {
            self.book(paid + caught_up, inside.energy() - paid, inside);
        }
    }

    fn book(&mut self, to_jobs: Microjoules, rest: Microjoules, inside: &Inside) {
        let outside = if inside.knows_jobs {
            Consumer::Unallocated
        } else {
            Consumer::Unidentified
        };
        let consumers = self.consumers.get_or_insert_default();
        consumers[Consumer::Jobs as usize] += to_jobs;
        consumers[outside as usize] += rest;
    }

    pub fn is_empty(&self) -> bool {
        self.meters.is_empty()
    }

    pub fn expect_those_of(&mut self, other: &Self) {
        for meter in &mut self.meters {
            let is_it = |other: &Device| other.is_present && other.name == meter.name;
            meter.is_present |= other.meters.iter().any(is_it);
        }
    }

    pub fn views(&self, rapl: &[Meter]) -> Vec<DeviceView> {
        let present = self.meters.iter().filter(|meter| meter.is_present);
        let others = present.map(Device::view);
        others.chain(psys(rapl).map(Meter::as_device)).collect()
    }

    pub fn consumed_by(&self, consumer: usize) -> Option<Microjoules> {
        Some(self.consumers?[consumer])
    }
}

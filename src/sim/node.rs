//! Sockets, CPUs and cgroups on a simulated clock.

use super::devices::SimDevices;
use crate::model::{
    CgroupKey, CgroupReading, CpuReading, CpuSet, CpuTime, Domain, EnergyCounter, JobId,
    JobReading, Kilohertz, MeterId, Microjoules, Micros, Microwatts, Moment, Occupancy, Rating,
    RootReading, Sample, StepId, StepReading, UnixMicros, ZoneId, ZoneReading,
};

/// Real zones' steps, in nanojoules, in the order of `Domain::SHARED`. Their registers have 32 bits.
const ENERGY_UNITS: [u64; 2] = [61_035, 15_300];
pub const NOMINAL_CLOCK: Kilohertz = Kilohertz(2_500_000);

#[derive(Clone, Debug)]
pub struct Hardware {
    pub sockets: u32,
    pub cpus_per_socket: u32,
    /// Watts for each socket, in the order of `Domain::SHARED`. `None` means no such zone.
    pub idle_watts: [Option<f64>; 2],
    /// Watts for each busy CPU at 2.5 GHz. The package's grow with the square of the clock.
    pub busy_watts: [f64; 2],
    /// The share of each socket's first CPU that the operating system uses.
    pub system_load: f64,
}

impl Default for Hardware {
    fn default() -> Self {
        Self {
            sockets: 2,
            cpus_per_socket: 32,
            idle_watts: [Some(42.0), Some(6.0)],
            busy_watts: [4.2, 0.35],
            system_load: 0.03,
        }
    }
}

/// What a step does.
#[derive(Clone, Debug)]
pub struct Load {
    pub cpus: CpuSet,
    /// The share of each of those CPUs that it asks for.
    pub busy: f64,
    pub clock: Kilohertz,
}

/// What a job really used.
#[derive(Clone, Copy, Debug, Default)]
pub struct Truth {
    pub cpu: CpuTime,
    /// What its work drew, and the idle power of the CPUs that it held.
    pub joules: f64,
}

#[derive(Clone, Debug)]
struct SimStep {
    id: StepId,
    cgroup: CgroupReading,
    load: Load,
}

#[derive(Clone, Debug)]
struct SimJob {
    id: JobId,
    cgroup: CgroupReading,
    steps: Vec<SimStep>,
    joules: f64,
}

#[derive(Clone, Copy, Debug, Default)]
struct SimCpu {
    offline: bool,
    busy: Micros,
    /// Busy seconds since the last sample, and those weighted by kilohertz.
    recent: (f64, f64),
    demand: f64,
}

#[derive(Clone, Debug)]
pub struct SimNode {
    pub hardware: Hardware,
    pub devices: SimDevices,
    pub now: Moment,
    /// By socket and domain, since boot.
    nanojoules: Vec<[u64; 2]>,
    cpus: Vec<SimCpu>,
    root_cpu: CpuTime,
    jobs: Vec<SimJob>,
    last_key: u64,
}

impl SimNode {
    pub fn boot(hardware: Hardware, wall: UnixMicros) -> Self {
        let cpus = (hardware.sockets * hardware.cpus_per_socket) as usize;
        Self {
            now: Moment {
                boot: Micros::ZERO,
                wall,
            },
            nanojoules: vec![[0; 2]; hardware.sockets as usize],
            cpus: vec![SimCpu::default(); cpus],
            root_cpu: CpuTime::default(),
            jobs: Vec::new(),
            last_key: 0,
            devices: SimDevices::default(),
            hardware,
        }
    }

    pub fn with_gpus(self, count: usize) -> Self {
        Self {
            devices: SimDevices::with_gpus(count),
            ..self
        }
    }

    fn new_cgroup(&mut self, cpus: &CpuSet) -> CgroupReading {
        self.last_key += 1;
        CgroupReading {
            key: CgroupKey(self.last_key),
            born: self.now.boot,
            cpu: Some(CpuTime::default()),
            cpus: Some(cpus.clone()),
            state: Occupancy::Running,
        }
    }

    pub fn start_job(&mut self, id: JobId, cpus: &CpuSet) {
        let (cgroup, steps) = (self.new_cgroup(cpus), Vec::new());
        self.jobs.push(SimJob {
            id,
            cgroup,
            steps,
            joules: 0.0,
        });
    }

    pub fn start_step(&mut self, job: JobId, id: StepId, load: Load) {
        let cgroup = self.new_cgroup(&load.cpus);
        if let Some(job) = self.jobs.iter_mut().find(|known| known.id == job) {
            job.steps.push(SimStep { id, cgroup, load });
        }
    }

    pub fn end_step(&mut self, job: JobId, id: StepId) {
        self.devices.stop(job, Some(id));
        for job in self.jobs.iter_mut().filter(|known| known.id == job) {
            job.steps.retain(|step| step.id != id);
        }
    }

    pub fn end_job(&mut self, id: JobId) -> Option<Truth> {
        self.devices.stop(id, None);
        let index = self.jobs.iter().position(|job| job.id == id)?;
        let SimJob { cgroup, joules, .. } = self.jobs.remove(index);
        Some(Truth {
            cpu: cgroup.cpu?,
            joules,
        })
    }

    /// `Frozen` suspends its steps, and `Empty` leaves its cgroups behind without processes.
    #[cfg(feature = "internals")]
    pub fn set_state(&mut self, id: JobId, state: Occupancy) {
        for job in self.jobs.iter_mut().filter(|job| job.id == id) {
            job.steps
                .iter_mut()
                .for_each(|step| step.cgroup.state = state);
            let frozen = state == Occupancy::Frozen;
            job.cgroup.state = if frozen { Occupancy::Running } else { state };
        }
    }

    #[cfg(feature = "internals")]
    pub fn set_online(&mut self, cpu: u32, online: bool) {
        self.cpus[cpu as usize].offline = !online;
    }

    /// What all RAPL's meters together have really drawn since boot.
    pub fn true_energy(&self) -> Microjoules {
        Microjoules(
            self.nanojoules
                .iter()
                .flatten()
                .map(|nano| nano / 1_000)
                .sum(),
        )
    }

    pub fn advance(&mut self, time: Micros) {
        self.now.boot += time;
        self.now.wall += UnixMicros(time.0);
        self.devices.advance(time);
        let Hardware {
            cpus_per_socket,
            idle_watts,
            busy_watts,
            system_load,
            ..
        } = self.hardware;
        let is_running = |step: &&mut SimStep| step.cgroup.state == Occupancy::Running;
        let first_cpus = || (0..self.hardware.sockets).map(|socket| socket * cpus_per_socket);
        self.cpus.iter_mut().for_each(|cpu| cpu.demand = 0.0);
        first_cpus().for_each(|cpu| self.cpus[cpu as usize].demand = system_load);
        for step in self
            .jobs
            .iter_mut()
            .flat_map(|job| &mut job.steps)
            .filter(is_running)
        {
            (step.load.cpus.iter())
                .for_each(|cpu| self.cpus[cpu as usize].demand += step.load.busy);
        }

        // For each busy CPU, in the order of `Domain::SHARED`.
        let watts_at = |clock: Kilohertz| {
            let speed = clock.0 as f64 / NOMINAL_CLOCK.0 as f64;
            [
                busy_watts[0] * speed * speed,
                idle_watts[1].map_or(0.0, |_| busy_watts[1]),
            ]
        };
        let mut run = |id: u32, busy: f64, clock: Kilohertz| {
            let cpu = &mut self.cpus[id as usize];
            let share = if cpu.offline {
                0.0
            } else {
                busy / cpu.demand.max(1.0)
            };
            let ran = Micros((time.0 as f64 * share) as u64);
            cpu.busy += ran;
            cpu.recent.0 += ran.seconds();
            cpu.recent.1 += ran.seconds() * clock.0 as f64;
            let socket = &mut self.nanojoules[(id / cpus_per_socket) as usize];
            for (drawn, watts) in socket.iter_mut().zip(watts_at(clock)) {
                *drawn += nanojoules(watts, ran);
            }
            ran
        };
        first_cpus().for_each(|cpu| _ = run(cpu, system_load, NOMINAL_CLOCK));
        let idle_watts_of_a_cpu =
            idle_watts.iter().flatten().sum::<f64>() / f64::from(cpus_per_socket);
        for job in &mut self.jobs {
            let held = job.cgroup.cpus.as_ref().map_or(0, CpuSet::count);
            job.joules += idle_watts_of_a_cpu * f64::from(held) * time.seconds();
            for SimStep { cgroup, load, .. } in job.steps.iter_mut().filter(is_running) {
                let total: Micros = load
                    .cpus
                    .iter()
                    .map(|c| run(c, load.busy, load.clock))
                    .sum();
                job.joules += watts_at(load.clock).iter().sum::<f64>() * total.seconds();
                let system = Micros(total.0 / 50);
                let counters = [&mut cgroup.cpu, &mut job.cgroup.cpu].into_iter().flatten();
                for counter in counters.chain([&mut self.root_cpu]) {
                    *counter += CpuTime { total, system };
                }
            }
        }
        for socket in &mut self.nanojoules {
            for (drawn, watts) in socket.iter_mut().zip(idle_watts) {
                *drawn += nanojoules(watts.unwrap_or(0.0), time);
            }
        }
    }

    /// The whole cgroup tree.
    pub fn roots(&self) -> Vec<RootReading> {
        let step = |step: &SimStep| StepReading {
            id: step.id,
            cgroup: step.cgroup.clone(),
            ran_on: Vec::new(),
        };
        let job = |job: &SimJob| JobReading {
            id: Some(job.id),
            sluid: None,
            cgroup: job.cgroup.clone(),
            summed: false,
            unconfined: false,
            steps: job.steps.iter().map(step).collect(),
        };
        vec![RootReading {
            key: CgroupKey(0),
            born: Micros::ZERO,
            whole: true,
            cpu: Some(self.root_cpu),
            helpers: Some(CpuTime::default()),
            jobs: self.jobs.iter().map(job).collect(),
        }]
    }

    pub fn sample(&mut self) -> Sample {
        let devices = self.devices.read(self.now.boot, self.true_energy());
        let mut cpus = Vec::with_capacity(self.cpus.len());
        for (id, cpu) in (0..).zip(&mut self.cpus).filter(|(_, cpu)| !cpu.offline) {
            let (seconds, weighted) = std::mem::take(&mut cpu.recent);
            cpus.push(CpuReading {
                id,
                package: Some(id / self.hardware.cpus_per_socket),
                core: id,
                core_power: None,
                // As coarse as `/proc/stat`.
                busy: Some(Micros(cpu.busy.0 / 10_000 * 10_000)),
                clock: (seconds > 0.0).then(|| Kilohertz((weighted / seconds).round() as u64)),
            });
        }
        let sockets = 0..self.hardware.sockets;
        let zones = sockets.flat_map(|package| [(package, 0), (package, 1)]);
        let zones = zones.filter(|&(_, domain)| self.hardware.idle_watts[domain].is_some());
        Sample {
            at: self.now,
            suspended: Micros::ZERO,
            zones: zones
                .map(|(package, domain)| self.zone(package, domain))
                .collect(),
            devices,
            cpus,
            roots: Some(self.roots()),
        }
    }

    fn zone(&self, package: u32, domain: usize) -> ZoneReading {
        let unit = ENERGY_UNITS[domain];
        let microjoules = |register: u32| Microjoules(u64::from(register) * unit / 1_000);
        let register = (self.nanojoules[package as usize][domain] / unit) as u32;
        let tdp = Some(Microwatts::from_watts([250, 40][domain]));
        let domain = Domain::SHARED[domain];
        ZoneReading {
            id: ZoneId {
                meter: MeterId { domain, package },
                die: 0,
            },
            at: self.now.boot,
            counter: Some(EnergyCounter {
                value: microjoules(register),
                range: microjoules(u32::MAX),
                origin: None,
            }),
            rating: Rating {
                tdp,
                limit: tdp,
                peak: None,
            },
        }
    }
}

fn nanojoules(watts: f64, time: Micros) -> u64 {
    (watts * time.0 as f64 * 1e3).round() as u64
}

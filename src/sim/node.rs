//! A simulated compute node, for the demo and the tests: sockets with RAPL meters, CPUs, and the
//! cgroups of jobs and steps.
//!
//! The caller starts and ends jobs and steps, and advances the node's clock. Each socket draws what
//! its [`Hardware`] says: a base power, and more for each busy CPU. `sample` returns what jobwatt
//! would read from such a node, and `end_job` returns what the job really used.
//!
//! An array of two has the package's value first and the DRAM's second, as in `Domain::ATTRIBUTED`,
//! the RAPL domains whose energy is charged to jobs. A *zone* is one RAPL counter.

use super::devices::{self, SimDevices};
use super::hardware::{Hardware, NOMINAL_CLOCK};
use crate::model::{
    CgroupKey, CgroupReading, CgroupState, CpuReading, CpuSet, CpuTime, Domain, EnergyCounter,
    GpuAllocation, HostMemory, JobId, JobReading, Kilohertz, Microjoules, Micros, Microwatts,
    Moment, PowerRating, RaplMeterId, RootReading, Sample, SocketTraffic, StepId, StepReading,
    UnixMicros, ZoneId, ZoneReading,
};

/// The nanojoules in one count of a real RAPL register. The register has 32 bits.
const NANOJOULES_PER_COUNT: [u64; 2] = [61_035, 15_300];

/// The work that a step does for as long as it runs.
#[derive(Clone, Debug)]
pub struct StepLoad {
    pub cpus: CpuSet,
    /// The fraction of each of `cpus` that the step asks for.
    pub busy: f64,
    pub clock: Kilohertz,
}

/// What a job really used, which jobwatt's accounting should arrive at.
#[derive(Clone, Copy, Debug, Default)]
pub struct TrueUsage {
    pub cpu: CpuTime,
    /// The energy that the job's work drew, plus the sockets' base energy for the CPUs that it
    /// held.
    pub joules: f64,
}

#[derive(Clone, Debug)]
struct SimStep {
    id: StepId,
    cgroup: CgroupReading,
    load: StepLoad,
}

#[derive(Clone, Debug)]
struct SimJob {
    id: JobId,
    cgroup: CgroupReading,
    steps: Vec<SimStep>,
    /// See [`TrueUsage::joules`].
    joules: f64,
    /// The GB/s of memory traffic that each of its busy CPUs causes.
    traffic: f64,
    /// The gigabytes that it has moved on each socket since the last sample.
    recent_gigabytes: Vec<f64>,
    /// `None` as if jobwatt's prolog did not run.
    gpus: Option<GpuAllocation>,
    memory: HostMemory,
}

#[derive(Clone, Copy, Debug, Default)]
struct SimCpu {
    offline: bool,
    /// The CPU's busy time since boot.
    busy: Micros,
    /// Busy seconds since the last sample.
    recent_seconds: f64,
    /// The same seconds, each multiplied by the clock rate in kilohertz.
    recent_kilocycles: f64,
    /// The sum of the fractions of this CPU that loads ask for. If it is over 1, each load gets
    /// proportionally less.
    demand: f64,
}

#[derive(Clone, Debug)]
pub struct SimNode {
    pub hardware: Hardware,
    /// The GPUs, and meters for the whole node such as a BMC.
    pub devices: SimDevices,
    pub now: Moment,
    sampled_at: Micros,
    /// The energy that each socket has drawn since boot.
    nanojoules: Vec<[u64; 2]>,
    cpus: Vec<SimCpu>,
    /// The CPU time of the cgroup that holds all jobs, which includes that of ended jobs.
    root_cpu: CpuTime,
    jobs: Vec<SimJob>,
    /// The number that identifies the latest cgroup, as an inode number does. None is reused.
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
            sampled_at: Micros::ZERO,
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
            created: self.now.boot,
            cpu: Some(CpuTime::default()),
            cpus: Some(cpus.clone()),
            state: CgroupState::Running,
        }
    }

    pub fn start_job(&mut self, id: JobId, cpus: &CpuSet) {
        let (cgroup, steps) = (self.new_cgroup(cpus), Vec::new());
        self.jobs.push(SimJob {
            id,
            cgroup,
            steps,
            joules: 0.0,
            traffic: 0.0,
            recent_gigabytes: vec![0.0; self.hardware.sockets as usize],
            gpus: None,
            memory: HostMemory::default(),
        });
    }

    /// Says that Slurm has allocated the GPUs with these indices to a job.
    pub fn allocate_gpus(&mut self, id: JobId, gpus: &[usize]) {
        for job in self.jobs.iter_mut().filter(|job| job.id == id) {
            job.gpus = Some(devices::allocation(gpus));
        }
    }

    pub fn set_memory(&mut self, id: JobId, memory: HostMemory) {
        for job in self.jobs.iter_mut().filter(|job| job.id == id) {
            job.memory = memory;
        }
    }

    /// Sets the GB/s of memory traffic that each of a job's busy CPUs causes.
    pub fn set_traffic(&mut self, id: JobId, traffic: f64) {
        for job in self.jobs.iter_mut().filter(|job| job.id == id) {
            job.traffic = traffic;
        }
    }

    pub fn start_step(&mut self, job: JobId, id: StepId, load: StepLoad) {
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

    /// Removes the job and its steps. Returns `None` if there is no such job.
    pub fn end_job(&mut self, id: JobId) -> Option<TrueUsage> {
        self.devices.stop(id, None);
        let index = self.jobs.iter().position(|job| job.id == id)?;
        let SimJob { cgroup, joules, .. } = self.jobs.remove(index);
        Some(TrueUsage {
            cpu: cgroup.cpu?,
            joules,
        })
    }

    /// Sets the state of a job's cgroups. `Frozen` suspends its steps, and `Empty` leaves the
    /// cgroups behind without processes.
    #[cfg(feature = "internals")]
    pub fn set_state(&mut self, id: JobId, state: CgroupState) {
        for job in self.jobs.iter_mut().filter(|job| job.id == id) {
            job.steps
                .iter_mut()
                .for_each(|step| step.cgroup.state = state);
            let frozen = state == CgroupState::Frozen;
            job.cgroup.state = if frozen { CgroupState::Running } else { state };
        }
    }

    #[cfg(feature = "internals")]
    pub fn set_online(&mut self, cpu: u32, online: bool) {
        self.cpus[cpu as usize].offline = !online;
    }

    /// The energy that all sockets have really drawn since boot, without the rounding and wraps of
    /// RAPL.
    pub fn true_energy(&self) -> Microjoules {
        Microjoules(
            self.nanojoules
                .iter()
                .flatten()
                .map(|nano| nano / 1_000)
                .sum(),
        )
    }

    /// Lets `time` pass, during which every running step does its work.
    pub fn advance(&mut self, time: Micros) {
        self.now.boot += time;
        self.now.wall += UnixMicros(time.0);
        self.devices.advance(time);
        let hardware = &self.hardware;
        let (cpus_per_socket, system_load) = (hardware.cpus_per_socket, hardware.system_load);
        let socket_of = |cpu: u32| (cpu / cpus_per_socket) as usize;
        let is_running = |step: &&mut SimStep| step.cgroup.state == CgroupState::Running;
        let first_cpus = || (0..self.hardware.sockets).map(|socket| socket * cpus_per_socket);
        self.cpus.iter_mut().for_each(|cpu| cpu.demand = 0.0);
        first_cpus().for_each(|cpu| self.cpus[cpu as usize].demand = system_load);
        // A socket sleeps while no job runs on it. The operating system alone does not wake it.
        let mut awake = vec![0.0; hardware.sockets as usize];
        for step in self
            .jobs
            .iter_mut()
            .flat_map(|job| &mut job.steps)
            .filter(is_running)
        {
            for cpu in step.load.cpus.iter() {
                self.cpus[cpu as usize].demand += step.load.busy;
                awake[socket_of(cpu)] += step.load.busy;
            }
        }
        let base_watts = |socket: usize| hardware.base_watts(f64::min(awake[socket], 1.0));

        // Puts a load on one CPU for `time`, and returns the CPU time that the load got.
        let mut use_cpu = |id: u32, busy: f64, clock: Kilohertz, traffic: f64| {
            let cpu = &mut self.cpus[id as usize];
            let share = if cpu.offline {
                0.0
            } else {
                busy / cpu.demand.max(1.0)
            };
            let ran = Micros((time.0 as f64 * share) as u64);
            cpu.busy += ran;
            cpu.recent_seconds += ran.seconds();
            cpu.recent_kilocycles += ran.seconds() * clock.0 as f64;
            let socket = &mut self.nanojoules[socket_of(id)];
            for (drawn, watts) in socket.iter_mut().zip(hardware.cpu_watts(clock, traffic)) {
                *drawn += nanojoules(watts, ran);
            }
            ran
        };
        first_cpus().for_each(|cpu| _ = use_cpu(cpu, system_load, NOMINAL_CLOCK, 0.0));
        for job in &mut self.jobs {
            let held = job.cgroup.cpus.iter().flat_map(CpuSet::iter);
            let base: f64 = held.flat_map(|cpu| base_watts(socket_of(cpu))).sum();
            job.joules += base / f64::from(cpus_per_socket) * time.seconds();
            for SimStep { cgroup, load, .. } in job.steps.iter_mut().filter(is_running) {
                let mut total = Micros::ZERO;
                for cpu in load.cpus.iter() {
                    let ran = use_cpu(cpu, load.busy, load.clock, job.traffic);
                    job.recent_gigabytes[socket_of(cpu)] += job.traffic * ran.seconds();
                    total += ran;
                }
                let watts: f64 = hardware.cpu_watts(load.clock, job.traffic).iter().sum();
                job.joules += watts * total.seconds();
                let system = Micros(total.0 / 50);
                let counters = [&mut cgroup.cpu, &mut job.cgroup.cpu].into_iter().flatten();
                for counter in counters.chain([&mut self.root_cpu]) {
                    *counter += CpuTime { total, system };
                }
            }
        }
        for (index, socket) in self.nanojoules.iter_mut().enumerate() {
            for (drawn, watts) in socket.iter_mut().zip(base_watts(index)) {
                *drawn += nanojoules(watts, time);
            }
        }
    }

    /// Reads Slurm's cgroups. A *root* is a cgroup that holds jobs, and this node has one. Its
    /// reading lists every job, and Slurm's own daemons use no CPU time.
    pub fn roots(&self) -> Vec<RootReading> {
        let step = |step: &SimStep| StepReading {
            id: step.id,
            cgroup: step.cgroup.clone(),
            ran_on: Vec::new(),
        };
        // A job's cgroup is named by its id, not by a SLUID (Slurm's unique id). The cgroup counts
        // the CPU time, so that need not be `summed` over processes. Only a job without a cpuset is
        // `unconfined`.
        let job = |job: &SimJob| JobReading {
            id: Some(job.id),
            sluid: None,
            cgroup: job.cgroup.clone(),
            summed: false,
            unconfined: false,
            gpus: job.gpus.clone(),
            memory: job.memory,
            steps: job.steps.iter().map(step).collect(),
        };
        vec![RootReading {
            key: CgroupKey(0),
            created: Micros::ZERO,
            lists_every_job: true,
            other_jobs: Vec::new(),
            cpu: Some(self.root_cpu),
            daemons_cpu: Some(CpuTime::default()),
            jobs: self.jobs.iter().map(job).collect(),
        }]
    }

    /// Reads all the node's counters. Clock rates are means since the previous sample.
    pub fn sample(&mut self) -> Sample {
        let devices = self.devices.read(self.now.boot, self.true_energy());
        let traffic = self.read_traffic();
        let mut cpus = Vec::with_capacity(self.cpus.len());
        for (id, cpu) in (0..).zip(&mut self.cpus).filter(|(_, cpu)| !cpu.offline) {
            let seconds = std::mem::take(&mut cpu.recent_seconds);
            let kilocycles = std::mem::take(&mut cpu.recent_kilocycles);
            cpus.push(CpuReading {
                id,
                package: Some(id / self.hardware.cpus_per_socket),
                core: id,
                core_power: None,
                // `/proc/stat` counts in ticks of 10 ms.
                busy: Some(Micros(cpu.busy.0 / 10_000 * 10_000)),
                clock: (seconds > 0.0).then(|| Kilohertz((kilocycles / seconds).round() as u64)),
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
            traffic,
            roots: Some(self.roots()),
        }
    }

    fn read_traffic(&mut self) -> Vec<SocketTraffic> {
        let time = self.now.boot - std::mem::replace(&mut self.sampled_at, self.now.boot);
        let is_counted = self.hardware.counts_traffic && !time.is_zero();
        let of_socket = |package: u32| {
            let of_job = |job: &mut SimJob| {
                let gigabytes = std::mem::take(&mut job.recent_gigabytes[package as usize]);
                (job.cgroup.key, (gigabytes * 1e9 / time.seconds()) as u64)
            };
            let by_job = Vec::from_iter(self.jobs.iter_mut().map(of_job));
            let total = by_job.iter().map(|(_, bytes)| bytes).sum();
            SocketTraffic {
                package,
                total,
                by_job,
            }
        };
        let sockets = if is_counted { self.hardware.sockets } else { 0 };
        (0..sockets).map(of_socket).collect()
    }

    /// Reads one RAPL zone. `domain` is an index into `Domain::ATTRIBUTED`.
    fn zone(&self, package: u32, domain: usize) -> ZoneReading {
        let unit = NANOJOULES_PER_COUNT[domain];
        let microjoules = |register: u32| Microjoules(u64::from(register) * unit / 1_000);
        let register = (self.nanojoules[package as usize][domain] / unit) as u32;
        let tdp = Some(Microwatts::from_watts([250, 40][domain]));
        let domain = Domain::ATTRIBUTED[domain];
        ZoneReading {
            id: ZoneId {
                meter: RaplMeterId { domain, package },
                die: 0,
            },
            at: self.now.boot,
            counter: Some(EnergyCounter {
                value: microjoules(register),
                range: microjoules(u32::MAX),
                true_range: None,
                origin: None,
            }),
            rating: PowerRating {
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

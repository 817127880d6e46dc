//! What the probes would see of the simulated node: coarse ticks, noisy meters, and no truth.

use std::collections::BTreeMap;

use fastrand::Rng;
use jobwatt::internals::{
    CgroupKey, CgroupReading, CpuReading, CpuSet, CpuTime, Domain, EnergyCounter, JobId,
    JobReading, Kilohertz, MeterId, Microjoules, Micros, Microwatts, Moment, Occupancy, Rating,
    RootReading, Run, Sample, StepId, StepReading, UnixMicros, ZoneId, ZoneReading,
};

use crate::mix::{Job, SYSTEM};
use crate::physics::{CORES, CPUS, Draw, SOCKETS, Silicon, Thread, between, socket_of};

const RANGE: u64 = 262_143_328_850;

/// What a node has to measure with.
#[derive(Clone, Copy)]
pub struct Sensors {
    /// Such a processor has no meter for its memory.
    pub core_meters: bool,
    pub cpu_clocks: bool,
    pub step_clocks: bool,
}

/// Seconds, and those weighted by gigahertz.
#[derive(Clone, Copy, Default)]
struct Ran(f64, f64);

impl Ran {
    fn add(&mut self, seconds: f64, gigahertz: f64) {
        *self = Self(self.0 + seconds, self.1 + seconds * gigahertz);
    }

    fn clock(self) -> Option<Kilohertz> {
        (self.0 > 0.0).then(|| Kilohertz((self.1 / self.0 * 1e6) as u64))
    }
}

struct Cgroup {
    born: Micros,
    seconds: f64,
    recent: Vec<Ran>,
    is_counted: bool,
}

pub struct Kernel {
    sensors: Sensors,
    random: Rng,
    now: f64,
    sampled_at: f64,
    joules: [[f64; 2]; SOCKETS],
    recent_core_joules: [f64; CORES],
    busy: [f64; CPUS],
    recent: [Ran; CPUS],
    root_seconds: f64,
    cgroups: BTreeMap<usize, Cgroup>,
}

fn micros(seconds: f64) -> Micros {
    Micros((seconds * 1e6).round() as u64)
}

impl Kernel {
    pub fn new(sensors: Sensors, seed: u64) -> Self {
        Self {
            sensors,
            random: Rng::with_seed(seed),
            now: 1.0,
            sampled_at: 0.0,
            joules: Default::default(),
            recent_core_joules: [0.0; CORES],
            busy: [0.0; CPUS],
            recent: [Ran::default(); CPUS],
            root_seconds: 0.0,
            cgroups: BTreeMap::new(),
        }
    }

    pub fn moment(&self) -> Moment {
        let boot = micros(self.now);
        let wall = UnixMicros(boot.0);
        Moment { boot, wall }
    }

    /// Returns whether a job came or went.
    pub fn follow(&mut self, jobs: &[Job]) -> bool {
        let (born, before) = (micros(self.now), self.cgroups.len());
        (self.cgroups).retain(|&party, _| jobs.iter().any(|job| job.party == party));
        let staying = self.cgroups.len();
        for job in jobs {
            self.cgroups.entry(job.party).or_insert_with(|| Cgroup {
                born,
                seconds: 0.0,
                recent: vec![Ran::default(); CPUS],
                is_counted: false,
            });
        }
        staying != before || staying != jobs.len()
    }

    pub fn pass(&mut self, seconds: f64, threads: &[Thread], draw: &Draw, silicon: &Silicon) {
        self.now += seconds;
        for thread in threads {
            let ran = thread.busy * seconds;
            self.busy[thread.cpu] += ran;
            self.recent[thread.cpu].add(ran, thread.gigahertz);
            if let Some(cgroup) = self.cgroups.get_mut(&thread.party) {
                cgroup.seconds += ran;
                cgroup.recent[thread.cpu].add(ran, thread.gigahertz);
            }
            self.root_seconds += if thread.party == SYSTEM { 0.0 } else { ran };
        }
        for (socket, domain) in (0..SOCKETS).flat_map(|socket| [(socket, 0), (socket, 1)]) {
            let watts = silicon.idle[socket][domain] + draw.sockets[socket][domain];
            self.joules[socket][domain] += watts * seconds * between(&mut self.random, 0.97, 1.03);
        }
        // AMD's core meters are a model too: they read a little low, and never quite nothing.
        for (joules, watts) in self.recent_core_joules.iter_mut().zip(draw.cores) {
            *joules += (0.02 + watts * between(&mut self.random, 0.85, 1.0)) * seconds;
        }
    }

    /// A step's own counters are read only at a sample, and opened at the first at which it has run.
    pub fn roots(&mut self, jobs: &[Job], is_sample: bool) -> Vec<RootReading> {
        let time = |seconds| {
            let total = micros(seconds);
            Some(CpuTime {
                total,
                ..CpuTime::default()
            })
        };
        let job = |job: &Job| {
            let cgroup = self.cgroups.get_mut(&job.party).unwrap();
            let mut ran_on = Vec::new();
            if is_sample {
                let runs = (0..).zip(cgroup.recent.iter_mut().map(std::mem::take));
                ran_on.extend(runs.filter(|(_, ran)| ran.0 > 0.0).map(|(cpu, ran)| Run {
                    cpu,
                    time: micros(ran.0),
                    clock: ran.clock(),
                }));
                let has_run = !ran_on.is_empty();
                ran_on.retain(|_| cgroup.is_counted);
                cgroup.is_counted |= has_run && self.sensors.step_clocks;
            }
            let reading = |key: usize| CgroupReading {
                key: CgroupKey(key as u64),
                born: cgroup.born,
                cpu: time(cgroup.seconds),
                cpus: Some(job.held.iter().map(|&cpu| cpu as u32).collect::<CpuSet>()),
                state: Occupancy::Running,
            };
            JobReading {
                id: Some(JobId(job.party as u32)),
                sluid: None,
                cgroup: reading(2 * job.party),
                summed: false,
                unconfined: false,
                steps: vec![StepReading {
                    id: StepId::Numbered(0),
                    cgroup: reading(2 * job.party + 1),
                    ran_on,
                }],
            }
        };
        vec![RootReading {
            key: CgroupKey(0),
            born: Micros::ZERO,
            whole: true,
            cpu: time(self.root_seconds),
            helpers: time(0.0),
            jobs: jobs.iter().map(job).collect(),
        }]
    }

    pub fn sample(&mut self, jobs: &[Job]) -> Sample {
        let length = self.now - std::mem::replace(&mut self.sampled_at, self.now);
        let cpu = |id: usize| CpuReading {
            id: id as u32,
            package: Some(socket_of(id) as u32),
            core: (id % CORES) as u32,
            busy: Some(micros((self.busy[id] * 100.0).floor() / 100.0)),
            clock: self.recent[id].clock().filter(|_| self.sensors.cpu_clocks),
            core_power: (self.sensors.core_meters)
                .then(|| Microwatts((self.recent_core_joules[id % CORES] / length * 1e6) as u64)),
        };
        let cpus = (0..CPUS).map(cpu).collect();
        (self.recent, self.recent_core_joules) = ([Ran::default(); CPUS], [0.0; CORES]);
        let zone = |(socket, domain): (usize, usize)| ZoneReading {
            id: ZoneId {
                meter: MeterId {
                    domain: Domain::SHARED[domain],
                    package: socket as u32,
                },
                die: 0,
            },
            at: micros(self.now),
            counter: Some(EnergyCounter {
                value: Microjoules((self.joules[socket][domain] * 1e6) as u64 % RANGE),
                range: Microjoules(RANGE),
                origin: None,
            }),
            rating: Rating::default(),
        };
        let domains = if self.sensors.core_meters { 1 } else { 2 };
        let zones =
            (0..SOCKETS).flat_map(|socket| (0..domains).map(move |domain| (socket, domain)));
        Sample {
            devices: Vec::new(),
            at: self.moment(),
            suspended: Micros::ZERO,
            zones: zones.map(zone).collect(),
            cpus,
            roots: Some(self.roots(jobs, true)),
        }
    }
}

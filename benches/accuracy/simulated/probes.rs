//! Turns what happens on the simulated node into the samples that real probes would read. Busy time
//! comes in coarse ticks and the meters are noisy, and nothing tells the ledger each job's true
//! power.

use std::collections::BTreeMap;

use fastrand::Rng;
use jobwatt::internals::counter_schedule::CounterSchedule;
use jobwatt::internals::{
    CgroupKey, CgroupReading, CgroupState, CpuReading, CpuSet, CpuTime, Domain, EnergyCounter,
    JobId, JobReading, Kilohertz, Microjoules, Micros, Microwatts, Moment, PowerRating,
    RaplMeterId, RootReading, Sample, SamplingMode, SocketTraffic, StepId, StepReading, TimeOnCpu,
    UnixMicros, ZoneId, ZoneReading,
};

use super::mix::{Job, SYSTEM};
use super::physics::{CORES, CPUS, SOCKETS, SlicePower, Thread, between, socket_of};

/// The microjoules at which a RAPL counter wraps.
const RANGE: u64 = 262_143_328_850;

/// What a node has to measure with.
#[derive(Clone, Copy)]
pub struct Sensors {
    /// Whether each core has a meter, as on AMD. Such a processor has no meter for its memory.
    pub core_meters: bool,
    /// Whether each CPU's clock rate is known.
    pub cpu_clocks: bool,
    /// Whether steps have perf counters of their own, which give their time and clock rate on each
    /// CPU.
    pub step_clocks: bool,
    /// Whether resctrl counts the memory traffic of jobs that have their CPUs to themselves.
    pub traffic: bool,
}

/// CPU time, with the clock cycles in it.
#[derive(Clone, Copy, Default)]
struct ClockedTime {
    seconds: f64,
    gigacycles: f64,
}

impl ClockedTime {
    fn add(&mut self, seconds: f64, gigahertz: f64) {
        self.seconds += seconds;
        self.gigacycles += seconds * gigahertz;
    }

    fn clock(self) -> Option<Kilohertz> {
        (self.seconds > 0.0).then(|| Kilohertz((self.gigacycles / self.seconds * 1e6) as u64))
    }
}

struct Cgroup {
    created: Micros,
    seconds: f64,
    cpus: CpuSet,
    /// Its time on each CPU since that CPU's counters were last read.
    recent: Vec<ClockedTime>,
    /// For each CPU, the fraction of the time that the last read gave, and the clock rate.
    last_read: Vec<(f64, Option<Kilohertz>)>,
    /// For each CPU, the seconds that `recent` covers.
    unread_for: Vec<f64>,
    has_counters: bool,
    /// The gigabytes that it has moved on each socket since the last sample.
    recent_gigabytes: [f64; SOCKETS],
}

pub struct SimulatedProbes {
    sensors: Sensors,
    random: Rng,
    counter_schedule: CounterSchedule,
    /// The CPUs whose counters are not read in the present sample.
    skipped: CpuSet,
    handed_over: CpuSet,
    /// When each CPU's counters were last read.
    read_at: [f64; CPUS],
    now: f64,
    sampled_at: f64,
    /// The seconds between the last two samples.
    interval: f64,
    /// For each socket, the energy of its package and of its memory.
    joules: [[f64; 2]; SOCKETS],
    recent_core_joules: [f64; CORES],
    busy: [f64; CPUS],
    recent: [ClockedTime; CPUS],
    recent_gigabytes: [f64; SOCKETS],
    root_seconds: f64,
    cgroups: BTreeMap<usize, Cgroup>,
}

fn micros(seconds: f64) -> Micros {
    Micros((seconds * 1e6).round() as u64)
}

impl SimulatedProbes {
    pub fn new(mode: SamplingMode, sensors: Sensors, seed: u64) -> Self {
        Self {
            sensors,
            random: Rng::with_seed(seed),
            counter_schedule: CounterSchedule::new(mode, CpuSet::default()),
            skipped: CpuSet::default(),
            handed_over: CpuSet::default(),
            read_at: [0.0; CPUS],
            interval: 0.0,
            now: 1.0,
            sampled_at: 0.0,
            joules: Default::default(),
            recent_core_joules: [0.0; CORES],
            busy: [0.0; CPUS],
            recent: [ClockedTime::default(); CPUS],
            recent_gigabytes: [0.0; SOCKETS],
            root_seconds: 0.0,
            cgroups: BTreeMap::new(),
        }
    }

    pub fn moment(&self) -> Moment {
        let boot = micros(self.now);
        // A trial begins and ends on the boundaries at which samples are taken.
        let wall = UnixMicros(boot.0 - 1_000_000);
        Moment { boot, wall }
    }

    /// Makes and removes cgroups to match `jobs`. Returns whether any changed.
    pub fn follow_jobs(&mut self, jobs: &[Job]) -> bool {
        let (created, before) = (micros(self.now), self.cgroups.len());
        let has_ended = |&payer: &usize, _: &mut Cgroup| jobs.iter().all(|job| job.payer != payer);
        for (_, ended) in self.cgroups.extract_if(.., has_ended) {
            self.handed_over = self.handed_over.union(&ended.cpus);
        }
        let staying = self.cgroups.len();
        for job in jobs {
            self.cgroups.entry(job.payer).or_insert_with(|| Cgroup {
                created,
                seconds: 0.0,
                recent: vec![ClockedTime::default(); CPUS],
                cpus: job.held.iter().map(|&cpu| cpu as u32).collect(),
                last_read: vec![(0.0, None); CPUS],
                unread_for: vec![0.0; CPUS],
                has_counters: false,
                recent_gigabytes: [0.0; SOCKETS],
            });
        }
        staying != before || staying != jobs.len()
    }

    pub fn pass(&mut self, seconds: f64, threads: &[Thread], draw: &SlicePower) {
        self.now += seconds;
        for (thread, traffic) in threads.iter().zip(&draw.traffic) {
            self.recent_gigabytes[socket_of(thread.cpu)] += traffic * seconds;
            let ran = thread.busy * seconds;
            self.busy[thread.cpu] += ran;
            self.recent[thread.cpu].add(ran, thread.gigahertz);
            if let Some(cgroup) = self.cgroups.get_mut(&thread.payer) {
                cgroup.seconds += ran;
                cgroup.recent_gigabytes[socket_of(thread.cpu)] += traffic * seconds;
                cgroup.recent[thread.cpu].add(ran, thread.gigahertz);
            }
            self.root_seconds += if thread.payer == SYSTEM { 0.0 } else { ran };
        }
        for (socket, domain) in (0..SOCKETS).flat_map(|socket| [(socket, 0), (socket, 1)]) {
            let watts = draw.base[socket][domain] + draw.active[socket][domain];
            self.joules[socket][domain] += watts * seconds * between(&mut self.random, 0.97, 1.03);
        }
        // AMD's core meters are a model too: they read a little low, and never quite nothing.
        for (joules, watts) in self.recent_core_joules.iter_mut().zip(draw.cores) {
            *joules += (0.02 + watts * between(&mut self.random, 0.85, 1.0)) * seconds;
        }
    }

    /// Reads the cgroups. A step's own counters are opened at the first sample at which it has run,
    /// and are read only at samples that do not skip their CPUs.
    pub fn roots(&mut self, jobs: &[Job], is_sample: bool) -> Vec<RootReading> {
        let time = |seconds| {
            let total = micros(seconds);
            Some(CpuTime {
                total,
                ..CpuTime::default()
            })
        };
        let job = |job: &Job| {
            let cgroup = self.cgroups.get_mut(&job.payer).unwrap();
            let mut ran_on = Vec::new();
            if is_sample {
                for &cpu in &job.held {
                    cgroup.unread_for[cpu] += self.interval;
                    if !cgroup.has_counters || !self.skipped.contains(cpu as u32) {
                        let ran = std::mem::take(&mut cgroup.recent[cpu]);
                        let span = std::mem::take(&mut cgroup.unread_for[cpu]);
                        cgroup.last_read[cpu] = (ran.seconds / span, ran.clock());
                    }
                    let (fraction, clock) = cgroup.last_read[cpu];
                    let (cpu, time) = (cpu as u32, micros(fraction * self.interval));
                    ran_on.extend((fraction > 0.0).then_some(TimeOnCpu { cpu, time, clock }));
                }
                let has_run = !ran_on.is_empty();
                ran_on.retain(|_| cgroup.has_counters);
                cgroup.has_counters |= has_run && self.sensors.step_clocks;
            }
            let reading = |key: usize| CgroupReading {
                key: CgroupKey(key as u64),
                created: cgroup.created,
                cpu: time(cgroup.seconds),
                cpus: Some(cgroup.cpus.clone()),
                state: CgroupState::Running,
            };
            JobReading {
                id: Some(JobId(job.payer as u32)),
                sluid: None,
                cgroup: reading(2 * job.payer),
                summed: false,
                unconfined: false,
                gpus: None,
                memory: Default::default(),
                steps: vec![StepReading {
                    id: StepId::Numbered(0),
                    cgroup: reading(2 * job.payer + 1),
                    ran_on,
                }],
            }
        };
        vec![RootReading {
            key: CgroupKey(0),
            created: Micros::ZERO,
            lists_every_job: true,
            other_jobs: Vec::new(),
            cpu: time(self.root_seconds),
            daemons_cpu: time(0.0),
            jobs: jobs.iter().map(job).collect(),
        }]
    }

    /// A job's traffic is unknown in the interval in which it starts, and while it shares a CPU.
    fn traffic(&mut self, jobs: &[Job], length: f64) -> Vec<SocketTraffic> {
        let began = micros(self.now - length);
        let take = |gigabytes: &mut f64| (std::mem::take(gigabytes) * 1e9 / length) as u64;
        let of_socket = |socket: usize| {
            let of_job = |job: &Job| {
                let cgroup = self.cgroups.get_mut(&job.payer)?;
                let bytes = take(&mut cgroup.recent_gigabytes[socket]);
                let overlaps = |other: &&Job| other.held.iter().any(|cpu| job.held.contains(cpu));
                let is_known = cgroup.created < began && jobs.iter().filter(overlaps).count() == 1;
                is_known.then_some((CgroupKey(2 * job.payer as u64), bytes))
            };
            SocketTraffic {
                package: socket as u32,
                by_job: jobs.iter().filter_map(of_job).collect(),
                total: take(&mut self.recent_gigabytes[socket]),
            }
        };
        let sockets = if self.sensors.traffic { SOCKETS } else { 0 };
        (0..sockets).map(of_socket).collect()
    }

    pub fn sample(&mut self, jobs: &[Job]) -> Sample {
        let length = self.now - std::mem::replace(&mut self.sampled_at, self.now);
        let cpu = |id: usize| CpuReading {
            id: id as u32,
            package: Some(socket_of(id) as u32),
            core: (id % CORES) as u32,
            busy: Some(micros((self.busy[id] * 100.0).floor() / 100.0)),
            clock: None,
            core_power: None,
        };
        let (mut cpus, at) = (Vec::from_iter((0..CPUS).map(cpu)), self.moment());
        self.interval = length;
        self.skipped =
            (self.counter_schedule).begin_sample(at, &cpus, &std::mem::take(&mut self.handed_over));
        let core_joules = self.recent_core_joules;
        for cpu in cpus.iter_mut().filter(|it| !self.skipped.contains(it.id)) {
            let (id, core) = (cpu.id as usize, cpu.core as usize);
            let span = self.now - std::mem::replace(&mut self.read_at[id], self.now);
            let ran = std::mem::take(&mut self.recent[id]);
            cpu.clock = ran.clock().filter(|_| self.sensors.cpu_clocks);
            let power = Microwatts((core_joules[core] / span * 1e6) as u64);
            cpu.core_power = self.sensors.core_meters.then_some(power);
            self.recent_core_joules[core] = 0.0;
        }
        self.counter_schedule.end_sample(&mut cpus);
        let zone = |(socket, domain): (usize, usize)| ZoneReading {
            id: ZoneId {
                meter: RaplMeterId {
                    domain: Domain::ATTRIBUTED[domain],
                    package: socket as u32,
                },
                die: 0,
            },
            at: micros(self.now),
            counter: Some(EnergyCounter {
                value: Microjoules((self.joules[socket][domain] * 1e6) as u64 % RANGE),
                range: Microjoules(RANGE),
                true_range: None,
                origin: None,
            }),
            rating: PowerRating::default(),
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
            traffic: self.traffic(jobs, length),
            roots: Some(self.roots(jobs, true)),
        }
    }
}

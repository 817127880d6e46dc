//! Decides whose hardware counters are read at a sample. Reading a CPU's clock counters, or its
//! core's energy meter, interrupts that CPU.
//!
//! In the default mode, a CPU whose load, clock rate and power have stayed the same for some samples
//! is *steady*. It is read only every 30 s, and its last values are repeated in between. It is read
//! at once if its load changes, its socket's load changes or a step on it ends, all of which is known
//! without interrupting it.
//! Isolated CPUs are never read.

use std::collections::BTreeMap;

use crate::model::{
    CpuReading, CpuSet, Kilohertz, Micros, Microwatts, Moment, SamplingMode, scale,
};

/// A CPU has up to three counters: its own clock, its step's clock and its core's energy.
const STEADY_READ_INTERVAL: Micros = Micros::from_secs(30);
/// This is more than it takes to find out that counters do not count.
const SAMPLES_UNTIL_STEADY: u32 = 6;
/// Under turbo, all of a socket's clock rates follow its load. So they are read again for two samples
/// if that load has moved by this many thousandths of the socket.
const SOCKET_CHANGE: u64 = 30;
/// A CPU that is busy for fewer thousandths of the time has no stable clock rate.
const NEARLY_IDLE: u64 = 50;
/// A sample that is meant for a boundary of the wall clock can read it a moment too early.
const CLOCK_MARGIN: Micros = Micros::from_millis(100);

pub struct CounterSchedule {
    mode: SamplingMode,
    isolated: CpuSet,
    last_sample: Moment,
    /// Indexed by CPU id.
    cpus: Vec<CpuHistory>,
    sockets: BTreeMap<Option<u32>, SocketHistory>,
}

/// Loads are sums over its CPUs.
#[derive(Default)]
struct SocketHistory {
    cpus: u64,
    load: u64,
    /// The load just after its last change.
    settled_load: u64,
    has_changed: bool,
}

#[derive(Clone, Copy, Default)]
struct CpuHistory {
    /// Its busy time since boot at the last sample.
    busy: Option<Micros>,
    /// The thousandths of the last interval for which it was busy.
    load: Option<u64>,
    /// Its load just after its last change.
    settled_load: u64,
    clock: Option<Kilohertz>,
    core_power: Option<Microwatts>,
    /// For how many readings in a row all three have stayed the same.
    alike: u32,
    /// Whether its core is read in the present sample. Only a core's first CPU has this set.
    is_core_due: bool,
    is_skipped: bool,
    /// Whether the present reading covers a long steady time and then a change, and so describes
    /// neither.
    spans_a_change: bool,
    /// Its clock counters stand still while it idles, so they do not span such a change.
    was_idle: bool,
}

fn is_near(a: Option<u64>, b: Option<u64>, percent: u64, slack: u64) -> bool {
    match a.zip(b) {
        Some((a, b)) => a.abs_diff(b) <= slack + scale(a.max(b), percent, 100),
        None => a == b,
    }
}

impl CounterSchedule {
    pub fn new(mode: SamplingMode, isolated: CpuSet) -> Self {
        Self {
            mode,
            isolated,
            last_sample: Moment::default(),
            cpus: Vec::new(),
            sockets: BTreeMap::new(),
        }
    }

    /// Returns the CPUs that must not be interrupted in this sample. `cpus` has the busy times by id, and
    /// `handed_over` the CPUs of the steps that have ended since the last sample.
    pub fn begin_sample(
        &mut self,
        at: Moment,
        cpus: &[CpuReading],
        handed_over: &CpuSet,
    ) -> CpuSet {
        if self.mode != SamplingMode::Adaptive {
            return self.isolated.clone();
        }
        let last = std::mem::replace(&mut self.last_sample, at);
        // All nodes read their steady CPUs at the same moments.
        let period = |at: Moment| at.wall.0.saturating_add(CLOCK_MARGIN.0) / STEADY_READ_INTERVAL.0;
        let length = at.boot - last.boot;
        // An early sample is one for a job's start or end, and closes the time before that.
        let is_early = length.times(10) < SamplingMode::STEADY_INTERVAL.times(8);
        let is_all_due = is_early || period(at) != period(last);
        self.update_loads(cpus, length);
        for cpu in cpus {
            let history = &mut self.cpus[cpu.id as usize];
            let has_changed = !is_near(history.load, Some(history.settled_load), 5, 20)
                || handed_over.contains(cpu.id);
            let has_socket_changed = self.sockets[&cpu.package].has_changed;
            history.spans_a_change = (has_changed || has_socket_changed) && history.is_skipped;
            history.was_idle = history.settled_load < NEARLY_IDLE;
            if has_changed {
                (history.settled_load, history.alike) = (history.load.unwrap_or_default(), 0);
            } else if has_socket_changed {
                history.alike = history.alike.min(SAMPLES_UNTIL_STEADY - 2);
            }
            let is_due = is_all_due || history.alike < SAMPLES_UNTIL_STEADY;
            self.cpus[cpu.core as usize].is_core_due |= is_due;
        }
        for cpu in cpus {
            self.cpus[cpu.id as usize].is_skipped = !self.cpus[cpu.core as usize].is_core_due;
        }
        let skipped = cpus
            .iter()
            .filter(|it| self.cpus[it.id as usize].is_skipped);
        (skipped.map(|cpu| cpu.id).chain(self.isolated.iter())).collect()
    }

    fn update_loads(&mut self, cpus: &[CpuReading], length: Micros) {
        let ids = cpus.last().map_or(0, |cpu| cpu.id as usize + 1);
        self.cpus.resize(ids, CpuHistory::default());
        (self.sockets.values_mut()).for_each(|socket| (socket.cpus, socket.load) = (0, 0));
        for cpu in cpus {
            let history = &mut self.cpus[cpu.id as usize];
            let busy = std::mem::replace(&mut history.busy, cpu.busy).zip(cpu.busy);
            history.load =
                busy.map(|(before, now)| scale((now - before).0, 1_000, length.0.max(1)));
            history.is_core_due = false;
            let socket = self.sockets.entry(cpu.package).or_default();
            socket.cpus += 1;
            socket.load = socket.load.saturating_add(history.load.unwrap_or_default());
        }
        for socket in self.sockets.values_mut() {
            socket.has_changed =
                socket.load.abs_diff(socket.settled_load) > socket.cpus * SOCKET_CHANGE;
            if socket.has_changed {
                socket.settled_load = socket.load;
            }
        }
    }

    /// Takes the values that were read, and fills in those of the CPUs that were skipped.
    pub fn end_sample(&mut self, cpus: &mut [CpuReading]) {
        if self.mode != SamplingMode::Adaptive {
            return;
        }
        // A thread that has changed spoils the reading of its whole core's meter.
        let spanning = cpus
            .iter()
            .filter(|it| self.cpus[it.id as usize].spans_a_change);
        let spoilt_cores: CpuSet = spanning.map(|cpu| cpu.core).collect();
        for cpu in cpus {
            let history = &mut self.cpus[cpu.id as usize];
            if history.is_skipped {
                (cpu.clock, cpu.core_power) = (history.clock, history.core_power);
                continue;
            }
            cpu.clock = cpu
                .clock
                .filter(|_| !history.spans_a_change || history.was_idle);
            cpu.core_power = cpu.core_power.filter(|_| !spoilt_cores.contains(cpu.core));
            let [clock, last_clock] = [cpu.clock, history.clock].map(|it| Some(it?.0));
            let [power, last_power] = [cpu.core_power, history.core_power].map(|it| Some(it?.0));
            // An idle thread must not keep a busy thread of its core from being steady.
            let is_alike = (history.settled_load < NEARLY_IDLE || is_near(clock, last_clock, 3, 0))
                && is_near(power, last_power, 10, 100_000);
            history.alike = if is_alike {
                history.alike.saturating_add(1)
            } else {
                0
            };
            (history.clock, history.core_power) = (cpu.clock, cpu.core_power);
        }
    }
}

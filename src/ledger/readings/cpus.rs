//! The node's CPUs over one *sample interval*, the time between two readings of them all. The input
//! is each CPU's busy time since boot, its clock rate, and its core's power if the core has an
//! energy meter of its own. The output is what each CPU and each socket did in the interval.
//!
//! That includes each CPU's *work*, the weight by which energy is shared among jobs. Work is busy
//! time, times a factor for the clock rate (`work_rate`), times `core_share`. That share is in
//! thousandths, and is less than 1,000 if the core's other threads were busy too.
//!
//! A sample lists only the online CPUs. A CPU that comes back online starts from its next reading.
//! A reading that cannot be right is *rejected*: it is left out, and counted in `rejections`.

use serde::{Deserialize, Serialize};

use super::cpu::{CpuActivity, SocketActivity};
use super::cpu_blocks::CpuBlocks;
use super::rejections::RejectionCounts;
use super::work::{EnergyPerWork, THOUSAND, core_share, siblings_busy, work, work_rate_at};
use crate::ledger::interval::{KERNEL_CPU_TIME_LAG, SampleInterval};
use crate::ledger::learning::{ClockCurve, ClockTerms, NOMINAL_CLOCK};
use crate::ledger::window::{RateTotals, RateWindow};
use crate::model::{
    ClockTotals, CpuReading, CpuSet, Kilohertz, MAX_CPUS, Micros, Microwatts, PlausibilityCheck,
    RejectionStreak, Source, scale,
};

/// A core's reading above this is rejected. It is several times what any core can draw.
const MAX_CORE_POWER: Microwatts = Microwatts::from_watts(100);
/// A core's own meter is used only if the core was busy for at least 1/N of the interval, where
/// this is N. With less, `/proc/stat` has too few ticks to say how much work the energy was for.
const MIN_BUSY_ONE_IN: u32 = 20;

/// The sums over the threads of one core.
#[derive(Clone, Copy, Debug, Default)]
struct CoreActivity {
    socket: usize,
    busy: Micros,
    work: u64,
    /// What the core's own meter showed.
    power: Option<Microwatts>,
}

impl CoreActivity {
    fn energy_per_work(&self, length: Micros) -> Option<EnergyPerWork> {
        let (energy, work) = (self.power?.during(length), self.work);
        (self.busy.times(MIN_BUSY_ONE_IN) >= length).then_some(EnergyPerWork { energy, work })
    }
}

/// Tells whether the readings of one *source* (busy time, clock rate or core power) keep being
/// rejected.
#[derive(Clone, Copy, Debug, Default)]
struct SourceCheck {
    accepted_in_sample: bool,
    rejected_in_sample: bool,
    streak: RejectionStreak,
}

impl SourceCheck {
    /// Notes the result for one CPU, and passes it on.
    fn note(&mut self, is_possible: bool) -> bool {
        self.accepted_in_sample |= is_possible;
        self.rejected_in_sample |= !is_possible;
        is_possible
    }

    /// A sample counts as rejected only if none of its readings was accepted.
    fn finish_sample(&mut self, now: Micros) {
        if self.accepted_in_sample {
            self.streak.accept();
        } else if self.rejected_in_sample {
            self.streak.reject(now);
        }
        (self.accepted_in_sample, self.rejected_in_sample) = (false, false);
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeCpus {
    /// Each CPU's busy time since boot at the last sample, by CPU id.
    last_busy: Vec<Option<Micros>>,
    /// The busy time of all CPUs since jobwatt's counters last started from 0.
    pub total_busy: Option<Micros>,
    pub online: CpuSet,
    /// This is indexed by CPU id, and has `None` for an offline CPU.
    #[serde(skip)]
    pub by_id: Vec<Option<CpuActivity>>,
    #[serde(skip)]
    pub sockets: Vec<SocketActivity>,
    /// The CPUs in *blocks*: groups of one socket's CPUs that no cpuset splits. Sharing energy
    /// block by block is faster than CPU by CPU.
    #[serde(skip)]
    pub blocks: CpuBlocks,
    /// This is indexed by the lowest CPU id of each core.
    #[serde(skip)]
    cores: Vec<CoreActivity>,
    /// The node's mean clock rate in the latest interval that had one.
    #[serde(skip)]
    last_clock: Option<Kilohertz>,
    /// The clock cycles and busy time of the last few seconds.
    #[serde(skip)]
    window: RateWindow,
    #[serde(skip)]
    busy_check: SourceCheck,
    #[serde(skip)]
    clock_check: SourceCheck,
    #[serde(skip)]
    core_power_check: SourceCheck,
}

impl NodeCpus {
    /// `curve_of` gives the clock curve that a package has learned.
    pub fn advance(
        &mut self,
        readings: &[CpuReading],
        curve_of: impl Fn(Option<u32>) -> ClockCurve,
        interval: SampleInterval,
        rejections: &mut RejectionCounts,
    ) {
        let readings = || readings.iter().filter(|reading| reading.id < MAX_CPUS);
        if !self.online.iter().eq(readings().map(|reading| reading.id)) {
            self.online = readings().map(|reading| reading.id).collect();
        }
        let ids = self.online.iter().last().map_or(0, |id| id as usize + 1);
        self.last_busy.resize(ids.max(self.last_busy.len()), None);
        self.by_id.clear();
        self.by_id.resize(self.last_busy.len(), None);
        self.sockets.clear();
        self.cores.clear();
        self.cores.resize(self.by_id.len(), CoreActivity::default());
        for reading in readings() {
            self.add_cpu(reading, interval, rejections);
        }
        for (last_busy, cpu) in self.last_busy.iter_mut().zip(&self.by_id) {
            *last_busy = cpu.and(*last_busy);
        }

        // Other CPUs can stand in for a clock rate or a core's meter, but not for busy time. So for
        // busy time, one rejected CPU makes the whole sample count as rejected.
        self.busy_check.accepted_in_sample &= !self.busy_check.rejected_in_sample;
        self.busy_check.finish_sample(interval.end.boot);
        self.clock_check.finish_sample(interval.end.boot);
        self.core_power_check.finish_sample(interval.end.boot);

        let mut node = RateTotals::default();
        for socket in &mut self.sockets {
            node.clock += socket.clock;
            socket.curve = curve_of(socket.package);
        }
        self.window.push(interval, node);
        self.last_clock = node.clock.mean().or(self.last_clock);
        self.compute_work(interval.length());
        self.compute_energy_per_work(interval.length());
    }

    fn add_cpu(
        &mut self,
        reading: &CpuReading,
        interval: SampleInterval,
        rejections: &mut RejectionCounts,
    ) {
        let id = reading.id as usize;
        let last_busy = std::mem::replace(&mut self.last_busy[id], reading.busy);
        let increase = last_busy.zip(reading.busy).and_then(|(last, now)| {
            // The kernel's count of CPU time can lag, and then catch up.
            let max = interval.length() + KERNEL_CPU_TIME_LAG;
            let possible = self.busy_check.note(now >= last && now - last <= max);
            rejections.keep_if(possible, PlausibilityCheck::CpuTime, now - last)
        });
        let clock = reading.clock.and_then(|clock| {
            let possible = self.clock_check.note(clock.is_possible());
            rejections.keep_if(possible, PlausibilityCheck::Frequency, clock)
        });
        let busy = increase.unwrap_or_default();
        if reading.busy.is_some() {
            *self.total_busy.get_or_insert_default() += busy;
        }

        let socket_index = self.find_or_add_socket(reading.package);
        let socket = &mut self.sockets[socket_index];
        socket.cpus += 1;
        socket.cores += u32::from(reading.core >= reading.id);
        socket.busy += busy;
        socket.wakefulness.add_cpu(busy, interval.length());
        socket.is_busy_known &= increase.is_some();
        if let Some(clock) = clock {
            socket.clock += ClockTotals::running_at(clock, busy);
        }
        let core = reading.core.min(reading.id) as usize;
        self.cores[core].socket = socket_index;
        self.cores[core].busy += busy;
        if core == id {
            self.cores[core].power = reading.core_power.and_then(|power| {
                let possible = self.core_power_check.note(power <= MAX_CORE_POWER);
                rejections.keep_if(possible, PlausibilityCheck::Power, power)
            });
        }
        self.by_id[id] = Some(CpuActivity {
            socket: socket_index,
            core,
            busy,
            clock,
            work_rate: 0,
            core_share: THOUSAND,
            energy_per_work: EnergyPerWork::default(),
        });
    }

    fn compute_work(&mut self, length: Micros) {
        for (index, socket) in self.sockets.iter_mut().enumerate() {
            let mean_clock = socket.clock.mean().or(self.last_clock);
            let at_mean_clock = ClockTerms::at(mean_clock.unwrap_or(NOMINAL_CLOCK));
            // The mean clock rate starts with the weight of a microsecond, so that it stands if no
            // CPU was busy.
            let mut sum = at_mean_clock;
            for cpu in (self.by_id.iter_mut().flatten()).filter(|cpu| cpu.socket == index) {
                let core = &mut self.cores[cpu.core];
                let siblings_busy = siblings_busy(cpu.busy, core.busy - cpu.busy, length);
                let terms = cpu.clock.map_or(at_mean_clock, ClockTerms::at);
                cpu.work_rate = work_rate_at(socket.curve, terms);
                cpu.core_share = core_share(siblings_busy);
                let work = work(cpu.busy, cpu.work_rate, cpu.core_share);
                core.work = core.work.saturating_add(work);
                sum.add_weighted(terms, scale(cpu.busy.0, cpu.core_share, THOUSAND) as f64);
            }
            // The first term is 1 at every clock rate, so its sum is that of the weights.
            socket.mean_clock_terms = ClockTerms(sum.0.map(|term| term / sum.0[0]));
        }
    }

    /// Sets each CPU's joules per unit of work, where cores have meters. That comes from its own
    /// core's meter if it is usable, and otherwise from all the socket's usable meters together.
    fn compute_energy_per_work(&mut self, length: Micros) {
        for core in self.cores.iter().filter(|core| core.work > 0) {
            let socket = &mut self.sockets[core.socket];
            socket.work = socket.work.saturating_add(core.work);
            if let Some(own) = core.energy_per_work(length) {
                let sum = &mut socket.metered_cores;
                (sum.energy, sum.work) =
                    (sum.energy + own.energy, sum.work.saturating_add(own.work));
            }
        }
        for cpu in self.by_id.iter_mut().flatten() {
            let socket = &self.sockets[cpu.socket];
            // Cores' meters are not used if they cover less than half of the socket's work, because
            // they would say too little about the rest.
            if socket.metered_cores.work >= socket.work / 2 {
                let own = self.cores[cpu.core].energy_per_work(length);
                cpu.energy_per_work = own.unwrap_or(socket.metered_cores);
            }
        }
    }

    fn find_or_add_socket(&mut self, package: Option<u32>) -> usize {
        self.find_socket(package).unwrap_or_else(|| {
            self.sockets.push(SocketActivity {
                package,
                is_busy_known: true,
                ..SocketActivity::default()
            });
            self.sockets.len() - 1
        })
    }

    fn find_socket(&self, package: Option<u32>) -> Option<usize> {
        self.sockets.iter().position(|s| s.package == package)
    }

    /// The index of the socket among whose CPUs a package's energy is shared. If the topology is
    /// unknown, all CPUs form one socket, which stands for every package.
    pub fn socket_of_package(&self, package: u32) -> Option<usize> {
        self.find_socket(Some(package)).or(self.find_socket(None))
    }

    /// Makes `blocks`. Call it after [`Self::advance`], with every cpuset that will be looked up.
    pub fn divide_into_blocks<'a>(&'a mut self, cpusets: impl Iterator<Item = &'a CpuSet>) {
        self.blocks
            .divide(&self.by_id, cpusets.chain([&self.online]));
    }

    pub fn get(&self, id: u32) -> Option<&CpuActivity> {
        self.by_id.get(id as usize)?.as_ref()
    }

    /// The most CPUs that anything can have been running on, including those that are offline now.
    pub fn max_cpus(&self) -> u32 {
        match self.last_busy.len() {
            0 => MAX_CPUS,
            ids => ids as u32,
        }
    }

    /// The mean clock rate of the busy CPUs over the last few seconds.
    pub fn frequency(&self) -> Option<Kilohertz> {
        self.window.frequency()
    }

    /// The sources whose readings have been rejected for 3 s or more.
    pub fn unusable_sources(&self) -> impl Iterator<Item = Source> {
        let checks = [
            (Source::Cpu, self.busy_check),
            (Source::Frequency, self.clock_check),
            (Source::CoreEnergy, self.core_power_check),
        ];
        let checks = checks.into_iter();
        checks.filter_map(|(source, check)| check.streak.is_lasting().then_some(source))
    }
}

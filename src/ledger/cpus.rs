//! The node's CPUs over one interval: where each is, how busy it was, and at what clock.

use serde::{Deserialize, Serialize};

use super::cells::Cells;
use super::weights::{NOMINAL_CLOCK, ONE, Price, rate_at, thread_part, work};
use super::window::Window;
use super::{BOOKING_LAG, Rejections, Tick};
use crate::model::{
    Check, CpuReading, CpuSet, Flow, Kilohertz, MAX_CPUS, Micros, Microwatts, Source, Streak, scale,
};

/// Several times what any one core can draw.
const MOST_FOR_A_CORE: Microwatts = Microwatts::from_watts(100);
/// A core that ran for less than this part of an interval has too few ticks to price its time by.
const LEAST_PRICED: u32 = 20;

#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    /// An index into [`Cpus::sockets`].
    pub socket: usize,
    pub busy: Micros,
    pub clock: Option<Kilohertz>,
    /// See [`super::weights`] for these three.
    pub rate: u64,
    pub thread_part: u64,
    /// Its core's, else that of the socket's cores that have one.
    pub price: Price,
    /// An index into [`Cpus::cores`].
    core: usize,
}

#[derive(Clone, Copy, Debug, Default)]
struct Core {
    socket: usize,
    busy: Micros,
    work: u64,
    power: Option<Microwatts>,
}

impl Core {
    fn price(&self, length: Micros) -> Option<Price> {
        let energy = self.power?.during(length);
        let work = self.work;
        (self.busy.times(LEAST_PRICED) >= length).then_some(Price { energy, work })
    }
}

/// The online CPUs of one package, or all those whose package is unknown.
#[derive(Clone, Debug, Default)]
pub struct Socket {
    pub package: Option<u32>,
    pub cpus: u32,
    /// By `/proc/stat`.
    pub busy: Micros,
    pub busy_known: bool,
    /// By `/proc/stat` or by the cgroups, whichever is more.
    pub ran: Micros,
    flow: Flow,
    /// Of the cores that have a price of their own.
    pub price: Price,
    work: u64,
    /// For CPUs whose own clock is unknown.
    typical_rate: u64,
}

impl Socket {
    /// Whether next to nothing ran: under 4% of one CPU, plus 0.1% for the ticks of each.
    pub fn is_quiet(&self, length: Micros) -> bool {
        self.ran.times(1_000) < length.times(40 + self.cpus)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cpus {
    /// By CPU id: busy time since boot at the last sample.
    last_busy: Vec<Option<Micros>>,
    pub total_busy: Option<Micros>,
    pub online: CpuSet,
    /// By CPU id; `None` while offline.
    #[serde(skip)]
    pub by_id: Vec<Option<Cpu>>,
    #[serde(skip)]
    pub sockets: Vec<Socket>,
    #[serde(skip)]
    pub cells: Cells,
    #[serde(skip)]
    cores: Vec<Core>,
    /// The node's latest known clock.
    #[serde(skip)]
    last_clock: Option<Kilohertz>,
    #[serde(skip)]
    window: Window,
    /// Of readings that were left out: busy time, clock rates, and cores' power.
    #[serde(skip)]
    streaks: [Streak; 3],
}

/// How many of one sample's readings of one kind were of use, and how many were not.
#[derive(Clone, Copy, Default)]
struct Tally {
    kept: u32,
    left_out: u32,
}

impl Tally {
    fn count(&mut self, possible: bool) -> bool {
        self.kept += u32::from(possible);
        self.left_out += u32::from(!possible);
        possible
    }
}

impl Cpus {
    pub fn advance(&mut self, readings: &[CpuReading], tick: Tick, rejections: &mut Rejections) {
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
        self.cores.resize(self.by_id.len(), Core::default());

        let mut node_flow = Flow::default();
        let [mut times, mut clocks, mut powers] = [Tally::default(); 3];
        for reading in readings() {
            let last = std::mem::replace(&mut self.last_busy[reading.id as usize], reading.busy);
            let gain = last.zip(reading.busy).and_then(|(last, now)| {
                let possible = now >= last && now - last <= tick.length() + BOOKING_LAG;
                rejections.keep_if(times.count(possible), Check::CpuTime, now - last)
            });
            let clock = reading.clock.and_then(|clock| {
                rejections.keep_if(clocks.count(clock.is_possible()), Check::Frequency, clock)
            });
            let busy = gain.unwrap_or_default();
            if reading.busy.is_some() {
                *self.total_busy.get_or_insert_default() += busy;
            }

            let index = self.socket_for(reading.package);
            let socket = &mut self.sockets[index];
            socket.cpus += 1;
            socket.busy += busy;
            socket.busy_known &= gain.is_some();
            if let Some(clock) = clock {
                let flow = Flow::running_at(clock, busy);
                socket.flow += flow;
                node_flow += flow;
            }
            let core = reading.core.min(reading.id) as usize;
            self.cores[core].socket = index;
            self.cores[core].busy += busy;
            if core == reading.id as usize {
                self.cores[core].power = reading.core_power.and_then(|power| {
                    rejections.keep_if(powers.count(power <= MOST_FOR_A_CORE), Check::Power, power)
                });
            }
            self.by_id[reading.id as usize] = Some(Cpu {
                socket: index,
                busy,
                clock,
                rate: 0,
                thread_part: ONE,
                price: Price::default(),
                core,
            });
        }
        for (last, cpu) in self.last_busy.iter_mut().zip(&self.by_id) {
            *last = cpu.and(*last);
        }
        // Other CPUs stand in for a clock or a core's meter, but not for busy time.
        if times.left_out > 0 {
            times.kept = 0;
        }
        for (streak, tally) in self.streaks.iter_mut().zip([times, clocks, powers]) {
            match (tally.kept, tally.left_out) {
                (0, 0) => {}
                (0, _) => streak.reject(tick.end.boot),
                _ => streak.accept(),
            }
        }
        self.window.push(tick.end.boot, node_flow, tick.window);
        self.last_clock = node_flow.cycles.per(node_flow.clocked).or(self.last_clock);
        self.weigh(tick.length());
        self.price(tick.length());
    }

    pub fn unusable_sources(&self) -> impl Iterator<Item = Source> {
        let sources = [Source::Cpu, Source::Frequency, Source::CoreEnergy];
        let all = sources.into_iter().zip(self.streaks);
        all.filter_map(|(source, streak)| streak.is_lasting().then_some(source))
    }

    fn weigh(&mut self, length: Micros) {
        for socket in &mut self.sockets {
            let mean = socket.flow.cycles.per(socket.flow.clocked);
            socket.typical_rate = rate_at(mean.or(self.last_clock).unwrap_or(NOMINAL_CLOCK));
        }
        for cpu in self.by_id.iter_mut().flatten() {
            let core = &mut self.cores[cpu.core];
            cpu.rate = (cpu.clock).map_or(self.sockets[cpu.socket].typical_rate, rate_at);
            cpu.thread_part = thread_part(scale((core.busy - cpu.busy).0, ONE, length.0.max(1)));
            core.work = (core.work).saturating_add(work(cpu.busy, cpu.rate, cpu.thread_part));
        }
    }

    fn price(&mut self, length: Micros) {
        for core in self.cores.iter().filter(|core| core.work > 0) {
            let socket = &mut self.sockets[core.socket];
            socket.work = socket.work.saturating_add(core.work);
            if let Some(price) = core.price(length) {
                socket.price.energy += price.energy;
                socket.price.work = socket.price.work.saturating_add(price.work);
            }
        }
        for cpu in self.by_id.iter_mut().flatten() {
            let socket = &self.sockets[cpu.socket];
            // A few cores say too little about the rest.
            if socket.price.work >= socket.work / 2 {
                cpu.price = self.cores[cpu.core].price(length).unwrap_or(socket.price);
            }
        }
    }

    fn socket_for(&mut self, package: Option<u32>) -> usize {
        self.find_socket(package).unwrap_or_else(|| {
            self.sockets.push(Socket {
                package,
                busy_known: true,
                ..Socket::default()
            });
            self.sockets.len() - 1
        })
    }

    fn find_socket(&self, package: Option<u32>) -> Option<usize> {
        self.sockets.iter().position(|s| s.package == package)
    }

    /// The CPUs among which a package's energy is shared. Without a topology, that is all of them.
    pub fn socket_of_package(&self, package: u32) -> Option<usize> {
        self.find_socket(Some(package)).or(self.find_socket(None))
    }

    /// Makes the cells, after [`Self::advance`], from every cpuset that is to be asked about.
    pub fn divide<'a>(&'a mut self, sets: impl Iterator<Item = &'a CpuSet>) {
        self.cells.divide(&self.by_id, sets.chain([&self.online]));
    }

    pub fn get(&self, id: u32) -> Option<&Cpu> {
        self.by_id.get(id as usize)?.as_ref()
    }

    /// The most CPUs that anything can have been running on.
    pub fn most(&self) -> u32 {
        match self.last_busy.len() {
            0 => MAX_CPUS,
            ids => ids as u32,
        }
    }

    pub fn frequency(&self) -> Option<Kilohertz> {
        self.window.flow().frequency()
    }
}

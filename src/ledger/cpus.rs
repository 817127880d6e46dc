//! The node's CPUs over one interval: where each is, how busy it was, and at what clock.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::window::Window;
use super::{BOOKING_LAG, Rejections, Tick};
use crate::model::{Check, CpuReading, CpuSet, Flow, Kilohertz, MAX_CPUS, Micros};

/// No processor runs outside this, even throttled. A unit error of 1000 does.
const POSSIBLE_CLOCKS: RangeInclusive<Kilohertz> = Kilohertz(50_000)..=Kilohertz(7_000_000);

#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    /// An index into [`Cpus::sockets`].
    pub socket: usize,
    pub busy: Micros,
    pub clock: Option<Kilohertz>,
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
}

impl Socket {
    /// Whether next to nothing ran: under 4% of one CPU, plus 0.1% for the ticks of each.
    pub fn is_quiet(&self, length: Micros) -> bool {
        self.ran.times(1_000) < length.times(40 + self.cpus)
    }

    /// The clock to weigh time by where a CPU's own is unknown. Only ratios inside a socket
    /// matter, so if none is known any constant does.
    pub fn typical_clock(&self) -> Kilohertz {
        let mean = self.flow.cycles.per(self.flow.clocked);
        mean.unwrap_or(Kilohertz(1_000_000))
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
    window: Window,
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

        let mut node_flow = Flow::default();
        for reading in readings() {
            let last = std::mem::replace(&mut self.last_busy[reading.id as usize], reading.busy);
            let gain = last.zip(reading.busy).and_then(|(last, now)| {
                let possible = now >= last && now - last <= tick.length() + BOOKING_LAG;
                rejections.keep_if(possible, Check::CpuTime, now - last)
            });
            let clock = reading.clock.and_then(|clock| {
                rejections.keep_if(POSSIBLE_CLOCKS.contains(&clock), Check::Frequency, clock)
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
                let flow = Flow {
                    cycles: clock.during(busy),
                    clocked: busy,
                    ..Flow::default()
                };
                socket.flow += flow;
                node_flow += flow;
            }
            self.by_id[reading.id as usize] = Some(Cpu {
                socket: index,
                busy,
                clock,
            });
        }
        for (last, cpu) in self.last_busy.iter_mut().zip(&self.by_id) {
            *last = cpu.and(*last);
        }
        self.window.push(tick.end.boot, node_flow, tick.window);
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

    /// The online members of a set, with their ids as indexes.
    pub fn among<'a>(&'a self, set: &'a CpuSet) -> impl Iterator<Item = (usize, Cpu)> + 'a {
        set.iter()
            .filter_map(|id| Some((id as usize, self.get(id)?)))
    }

    pub fn get(&self, id: u32) -> Option<Cpu> {
        *self.by_id.get(id as usize)?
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

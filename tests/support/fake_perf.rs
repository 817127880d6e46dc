//! A stand-in for `perf_event_open`, with the APERF and RAPL counters that test machines lack. A
//! test says what the hardware does, and each counter that is open counts it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use jobwatt::internals::perf::{Perf, PerfCounts, PerfEvent, ReadCounts};
use rustix::io::Errno;

/// The PMUs' numbers.
pub const MSR: u32 = 9;
pub const POWER: u32 = 10;
pub const POWER_CORE: u32 = 11;
pub const MSR_EVENTS: [(&str, u64); 3] = [("tsc", 0), ("aperf", 1), ("mperf", 2)];
const TSC_GIGAHERTZ: f64 = 2.0;

#[derive(Clone, Default)]
pub struct FakePerf(Arc<Mutex<Machine>>);

#[derive(Default)]
pub struct Machine {
    groups: Vec<FakeGroup>,
    /// The error with which every `open` fails.
    pub refusal: Option<Errno>,
    pub aperf_stands_still: bool,
    /// The CPU of each opening and each read, both of which interrupt a real one.
    pub interrupts: Arc<Mutex<Vec<u32>>>,
}

struct FakeGroup {
    events: Vec<PerfEvent>,
    cpu: u32,
    cgroup: Option<PathBuf>,
    /// The probe that opened the group has the other reference, until it closes the group.
    counts: Arc<Mutex<PerfCounts>>,
    is_stopped: bool,
}

impl Perf for FakePerf {
    fn open(
        &self,
        events: &[PerfEvent],
        cpu: u32,
        cgroup: Option<&Path>,
    ) -> io::Result<ReadCounts> {
        let mut machine = self.machine();
        machine.refusal.map_or(Ok(()), Err)?;
        let counts = Arc::<Mutex<PerfCounts>>::default();
        machine.groups.push(FakeGroup {
            events: events.into(),
            cpu,
            cgroup: cgroup.map(Into::into),
            counts: counts.clone(),
            is_stopped: false,
        });
        let interrupts = machine.interrupts.clone();
        interrupts.lock().unwrap().push(cpu);
        Ok(Box::new(move || {
            interrupts.lock().unwrap().push(cpu);
            Ok(*counts.lock().unwrap())
        }))
    }
}

impl FakePerf {
    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        let mut machine = self.0.lock().unwrap();
        (machine.groups).retain(|group| Arc::strong_count(&group.counts) > 1);
        machine
    }

    /// How many counters are open for cgroups.
    pub fn cgroup_counters(&self) -> usize {
        self.machine()
            .groups
            .iter()
            .flat_map(|group| &group.cgroup)
            .count()
    }

    /// How often a CPU has been interrupted since the last call.
    pub fn take_interrupts(&self, cpu: u32) -> usize {
        let interrupts = self.machine().interrupts.clone();
        let mut all = interrupts.lock().unwrap();
        all.extract_if(.., |it| *it == cpu).count()
    }

    /// `add` gives the nanoseconds and the count for an event of a group, or `None` if it is idle.
    fn count(&self, add: impl Fn(&FakeGroup, PerfEvent) -> Option<(f64, f64)>) {
        for group in self
            .machine()
            .groups
            .iter()
            .filter(|group| !group.is_stopped)
        {
            let mut counts = group.counts.lock().unwrap();
            for (index, &event) in group.events.iter().enumerate() {
                let (nanoseconds, count) = add(group, event).unwrap_or_default();
                counts.nanoseconds += if index == 0 { nanoseconds as u64 } else { 0 };
                counts.values[index] = counts.values[index].wrapping_add_signed(count as i64);
            }
        }
    }

    /// Lets time pass, in which the TSC counts.
    pub fn pass(&self, seconds: f64) {
        self.count(|group, event| {
            let is_tsc = event
                == PerfEvent {
                    pmu: MSR,
                    config: 0,
                };
            let ticks = if is_tsc {
                TSC_GIGAHERTZ * seconds * 1e9
            } else {
                0.0
            };
            group.cgroup.is_none().then_some((seconds * 1e9, ticks))
        });
    }

    /// A task of `cgroup` runs on a CPU at a clock rate, for a part of the time given to
    /// [`Self::pass`].
    pub fn run(&self, cgroup: &Path, cpu: u32, seconds: f64, gigahertz: f64) {
        let aperf = if self.machine().aperf_stands_still {
            0.0
        } else {
            gigahertz
        };
        self.count(|group, event| {
            let is_inside = group.cgroup.as_ref().map(|own| cgroup.starts_with(own));
            let counts = event.pmu == MSR && group.cpu == cpu && is_inside != Some(false);
            let rate = counts.then(|| [0.0, aperf, TSC_GIGAHERTZ][event.config as usize])?;
            Some((
                is_inside.map_or(0.0, |_| seconds * 1e9),
                rate * seconds * 1e9,
            ))
        });
    }

    /// Adds energy to an event's counter, which counts in the kernel's unit of 2^-32 J.
    pub fn draw(&self, pmu: u32, config: u64, cpu: u32, joules: f64) {
        self.count(|group, event| {
            (event == PerfEvent { pmu, config } && group.cpu == cpu)
                .then_some((0.0, joules * 2_f64.powi(32)))
        });
    }

    pub fn reset_counters(&self) {
        for group in &self.machine().groups {
            group.counts.lock().unwrap().values = [0; 3];
        }
    }

    /// Takes a CPU offline and brings it back, which stops its counters for good.
    pub fn replug(&self, cpu: u32) {
        (self.machine().groups.iter_mut()).for_each(|group| group.is_stopped |= group.cpu == cpu);
    }
}

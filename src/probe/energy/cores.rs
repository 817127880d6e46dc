//! Measures the power of each core of an AMD processor, from the energy counter that each core has.
//! The counters are read through perf's `power_core` PMU, or else through the `amd_energy` hwmon
//! driver.
//!
//! At each sample (periodic reading of the node), the `CpuReading` of each hardware thread gets the
//! power of its whole core. The ledger, which does jobwatt's accounting, uses that only to divide a
//! package's energy among jobs.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use crate::model::{CpuReading, CpuSet, Microjoules, Micros, Microwatts, Problem, Source};
use crate::probe::config::ProbeConfig;
use crate::probe::fallback::{Candidate, CpuInterval, CpuMethod, FallbackChain};
use crate::probe::file::{FileReader, KeptOpenFile, ReadIssues, parse_value, read};
use crate::probe::perf::{GroupReading, PerfGroup, Pmu};
use crate::probe::retry::RetryTimer;
use crate::probe::stuck_counters::StuckCounterDetector;
use crate::probe::unusable::Unusable;

/// A read wakes the core, so a core that has been idle for this long is not read.
const SKIP_AFTER_IDLE: Micros = Micros::from_secs(10);
const REMEDY: &str = "Only AMD processors have them: use Linux 6.14 or later, or load the amd_energy module. Without them, a job's part of its socket is modelled.";

/// The two ways of reading the counters, best first. A `FallbackChain` uses the best that works.
pub fn chain(config: &ProbeConfig) -> FallbackChain {
    if !config.core_meters {
        let turned_off = Problem::new(
            "the cores' meters are turned off",
            "Leave out --power.core-meters=off to have them.",
        );
        return FallbackChain::new(config, Source::CoreEnergy, Vec::new(), turned_off);
    }
    let candidates = vec![
        Candidate::new("perf", |config, cpus| {
            CoreMeters::open(config, cpus, open_through_perf)
        }),
        Candidate::new("amd_energy", |config, cpus| {
            CoreMeters::open(config, cpus, open_through_hwmon)
        }),
    ];
    let if_absent = Problem::new("no core has a meter of its own", REMEDY);
    FallbackChain::new(config, Source::CoreEnergy, candidates, if_absent)
}

enum CoreCounter {
    Perf {
        group: PerfGroup,
        microjoules_per_count: f64,
    },
    Hwmon {
        file: KeptOpenFile,
        last_total: Option<Microjoules>,
    },
}

/// Opens the counters of the CPUs for which the given function is true. Returns each with the id of
/// one CPU of its core.
type OpenCoreCounters =
    fn(&ProbeConfig, &dyn Fn(u32) -> bool) -> Result<Vec<(u32, CoreCounter)>, Unusable>;

struct CoreMeter {
    counter: CoreCounter,
    /// When the counter was last read, unless a sample has left it out since for being idle.
    read_at: Option<Micros>,
    last_busy_at: Option<Micros>,
    /// The busy time of the core's busiest thread, in the sample that is being taken.
    busy: Option<Micros>,
    /// The mean since the last sample. `None` if it is unknown.
    power: Option<Microwatts>,
}

struct CoreMeters {
    config: ProbeConfig,
    open_counters: OpenCoreCounters,
    /// By the lowest CPU id among each core's threads.
    cores: BTreeMap<u32, CoreMeter>,
    reader: FileReader,
    /// Notices counters that can be opened but do not count, as in some virtual machines.
    stuck_detector: StuckCounterDetector,
    /// Spaces out the attempts to open counters for cores that have none.
    open_timer: RetryTimer,
}

impl CoreMeters {
    fn open(
        config: &ProbeConfig,
        cpus: &[CpuReading],
        open_counters: OpenCoreCounters,
    ) -> Result<Box<dyn CpuMethod>, Unusable> {
        let mut cores = Self {
            config: config.clone(),
            open_counters,
            cores: BTreeMap::new(),
            reader: FileReader::new(config.descriptors.clone()),
            stuck_detector: StuckCounterDetector::default(),
            open_timer: RetryTimer::default(),
        };
        cores.open_missing(cpus)?;
        Ok(Box::new(cores))
    }

    fn open_missing(&mut self, cpus: &[CpuReading]) -> Result<(), Unusable> {
        let core_of = |id| Some(cpus[cpus.binary_search_by_key(&id, |cpu| cpu.id).ok()?].core);
        let isolated = cpus
            .iter()
            .filter(|it| self.config.isolated.contains(it.id));
        let isolated_cores: CpuSet = isolated.map(|cpu| cpu.core).collect();
        let lacks_meter = |core| !self.cores.contains_key(&core) && !isolated_cores.contains(core);
        let is_wanted = |cpu| core_of(cpu).is_some_and(lacks_meter);
        for (cpu, counter) in (self.open_counters)(&self.config, &is_wanted)? {
            let new = CoreMeter {
                counter,
                read_at: None,
                last_busy_at: None,
                busy: None,
                power: None,
            };
            self.cores.extend(core_of(cpu).map(|core| (core, new)));
        }
        Ok(())
    }
}

impl CpuMethod for CoreMeters {
    fn read(
        &mut self,
        cpus: &mut [CpuReading],
        interval: &CpuInterval,
    ) -> Result<ReadIssues, Unusable> {
        let mut any_lacks_meter = false;
        for (cpu, &busy) in cpus.iter().zip(interval.busy) {
            match self.cores.get_mut(&cpu.core) {
                Some(core) => core.busy = core.busy.max(busy),
                None => any_lacks_meter |= !interval.skipped.contains(cpu.id),
            }
        }
        self.cores.retain(|&first_cpu, core| {
            let (busy, has_baseline) = (core.busy.take(), core.read_at.is_some());
            if interval.skipped.contains(first_cpu) {
                core.power = None;
                return true;
            }
            let is_working = core.read(busy, interval.end, &mut self.reader);
            (self.stuck_detector).note(busy.filter(|_| has_baseline), core.power.is_some());
            is_working
        });
        self.stuck_detector
            .end_sample("the cores' energy counters")?;
        for cpu in cpus.iter_mut() {
            cpu.core_power = self.cores.get(&cpu.core).and_then(|core| core.power);
        }
        if !any_lacks_meter {
            self.open_timer.make_due();
        } else if self.open_timer.restart_if_due(interval.end) {
            self.open_missing(cpus)?;
        }
        Ok(std::mem::take(&mut self.reader.issues))
    }
}

impl CoreMeter {
    /// Sets `power`. Returns false if the counter has stopped and must be opened again.
    fn read(&mut self, busy: Option<Micros>, now: Micros, reader: &mut FileReader) -> bool {
        let read_at = self.read_at.take();
        self.power = None;
        if busy != Some(Micros::ZERO) {
            self.last_busy_at = Some(now);
        } else if self
            .last_busy_at
            .is_none_or(|at| now - at > SKIP_AFTER_IDLE)
        {
            return true;
        }
        let energy = match &mut self.counter {
            CoreCounter::Perf {
                group,
                microjoules_per_count,
            } => match group.read() {
                GroupReading::Increase(counts) => Some(Microjoules(
                    (counts.values[0] as f64 * *microjoules_per_count) as u64,
                )),
                GroupReading::Reset => None,
                GroupReading::Stopped => return false,
            },
            CoreCounter::Hwmon { file, last_total } => {
                let total = file.read(reader, parse_value).ok().map(Microjoules);
                std::mem::replace(last_total, total)
                    .zip(total)
                    .map(|(last, total)| total - last)
            }
        };
        self.read_at = Some(now);
        let energy = energy.filter(|energy| !energy.is_zero());
        self.power = energy
            .zip(read_at)
            .and_then(|(energy, at)| energy.per(now - at));
        true
    }
}

fn open_through_perf(
    config: &ProbeConfig,
    is_wanted: &dyn Fn(u32) -> bool,
) -> Result<Vec<(u32, CoreCounter)>, Unusable> {
    let pmu = Pmu::new(&config.paths, "power_core", "It came with Linux 6.14.");
    let event = pmu.event("energy-core")?;
    let microjoules_per_count = pmu.microjoules_per_count("energy-core")?;
    let open = |cpu| {
        let group = config.open_perf_group(&[event], cpu, None).transpose()?;
        Some(group.map(|group| {
            (
                cpu,
                CoreCounter::Perf {
                    group,
                    microjoules_per_count,
                },
            )
        }))
    };
    pmu.cpus()?
        .iter()
        .filter(|&cpu| is_wanted(cpu))
        .filter_map(open)
        .collect()
}

fn open_through_hwmon(
    config: &ProbeConfig,
    is_wanted: &dyn Fn(u32) -> bool,
) -> Result<Vec<(u32, CoreCounter)>, Unusable> {
    let list = |directory: PathBuf| fs::read_dir(directory).into_iter().flatten().flatten();
    let is_amd_energy = |device: &PathBuf| {
        read(&device.join("name"), parse_value::<String>).is_ok_and(|name| name == "amd_energy")
    };
    let devices = list(config.paths.sysfs.join("class/hwmon")).map(|entry| entry.path());
    let files = devices.filter(is_amd_energy).take(1).flat_map(list);
    let inputs: Vec<_> = files
        .filter_map(|label| {
            let name = label.file_name().into_string().ok()?;
            let input = format!("{}_input", name.strip_suffix("_label")?);
            let cpu = read(&label.path(), parse_label).ok()?;
            Some((cpu, label.path().with_file_name(input)))
        })
        .collect();
    let missing = || Unusable::missing("there is no amd_energy device", REMEDY);
    let (_, first) = inputs.first().ok_or_else(missing)?;
    if let Err(error) = read(first, parse_value::<u64>)
        && error.is_denied()
    {
        let remedy = "Run jobwatt as root or with CAP_DAC_READ_SEARCH.";
        return Err(Unusable::Refused(Problem::new(error, remedy)));
    }
    let counter = |(cpu, input)| {
        (
            cpu,
            CoreCounter::Hwmon {
                file: KeptOpenFile::new(input),
                last_total: None,
            },
        )
    };
    Ok(inputs
        .into_iter()
        .filter(|&(cpu, _)| is_wanted(cpu))
        .map(counter)
        .collect())
}

/// Parses an `amd_energy` label into a CPU id: `Ecore012` is the core of CPU 12. Labels such as
/// `Esocket0` give `None`, because RAPL already has the packages.
pub fn parse_label(text: &str) -> Option<u32> {
    text.trim().strip_prefix("Ecore")?.parse().ok()
}

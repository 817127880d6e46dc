//! Measures each CPU's clock rate from x86's APERF and MPERF registers, read through perf.
//!
//! Both count only while the CPU is busy: APERF at its real clock rate, and MPERF at the fixed rate
//! of the time stamp counter (TSC). The mean rate is therefore the TSC's rate × APERF / MPERF.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::model::{CpuReading, Kilohertz, Micros, scale};
use crate::probe::config::ProbeConfig;
use crate::probe::fallback::{CpuInterval, CpuMethod};
use crate::probe::file::ReadIssues;
use crate::probe::perf::{GroupReading, PerfCounts, PerfEvent, PerfGroup, Pmu};
use crate::probe::stuck_counters::StuckCounterDetector;
use crate::probe::unusable::Unusable;

struct Aperf {
    config: ProbeConfig,
    events: [PerfEvent; 3],
    /// The three events on each CPU, as one perf group, by CPU id.
    groups: BTreeMap<u32, PerfGroup>,
    /// Makes `read` fail once five samples in a row with busy CPUs have given no possible rate.
    stuck_detector: StuckCounterDetector,
}

/// The PMU that has the APERF, MPERF and TSC events.
pub(super) fn msr_pmu(config: &ProbeConfig) -> Pmu {
    let remedy = "Only x86 processors have APERF, and most virtual machines hide it.";
    Pmu::new(&config.paths, "msr", remedy)
}

/// Opens the counters as a [`CpuMethod`], one of the ways to fill in each CPU's clock rate at each
/// sample (a periodic reading of the node). After an [`Unusable`] error, this way is not used.
pub fn open(config: &ProbeConfig, cpus: &[CpuReading]) -> Result<Box<dyn CpuMethod>, Unusable> {
    let pmu = msr_pmu(config);
    let mut aperf = Aperf {
        config: config.clone(),
        events: [pmu.event("aperf")?, pmu.event("mperf")?, pmu.event("tsc")?],
        groups: BTreeMap::new(),
        stuck_detector: StuckCounterDetector::default(),
    };
    aperf.open_missing(cpus)?;
    Ok(Box::new(aperf))
}

impl Aperf {
    /// Opens a group on each online CPU that has none.
    fn open_missing(&mut self, cpus: &[CpuReading]) -> Result<(), Unusable> {
        for cpu in cpus
            .iter()
            .filter(|cpu| !self.config.isolated.contains(cpu.id))
        {
            if let Entry::Vacant(entry) = self.groups.entry(cpu.id)
                && let Some(group) = self.config.open_perf_group(&self.events, cpu.id, None)?
            {
                entry.insert(group);
            }
        }
        Ok(())
    }
}

impl CpuMethod for Aperf {
    fn read(
        &mut self,
        cpus: &mut [CpuReading],
        interval: &CpuInterval,
    ) -> Result<ReadIssues, Unusable> {
        let mut any_lacks_group = false;
        // A read interrupts the CPU, so an idle CPU is not read. Its counters have not moved
        // anyway.
        let with_busy_time = cpus.iter_mut().zip(interval.busy);
        for (cpu, &busy) in with_busy_time.filter(|(_, busy)| **busy != Some(Micros::ZERO)) {
            if interval.skipped.contains(cpu.id) {
                continue;
            }
            match self.groups.get_mut(&cpu.id).map(PerfGroup::read) {
                Some(GroupReading::Increase(counts)) => {
                    // A group that was opened only recently may have counted for under half of the
                    // time since the last sample, which is too little.
                    let covers_interval = counts.time().times(2) >= interval.length;
                    cpu.clock = mean_clock_rate(counts).filter(|_| covers_interval);
                }
                Some(GroupReading::Reset) => {}
                Some(GroupReading::Stopped) | None => {
                    self.groups.remove(&cpu.id);
                    any_lacks_group = true;
                }
            }
            (self.stuck_detector).note(busy, cpu.clock.is_some_and(Kilohertz::is_possible));
        }
        self.stuck_detector
            .end_sample("the APERF and MPERF counters")?;
        if any_lacks_group {
            self.open_missing(cpus)?;
        }
        Ok(ReadIssues::default())
    }
}

fn mean_clock_rate(counts: PerfCounts) -> Option<Kilohertz> {
    let [aperf, mperf, tsc] = counts.values;
    // MPERF should not exceed the TSC, but on some processors it does by a little.
    let is_plausible = aperf > 0 && mperf > 0 && mperf <= tsc.saturating_add(tsc / 16);
    let tsc_rate = counts.rate(tsc).filter(|_| is_plausible)?;
    Some(Kilohertz(scale(tsc_rate.0, aperf, mperf)))
}

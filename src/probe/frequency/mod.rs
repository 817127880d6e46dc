//! The clock rate of each CPU while it ran.

mod cpufreq;

use super::Paths;
use super::file::{Budget, Findings};
use crate::model::{CpuReading, Limits, Micros, Problem, Source, Status};
use cpufreq::Cpufreq;

/// A driver may be loaded after jobwatt has started.
const REPROBE: Micros = Micros::from_secs(60);

/// One way of knowing clock rates. It must return promptly, whatever the hardware does.
trait FrequencySource: Send {
    /// Its name in `source_info`.
    fn method(&self) -> &'static str;

    /// Sets `clock` for each CPU whose mean rate while busy since the last call is known.
    fn read(&mut self, cpus: &mut [CpuReading], now: Micros) -> Findings;
}

/// The best source that this node has.
pub struct FrequencyProbe {
    paths: Paths,
    descriptors: Budget,
    source: Option<Box<dyn FrequencySource>>,
    probe_due: Micros,
}

impl FrequencyProbe {
    pub fn new(paths: &Paths, descriptors: Budget) -> Self {
        Self {
            paths: paths.clone(),
            descriptors,
            source: None,
            probe_due: Micros::ZERO,
        }
    }

    pub fn read(&mut self, cpus: &mut [CpuReading], now: Micros, limits: &mut Limits) -> Status {
        if self.source.is_none() && now >= self.probe_due {
            self.probe_due = now + REPROBE;
            let cpufreq = Cpufreq::probe(&self.paths, cpus, &self.descriptors);
            self.source = cpufreq.map(|source| Box::new(source) as _);
        }
        let Some(source) = &mut self.source else {
            let why = Problem::new(
                "no CPU has a cpufreq driver, so clock rates are unknown",
                "Let the operating system control frequency in the firmware's settings. Virtual machines have no cpufreq.",
            );
            return Status::absent(Source::Frequency, why);
        };
        let findings = source.read(cpus, now);
        limits.extend(findings.limits);
        Status::present(Source::Frequency, source.method(), findings.problem)
    }
}

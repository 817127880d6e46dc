//! RAPL energy counters, through powercap's `energy_uj`.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use super::discovery::{Discovery, Found};
use crate::model::{
    EnergyCounter, Limits, Microjoules, Micros, Problem, Source, Status, ZoneReading,
};
use crate::probe::file::{Budget, Findings, KeptFile, ReadError, Reader, read, value};
use crate::probe::guard::{Guarded, Pulse, hang};
use crate::probe::{Access, clock};

/// Zones come and go with their package's CPUs, and limits change at run time.
const REDISCOVERY: Micros = Micros::from_secs(30);
const REDISCOVERY_WHILE_FAILING: Micros = Micros::from_secs(2);

pub struct Powercap {
    class: PathBuf,
    descriptors: Budget,
    discovery: Guarded<Discovery>,
    known: Mutex<Arc<Known>>,
}

#[derive(Default)]
struct Known {
    zones: Vec<Zone>,
    found_at: Option<Micros>,
    findings: Findings,
}

struct Zone {
    found: Found,
    /// Guarded one by one, so that a zone which hangs spoils no other.
    files: Arc<Guarded<ZoneFiles>>,
}

struct ZoneFiles {
    energy: KeptFile,
    range: Option<Microjoules>,
    reader: Reader,
}

impl Zone {
    fn read(&self, files: &mut ZoneFiles) -> Result<EnergyCounter, ReadError> {
        // The range is read again after any failure: the zone may have been made anew.
        let range = match files.range.take() {
            Some(range) => range,
            None => read(&self.found.path.join("max_energy_range_uj"), |text| {
                value(text).filter(|&range| range > 0).map(Microjoules)
            })?,
        };
        let value = Microjoules(files.energy.read(&mut files.reader, value)?);
        files.range = Some(range);
        Ok(EnergyCounter {
            value,
            range,
            origin: None,
        })
    }
}

impl Powercap {
    pub fn new(access: &Access) -> Self {
        let class = access.paths.sysfs.join("class/powercap");
        Self {
            discovery: Guarded::new(Discovery::new(class.clone(), access.is_amd)),
            class,
            descriptors: access.descriptors.clone(),
            known: Mutex::default(),
        }
    }

    pub fn read(
        &self,
        now: Micros,
        pulse: &Pulse,
        limits: &mut Limits,
    ) -> (Vec<ZoneReading>, Status) {
        let known = self.known_zones(now, pulse, REDISCOVERY);
        let mut findings = known.findings.clone();
        let read_zone = |zone: &Zone| {
            let read = zone.files.with(pulse, |files| zone.read(files));
            match &read {
                Some(Ok(_)) => {}
                Some(Err(error)) => findings.report(error, remedy(error)),
                None => {
                    let what = format_args!("reading {:?}", zone.found.path);
                    findings.problem.get_or_insert_with(|| hang(what));
                }
            }
            ZoneReading {
                id: zone.found.id,
                at: clock::since_boot(),
                counter: read.and_then(Result::ok),
                rating: zone.found.rating,
            }
        };
        let readings: Vec<_> = known.zones.iter().map(read_zone).collect();
        if findings.problem.is_some() {
            self.known_zones(now, pulse, REDISCOVERY_WHILE_FAILING);
        }
        limits.extend(findings.limits);

        let status = match findings.problem {
            None if readings.is_empty() => Status::absent(Source::Rapl, self.absence()),
            problem => Status::present(Source::Rapl, "powercap", problem),
        };
        (readings, status)
    }

    fn absence(&self) -> Problem {
        Problem::new(
            format_args!(
                "there is no RAPL zone in {:?}, so energy is unknown",
                self.class
            ),
            "On x86 hardware run `modprobe intel_rapl_msr`. Virtual machines and other processors have no RAPL.",
        )
    }

    fn known_zones(&self, now: Micros, pulse: &Pulse, max_age: Micros) -> Arc<Known> {
        let lock = || self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let known = lock().clone();
        if known.found_at.is_some_and(|at| now - at < max_age) {
            return known;
        }
        let mut findings = Findings::default();
        let found = (self.discovery).with(pulse, |discovery| discovery.find(&mut findings));
        let found = found.unwrap_or_else(|| {
            findings.problem = Some(hang(format_args!("listing {:?}", self.class)));
            known.zones.iter().map(|zone| zone.found.clone()).collect()
        });
        let zones = found.into_iter().map(|found| self.open(found, &known));
        let renewed = Arc::new(Known {
            zones: zones.collect(),
            found_at: Some(now),
            findings,
        });
        if !pulse.is_abandoned() {
            *lock() = renewed.clone();
        }
        renewed
    }

    fn open(&self, found: Found, known: &Known) -> Zone {
        let same = |zone: &&Zone| zone.found.path == found.path && zone.found.id == found.id;
        let files = known.zones.iter().find(same).map(|zone| zone.files.clone());
        let files = files.unwrap_or_else(|| {
            Arc::new(Guarded::new(ZoneFiles {
                energy: KeptFile::new(found.path.join("energy_uj")),
                range: None,
                reader: Reader::new(self.descriptors.clone()),
            }))
        });
        Zone { found, files }
    }
}

pub const DENIED_REMEDY: &str =
    "Run jobwatt as root or with CAP_DAC_READ_SEARCH: the kernel lets only root read energy_uj.";

fn remedy(error: &ReadError) -> &'static str {
    if error.is_denied() {
        DENIED_REMEDY
    } else {
        "This zone is unmeasured until it can be read. Look in the kernel log for RAPL errors."
    }
}

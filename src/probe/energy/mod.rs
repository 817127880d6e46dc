//! Energy counters: RAPL through powercap or else perf, and the meters of single cores.

pub mod cores;
mod discovery;
mod powercap;
mod through_perf;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Access;
use super::fallback::{RETRY, Unusable};
use super::guard::{Guarded, Pulse, hang};
use crate::model::{Condition, Domain, Limits, Micros, Problem, Source, Status, ZoneReading};
#[cfg(feature = "internals")]
pub use discovery::identify;
pub use powercap::DENIED_REMEDY;
use powercap::Powercap;
use through_perf::PerfZones;

pub struct Rapl {
    access: Access,
    powercap: Powercap,
    fallback: Guarded<Fallback>,
    /// While perf stands in for it, powercap is left alone until this time since boot.
    powercap_due: AtomicU64,
}

#[derive(Default)]
struct Fallback {
    zones: Option<Result<PerfZones, Unusable>>,
    retry_due: Micros,
    /// What is wrong with powercap, and its zones, whose ratings anyone may read.
    powercap: Option<(Problem, Vec<ZoneReading>)>,
}

impl Rapl {
    pub fn new(access: &Access) -> Self {
        Self {
            access: access.clone(),
            powercap: Powercap::new(access),
            fallback: Guarded::new(Fallback::default()),
            powercap_due: AtomicU64::new(0),
        }
    }

    pub fn read(
        &self,
        now: Micros,
        pulse: &Pulse,
        limits: &mut Limits,
    ) -> (Vec<ZoneReading>, Status) {
        let is_due = now.0 >= self.powercap_due.load(Relaxed);
        let powercap = is_due.then(|| self.powercap.read(now, pulse, limits));
        let through_perf = self.fallback.with(pulse, |fallback| {
            if let Some((zones, status)) = &powercap {
                fallback.note_powercap(zones, status, now);
            }
            fallback.read(&self.access, now)
        });
        match (through_perf, powercap) {
            (Some(Ok(read)), _) => {
                if is_due {
                    self.powercap_due.store((now + RETRY).0, Relaxed);
                }
                read
            }
            (Some(Err(Some(why))), Some((zones, _))) if zones.is_empty() => {
                (zones, Status::present(Source::Rapl, "none", Some(why)))
            }
            (_, Some(read)) => read,
            (_, None) => {
                self.powercap_due.store(0, Relaxed);
                let problem = Some(hang("reading RAPL through perf"));
                (Vec::new(), Status::present(Source::Rapl, "perf", problem))
            }
        }
    }
}

impl Fallback {
    /// Powercap is preferred: on recent Xeons, perf's count can step backwards.
    fn note_powercap(&mut self, zones: &[ZoneReading], status: &Status, now: Micros) {
        let works = |z: &ZoneReading| z.id.meter.domain == Domain::Package && z.counter.is_some();
        match &status.condition {
            Condition::Failing(why) | Condition::Absent(why) if !zones.iter().any(works) => {
                self.powercap = Some((why.clone(), zones.to_vec()));
            }
            // One failed read is no reason to change over.
            _ => {
                *self = Self {
                    retry_due: now + Micros::from_secs(5),
                    ..Self::default()
                }
            }
        }
    }

    /// The error has perf's own problem, if it is there but cannot be used.
    fn read(
        &mut self,
        access: &Access,
        now: Micros,
    ) -> Result<(Vec<ZoneReading>, Status), Option<Problem>> {
        let (why, rated) = self.powercap.as_ref().ok_or(None)?;
        if now >= self.retry_due && !matches!(self.zones, Some(Ok(_))) {
            self.retry_due = now + RETRY;
            self.zones = Some(PerfZones::open(access));
        }
        let zones = self.zones.as_mut().ok_or(None)?.as_mut();
        let zones = zones.map_err(|why| (!why.is_missing()).then(|| why.problem().clone()))?;
        let (readings, problem) = zones.read(rated, now);
        let status = Status::present(Source::Rapl, "perf", problem);
        Ok((readings, status.falling_back(Some(why))))
    }
}

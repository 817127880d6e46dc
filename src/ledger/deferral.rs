//! Waiting for cgroups that cannot be read, so that the energy of that time still finds its jobs.
//!
//! The books stand still meanwhile, as if jobwatt had stopped, and the first sample that has
//! cgroups again is one long interval. A copy takes the samples in between. It supplies the gauges,
//! and replaces the books if the wait grows longer than the meters can bridge.

use super::{Ledger, Outcome, device, zone};
use crate::model::{Accounts, DeviceView, Ended, Micros, Sample};

/// Counters that stand still for longer would mislead more than energy that has no job.
const LONGEST_WAIT: Micros = Micros::from_secs(60);
/// Meters are read a little after their sample begins.
const MARGIN: Micros = Micros::from_secs(1);

#[derive(Clone, Debug)]
pub struct Deferral {
    pub copy: Ledger,
    /// What the copy has closed.
    ended: Vec<Ended>,
    until: Micros,
}

impl Ledger {
    pub fn account(&mut self, sample: &Sample) -> Outcome {
        let mut ended = Vec::new();
        let deferral = match self.deferral.take() {
            Some(deferral) if sample.at.boot > deferral.until => {
                (*self, ended) = (deferral.copy, deferral.ended);
                None
            }
            _ if sample.roots.is_some() => None,
            deferral => deferral.or_else(|| self.defer(sample)),
        };
        if let Some(mut deferral) = deferral {
            deferral.ended.extend(deferral.copy.enter(sample).ended);
            // After a restart, the books have yet to learn which devices are still there.
            let (books, present) = (&mut self.books, &deferral.copy.books);
            books.gpus.expect_those_of(&present.gpus);
            books.platform.expect_those_of(&present.platform);
            self.deferral = Some(deferral);
            self.note_stall();
            return Outcome::default();
        }
        let mut outcome = self.enter(sample);
        outcome.ended.splice(..0, ended);
        outcome
    }

    /// Only from a sample that had cgroups, since nothing else can be made up for.
    fn defer(&self, sample: &Sample) -> Option<Box<Deferral>> {
        let books = &self.books;
        let last = books.sampled_at?.boot;
        let has_devices = !books.gpus.is_empty() || !books.platform.is_empty();
        let gaps = sample.zones.iter().filter_map(zone::longest_gap);
        let gaps = gaps.chain(has_devices.then(device::longest_gap));
        let until = last + gaps.map(|gap| gap - MARGIN).fold(LONGEST_WAIT, Ord::min);
        (books.cgroups_read_at == Some(last) && sample.at.boot <= until).then(|| {
            Box::new(Deferral {
                copy: self.clone(),
                ended: Vec::new(),
                until,
            })
        })
    }
}

impl Deferral {
    /// The books' counters, with the gauges of the present.
    pub fn accounts(&self, mut standing: Accounts) -> Accounts {
        let present = self.copy.accounts();
        for meter in &mut standing.meters {
            let now = present.meters.iter().find(|now| now.id == meter.id);
            meter.power = now.and_then(|now| now.power);
            if let Some(now) = now {
                (meter.rating, meter.fault) = (now.rating, now.fault);
            }
        }
        take_power(&mut standing.gpus, &present.gpus);
        take_power(&mut standing.platform, &present.platform);
        (standing.consumers.iter_mut()).for_each(|consumer| consumer.power = None);
        for job in standing.jobs.iter_mut().filter(|job| job.end.is_none()) {
            let steps = job.steps.iter_mut().filter(|step| !step.ended);
            for figures in steps
                .map(|step| &mut step.figures)
                .chain([&mut job.figures])
            {
                (figures.power, figures.gpu_power, figures.frequency) = (None, None, None);
            }
        }
        Accounts {
            at: present.at,
            estimated_from: present.estimated_from,
            power: present.power,
            average_power: present.average_power,
            frequency: present.frequency,
            unusable: present.unusable,
            ..standing
        }
    }
}

fn take_power(devices: &mut [DeviceView], present: &[DeviceView]) {
    for device in devices {
        let now = present.iter().find(|now| now.name == device.name);
        device.power = now.and_then(|now| now.power);
    }
}

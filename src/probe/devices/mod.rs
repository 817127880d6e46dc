//! GPUs and whole-node meters. A node that has none pays only for a search once a minute.

mod acpi;
mod amd;
pub mod cray;
mod feed;
mod hwmon;
pub mod intel;
pub mod ipmi;
mod nvidia;
mod owners;
mod screen;

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::file::ReadError;
use super::guard::{Guarded, Pulse};
use super::{Access, Paths};
use crate::model::{DeviceReading, Limits, Micros, Problem, Source, Status};
use feed::Feed;

/// Drivers may be loaded after jobwatt has started.
const SEARCH_INTERVAL: Micros = Micros::from_secs(60);

/// Which devices to read.
#[derive(Clone, Debug)]
pub struct Choice {
    pub gpus: bool,
    pub platform: bool,
    /// In the place of the one that the dynamic linker finds.
    pub nvml: Option<PathBuf>,
    pub ipmi: Option<PathBuf>,
    /// How long a sample waits for them. A later answer goes into the next.
    pub patience: Duration,
}

impl Default for Choice {
    fn default() -> Self {
        Self {
            gpus: true,
            platform: true,
            nvml: None,
            ipmi: None,
            patience: Duration::from_millis(200),
        }
    }
}

impl Choice {
    pub fn nothing() -> Self {
        Self {
            gpus: false,
            platform: false,
            ..Self::default()
        }
    }
}

/// The devices of one source. It may block for as long as it likes.
trait Meters: Send {
    fn read(&mut self, answer: &mut Answer);
}

struct Answer {
    asked: (Micros, Instant),
    readings: Vec<DeviceReading>,
    /// The first one.
    problem: Option<Problem>,
    /// Whether the problem is only that there is nothing to read.
    is_absent: bool,
    limits: Limits,
}

impl Answer {
    fn new(asked: Micros) -> Self {
        Self {
            asked: (asked, Instant::now()),
            readings: Vec::new(),
            problem: None,
            is_absent: false,
            limits: Limits::default(),
        }
    }

    /// On the clock of the sample that asked.
    fn now(&self) -> Micros {
        self.asked.0 + self.asked.1.elapsed().into()
    }

    fn report(&mut self, problem: Problem) {
        self.problem.get_or_insert(problem);
    }

    fn of_file<T>(&mut self, read: Result<T, ReadError>) -> Option<T> {
        let remedy = |error: &ReadError| match error.is_denied() {
            true => "Run jobwatt as root, or with CAP_DAC_READ_SEARCH.",
            false => {
                "Its energy is unknown until it can be read. Look in the kernel log for its driver."
            }
        };
        read.map_err(|error| self.report(Problem::new(&error, remedy(&error))))
            .ok()
    }
}

/// Which sources this node has a driver for. It touches no hardware.
pub fn present(paths: &Paths, choice: &Choice) -> Vec<Source> {
    let chips = hwmon::chips(paths);
    let has_nvidia = choice.nvml.is_some() || nvidia::has_driver(paths);
    let has_acpi = |is_grace| {
        chips
            .iter()
            .filter_map(acpi::Sensor::of)
            .any(|sensor| sensor.is_grace() == is_grace)
    };
    let found = [
        (Source::Nvml, choice.gpus && has_nvidia),
        (Source::AmdGpu, choice.gpus && chips.iter().any(amd::is_gpu)),
        (
            Source::IntelGpu,
            choice.gpus && chips.iter().any(intel::is_gpu),
        ),
        (Source::Acpi, choice.platform && has_acpi(false)),
        (Source::Grace, choice.platform && has_acpi(true)),
        (
            Source::Cray,
            choice.platform && cray::folder(paths).exists(),
        ),
        (Source::Ipmi, choice.ipmi.is_some()),
    ];
    found
        .into_iter()
        .filter_map(|(source, is_there)| is_there.then_some(source))
        .collect()
}

pub struct Devices {
    paths: Paths,
    choice: Choice,
    search_due: Guarded<Micros>,
    feeds: Mutex<Vec<Feed>>,
}

impl Devices {
    pub fn new(access: &Access) -> Self {
        Self {
            paths: access.paths.clone(),
            choice: access.devices.clone(),
            search_due: Guarded::new(Micros::ZERO),
            feeds: Mutex::default(),
        }
    }

    fn feeds(&self) -> MutexGuard<'_, Vec<Feed>> {
        self.feeds.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn open(&self, source: Source) -> Option<Box<dyn Meters>> {
        let paths = self.paths.clone();
        Some(match source {
            Source::Nvml => Box::new(nvidia::Nvidia::new(paths, self.choice.nvml.clone())),
            Source::AmdGpu => Box::new(amd::Amd::new(paths)),
            Source::IntelGpu => Box::new(intel::Intel::new(paths)),
            Source::Acpi | Source::Grace => {
                Box::new(acpi::Acpi::new(paths, source == Source::Grace))
            }
            Source::Cray => Box::new(cray::Cray::new(&paths)),
            _ => Box::new(ipmi::Dcmi::new(self.choice.ipmi.clone()?)),
        })
    }

    /// Sets them reading, while the sampler reads the rest.
    pub fn ask(&self, now: Micros, pulse: &Pulse) {
        let found = self.search_due.with(pulse, |due| {
            (now >= *due).then(|| {
                *due = now + SEARCH_INTERVAL;
                present(&self.paths, &self.choice)
            })
        });
        if pulse.is_abandoned() {
            return;
        }
        let mut feeds = self.feeds();
        for source in found.flatten().unwrap_or_default() {
            if feeds.iter().all(|feed| feed.source != source) {
                // A thread that cannot be started is tried again at the next search.
                feeds.extend(
                    self.open(source)
                        .and_then(|meters| Feed::start(source, meters).ok()),
                );
            }
        }
        feeds.iter_mut().for_each(|feed| feed.ask(now));
    }

    pub fn collect(
        &self,
        now: Micros,
        pulse: &Pulse,
        sources: &mut Vec<Status>,
        limits: &mut Limits,
    ) -> Vec<DeviceReading> {
        let mut readings = Vec::new();
        if !pulse.is_abandoned() {
            for feed in self.feeds().iter_mut() {
                readings.extend(feed.collect(self.choice.patience, limits));
                sources.push(feed.status(now));
            }
        }
        readings
    }
}

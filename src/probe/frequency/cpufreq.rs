//! Glimpses of the clock from `cpuN/cpufreq`.
//!
//! An idle CPU shows a stale or minimal rate, so a glimpse is taken between two intervals and
//! counts only if the CPU was busy in both. Older kernels sleep 10 to 20 ms in each read, so the
//! glimpses are taken on a thread of their own, which is not woken while no CPU is busy.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use rustix::io::Errno;

use super::FrequencySource;
use crate::model::{CpuReading, CpuSet, Kilohertz, Micros};
use crate::probe::file::{Budget, Findings, KeptFile, Reader, read, value};
use crate::probe::guard::hang;
use crate::probe::{Paths, clock};

/// Best first. The first is measured over a few milliseconds; the second may be only a request.
const FILES: [&str; 2] = ["cpuinfo_avg_freq", "scaling_cur_freq"];
/// Longer than a slow pass over many CPUs, and than the longest sampling interval.
const STALE_AFTER: Micros = Micros::from_secs(40);
const HUNG_AFTER: Micros = Micros::from_secs(5);

pub struct Cpufreq {
    /// The kernel measures at scheduler ticks, so for CPUs without ticks it makes the value up.
    tickless: Vec<u32>,
    last: Option<Micros>,
    last_busy: BTreeMap<u32, Option<Micros>>,
    requests: SyncSender<Vec<u32>>,
    shared: Shared,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Glimpses>>);

#[derive(Default)]
struct Glimpses {
    clocks: BTreeMap<u32, (Kilohertz, Micros)>,
    /// Of the last whole pass.
    findings: Findings,
    /// When the read that is in progress began.
    reading_since: Option<Micros>,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Glimpses> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Cpufreq {
    pub fn probe(paths: &Paths, cpus: &[CpuReading], descriptors: &Budget) -> Option<Self> {
        let sysfs = paths.cpus();
        let exists = |file| cpus.iter().any(|cpu| path(&sysfs, cpu.id, file).exists());
        let file = FILES.into_iter().find(|&file| exists(file))?;
        let tickless = read(&sysfs.join("nohz_full"), value::<CpuSet>).unwrap_or_default();

        let (requests, inbox) = sync_channel(1);
        let shared = Shared::default();
        let (glimpses, reader) = (shared.clone(), Reader::new(descriptors.clone()));
        let work = move || take_glimpses(&inbox, &glimpses, reader, |id| path(&sysfs, id, file));
        let spawned = thread::Builder::new().name("cpufreq".into()).spawn(work);
        spawned.ok().map(|_| Self {
            tickless: tickless.iter().collect(),
            last: None,
            last_busy: BTreeMap::new(),
            requests,
            shared,
        })
    }
}

fn path(sysfs: &std::path::Path, id: u32, file: &str) -> PathBuf {
    sysfs.join(format!("cpu{id}/cpufreq/{file}"))
}

impl FrequencySource for Cpufreq {
    fn method(&self) -> &'static str {
        "cpufreq"
    }

    fn read(&mut self, cpus: &mut [CpuReading], now: Micros) -> Findings {
        let interval = now - self.last.replace(now).unwrap_or(now);
        let mut glimpses = self.shared.lock();
        let mut wanted = Vec::new();
        for cpu in cpus {
            let before = self.last_busy.insert(cpu.id, cpu.busy).flatten();
            let busy = cpu.busy.zip(before).map(|(now, before)| now - before);
            let tickless = self.tickless.binary_search(&cpu.id).is_ok();
            if busy.is_some_and(|busy| busy.times(2) >= interval) && !tickless {
                let glimpse = glimpses.clocks.get(&cpu.id);
                cpu.clock = glimpse.filter(|g| now - g.1 < STALE_AFTER).map(|g| g.0);
                wanted.push(cpu.id);
            } else {
                glimpses.clocks.remove(&cpu.id);
            }
        }
        if wanted.is_empty() {
            // No pass will come to clear them.
            glimpses.findings = Findings::default();
        }
        let mut findings = glimpses.findings.clone();
        if glimpses.reading_since.is_some_and(|t| now - t > HUNG_AFTER) {
            findings.problem = Some(hang("reading cpufreq"));
        }
        if !wanted.is_empty() && glimpses.reading_since.is_none() {
            // If one is waiting already, it asks for much the same.
            _ = self.requests.try_send(wanted);
        }
        findings
    }
}

fn take_glimpses(
    requests: &Receiver<Vec<u32>>,
    shared: &Shared,
    mut reader: Reader,
    path: impl Fn(u32) -> PathBuf,
) {
    let mut files = BTreeMap::new();
    for wanted in requests {
        for id in wanted {
            shared.lock().reading_since = Some(clock::since_boot());
            let file = files.entry(id).or_insert_with(|| KeptFile::new(path(id)));
            let clock = file.read(&mut reader, parse_clock).unwrap_or_else(|error| {
                // These come from a CPU that is offline, or on Arm idle.
                if !error.is_gone() && !error.is_any_of(&[Errno::BUSY, Errno::AGAIN]) {
                    let remedy = "That CPU's clock is left out. Check the cpufreq driver.";
                    reader.findings.report(&error, remedy);
                }
                None
            });
            match clock {
                Some(rate) => shared.lock().clocks.insert(id, (rate, clock::since_boot())),
                None => shared.lock().clocks.remove(&id),
            };
        }
        let mut glimpses = shared.lock();
        glimpses.findings = std::mem::take(&mut reader.findings);
        glimpses.reading_since = None;
    }
}

/// The inner `None` is the kernel saying that it does not know.
fn parse_clock(text: &str) -> Option<Option<Kilohertz>> {
    match text.trim() {
        "<unknown>" | "0" => Some(None),
        number => value(number).map(|rate| Some(Kilohertz(rate))),
    }
}

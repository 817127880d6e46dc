//! Estimates each CPU's clock rate from the momentary rate in `cpuN/cpufreq`. It is the last
//! resort, for nodes without counters of clock cycles (x86's APERF, or ACPI's CPPC).
//!
//! An idle CPU shows a stale or minimal rate. So a CPU's file is read just after a *sample*
//! (jobwatt's periodic reading of the node). The next sample uses the value only if the CPU was at
//! least half busy in both intervals between samples, that before the read and that after it. Older
//! kernels sleep for 10 to 20 ms in each read, so the files are read on a thread of their own,
//! which is not woken while no CPU is busy.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use rustix::io::Errno;

use crate::model::{CpuReading, CpuSet, Kilohertz, Micros, Problem};
use crate::probe::clock;
use crate::probe::config::ProbeConfig;
use crate::probe::fallback::{CpuInterval, CpuMethod};
use crate::probe::file::{FileReader, KeptOpenFile, ReadIssues, parse_value, read};
use crate::probe::guard::hang_problem;
use crate::probe::unusable::Unusable;

/// Best first. The first is measured over a few milliseconds. The second may be only the rate that
/// the kernel asked for.
const FILES: [&str; 2] = ["cpuinfo_avg_freq", "scaling_cur_freq"];
/// A rate that was read longer ago than this is not used. It allows for slow reads of many CPUs,
/// and for the longest interval between samples.
const STALE_AFTER: Micros = Micros::from_secs(40);
const HUNG_AFTER: Micros = Micros::from_secs(5);

struct Cpufreq {
    /// The CPUs in `nohz_full`, sorted. The kernel measures rates at scheduler ticks, so for these
    /// CPUs it makes the value up, and they are left out.
    tickless: Vec<u32>,
    /// Sends the reading thread the ids of the CPUs to read.
    requests: SyncSender<Vec<u32>>,
    shared: SharedClocks,
}

#[derive(Clone, Default)]
struct SharedClocks(Arc<Mutex<LatestClocks>>);

/// What the reading thread has found so far.
#[derive(Default)]
struct LatestClocks {
    /// By CPU id.
    clocks: BTreeMap<u32, TimedClock>,
    /// What went wrong in the last request that was finished.
    issues: ReadIssues,
    /// When the read that is in progress began. `None` while the thread waits for a request.
    reading_since: Option<Micros>,
}

struct TimedClock {
    rate: Kilohertz,
    read_at: Micros,
}

impl SharedClocks {
    fn lock(&self) -> MutexGuard<'_, LatestClocks> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn open(config: &ProbeConfig, cpus: &[CpuReading]) -> Result<Box<dyn CpuMethod>, Unusable> {
    let cpus_directory = config.paths.cpus();
    let exists = |file| {
        cpus.iter()
            .any(|cpu| path(&cpus_directory, cpu.id, file).exists())
    };
    let file = FILES.into_iter().find(|&file| exists(file));
    let file = file.ok_or_else(|| Unusable::missing("there is no cpufreq driver", "Load one."))?;
    let tickless =
        read(&cpus_directory.join("nohz_full"), parse_value::<CpuSet>).unwrap_or_default();

    let (requests, inbox) = sync_channel(1);
    let shared = SharedClocks::default();
    let (latest, reader) = (shared.clone(), FileReader::new(config.descriptors.clone()));
    let work = move || {
        serve_requests(&inbox, &latest, reader, |id| {
            path(&cpus_directory, id, file)
        })
    };
    let spawned = thread::Builder::new().name("cpufreq".into()).spawn(work);
    spawned.map_err(|error| {
        let cause = format_args!("cannot start a thread for cpufreq: {error}");
        Unusable::Refused(Problem::new(cause, "Raise TasksMax."))
    })?;
    Ok(Box::new(Cpufreq {
        tickless: tickless.iter().collect(),
        requests,
        shared,
    }))
}

fn path(cpus_directory: &std::path::Path, id: u32, file: &str) -> PathBuf {
    cpus_directory.join(format!("cpu{id}/cpufreq/{file}"))
}

impl CpuMethod for Cpufreq {
    /// Sets the `clock` of each busy CPU from the thread's last results, and asks for new ones.
    fn read(
        &mut self,
        cpus: &mut [CpuReading],
        interval: &CpuInterval,
    ) -> Result<ReadIssues, Unusable> {
        let now = clock::since_boot();
        let mut latest = self.shared.lock();
        let mut wanted = Vec::new();
        for (cpu, busy) in cpus.iter_mut().zip(interval.busy) {
            if interval.skipped.contains(cpu.id) {
                continue;
            }
            let tickless = self.tickless.binary_search(&cpu.id).is_ok();
            if busy.is_some_and(|busy| busy.times(2) >= interval.length) && !tickless {
                let known = latest.clocks.get(&cpu.id);
                let fresh = known.filter(|known| now - known.read_at < STALE_AFTER);
                cpu.clock = fresh.map(|known| known.rate);
                wanted.push(cpu.id);
            } else {
                latest.clocks.remove(&cpu.id);
            }
        }
        if wanted.is_empty() {
            // No request will be sent, so the thread would never clear old issues.
            latest.issues = ReadIssues::default();
        }
        let mut issues = latest.issues.clone();
        if latest
            .reading_since
            .is_some_and(|since| now - since > HUNG_AFTER)
        {
            issues.problem = Some(hang_problem("reading cpufreq"));
        }
        if !wanted.is_empty() && latest.reading_since.is_none() {
            // This fails if a request is waiting already, and that one names much the same CPUs.
            _ = self.requests.try_send(wanted);
        }
        Ok(issues)
    }
}

/// The reading thread. It ends when the `Cpufreq` that sends it requests is dropped.
fn serve_requests(
    requests: &Receiver<Vec<u32>>,
    shared: &SharedClocks,
    mut reader: FileReader,
    path: impl Fn(u32) -> PathBuf,
) {
    let mut files = BTreeMap::new();
    for wanted in requests {
        for id in wanted {
            shared.lock().reading_since = Some(clock::since_boot());
            let file = files
                .entry(id)
                .or_insert_with(|| KeptOpenFile::new(path(id)));
            let clock = file.read(&mut reader, parse_clock).unwrap_or_else(|error| {
                // These errors are normal for a CPU that is offline, and on Arm for one that is
                // idle.
                if !error.is_gone() && !error.is_any_of(&[Errno::BUSY, Errno::AGAIN]) {
                    let remedy = "That CPU's clock is left out. Check the cpufreq driver.";
                    reader.issues.report(&error, remedy);
                }
                None
            });
            match clock {
                Some(rate) => shared.lock().clocks.insert(
                    id,
                    TimedClock {
                        rate,
                        read_at: clock::since_boot(),
                    },
                ),
                None => shared.lock().clocks.remove(&id),
            };
        }
        let mut latest = shared.lock();
        latest.issues = std::mem::take(&mut reader.issues);
        latest.reading_since = None;
    }
}

/// Returns `None` for garbled text, and `Some(None)` if the kernel says that it does not know the
/// rate.
fn parse_clock(text: &str) -> Option<Option<Kilohertz>> {
    match text.trim() {
        "<unknown>" | "0" => Some(None),
        number => parse_value(number).map(|rate| Some(Kilohertz(rate))),
    }
}

//! Measures each CPU's clock rate from the feedback counters of ACPI's CPPC (collaborative
//! processor performance control), which Arm servers have instead of x86's APERF register.
//!
//! `cpuN/acpi_cppc/feedback_ctrs` has two counters. The reference counter ticks at a fixed rate,
//! and the delivered counter in proportion to the real clock. The mean rate is the fixed rate ×
//! delivered / reference.
//!
//! On x86 the kernel reads the two from the registers MPERF and APERF, by interrupting the CPU as
//! perf does. So they give the true mean where perf is refused, which cpufreq's momentary rate does
//! not. If the processor lacks those registers, every read fails, and cpufreq takes over.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::model::{CpuReading, Kilohertz, Micros, scale};
use crate::probe::clock;
use crate::probe::config::ProbeConfig;
use crate::probe::fallback::{CpuInterval, CpuMethod};
use crate::probe::file::{FileReader, KeptOpenFile, ReadIssues, parse_value, read};
use crate::probe::stuck_counters::StuckCounterDetector;
use crate::probe::unusable::Unusable;

/// How long one sample (one reading of the node) may spend on reads. Where the firmware has to be
/// asked, each read takes milliseconds, and the CPUs that are not reached go first at the next
/// sample.
const TIME_FOR_READS: Micros = Micros::from_millis(20);
/// The error allowed in a CPU's busy time, which is two ticks of `/proc/stat`.
const BUSY_SLACK: Micros = Micros::from_millis(20);

struct Cppc {
    cpus_directory: PathBuf,
    reader: FileReader,
    /// By CPU id. `None` for a CPU without counters.
    cpus: BTreeMap<u32, Option<CppcCounters>>,
    /// The position among the CPUs at which the next sample starts reading.
    next_index: usize,
    /// Gives up on CPPC if, for several samples, CPUs were busy but no counter gave a possible
    /// rate.
    stuck_detector: StuckCounterDetector,
}

struct CppcCounters {
    file: KeptOpenFile,
    /// The rate of the reference counter. At this clock rate both counters count alike.
    reference: Kilohertz,
    last: Option<CppcReading>,
}

/// One CPU's counters and times. From [`Self::since`], each field is an increase instead.
#[derive(Clone, Copy)]
struct CppcReading {
    feedback: FeedbackCounts,
    at: Micros,
    /// The CPU's busy time according to `/proc/stat`.
    busy: Option<Micros>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FeedbackCounts {
    reference: u64,
    delivered: u64,
}

/// Fails if the first CPU has no counters. The result fills in each CPU's `clock` at each sample.
pub fn open(config: &ProbeConfig, cpus: &[CpuReading]) -> Result<Box<dyn CpuMethod>, Unusable> {
    let cpus_directory = config.paths.cpus();
    let first = cpus
        .first()
        .and_then(|cpu| CppcCounters::find(&cpus_directory, cpu.id));
    first.ok_or_else(|| {
        Unusable::missing(
            "there are no CPPC counters with a nominal frequency",
            "Turn on CPPC in the firmware's settings, if it has it.",
        )
    })?;
    Ok(Box::new(Cppc {
        cpus_directory,
        reader: FileReader::new(config.descriptors.clone()),
        cpus: BTreeMap::new(),
        next_index: 0,
        stuck_detector: StuckCounterDetector::default(),
    }))
}

impl CppcCounters {
    fn find(cpus_directory: &Path, cpu: u32) -> Option<Self> {
        let directory = cpus_directory.join(format!("cpu{cpu}/acpi_cppc"));
        let number = |file| {
            read(&directory.join(file), parse_value)
                .ok()
                .filter(|&n: &u64| n > 0)
        };
        let nominal = number("nominal_freq")?.saturating_mul(1_000);
        let reference = scale(nominal, number("reference_perf")?, number("nominal_perf")?);
        Some(Self {
            file: KeptOpenFile::new(directory.join("feedback_ctrs")),
            reference: Some(Kilohertz(reference)).filter(|rate| !rate.is_zero())?,
            last: None,
        })
    }
}

impl CpuMethod for Cppc {
    fn read(
        &mut self,
        cpus: &mut [CpuReading],
        interval: &CpuInterval,
    ) -> Result<ReadIssues, Unusable> {
        let deadline = clock::since_boot() + TIME_FOR_READS;
        let first = self.next_index.min(cpus.len());
        for index in (first..cpus.len()).chain(0..first) {
            let (cpu, busy) = (&mut cpus[index], interval.busy[index]);
            if interval.skipped.contains(cpu.id) {
                continue;
            }
            let find = || CppcCounters::find(&self.cpus_directory, cpu.id);
            let Some(counters) = self.cpus.entry(cpu.id).or_insert_with(find) else {
                continue;
            };
            if busy == Some(Micros::ZERO) && counters.last.is_some() {
                continue;
            }
            // The kernel fails the read for a CPU that is powered down, which is not a fault.
            let feedback = counters.file.read(&mut self.reader, parse_feedback).ok();
            let now = feedback.map(|feedback| CppcReading {
                feedback,
                at: interval.end,
                busy: cpu.busy,
            });
            let last = std::mem::replace(&mut counters.last, now);
            let increase = last.zip(now).and_then(|(last, now)| now.since(last));
            let clock = increase.map(|increase| increase.clock(counters.reference));
            // A first reading gives no rate, but is no sign that the counters are stuck.
            let is_baseline = last.is_none() && now.is_some();
            (self.stuck_detector).note(
                busy.filter(|_| !is_baseline),
                clock.is_some_and(Kilohertz::is_possible),
            );
            let excludes_idle_time =
                increase.is_some_and(|increase| increase.excludes_idle_time(counters.reference));
            cpu.clock = clock.filter(|_| excludes_idle_time);
            if clock::since_boot() >= deadline {
                self.next_index = index + 1;
                break;
            }
        }
        self.stuck_detector
            .end_sample("the CPPC feedback counters")?;
        Ok(std::mem::take(&mut self.reader.issues))
    }
}

impl CppcReading {
    /// Returns `None` unless both counters rose.
    fn since(self, earlier: Self) -> Option<Self> {
        let increase =
            |now: u64, earlier| now.checked_sub(earlier).filter(|&increase| increase > 0);
        Some(Self {
            feedback: FeedbackCounts {
                reference: increase(self.feedback.reference, earlier.feedback.reference)?,
                delivered: increase(self.feedback.delivered, earlier.feedback.delivered)?,
            },
            at: self.at - earlier.at,
            busy: self.busy.zip(earlier.busy).map(|(now, then)| now - then),
        })
    }

    fn clock(self, reference: Kilohertz) -> Kilohertz {
        let FeedbackCounts {
            reference: ticks,
            delivered,
        } = self.feedback;
        Kilohertz(scale(reference.0, delivered, ticks))
    }

    /// Whether the reference counter ticked for no longer than the CPU was busy. Some firmware goes
    /// on counting while the CPU idles, which would make the rate too low.
    fn excludes_idle_time(self, reference: Kilohertz) -> bool {
        let counted = Micros(scale(self.feedback.reference, 1_000, reference.0));
        let upper_bound = |busy: Micros| busy + Micros(busy.0 / 100) + BUSY_SLACK;
        (self.busy).is_some_and(|busy| counted.min(self.at) <= upper_bound(busy))
    }
}

/// Parses `feedback_ctrs`, such as `ref:123 del:456`.
pub fn parse_feedback(text: &str) -> Option<FeedbackCounts> {
    let field = |name| {
        let mut words = text.split_ascii_whitespace();
        words.find_map(|word| word.strip_prefix(name)?.parse().ok())
    };
    Some(FeedbackCounts {
        reference: field("ref:")?,
        delivered: field("del:")?,
    })
}

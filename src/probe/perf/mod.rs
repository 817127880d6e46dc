//! Counters from the kernel's perf interface. The PMUs in use only subtract free-running registers,
//! so they take no programmable counter from users' profilers.

pub mod pmu;
mod syscall;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustix::io::Errno;

use super::Access;
use super::fallback::Unusable;
use super::file::Permit;
use crate::model::{Kilohertz, Micros, Problem, scale};
pub use pmu::Pmu;

const MAX_EVENTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub pmu: u32,
    pub config: u64,
}

/// What a group of events has counted, in the order in which they were given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// For a cgroup, only its time on the CPU.
    pub nanoseconds: u64,
    pub values: [u64; MAX_EVENTS],
}

impl Counts {
    /// `None` if any has fallen, even if it fell below 0.
    fn since(self, earlier: Self) -> Option<Self> {
        let rise = |i: usize| {
            u64::try_from(self.values[i].wrapping_sub(earlier.values[i]).cast_signed()).ok()
        };
        let [a, b, c] = [0, 1, 2].map(rise);
        Some(Self {
            nanoseconds: self.nanoseconds.checked_sub(earlier.nanoseconds)?,
            values: [a?, b?, c?],
        })
    }

    pub fn time(self) -> Micros {
        Micros(self.nanoseconds / 1_000)
    }

    /// How fast one of the events counted.
    pub fn rate(self, index: usize) -> Option<Kilohertz> {
        let rate = || Kilohertz(scale(self.values[index], 1_000_000, self.nanoseconds));
        (self.nanoseconds > 0).then(rate)
    }
}

/// Reads an open group at one instant.
pub type ReadCounts = Box<dyn FnMut() -> io::Result<Counts> + Send>;

/// The system call, for which tests have a stand-in: few machines show APERF to a guest.
pub trait Perf: Send + Sync {
    fn open(&self, events: &[Event], cpu: u32, cgroup: Option<&Path>) -> io::Result<ReadCounts>;
}

pub struct KernelPerf;

impl Perf for KernelPerf {
    fn open(&self, events: &[Event], cpu: u32, cgroup: Option<&Path>) -> io::Result<ReadCounts> {
        let cgroup = cgroup.map(File::open).transpose()?;
        let mut files = Vec::with_capacity(events.len());
        for &event in events.iter().take(MAX_EVENTS) {
            files.push(syscall::open(event, cpu, cgroup.as_ref(), files.first())?);
        }
        Ok(Box::new(move || read_group(&files)))
    }
}

fn read_group(files: &[File]) -> io::Result<Counts> {
    let mut words = [[0; 8]; 2 + MAX_EVENTS];
    let mut leader = files.first().ok_or(io::ErrorKind::InvalidInput)?;
    // A group falls apart when its CPU goes offline.
    if leader.read(words.as_flattened_mut())? != 8 * (2 + files.len()) {
        return Err(Errno::NODEV.into());
    }
    let [_, nanoseconds, values @ ..] = words.map(u64::from_ne_bytes);
    Ok(Counts {
        nanoseconds,
        values,
    })
}

/// An open group of events on one CPU.
pub struct Group {
    read: ReadCounts,
    last: Counts,
    _descriptors: Permit,
}

pub enum Gain {
    Counted(Counts),
    /// A counter fell. The next gain is from here.
    Reset,
    /// Its CPU has been offline, so it must be opened again.
    Dead,
}

impl Group {
    /// `None` if the CPU is offline.
    pub fn open(
        access: &Access,
        events: &[Event],
        cpu: u32,
        cgroup: Option<&Path>,
    ) -> Result<Option<Self>, Unusable> {
        let permit = access.descriptors.take_many(events.len());
        let _descriptors = permit.ok_or_else(|| refusal(&Errno::MFILE.into()))?;
        match access.perf.open(events, cpu, cgroup) {
            Ok(read) => Ok(Some(Self {
                read,
                last: Counts::default(),
                _descriptors,
            })),
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NODEV) => Ok(None),
            Err(error) => Err(refusal(&error)),
        }
    }

    /// What it has counted since the last call, or since it was opened.
    pub fn gain(&mut self) -> Gain {
        let Ok(counts) = (self.read)() else {
            return Gain::Dead;
        };
        let gain = counts.since(std::mem::replace(&mut self.last, counts));
        gain.map_or(Gain::Reset, Gain::Counted)
    }
}

fn refusal(error: &io::Error) -> Unusable {
    let remedy = match Errno::from_io_error(error) {
        Some(Errno::ACCESS | Errno::PERM) => {
            "Run jobwatt as root or with CAP_PERFMON (CAP_SYS_ADMIN before Linux 5.8), allow it perf_event_open, and set kernel.perf_event_paranoid to 2 or less."
        }
        Some(Errno::MFILE | Errno::NFILE) => "Raise LimitNOFILE.",
        Some(Errno::NOENT | Errno::BADF) => {
            "Check --path.sysfs. Counting by cgroup also needs a kernel with CONFIG_CGROUP_PERF, and perf_event not mounted as cgroup v1."
        }
        _ => "This kernel, or the sandbox around jobwatt, does not offer that counter.",
    };
    Unusable::Refused(Problem::new(
        format_args!("cannot open a perf counter: {error}"),
        remedy,
    ))
}

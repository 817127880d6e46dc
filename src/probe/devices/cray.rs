//! The node's energy in Cray's `pm_counters`. The other counters there are parts of it.

use std::path::PathBuf;

use super::{Answer, Meters};
use crate::model::{DeviceReading, Metered, Microjoules, platform};
use crate::probe::Paths;
use crate::probe::file::{ReadError, optional, read, value};

/// They are updated ten times a second, so an update seldom falls within two reads in a row.
const ATTEMPTS: usize = 3;

pub fn folder(paths: &Paths) -> PathBuf {
    paths.sysfs.join("cray/pm_counters")
}

/// `1360621494 J`, and on newer systems a time after it.
pub fn parse_energy(text: &str) -> Option<Microjoules> {
    let mut words = text.split_ascii_whitespace();
    let joules: u64 = words.next()?.parse().ok()?;
    let is_in_joules = words
        .next()
        .is_none_or(|unit| unit.eq_ignore_ascii_case("J"));
    joules
        .checked_mul(1_000_000)
        .filter(|_| is_in_joules)
        .map(Microjoules)
}

pub struct Cray {
    folder: PathBuf,
    /// With its `freshness`.
    last: Option<(u64, Metered)>,
}

impl Cray {
    pub fn new(paths: &Paths) -> Self {
        Self {
            folder: folder(paths),
            last: None,
        }
    }

    fn count(&mut self) -> Result<Metered, ReadError> {
        let number = |file| optional(read(&self.folder.join(file), value::<u64>));
        let mut attempts = 1..ATTEMPTS;
        let (freshness, count) = loop {
            let before = number("freshness")?;
            let origin = number("startup")?.unwrap_or(0);
            let energy = read(&self.folder.join("energy"), parse_energy)?;
            if number("freshness")? == before || attempts.next().is_none() {
                break (before, Metered::Count { energy, origin });
            }
        };
        // Whatever the files hold, nothing is new until `freshness` has moved.
        let stale = self.last.filter(|&(last, _)| Some(last) == freshness);
        self.last = stale.or(freshness.map(|freshness| (freshness, count)));
        Ok(stale.map_or(count, |(_, count)| count))
    }
}

impl Meters for Cray {
    fn read(&mut self, answer: &mut Answer) {
        let count = answer.of_file(self.count());
        answer
            .readings
            .push(DeviceReading::of_node(platform::CRAY, answer.now(), count));
    }
}

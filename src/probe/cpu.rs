//! The online CPUs: busy time from `/proc/stat`, and packages from sysfs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::Paths;
use super::clock::UserHz;
use super::file::{Budget, Findings, KeptFile, Reader, read, value};
use crate::model::{CpuReading, CpuSet, MAX_CPUS, Micros};

const TOPOLOGY_RETRY: Micros = Micros::from_secs(30);

pub struct CpuProbe {
    stat: KeptFile,
    sysfs: PathBuf,
    user_hz: UserHz,
    reader: Reader,
    /// Each with the time at which it was looked up.
    packages: BTreeMap<u32, (Option<u32>, Micros)>,
}

impl CpuProbe {
    pub fn new(paths: &Paths, user_hz: UserHz, descriptors: Budget) -> Self {
        Self {
            stat: KeptFile::new(paths.procfs.join("stat")),
            sysfs: paths.cpus(),
            user_hz,
            reader: Reader::new(descriptors),
            packages: BTreeMap::new(),
        }
    }

    pub fn read(&mut self, now: Micros) -> (Vec<CpuReading>, Findings) {
        let stat = (self.stat).read(&mut self.reader, |text| parse_stat(text, self.user_hz));
        let mut cpus = stat.unwrap_or_else(|error| {
            let remedy = "Check --path.procfs. Until then, CPU time outside Slurm is unknown.";
            self.reader.findings.report(&error, remedy);
            let online = read(&self.sysfs.join("online"), value::<CpuSet>);
            let online = online.unwrap_or_else(|_| self.packages.keys().copied().collect());
            online.iter().map(|id| reading(id, None)).collect()
        });
        for cpu in &mut cpus {
            cpu.package = self.package(cpu.id, now);
        }
        (cpus, std::mem::take(&mut self.reader.findings))
    }

    fn package(&mut self, id: u32, now: Micros) -> Option<u32> {
        match self.packages.get(&id) {
            Some(&(package, at)) if package.is_some() || now - at < TOPOLOGY_RETRY => package,
            _ => {
                // The kernel writes -1 where it does not know.
                let file = format!("cpu{id}/topology/physical_package_id");
                let package = read(&self.sysfs.join(file), value).ok();
                self.packages.insert(id, (package, now));
                package
            }
        }
    }
}

fn reading(id: u32, busy: Option<Micros>) -> CpuReading {
    CpuReading {
        id,
        package: None,
        busy,
        clock: None,
    }
}

/// The `cpuN` rows, in order. Only online CPUs have one, so position says nothing about N.
pub fn parse_stat(text: &str, user_hz: UserHz) -> Option<Vec<CpuReading>> {
    let mut cpus: Vec<CpuReading> = Vec::new();
    for line in text.lines().filter_map(|line| line.strip_prefix("cpu")) {
        if !line.starts_with(|c: char| c.is_ascii_digit()) {
            continue;
        }
        let mut fields = line.split_ascii_whitespace();
        let id = fields.next()?.parse().ok().filter(|&id| id < MAX_CPUS)?;
        if cpus.last().is_some_and(|last| last.id >= id) {
            return None;
        }
        cpus.push(reading(id, busy_ticks(fields).map(|t| user_hz.time(t))));
    }
    cpus.iter().any(|cpu| cpu.busy.is_some()).then_some(cpus)
}

/// Guest time is already inside user time, and steal is time that the CPU did not get.
fn busy_ticks<'a>(mut fields: impl Iterator<Item = &'a str>) -> Option<u64> {
    let mut next = || fields.next()?.parse::<u64>().ok();
    let [user, nice, system, _idle, _iowait, irq, softirq] = std::array::from_fn(|_| next());
    let busy = [user, nice, system, irq, softirq];
    (busy.into_iter()).try_fold(0_u64, |sum, ticks| sum.checked_add(ticks?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_keep_their_cpu_numbers_and_leave_out_idle_steal_and_guests() {
        let text = "cpu  9 9 9 9 9 9 9\ncpu0 100 20 30 999 999 4 6 77 50 10\ncpu2 x\nintr 1 2\n";
        let cpus = parse_stat(text, UserHz(100)).unwrap();
        assert_eq!(
            cpus,
            [reading(0, Some(Micros(1_600_000))), reading(2, None)]
        );
    }
}

//! Finding RAPL zones in `/sys/class/powercap`. A zone's number is only the order in which it
//! was registered, so it is known by its name and its parent's.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::model::{Domain, Limit, MeterId, Microwatts, Problem, Rating, ZoneId};
use crate::probe::file::{Findings, ReadError, read, value};

const MSR: &str = "intel-rapl:";
/// A second route to the same counters, with slightly different values.
const MMIO: &str = "intel-rapl-mmio:";
/// Firmware writes limits near 4,095 W to mean that there is none.
const PLACEHOLDER: Microwatts = Microwatts::from_watts(2_000);
const MAX_ZONES: usize = 1_024;
const REMEDY: &str = "Check --path.sysfs, and that the intel_rapl driver is sound.";

#[derive(Clone)]
pub struct Found {
    pub id: ZoneId,
    pub path: PathBuf,
    pub rating: Rating,
}

pub struct Discovery {
    class: PathBuf,
    is_amd: bool,
    /// These never fall back to MMIO, so that a series always comes from one interface.
    served_by_msr: BTreeSet<ZoneId>,
    ever_found: BTreeSet<ZoneId>,
}

impl Discovery {
    pub fn new(class: PathBuf, is_amd: bool) -> Self {
        Self {
            class,
            is_amd,
            served_by_msr: BTreeSet::new(),
            ever_found: BTreeSet::new(),
        }
    }

    pub fn find(&mut self, findings: &mut Findings) -> Vec<Found> {
        let mut named = BTreeMap::new();
        for (entry, path) in list_zones(&self.class, findings) {
            match read(&path.join("name"), |name| {
                value::<String>(name).filter(|n| !n.is_empty())
            }) {
                Ok(name) => _ = named.insert(entry, (name, path)),
                Err(error) => findings.report(&error, REMEDY),
            }
        }
        let mut zones = BTreeMap::new();
        for interface in [MSR, MMIO] {
            for (entry, (name, path)) in named.iter().filter(|(e, _)| e.starts_with(interface)) {
                let parent = entry
                    .rsplit_once(':')
                    .and_then(|(parent, _)| named.get(parent));
                let parent = parent.map(|(name, _)| name.as_str());
                let Some(id) = identify(name, parent, self.is_amd) else {
                    continue;
                };
                if interface == MSR {
                    self.served_by_msr.insert(id);
                }
                if interface == MSR || !self.served_by_msr.contains(&id) {
                    zones.entry(id).or_insert(path);
                }
            }
        }
        self.ever_found.extend(zones.keys());
        if let Some(lost) = self.ever_found.iter().find(|id| !zones.contains_key(id)) {
            let MeterId { domain, package } = lost.meter;
            findings.problem.get_or_insert(Problem::new(
                format_args!("the {} zone of package {package} has gone", domain.name()),
                "A zone goes with its package's last online CPU, and is read again when it is back.",
            ));
        }
        let found = |(id, path): (ZoneId, &PathBuf)| Found {
            id,
            path: path.clone(),
            rating: rating(path),
        };
        zones.into_iter().map(found).collect()
    }
}

/// A subzone is listed both in the class directory and inside its parent; either will do.
fn list_zones(class: &Path, findings: &mut Findings) -> BTreeMap<String, PathBuf> {
    let list = |directory: &Path| -> Result<Vec<_>, ReadError> {
        let entries = fs::read_dir(directory).map_err(|e| ReadError::new(directory, e))?;
        let entries = entries.flatten();
        let named = entries.filter_map(|e| Some((e.file_name().into_string().ok()?, e.path())));
        let zones = named.filter(|(name, _)| name.starts_with(MSR) || name.starts_with(MMIO));
        Ok(zones.take(MAX_ZONES + 1).collect())
    };
    let flat = list(class).unwrap_or_else(|error| {
        if !error.is_gone() {
            findings.report(&error, REMEDY);
        }
        Vec::new()
    });
    let nested = flat
        .iter()
        .flat_map(|(_, path)| list(path).unwrap_or_default());
    let nested = Vec::from_iter(nested.take(MAX_ZONES + 1));
    if flat.len().max(nested.len()) > MAX_ZONES {
        findings.limits.insert(Limit::FileSize);
        findings.problem.get_or_insert(Problem::new(
            format_args!("{class:?} has over {MAX_ZONES} zones, so some may be left out"),
            REMEDY,
        ));
    }
    nested.into_iter().chain(flat).collect()
}

/// `None` for a zone that must not be counted, or that is unknown.
pub fn identify(name: &str, parent: Option<&str>, is_amd: bool) -> Option<ZoneId> {
    let (domain, place) = match name {
        "dram" => (Domain::Dram, parent?),
        // On AMD this is one core, not all of them.
        "core" if !is_amd => (Domain::Core, parent?),
        "uncore" => (Domain::Uncore, parent?),
        // Every psys zone measures the same platform.
        _ if name == "psys" || name.starts_with("psys-") => (Domain::Psys, "package-0"),
        _ => (Domain::Package, name),
    };
    let numbers = place.strip_prefix("package-")?;
    let (package, die) = numbers.split_once("-die-").unwrap_or((numbers, "0"));
    let (package, die) = (package.parse().ok()?, die.parse().ok()?);
    Some(ZoneId {
        meter: MeterId { domain, package },
        // AMD shows one socket counter under each die. Intel's dies have one each.
        die: if is_amd { 0 } else { die },
    })
}

/// Constraints are optional, and a failed read of one is normal.
fn rating(zone: &Path) -> Rating {
    let mut rating = Rating::default();
    for index in 0..3 {
        let file = |suffix| zone.join(format!("constraint_{index}_{suffix}"));
        let power = |suffix| {
            let power = read(&file(suffix), value).ok().map(Microwatts);
            power.filter(|&power| !power.is_zero() && power < PLACEHOLDER)
        };
        match read(&file("name"), value::<String>).as_deref() {
            Ok("long_term") => {
                rating.tdp = power("max_power_uw");
                rating.limit = power("power_limit_uw");
            }
            Ok("short_term") => rating.peak = power("max_power_uw").max(power("power_limit_uw")),
            _ => {}
        }
    }
    rating
}

//! The capabilities that the chosen sources need on this machine.

use std::fs::File;

use rustix::thread::CapabilitySet;

use super::file::{read, value};
use super::frequency::FrequencyMethod;
use super::{Access, devices};
use crate::model::Source;

/// Above it, Debian's and Ubuntu's kernels let only `CAP_SYS_ADMIN` use perf.
const HIGHEST_STANDARD_PARANOIA: i32 = 2;

pub fn capabilities(access: &Access) -> CapabilitySet {
    // For `energy_uj`, even if there is none yet: its module may be loaded later.
    let mut needed = CapabilitySet::DAC_READ_SEARCH;

    let (sysfs, procfs) = (&access.paths.sysfs, &access.paths.procfs);
    let has_powercap = File::open(sysfs.join("class/powercap/intel-rapl:0/energy_uj")).is_ok();
    let pmus = [
        ("msr", access.frequency <= FrequencyMethod::Aperf),
        ("power_core", access.core_meters && access.is_amd),
        ("power", !has_powercap),
    ];
    let wanted = || {
        pmus.iter()
            .filter_map(|&(pmu, is_wanted)| is_wanted.then_some(pmu))
    };
    needed.set(CapabilitySet::PERFMON, wanted().next().is_some());
    if wanted().any(|pmu| sysfs.join("bus/event_source/devices").join(pmu).exists()) {
        let setting = |name| read(&procfs.join("sys/kernel").join(name), value::<i32>);
        let perfmon = CapabilitySet::PERFMON.bits().ilog2().cast_signed();
        let lacks_perfmon = setting("cap_last_cap").is_ok_and(|last| last < perfmon);
        let is_strict =
            setting("perf_event_paranoid").is_ok_and(|level| level > HIGHEST_STANDARD_PARANOIA);
        needed.set(CapabilitySet::SYS_ADMIN, lacks_perfmon || is_strict);
    }

    let hides = |mounts: &str| Some(mounts.contains("hidepid="));
    let hides_processes = read(&procfs.join("self/mounts"), hides).unwrap_or(false);
    let has_intel_gpus =
        devices::present(&access.paths, &access.devices).contains(&Source::IntelGpu);
    needed.set(CapabilitySet::SYS_PTRACE, hides_processes || has_intel_gpus);
    needed
}

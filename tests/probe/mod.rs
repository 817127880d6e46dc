//! Reading the kernel and drivers, on trees of plain files.

pub mod acpi;
pub mod apus;
pub mod between_samples;
pub mod captures;
pub mod cgroups;
pub mod counters;
pub mod drivers;
pub mod energy;
pub mod frequency;
pub mod gpu_allocations;
pub mod gpu_parts;
pub mod held_up;
pub mod hierarchies;
pub mod hwmon_gpus;
pub mod interrupts;
pub mod limits;
pub mod memory;
pub mod mi250;
pub mod nvidia;
pub mod platform;
pub mod processes;
pub mod redfish;
pub mod resctrl;
pub mod xeons;

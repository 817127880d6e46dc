//! The driver for NVIDIA's GPUs. It gives each GPU's energy counter or power, its parts, and the
//! processes on it. On superchips such as Grace Hopper it also gives the energy of all modules.
//!
//! It asks NVML, the management library that comes with NVIDIA's kernel driver. The library is
//! loaded at run time, and only on a node that has that driver or is given a library's path. A GPU
//! that the kernel driver has and NVML does not give still gets a reading, with nothing known, so
//! that jobs count the time as unmeasured.

mod gpu;
mod kernel;
mod layout;
mod power;
mod problems;
mod processes;
mod superchip;
mod syscall;
mod utilisation;

use std::path::PathBuf;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use crate::model::{Micros, Problem};
use crate::probe::devices::driver::{DeviceDriver, DriverReport};
use crate::probe::devices::owners::OwnerLookup;
use crate::probe::paths::Paths;
use crate::probe::retry::RetryTimer;
use gpu::NvidiaGpu;
pub use kernel::has_kernel_driver;
use layout::NvidiaIdentity;
use problems::explain;

/// The `meter` label for the energy of all superchip modules, as NVML counts it.
pub const MODULE_METER: &str = "nvml_module";
const LIBRARY: &str = "libnvidia-ml.so.1";

pub struct Nvidia {
    paths: Paths,
    /// The path from `--gpu.nvml-library`.
    library: Option<PathBuf>,
    /// `None` before the first read.
    nvml: Option<Result<Nvml, NvmlError>>,
    reopen_timer: RetryTimer,
    /// Whether the last read met a failure that opening NVML afresh may cure.
    needs_reopening: bool,
    /// When to ask the kernel driver for its GPUs.
    listing_timer: RetryTimer,
    /// Those that the kernel driver lists, and those that NVML has ever shown.
    gpus: Vec<NvidiaGpu>,
    /// Whether the kernel driver has been told to leave a GPU alone.
    has_excluded_gpu: bool,
    has_read_modules: bool,
    /// Finds the job and step that a process belongs to, by its cgroup.
    owners: OwnerLookup,
}

impl Nvidia {
    pub fn new(paths: &Paths, library: Option<PathBuf>) -> Self {
        Self {
            library,
            nvml: None,
            reopen_timer: RetryTimer::default(),
            needs_reopening: true,
            listing_timer: RetryTimer::default(),
            gpus: Vec::new(),
            has_excluded_gpu: false,
            has_read_modules: false,
            owners: OwnerLookup::new(paths.procfs.clone()),
            paths: paths.clone(),
        }
    }

    /// Opens the library, at most once a minute. NVML finds a GPU that has come back only when it
    /// is opened afresh.
    fn reopen_if_due(&mut self, now: Micros) {
        if self.needs_reopening && self.reopen_timer.restart_if_due(now) {
            // The old instance must be shut down before the new one starts.
            self.nvml = None;
            self.gpus.iter_mut().for_each(|gpu| gpu.index = None);
            let path = self.library.as_deref().unwrap_or(LIBRARY.as_ref());
            self.nvml = Some(Nvml::builder().lib_path(path.as_os_str()).init());
            // Opening NVML initialises the GPUs, from which the kernel driver learns their UUIDs.
            self.listing_timer.make_due();
        }
    }

    fn follow_kernel_driver(&mut self) {
        let (listed, has_excluded_gpu) = kernel::gpus(&self.paths);
        self.has_excluded_gpu = has_excluded_gpu;
        self.gpus
            .retain(|gpu| gpu.was_shown_by_nvml || listed.iter().any(|it| gpu.is(it)));
        for identity in listed {
            NvidiaGpu::among(&mut self.gpus, &identity).note_listing(identity);
        }
    }

    /// Gives each of NVML's indices to its GPU, and returns whether all is well with NVML.
    fn follow_nvml(&mut self, report: &mut DriverReport) -> bool {
        let count = match &self.nvml {
            Some(Ok(nvml)) => nvml.device_count().map(|count| (nvml, count)),
            Some(Err(error)) => {
                // Without GPUs, a missing library is a failure only if its path was given and the
                // node has the kernel driver.
                let is_expected = !self.gpus.is_empty()
                    || (self.library.is_some() && has_kernel_driver(&self.paths));
                report.is_absent = matches!(error, NvmlError::LibloadingError(_)) && !is_expected;
                report.note_problem(explain("cannot open NVML", error));
                return false;
            }
            None => return false,
        };
        let (nvml, count) = match count {
            Ok((_, 0)) if self.gpus.is_empty() => {
                report.is_absent = true;
                let remedy = "If this node has one, check that nvidia-smi shows it.";
                report.note_problem(Problem::new("NVML finds no GPU", remedy));
                return false;
            }
            Ok(found) => found,
            Err(error) => {
                report.note_problem(explain("cannot count NVIDIA's GPUs", &error));
                return false;
            }
        };
        let mut is_well = true;
        for index in 0..count {
            if self.gpus.iter().any(|gpu| gpu.index == Some(index)) {
                continue;
            }
            let found = nvml.device_by_index(index).and_then(|device| {
                let identity = NvidiaIdentity::of(&device)?;
                let gpu = NvidiaGpu::among(&mut self.gpus, &identity);
                gpu.attach(index, &device, identity, &self.paths);
                Ok(())
            });
            if let Err(error) = found {
                report.note_problem(explain(format_args!("cannot read GPU {index}"), &error));
                is_well = false;
            }
        }
        is_well
    }

    /// A node whose modules cannot be added up never gets this meter, and uses the next best.
    fn add_module_reading(&mut self, is_any_missing: bool, report: &mut DriverReport) {
        let modules = self.gpus.iter().map(|gpu| gpu.superchip.as_ref());
        let total = superchip::total(modules).filter(|_| !is_any_missing);
        self.has_read_modules |= total.is_some();
        if self.has_read_modules {
            report.add_platform_reading(MODULE_METER, total);
        }
    }
}

impl DeviceDriver for Nvidia {
    fn read(&mut self, report: &mut DriverReport) {
        self.reopen_if_due(report.now());
        if self.listing_timer.restart_if_due(report.now()) {
            self.follow_kernel_driver();
        }
        let is_nvml_well = self.follow_nvml(report);
        self.needs_reopening = !is_nvml_well;
        let nvml = self.nvml.as_ref().and_then(|nvml| nvml.as_ref().ok());
        for gpu in &mut self.gpus {
            gpu.read(nvml, &self.paths, &mut self.owners, report);
            self.needs_reopening |= gpu.needs_reopening;
        }
        self.add_module_reading(!is_nvml_well || self.has_excluded_gpu, report);
        // Notes a problem if a process on a GPU stays missing from `/proc`.
        self.owners.report_hidden(report);
    }

    fn has_unused_gpu(&self) -> bool {
        self.gpus.iter().any(|gpu| gpu.pids_while_unused.is_some())
    }

    fn has_new_process(&mut self) -> bool {
        let Some(Ok(nvml)) = &self.nvml else {
            return false;
        };
        (self.gpus.iter_mut()).any(|gpu| gpu.has_new_process(nvml, &self.paths) == Some(true))
    }
}

//! Follows one GPU, whether NVML gives it or only the kernel driver lists it, and makes its
//! readings.

use std::sync::Arc;

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::layout::{MigDivision, NvidiaIdentity, is_in_mig_mode};
use super::power::{energy_or_power, milliwatts};
use super::problems::{self, explain, is_unsupported};
use super::processes::{self, ProcessList};
use super::superchip::SuperchipModule;
use super::syscall::{self, ContextKind};
use super::utilisation::{BusyTime, ProcessUtilisation};
use crate::model::{
    DeviceReading, DeviceValue, GpuLayout, GpuPart, GpuProcess, GpuState, Problem, ProcessOwner,
};
use crate::probe::devices::driver::DriverReport;
use crate::probe::devices::owners::OwnerLookup;
use crate::probe::paths::Paths;

#[derive(Default)]
pub struct NvidiaGpu {
    /// The metrics' `gpu` label, which is the UUID. A GPU whose UUID was unknown at first goes by
    /// its PCI address until NVML shows it, so that the label changes only once.
    name: Arc<str>,
    identity: NvidiaIdentity,
    /// NVML's index, which holds for as long as the library is open. It is `None` while NVML does
    /// not show the GPU.
    pub index: Option<u32>,
    pub was_shown_by_nvml: bool,
    /// Whether the last read met a failure that opening NVML afresh may cure.
    pub needs_reopening: bool,
    /// The last one known. It is kept while the GPU cannot be read.
    layout: Arc<GpuLayout>,
    /// What `layout` was made from.
    layout_basis: LayoutBasis,
    pub superchip: Option<SuperchipModule>,
    busy_time: BusyTime,
    utilisation: ProcessUtilisation,
    /// The processes at the last read, if the GPU or one of its MIG instances then had none of a job.
    pub pids_while_unused: Option<Vec<u32>>,
}

#[derive(Default)]
enum LayoutBasis {
    /// NVML has not said how the GPU is divided since it was opened.
    #[default]
    Outdated,
    Whole,
    Mig(MigDivision),
}

impl NvidiaGpu {
    /// Finds a GPU, and adds it if it is new.
    pub fn among<'a>(gpus: &'a mut Vec<Self>, identity: &NvidiaIdentity) -> &'a mut Self {
        let place = gpus.iter().position(|gpu| gpu.is(identity));
        let place = place.unwrap_or_else(|| {
            gpus.push(Self {
                name: identity.label(),
                identity: identity.clone(),
                ..Self::default()
            });
            gpus.len() - 1
        });
        &mut gpus[place]
    }

    pub fn is(&self, identity: &NvidiaIdentity) -> bool {
        self.identity.is_same_gpu(identity)
    }

    /// Takes what the kernel driver says of the GPU, unless NVML has said more.
    pub fn note_listing(&mut self, identity: NvidiaIdentity) {
        if !self.was_shown_by_nvml {
            self.identity.update(identity);
            self.layout = Arc::new(self.identity.whole_layout());
        }
    }

    /// Takes what a freshly opened NVML says of the GPU.
    pub fn attach(&mut self, index: u32, device: &Device, identity: NvidiaIdentity, paths: &Paths) {
        self.identity.update(identity);
        self.name = self.identity.label();
        (self.index, self.was_shown_by_nvml) = (Some(index), true);
        (self.layout_basis, self.utilisation) = Default::default();
        // A GPU stays on its module, even if it fails to say so this time.
        if self.superchip.is_none() {
            self.superchip = SuperchipModule::of(device, &self.identity.pci_address, paths);
        }
    }

    /// Adds a reading even if nothing can be read, so that jobs count this time as unmeasured.
    pub fn read(
        &mut self,
        nvml: Option<&Nvml>,
        paths: &Paths,
        owners: &mut OwnerLookup,
        report: &mut DriverReport,
    ) {
        (self.needs_reopening, self.pids_while_unused) = (false, None);
        if let Some(module) = &mut self.superchip {
            module.value = None;
        }
        let device = self.device(nvml, report);
        let value = (device.as_ref()).and_then(|device| self.value(device, report));
        let at = report.now();
        let mut state = GpuState::default();
        if let Some(device) = &device {
            state.busy_percent = self.busy_time.percent(device);
            let limit = device.enforced_power_limit().ok();
            state.limit = limit.filter(|&limit| limit > 0).map(milliwatts);
            let users = self.users(device, state.busy_percent, paths, owners);
            state.users = users.map_err(|problem| report.note_problem(problem)).ok();
        }
        state.layout = self.layout.clone();
        (report.readings).push(DeviceReading::of_gpu(self.name.clone(), at, value, state));
    }

    fn device<'a>(
        &mut self,
        nvml: Option<&'a Nvml>,
        report: &mut DriverReport,
    ) -> Option<Device<'a>> {
        let Some((nvml, index)) = nvml.zip(self.index) else {
            self.needs_reopening = true;
            report.note_problem(problems::not_shown(&self.name));
            return None;
        };
        (nvml.device_by_index(index))
            .map_err(|error| report.note_problem(self.failure("cannot read", &error)))
            .ok()
    }

    fn value(&mut self, device: &Device, report: &mut DriverReport) -> Option<DeviceValue> {
        let (value, when_unsupported): (_, fn(&str) -> Problem) = match &mut self.superchip {
            Some(module) => (
                module.read(device, &self.name, report),
                problems::only_module_power,
            ),
            None => (energy_or_power(device), problems::no_sensor),
        };
        let explain = |error| match is_unsupported(&error) {
            true => when_unsupported(&self.name),
            false => self.failure("cannot read", &error),
        };
        (value.map_err(explain))
            .map_err(|problem| report.note_problem(problem))
            .ok()
    }

    /// Explains an error. Opening NVML afresh does not give a GPU an ability that it lacks.
    fn failure(&mut self, what: &str, error: &NvmlError) -> Problem {
        self.needs_reopening |= !is_unsupported(error);
        explain(format_args!("{what} {}", self.name), error)
    }

    /// Lists the processes on the GPU, and brings its layout up to date on the way.
    fn users(
        &mut self,
        device: &Device,
        busy_percent: Option<u32>,
        paths: &Paths,
        owners: &mut OwnerLookup,
    ) -> Result<Vec<GpuProcess>, Problem> {
        let list = (self.processes(device, paths))
            .map_err(|error| self.failure("cannot list the processes on", &error))?;
        if !list.is_empty() {
            self.utilisation.update(device, busy_percent);
        }
        let user = |((pid, part), memory)| GpuProcess {
            part,
            memory,
            ..owners.user(pid, self.utilisation.of(pid))
        };
        let pids = Vec::from_iter(list.keys().map(|&(pid, _)| pid));
        let users = Vec::from_iter(list.into_iter().map(user));
        let is_used = |part: &GpuPart| {
            let mut here = users.iter().filter(|user| user.part == part.id);
            here.any(|user| matches!(user.owner, ProcessOwner::Job(..)))
        };
        self.pids_while_unused = (!self.layout.parts.iter().all(is_used)).then_some(pids);
        Ok(users)
    }

    /// Returns `None` if the GPU is in use or cannot be asked.
    pub fn has_new_process(&mut self, nvml: &Nvml, paths: &Paths) -> Option<bool> {
        let is_empty = self.pids_while_unused.as_ref()?.is_empty();
        let device = nvml.device_by_index(self.index?).ok()?;
        // One call is enough for an empty GPU, because an MPS client's server is in this list too.
        if is_empty && matches!(self.layout_basis, LayoutBasis::Whole) {
            return Some(
                !syscall::processes(&device, ContextKind::Compute)
                    .ok()?
                    .is_empty(),
            );
        }
        let list = self.processes(&device, paths).ok()?;
        let known = self.pids_while_unused.as_ref()?;
        Some(list.keys().any(|(pid, _)| !known.contains(pid)))
    }

    fn processes(&mut self, device: &Device, paths: &Paths) -> Result<ProcessList, NvmlError> {
        if !is_in_mig_mode(device)? {
            if !matches!(self.layout_basis, LayoutBasis::Whole) {
                self.layout = Arc::new(self.identity.whole_layout());
                self.layout_basis = LayoutBasis::Whole;
            }
            return processes::list([(device, 0)], paths);
        }
        // Even if its instances cannot be read, the GPU must not pass for a whole one.
        if self.layout.slices.is_none() {
            (self.layout, self.layout_basis) = Default::default();
        }
        let (division, handles) = MigDivision::read(device, &self.identity, paths)?;
        if !matches!(&self.layout_basis, LayoutBasis::Mig(last) if *last == division) {
            self.layout = Arc::new(division.layout(&self.identity, paths));
            self.layout_basis = LayoutBasis::Mig(division);
        }
        // Only root may ask about the whole of a GPU in MIG mode.
        processes::list(handles.iter().map(|(handle, part)| (handle, *part)), paths)
    }
}

//! A stand-in for NVIDIA's NVML library, which answers from files in the directory that it was
//! loaded from.
//!
//! `gpu0`, `gpu1` and so on have a file for each function. If a file is missing the function is not
//! supported, and if it holds `error N` the function returns that code. A GPU's MIG devices are its
//! subdirectories `mig0`, `mig1` and so on. Each `nvmlInit` adds a byte to the file `opened`. If
//! there is a file `calls`, each call that would reach NVIDIA's driver adds a byte to that.
//!
//! `--cfg long_records` builds the library of drivers 535.43 to 535.86, whose process records have
//! 32 bytes. `--cfg without_v3` builds that of 535.98, which lacks the `_v3` lists of processes.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

type Code = u32;
/// 0 is the library itself, and a GPU is its index plus 1.
type Handle = usize;

const SUCCESS: Code = 0;
const NOT_SUPPORTED: Code = 3;
const NOT_FOUND: Code = 6;
const INSUFFICIENT_SIZE: Code = 7;
const MEMORY: Code = 20;
/// A MIG device's handle is its GPU's, plus this times one more than its index.
const INSTANCE: Handle = 0x100;

/// `T` is what follows the fields that every driver has.
#[repr(C)]
struct Process<T> {
    pid: u32,
    memory: u64,
    instances: [u32; 2],
    protected_memory: T,
}

#[repr(C)]
struct Field {
    id: u32,
    scope: u32,
    times: [i64; 2],
    value_type: u32,
    code: Code,
    value: [u32; 2],
}

#[repr(C)]
struct PciInfo {
    short_address: [u8; 16],
    domain: u32,
    others: [u32; 4],
    address: [u8; 32],
}

#[repr(C)]
struct Utilisation {
    pid: u32,
    time: u64,
    percentages: [u32; 4],
}

unsafe extern "C" {
    fn dladdr(address: *const c_void, info: &mut [*const c_char; 4]) -> c_int;
    fn malloc_usable_size(block: *mut c_void) -> usize;
}

fn folder(device: Handle) -> PathBuf {
    let mut info = [std::ptr::null(); 4];
    // SAFETY: the address is in this library, so the first field is set to its path.
    let path = unsafe {
        assert_ne!(dladdr(folder as *const c_void, &mut info), 0);
        CStr::from_ptr(info[0]).to_str().unwrap()
    };
    let own = Path::new(path).parent().unwrap();
    match (device % INSTANCE, device / INSTANCE) {
        (0, _) => own.into(),
        (gpu, 0) => own.join(format!("gpu{}", gpu - 1)),
        (gpu, instance) => own.join(format!("gpu{}/mig{}", gpu - 1, instance - 1)),
    }
}

/// Passes a device's file to `give`, unless the file is missing or holds an error.
fn answer(device: Handle, file: &str, give: impl FnOnce(&str) -> Code) -> Code {
    // The real library answers these by itself, or as a part of another call.
    if !["count", "uuid", "gpu_instance", "compute_instance"].contains(&file) {
        let calls = fs::File::options()
            .append(true)
            .open(folder(0).join("calls"));
        _ = calls.and_then(|mut calls| calls.write_all(b"."));
    }
    match fs::read_to_string(folder(device).join(file)) {
        Err(_) => NOT_SUPPORTED,
        Ok(text) => match text.trim().strip_prefix("error ") {
            Some(code) => code.parse().unwrap(),
            None => give(text.trim()),
        },
    }
}

fn number<T: std::str::FromStr>(device: Handle, file: &str, out: &mut T) -> Code {
    answer(device, file, |text| {
        *out = text.parse().ok().unwrap();
        SUCCESS
    })
}

/// # Safety
/// `out` has room for `count` items.
unsafe fn list<T>(items: Vec<T>, count: &mut u32, out: *mut T) -> Code {
    let room = std::mem::replace(count, items.len() as u32);
    if *count > room {
        return INSUFFICIENT_SIZE;
    }
    for (index, item) in items.into_iter().enumerate() {
        // SAFETY: the index is below `room`.
        unsafe { out.add(index).write(item) };
    }
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> Code {
    let mut options = fs::File::options();
    let log = options.create(true).append(true);
    _ = log
        .open(folder(0).join("opened"))
        .and_then(|mut log| log.write_all(b"."));
    answer(0, "count", |_| SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlShutdown() -> Code {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCount_v2(count: &mut u32) -> Code {
    number(0, "count", count)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, device: &mut Handle) -> Code {
    *device = index as Handle + 1;
    answer(*device, "uuid", |_| SUCCESS)
}

/// Defines functions that each give the number in a file.
macro_rules! numbers {
    ($($function:ident: $file:literal,)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $function(device: Handle, out: &mut u32) -> Code {
            number(device, $file, out)
        }
    )*};
}

numbers! {
    nvmlDeviceGetArchitecture: "architecture",
    nvmlDeviceGetComputeInstanceId: "compute_instance",
    nvmlDeviceGetEnforcedPowerLimit: "limit",
    nvmlDeviceGetGpuInstanceId: "gpu_instance",
    nvmlDeviceGetMaxMigDeviceCount: "max_mig_devices",
    nvmlDeviceGetMinorNumber: "minor",
    nvmlDeviceGetPowerUsage: "power",
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMigMode(device: Handle, current: &mut u32, _pending: &mut u32) -> Code {
    number(device, "mig_mode", current)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMigDeviceHandleByIndex(
    device: Handle,
    index: u32,
    instance: &mut Handle,
) -> Code {
    *instance = device + INSTANCE * (index as Handle + 1);
    match folder(*instance).exists() {
        true => answer(*instance, "uuid", |_| SUCCESS),
        false => NOT_FOUND,
    }
}

/// The seventh attribute is the GPU instance's number of slices.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetAttributes_v2(device: Handle, attributes: &mut [u32; 10]) -> Code {
    number(device, "slices", &mut attributes[6])
}

/// The file has the address as sysfs writes it. NVML's is in capitals, with a longer domain.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetPciInfo_v3(device: Handle, info: &mut PciInfo) -> Code {
    answer(device, "address", |text| {
        let address = format!("0000{}", text.to_uppercase());
        info.address[..address.len()].copy_from_slice(address.as_bytes());
        info.domain = u32::from_str_radix(&text[..4], 16).unwrap();
        SUCCESS
    })
}

/// # Safety
/// `out` has room for `room` bytes.
unsafe fn string(device: Handle, file: &str, out: *mut u8, mut room: u32) -> Code {
    // SAFETY: the caller states its room.
    answer(device, file, |text| unsafe {
        list(format!("{text}\0").into_bytes(), &mut room, out)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetUUID(device: Handle, out: *mut u8, room: u32) -> Code {
    // SAFETY: the caller states its room.
    unsafe { string(device, "uuid", out, room) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetName(device: Handle, out: *mut u8, room: u32) -> Code {
    // SAFETY: the caller states its room.
    unsafe { string(device, "name", out, room) }
}

/// The file `field185.1` has the value of field 185 in scope 1.
#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetFieldValues(
    device: Handle,
    count: c_int,
    out: *mut Field,
) -> Code {
    const UNSIGNED_INT: u32 = 1;
    // SAFETY: the caller states its room.
    for field in unsafe { std::slice::from_raw_parts_mut(out, count as usize) } {
        let file = format!("field{}.{}", field.id, field.scope);
        field.code = number(device, &file, &mut field.value[0]);
        // The rest of the union is not defined.
        (field.value_type, field.value[1]) = (UNSIGNED_INT, u32::MAX);
    }
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetTotalEnergyConsumption(device: Handle, millijoules: &mut u64) -> Code {
    number(device, "energy", millijoules)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetUtilizationRates(device: Handle, rates: &mut [u32; 2]) -> Code {
    number(device, "busy", &mut rates[0])
}

/// Each word of the file is a process id, or an id and the bytes of memory, as in `12:4096`.
///
/// # Safety
/// `out` is null or comes from `malloc`.
unsafe fn processes<T: Default>(
    device: Handle,
    file: &str,
    count: &mut u32,
    out: *mut Process<T>,
) -> Code {
    let mut instances = [u32::MAX; 2];
    number(device, "gpu_instance", &mut instances[0]);
    number(device, "compute_instance", &mut instances[1]);
    let process = |word: &str| {
        let mut numbers = word.split(':').map(|number| number.parse::<u64>().unwrap());
        Process {
            pid: numbers.next().unwrap() as u32,
            memory: numbers.next().unwrap_or(u64::MAX),
            instances,
            protected_memory: T::default(),
        }
    };
    answer(device, file, |text| {
        let all = Vec::from_iter(text.split_whitespace().map(process));
        // SAFETY: the size of the caller's block is checked before it is written.
        unsafe {
            // Where NVIDIA's library would overrun the block, this one leaves a file that says so.
            if all.len() <= *count as usize && size_of_val(&*all) > malloc_usable_size(out.cast()) {
                fs::write(folder(0).join("overrun"), file).unwrap();
                return MEMORY;
            }
            list(all, count, out)
        }
    })
}

macro_rules! process_lists {
    ($tail:ty; $($function:ident: $file:literal,)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function(device: Handle, count: &mut u32, out: *mut Process<$tail>) -> Code {
            // SAFETY: jobwatt's buffers are on the heap.
            unsafe { processes(device, $file, count, out) }
        }
    )*};
}

#[cfg(long_records)]
type TailOfV3 = u64;
#[cfg(not(any(long_records, without_v3)))]
type TailOfV3 = ();

#[cfg(not(without_v3))]
process_lists! {
    TailOfV3;
    nvmlDeviceGetComputeRunningProcesses_v3: "compute",
    nvmlDeviceGetMPSComputeRunningProcesses_v3: "mps",
    nvmlDeviceGetGraphicsRunningProcesses_v3: "graphics",
}

process_lists! {
    ();
    nvmlDeviceGetComputeRunningProcesses_v2: "compute",
    nvmlDeviceGetMPSComputeRunningProcesses_v2: "mps",
    nvmlDeviceGetGraphicsRunningProcesses_v2: "graphics",
}

/// Every driver from 535.43 on has this function.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetConfComputeMemSizeInfo() -> Code {
    NOT_SUPPORTED
}

/// This function came when the records went back to 24 bytes.
#[cfg(not(long_records))]
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetRunningProcessDetailList() -> Code {
    NOT_SUPPORTED
}

/// Each line of the file has a process id, a time and a percentage.
#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetProcessUtilization(
    device: Handle,
    out: *mut Utilisation,
    count: &mut u32,
    since: u64,
) -> Code {
    let sample = |line: &str| {
        let numbers = Vec::from_iter(line.split(' ').map(|word| word.parse::<u64>().unwrap()));
        Utilisation {
            pid: numbers[0] as u32,
            time: numbers[1],
            percentages: [numbers[2] as u32, 0, 0, 0],
        }
    };
    answer(device, "utilisation", |text| {
        let new = Vec::from_iter(
            text.lines()
                .map(sample)
                .filter(|sample| sample.time > since),
        );
        match new.is_empty() {
            true => NOT_FOUND,
            // SAFETY: the caller states its room.
            false => unsafe { list(new, count, out) },
        }
    })
}

/// Each word of the file is a percentage. All are given as taken just after `since`.
#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetSamples(
    device: Handle,
    _kind: u32,
    since: u64,
    value_type: &mut u32,
    count: &mut u32,
    out: *mut [u64; 2],
) -> Code {
    const UNSIGNED_INT: u32 = 1;
    *value_type = UNSIGNED_INT;
    answer(device, "busy_samples", |text| {
        let sample = |word: &str| [since + 1, word.parse().unwrap()];
        let all = Vec::from_iter(text.split_whitespace().map(sample));
        if out.is_null() {
            *count = all.len() as u32;
            return SUCCESS;
        }
        // SAFETY: the caller states its room.
        unsafe { list(all, count, out) }
    })
}

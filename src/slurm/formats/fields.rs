//! Checks and converts single values in Slurm's description of a node or job, in the same way for
//! the text of `scontrol` and `squeue` as for slurmrestd's JSON.
//!
//! Each function defined here returns `None` for a value that is malformed, or that is Slurm's way
//! of saying that there is no value. So an unknown number never becomes 0 or 4,294,967,294.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;

// `text` makes free text, such as a job's name, safe for a label: it limits the length and replaces
// harmful control characters. `excerpt` also puts it on one line, to be quoted in an error.
pub use crate::model::text::{excerpt, sanitized as text};
use crate::model::{JobId, Microwatts, Sluid, UnixMicros};

/// Slurm's `NO_VAL`. Its other markers, `INFINITE`, `NO_VAL64` and `INFINITE64`, are all larger.
const NO_VALUE: u64 = 0xffff_fffe;
const MAX_HOST_LIST_BYTES: usize = 1 << 20;

/// Reads a node's name or address. Only a host name's or IP address's characters are allowed,
/// because the value becomes part of a scrape target.
pub fn host(bytes: &[u8]) -> Option<String> {
    let is_allowed = |b: &u8| b.is_ascii_alphanumeric() || b"-_.:+".contains(b);
    let fits = (1..=255).contains(&bytes.len()) && bytes.iter().all(is_allowed);
    fits.then(|| String::from_utf8_lossy(bytes).into_owned())
}

/// Reads a list of hosts, such as `gpu[01-04],login1`. It is never cut, as free text is, because a
/// part of it would name the wrong nodes.
pub fn host_list(bytes: &[u8]) -> Option<String> {
    let is_allowed = |b: &u8| b.is_ascii_alphanumeric() || b"-_.:+,[]".contains(b);
    let fits = (1..=MAX_HOST_LIST_BYTES).contains(&bytes.len()) && bytes.iter().all(is_allowed);
    fits.then(|| String::from_utf8_lossy(bytes).into_owned())
}

/// The states in which a run can end. sacct also has `REQUEUED` for a run that was not the last.
const OUTCOMES: [&str; 10] = [
    "COMPLETED",
    "CANCELLED",
    "FAILED",
    "TIMEOUT",
    "NODE_FAIL",
    "PREEMPTED",
    "BOOT_FAIL",
    "DEADLINE",
    "OUT_OF_MEMORY",
    "REQUEUED",
];

/// Reads a job's state if it is one in which a run ends. sacct writes `CANCELLED by 1000`.
pub fn outcome(state: &[u8]) -> Option<&'static str> {
    let word = state.trim_ascii().split(|&byte| byte == b' ').next()?;
    (OUTCOMES.into_iter()).find(|name| name.as_bytes().eq_ignore_ascii_case(word))
}

pub fn sluid(bytes: &[u8]) -> Option<Sluid> {
    Sluid::parse(str::from_utf8(bytes).ok()?)
}

/// Reads the id that users know, if it is that of a part of a larger job. `separator` is `_` for
/// an array's element, as in `4_7`, and `+` for a heterogeneous job's component, as in `4+1`.
pub fn leader_and_index(shown_id: &[u8], separator: u8) -> Option<(JobId, u32)> {
    let mut parts = shown_id.split(|&byte| byte == separator);
    let mut number = || count(integer(parts.next()?));
    Some((JobId(number()?), number()?))
}

pub fn integer(bytes: &[u8]) -> Option<u64> {
    str::from_utf8(bytes.trim_ascii()).ok()?.parse().ok()
}

/// Keeps a number only if it is below Slurm's markers for no value and for infinity.
pub fn count(number: Option<u64>) -> Option<u32> {
    number.filter(|&n| n < NO_VALUE).map(|n| n as u32)
}

/// Takes 0 as unknown, because Slurm says 0 when it has no energy plugin, and for a node that is
/// off.
pub fn watts(number: Option<u64>) -> Option<Microwatts> {
    let watts = count(number).filter(|&watts| watts > 0)?;
    Some(Microwatts::from_watts(watts.into()))
}

/// Takes 0 as unknown, because Slurm says 0 for something that has not happened.
pub fn unix_time(seconds: Option<u64>) -> Option<UnixMicros> {
    let seconds = count(seconds).filter(|&seconds| seconds > 0)?;
    Some(UnixMicros::from_secs(seconds.into()))
}

/// Reads a time that `scontrol` or `squeue` printed. jobwatt asks for Unix time with
/// `SLURM_TIME_FORMAT`, but behind a wrapper that drops the environment they print local time.
pub fn printed_time(bytes: &[u8]) -> Option<UnixMicros> {
    let local = || {
        let time: DateTime = str::from_utf8(bytes).ok()?.parse().ok()?;
        u64::try_from(TimeZone::system().to_timestamp(time).ok()?.as_second()).ok()
    };
    let begins_with_digit = bytes.first().is_some_and(u8::is_ascii_digit);
    unix_time(integer(bytes).or_else(|| begins_with_digit.then(local)?))
}

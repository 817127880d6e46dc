//! Values that read the same in text and in JSON.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;

pub use crate::model::text::{bounded as text, excerpt};
use crate::model::{Microwatts, UnixMicros};

/// Slurm's `NO_VAL`. `INFINITE` is one more, and the 64-bit ones are far above.
const NO_VALUE: u64 = 0xffff_fffe;

/// A node's name or address. Being no more than a word, it can be part of a scrape target.
pub fn host(bytes: &[u8]) -> Option<String> {
    let is_allowed = |b: &u8| b.is_ascii_alphanumeric() || b"-_.:+".contains(b);
    let fits = (1..=255).contains(&bytes.len()) && bytes.iter().all(is_allowed);
    fits.then(|| String::from_utf8_lossy(bytes).into_owned())
}

pub fn integer(bytes: &[u8]) -> Option<u64> {
    str::from_utf8(bytes.trim_ascii()).ok()?.parse().ok()
}

pub fn count(number: Option<u64>) -> Option<u32> {
    number.filter(|&n| n < NO_VALUE).map(|n| n as u32)
}

/// Slurm says 0 when it has no energy plugin, and for a node that is off.
pub fn watts(number: Option<u64>) -> Option<Microwatts> {
    let watts = count(number).filter(|&watts| watts > 0)?;
    Some(Microwatts::from_watts(watts.into()))
}

pub fn unix_time(seconds: Option<u64>) -> Option<UnixMicros> {
    let seconds = count(seconds).filter(|&seconds| seconds > 0)?;
    Some(UnixMicros::from_secs(seconds.into()))
}

/// The commands are asked for Unix time. Behind a wrapper that drops the environment they print
/// local time instead.
pub fn printed_time(bytes: &[u8]) -> Option<UnixMicros> {
    let local = || {
        let time: DateTime = str::from_utf8(bytes).ok()?.parse().ok()?;
        u64::try_from(TimeZone::system().to_timestamp(time).ok()?.as_second()).ok()
    };
    let begins_with_digit = bytes.first().is_some_and(u8::is_ascii_digit);
    unix_time(integer(bytes).or_else(|| begins_with_digit.then(local)?))
}

//! Times, energy, power and clock rates, each as an integer type of its own so that units cannot be
//! mixed up. All arithmetic saturates: a difference is never below 0, and no reading can cause a
//! panic.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::time::Duration;

use serde::{Deserialize, Serialize};

macro_rules! quantity {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u64);

        impl $name {
            pub const ZERO: Self = Self(0);

            #[allow(dead_code, reason = "not every unit needs it")]
            pub fn is_zero(&self) -> bool {
                self.0 == 0
            }
        }

        impl Add for $name {
            type Output = Self;
            fn add(self, other: Self) -> Self {
                Self(self.0.saturating_add(other.0))
            }
        }

        impl Sub for $name {
            type Output = Self;
            fn sub(self, other: Self) -> Self {
                Self(self.0.saturating_sub(other.0))
            }
        }

        impl AddAssign for $name {
            fn add_assign(&mut self, other: Self) {
                *self = *self + other;
            }
        }

        impl SubAssign for $name {
            fn sub_assign(&mut self, other: Self) {
                *self = *self - other;
            }
        }

        impl Sum for $name {
            fn sum<I: Iterator<Item = Self>>(values: I) -> Self {
                values.fold(Self::ZERO, Add::add)
            }
        }
    };
}

quantity! {
    /// A length of time, or a time since boot. Nanoseconds would overflow: 768 busy CPUs use 2^64
    /// of them in nine months.
    Micros
}
quantity! {
    /// Wall-clock time. It can jump, so it is published but never used to measure a duration.
    UnixMicros
}
quantity!(Microjoules);
quantity!(Microwatts);
quantity!(Kilohertz);
quantity!(Kilocycles);

const MILLION: u64 = 1_000_000;

/// `value * numerator / denominator`, rounded down, with no overflow on the way.
///
/// The denominator must not be zero.
pub fn scale(value: u64, numerator: u64, denominator: u64) -> u64 {
    match value.checked_mul(numerator) {
        Some(product) => product / denominator,
        None => {
            let exact = u128::from(value) * u128::from(numerator) / u128::from(denominator);
            u64::try_from(exact).unwrap_or(u64::MAX)
        }
    }
}

impl Micros {
    pub const fn from_secs(seconds: u64) -> Self {
        Self(seconds.saturating_mul(MILLION))
    }

    pub const fn from_millis(millis: u64) -> Self {
        Self(millis.saturating_mul(1_000))
    }

    pub fn times(self, factor: u32) -> Self {
        Self(self.0.saturating_mul(factor.into()))
    }

    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1e6
    }
}

impl From<Duration> for Micros {
    fn from(duration: Duration) -> Self {
        Self(u64::try_from(duration.as_micros()).unwrap_or(u64::MAX))
    }
}

impl From<Micros> for Duration {
    fn from(micros: Micros) -> Self {
        Duration::from_micros(micros.0)
    }
}

impl UnixMicros {
    pub const fn from_secs(seconds: u64) -> Self {
        Self(seconds.saturating_mul(MILLION))
    }

    /// The time from an earlier moment to this one.
    pub fn since(self, earlier: Self) -> Micros {
        Micros((self - earlier).0)
    }

    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1e6
    }
}

impl Microjoules {
    pub fn joules(self) -> f64 {
        self.0 as f64 / 1e6
    }

    /// The mean power, or `None` if the time is 0.
    pub fn per(self, time: Micros) -> Option<Microwatts> {
        (!time.is_zero()).then(|| Microwatts(scale(self.0, MILLION, time.0)))
    }
}

impl Microwatts {
    pub const fn from_watts(watts: u64) -> Self {
        Self(watts * MILLION)
    }

    pub fn watts(self) -> f64 {
        self.0 as f64 / 1e6
    }

    pub fn during(self, time: Micros) -> Microjoules {
        Microjoules(scale(self.0, time.0, MILLION))
    }
}

impl Kilohertz {
    /// No processor runs outside this range, even when throttled. A value in the wrong unit is off
    /// by a factor of 1000, and so falls outside it.
    pub const LEAST: Self = Self(50_000);
    pub const MOST: Self = Self(7_000_000);

    pub fn is_possible(self) -> bool {
        (Self::LEAST..=Self::MOST).contains(&self)
    }

    pub fn hertz(self) -> f64 {
        self.0 as f64 * 1e3
    }

    /// The cycles in this time. They are rounded to the nearest, because rounding many short times
    /// down would make the mean clock rate too low.
    pub fn during(self, time: Micros) -> Kilocycles {
        Kilocycles(scale(self.0, time.0, MILLION / 2).div_ceil(2))
    }
}

impl Kilocycles {
    /// The mean clock rate, or `None` if the time is 0.
    pub fn per(self, time: Micros) -> Option<Kilohertz> {
        (!time.is_zero()).then(|| Kilohertz(scale(self.0, 2 * MILLION, time.0).div_ceil(2)))
    }
}

/// One instant, as the time since boot and as Unix time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    /// This is `CLOCK_BOOTTIME`. It cannot jump, and it goes on while the machine is suspended or
    /// jobwatt is down.
    pub boot: Micros,
    pub wall: UnixMicros,
}

impl Moment {
    /// The moment that was at an earlier time since boot. Its Unix time is counted back from this
    /// moment's, in case the wall clock has been set since.
    pub fn at_earlier_boot_time(self, boot: Micros) -> Self {
        Self {
            boot: boot.min(self.boot),
            wall: self.wall - UnixMicros((self.boot - boot).0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_year_of_768_cpus_overflows_nothing() {
        let time = Micros::from_secs(365 * 86_400).times(768);
        let clock = Kilohertz(3_500_000);
        assert_eq!(clock.during(time).per(time), Some(clock));
    }

    #[test]
    fn a_rate_over_no_time_is_unknown() {
        assert_eq!(Microjoules(5).per(Micros::ZERO), None);
        assert_eq!(Kilocycles(5).per(Micros::ZERO), None);
    }
}

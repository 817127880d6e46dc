//! Compares values that a store may have rounded.
//!
//! VictoriaMetrics keeps about 12 digits, and may return one value a little differently from one
//! sample or query to the next. So no decision may rest on a smaller difference.

/// Rounding changes a Unix time by less than this many seconds.
const ROUNDING_SECONDS: f64 = 0.02;
/// It changes any value by less than this share of it.
const ROUNDING_SHARE: f64 = 1e-11;

pub fn is_same_time(a: f64, b: f64) -> bool {
    (a - b).abs() <= ROUNDING_SECONDS
}

/// Whether `a` is a later time, or a longer one, than `b`.
pub fn is_later(a: f64, b: f64) -> bool {
    a - b > ROUNDING_SECONDS
}

/// Whether the counter's value `a` is above `b`.
pub fn is_above(a: f64, b: f64) -> bool {
    a - b > b.abs() * ROUNDING_SHARE
}

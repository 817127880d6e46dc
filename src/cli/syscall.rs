//! Unblocks signals, which neither the standard library nor rustix can do.

#![allow(unsafe_code, reason = "the signal mask has no safe wrapper")]

use std::ffi::c_int;

// SAFETY: This is the C library's signature, and the function checks its one number.
unsafe extern "C" {
    safe fn sigrelse(signal: c_int) -> c_int;
}

/// Lets the calling thread receive the signal, even if the process that started jobwatt blocks it.
pub fn unblock_signal(signal: c_int) {
    sigrelse(signal);
}

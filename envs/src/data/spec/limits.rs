//! The most that a row or a setting may ask for, as for `limits` in a config.

use anyhow::Result;
use rlcore::{Limits, ensure_input};

pub(crate) const MAX_SECONDS: f64 = Limits::MAX_SECONDS;
pub(crate) const MAX_MEMORY_MIB: u64 = Limits::MAX_MEMORY_MIB;
/// Linux refuses an argument of 128 KiB.
pub(crate) const MAX_COMMAND_BYTES: usize = 120 << 10;

/// Refuses a time limit that is out of range, and calls it `key`.
pub fn check_seconds(key: &str, seconds: f64) -> Result<()> {
    ensure_input!(
        seconds > 0.0 && seconds <= MAX_SECONDS,
        "`{key}` is {seconds}, but must be above 0 and at most {MAX_SECONDS}"
    );
    Ok(())
}

pub(crate) fn check_tolerance(tolerance: f64) -> Result<()> {
    // At a relative tolerance of 1, answering 0 would pass every case.
    ensure_input!(
        (0.0..1.0).contains(&tolerance),
        "`float_tolerance` is {tolerance}, but must be at least 0 and below 1"
    );
    Ok(())
}

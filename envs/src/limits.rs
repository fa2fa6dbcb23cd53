//! The most that a row or a setting may ask for, as for `limits` in a config.

use anyhow::Result;
use rlcore::{Limits, ensure_input};

pub(crate) const MAX_SECONDS: f64 = Limits::MAX_SECONDS;
pub(crate) const MAX_MEMORY_MIB: u64 = Limits::MAX_MEMORY_MIB;

/// Refuses a time limit that is out of range, and calls it `key`.
pub(crate) fn check_seconds(key: &str, seconds: f64) -> Result<()> {
    ensure_input!(
        seconds > 0.0 && seconds <= MAX_SECONDS,
        "`{key}` is {seconds}, but must be above 0 and at most {MAX_SECONDS}"
    );
    Ok(())
}

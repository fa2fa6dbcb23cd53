//! Ranges for [`Variant::check`](crate::Variant::check), with errors that name the key.

use anyhow::{Result, ensure};

/// 0 or more.
pub fn unsigned(key: &str, value: f64) -> Result<()> {
    within(key, value, value >= 0.0, "0 or more")
}

/// Above 0.
pub fn positive(key: &str, value: f64) -> Result<()> {
    within(key, value, value > 0.0, "above 0")
}

/// Above 0 and below 1.
pub fn fraction(key: &str, value: f64) -> Result<()> {
    within(key, value, value > 0.0 && value < 1.0, "above 0 and below 1")
}

/// A finite value of which the caller's rule `holds`, which `wanted` puts in words.
pub fn within(key: &str, value: f64, holds: bool, wanted: &str) -> Result<()> {
    ensure!(holds && value.is_finite(), "`{key}` is {value}, but must be {wanted}");
    Ok(())
}

//! Secrets and names that cannot be guessed.

use anyhow::{Result, anyhow};

/// 32 random bytes, in hex.
pub fn fresh() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("no random numbers: {error}"))?;
    Ok(blake3::Hash::from(bytes).to_string())
}

//! Secrets and names that cannot be guessed.

use anyhow::{Result, anyhow};

use crate::config::Sources;
use crate::ensure_input;

/// 32 random bytes, in hex.
pub fn fresh() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("no random numbers: {error}"))?;
    Ok(blake3::Hash::from(bytes).to_string())
}

/// Refuses a `token_env` that may be the token itself.
pub fn check_variable(name: &str) -> Result<()> {
    ensure_input!(
        name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
        "`token_env` must be the name of the variable that holds the token, not the token"
    );
    Ok(())
}

/// The token in a variable of the environment, or else of `.env`.
pub fn find(variable: &str) -> Result<Option<String>> {
    let token = match std::env::var(variable) {
        Ok(token) => Some(token),
        Err(_) => {
            Sources::dotenv()?.into_iter().rfind(|line| line.0 == variable).map(|line| line.1)
        }
    };
    Ok(token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty()))
}

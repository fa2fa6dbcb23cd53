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

/// The token in a variable of the environment, or else of `.env`, where its name may be in any letter
/// case. A blank one counts as unset.
pub fn find(variable: &str) -> Result<Option<String>> {
    let given = |token: String| Some(token.trim().to_owned()).filter(|token| !token.is_empty());
    if let Some(token) = std::env::var(variable).ok().and_then(given) {
        return Ok(Some(token));
    }
    let line = Sources::dotenv(|name| name.eq_ignore_ascii_case(variable))?.pop();
    Ok(line.map(|line| line.1).and_then(given))
}

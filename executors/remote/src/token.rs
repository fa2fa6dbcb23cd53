//! The secret that a worker shares with its clients.

use anyhow::Result;
use rlcore::config::Sources;
use rlcore::{bad_input, ensure_input};

/// Where a worker finds its token, and a client unless told otherwise.
pub(crate) const VARIABLE: &str = "TEMPER_WORKER_TOKEN";

/// Refuses a `token_env` that may be the token itself.
pub(crate) fn check_variable(name: &str) -> Result<()> {
    ensure_input!(
        name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
        "`token_env` must be the name of the variable that holds the token, and not the token"
    );
    Ok(())
}

/// The token in a variable of the environment, or else of `.env`.
pub(crate) fn read(variable: &str) -> Result<String> {
    let token = match std::env::var(variable) {
        Ok(token) => Some(token),
        Err(_) => {
            Sources::dotenv()?.into_iter().rfind(|line| line.0 == variable).map(|line| line.1)
        }
    };
    let token = token.as_deref().map(str::trim).filter(|token| !token.is_empty());
    let token = token.ok_or_else(|| {
        bad_input!(
            "{variable} is not set. Give workers and their clients the same secret, such as the \
             output of `openssl rand -hex 32`"
        )
    })?;
    ensure_input!(
        token.bytes().all(|byte| byte.is_ascii_graphic()),
        "{variable} must hold only ASCII letters, digits and punctuation"
    );
    Ok(token.into())
}

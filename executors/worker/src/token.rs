//! The secret that a worker shares with its clients.

use anyhow::Result;
use rlcore::{bad_input, ensure_input};

/// Where a worker finds its token, and a client unless told otherwise.
pub const VARIABLE: &str = "TEMPER_WORKER_TOKEN";

/// The token in a variable of the environment, or else of `.env`.
pub fn read(variable: &str) -> Result<String> {
    let token = rlcore::token::find(variable)?.ok_or_else(|| {
        bad_input!(
            "{variable} is not set. Give workers and their clients the same secret, such as the \
             output of `openssl rand -hex 32`"
        )
    })?;
    ensure_input!(
        token.bytes().all(|byte| byte.is_ascii_graphic()),
        "{variable} must hold only ASCII letters, digits and punctuation"
    );
    Ok(token)
}

/// The token of the one worker that has this `salt`. It reveals nothing about `shared`.
pub(crate) fn derive(shared: &str, salt: &str) -> String {
    let key = blake3::derive_key("temper worker token 1", shared.as_bytes());
    blake3::keyed_hash(&key, salt.as_bytes()).to_string()
}

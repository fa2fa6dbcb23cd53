//! The tokens that a worker accepts: the shared one, and one that opens this worker alone.
//!
//! A task that is root in a pod can take over its worker. So that worker holds only hashes, and its
//! client sends only the worker's own token, which it derives from the shared one and a salt.

use anyhow::Result;
use blake3::Hash;

use crate::token;

/// Carries the credentials, but no token, across an `exec`.
const VARIABLE: &str = "TEMPER_WORKER_CREDENTIALS";

pub(super) struct Credentials {
    /// Anyone may know it.
    pub salt: String,
    hashes: [Hash; 2],
}

impl Credentials {
    /// In a disposable pod this first re-executes the program, which leaves no copy of the shared
    /// token in its memory.
    pub fn load() -> Result<Self> {
        if let Some(credentials) = std::env::var(VARIABLE).ok().as_deref().and_then(Self::parse) {
            return Ok(credentials);
        }
        let shared = token::read(token::VARIABLE)?;
        let salt = rlcore::token::fresh()?;
        let own = token::derive(&shared, &salt);
        let hashes = [shared, own].map(|token| blake3::hash(token.as_bytes()));
        #[cfg(unix)]
        if std::env::var_os("TEMPER_DISPOSABLE").is_some() {
            use std::os::unix::process::CommandExt;

            let mut again = std::process::Command::new(std::env::current_exe()?);
            again.args(std::env::args_os().skip(1)).env_remove(token::VARIABLE);
            again.env(VARIABLE, format!("{salt} {} {}", hashes[0], hashes[1]));
            return Err(anyhow::Error::new(again.exec()).context("cannot start the worker again"));
        }
        Ok(Self { salt, hashes })
    }

    /// Hashes are compared in constant time.
    pub fn accepts(&self, token: &str) -> bool {
        self.hashes.contains(&blake3::hash(token.as_bytes()))
    }

    fn parse(text: &str) -> Option<Self> {
        let [salt, shared, own] = Vec::from_iter(text.split(' '))[..] else { return None };
        Some(Self { salt: salt.into(), hashes: [shared.parse().ok()?, own.parse().ok()?] })
    }
}

//! How a repository's tests are set up and run.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rlcore::text::without_passwords;
use serde::{Deserialize, Serialize};

use crate::language::Language;

pub(crate) const VERSION: u32 = 1;

/// In scripts and variables, `$DEPS` is a folder that only `install` may write, and `$CACHE` one that
/// each workspace has to itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub version: u32,
    pub language: Option<Language>,
    pub env: BTreeMap<String, String>,
    /// Runs once, with the network. What it does to the repository's folder is lost.
    pub install: String,
    /// Runs in each workspace, without the network.
    pub prepare: String,
    /// As the verifier names it.
    pub runner: String,
    pub arguments: Vec<String>,
    /// For the runner `command`.
    pub command: Option<String>,
}

impl Recipe {
    /// One that installs nothing.
    pub(crate) fn bare(language: Option<Language>) -> Self {
        Self { version: VERSION, language, ..Self::default() }
    }

    pub(crate) fn with_command(self, command: &str) -> Self {
        Self {
            runner: "command".into(),
            arguments: Vec::new(),
            command: Some(command.into()),
            ..self
        }
    }

    /// Refuses a password, which a registry's address may hold and no task is to get, and variables
    /// that would not stay one line of a Dockerfile.
    pub(crate) fn check(&self) -> Result<()> {
        for text in self.env.values().chain([&self.install, &self.prepare]) {
            ensure!(!without_passwords(text).contains("://***@"), "it holds a password");
        }
        for (name, value) in &self.env {
            let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            let is_name = is_word && name.starts_with(|c: char| !c.is_ascii_digit());
            ensure!(is_name && !["DEPS", "CACHE"].contains(&&**name), "`env` cannot set {name:?}");
            ensure!(!value.contains(char::is_control), "`env.{name}` must be one line");
        }
        Ok(())
    }
}

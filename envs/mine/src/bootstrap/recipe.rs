//! How a repository's tests are set up and run.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rlcore::text::tail;
use serde::{Deserialize, Serialize};

use crate::language::Language;

pub(super) const VERSION: u32 = 1;

/// In scripts and variables, `$DEPS` is a folder that only `install` may write, and `$CACHE` one that
/// each workspace has to itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
        let (env, install, prepare, runner, arguments, command) = Default::default();
        Self { version: VERSION, language, env, install, prepare, runner, arguments, command }
    }

    pub(super) fn running(self, command: &str) -> Self {
        Self {
            runner: "command".into(),
            arguments: Vec::new(),
            command: Some(command.into()),
            ..self
        }
    }

    /// Refuses a password, and variables that would not stay one line of a Dockerfile.
    pub(super) fn check(&self) -> Result<()> {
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

/// Registries' addresses may hold them, and neither a model nor a task is to get them.
pub(super) fn without_passwords(text: &str) -> String {
    let mask = |line: &str| if line.contains('@') { tail(line.as_bytes()) } else { line.into() };
    Vec::from_iter(text.lines().map(mask)).join("\n")
}

//! `[metadata.temper.host]`: how a task with a Dockerfile runs where there are no containers.

use std::path::Path;

use anyhow::{Result, ensure};

use super::environment::{self, Variables};
use super::folder;
use crate::data::fields::Fields;

const KEYS: &[&str] = &["version", "languages", "key", "env"];
const VERSION: u64 = 1;
pub(crate) const WORKSPACE_ARCHIVE: &str = "environment/workspace.tar.gz";
pub(crate) const INSTALL: &str = "environment/install.sh";
pub(crate) const PREPARE: &str = "environment/prepare.sh";

/// The table as written.
pub(crate) struct Table {
    pub languages: Vec<String>,
    /// Tasks that agree in this, in `env` and in `install.sh` share an installation.
    pub key: String,
    pub variables: Variables,
}

impl Table {
    pub(crate) fn take(own: &mut Fields, task: &Path) -> Result<Option<Self>> {
        if !own.has("host") {
            return Ok(None);
        }
        let mut table = own.table("host", KEYS)?;
        let version = table.take("version", "a whole number")?.unwrap_or(VERSION);
        let key = table.path("version");
        ensure!(version <= VERSION, "`{key}` is {version}, which needs a newer Temper");
        for name in [WORKSPACE_ARCHIVE, INSTALL, PREPARE] {
            ensure!(
                folder::inside(task, name)?.is_file(),
                "{name} is missing, and `host` needs it. Add it"
            );
        }
        Ok(Some(Self {
            languages: table.take("languages", "a list of names")?.unwrap_or_default(),
            key: table.text("key", "Add a name for what install.sh installs")?,
            variables: environment::variables(&mut table)?,
        }))
    }
}

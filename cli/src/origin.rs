//! `temper.json`: what an exported adapter was trained on, for which PEFT's config has no keys.

use std::path::Path;

use anyhow::{Context, Result};
use rlcore::config::Quant;
use rlcore::{Json, ensure_input, text};
use serde::{Deserialize, Serialize};

const FILE: &str = "temper.json";
const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Origin {
    version: u64,
    /// The run's `model.quant`.
    pub quant: String,
    /// The base's [`rltrain::Policy::fingerprint`], if it is known.
    pub model: Option<String>,
}

impl Origin {
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE);
        if !path.is_file() {
            return Ok(None);
        }
        let version = text::read_json::<Json>(&path)?["version"].take();
        ensure_input!(
            version == VERSION,
            "{} has format version {version}, and this release reads version {VERSION}. Upgrade Temper",
            path.display()
        );
        text::read_json(&path).map(Some)
    }

    pub fn write(folder: &Path, quant: Quant, model: Option<String>) -> Result<()> {
        let quant = serde_json::from_value(serde_json::to_value(quant)?)?;
        let text = serde_json::to_string_pretty(&Self { version: VERSION, quant, model })?;
        std::fs::write(folder.join(FILE), text).with_context(|| format!("cannot write {FILE}"))
    }
}

//! `temper.json`: what an exported adapter was trained on, for which PEFT's config has no keys.

use std::path::Path;

use anyhow::{Context, Result};
use rlcore::config::Quant;
use rlcore::run::{VERSION, check_version};
use rlcore::text;
use serde::{Deserialize, Serialize};

const FILE: &str = "temper.json";

#[derive(Serialize, Deserialize)]
pub(crate) struct Origin {
    version: u32,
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
        check_version(&path, &text::read_json(&path)?)?;
        text::read_json(&path).map(Some)
    }

    pub fn write(folder: &Path, quant: Quant, model: Option<String>) -> Result<()> {
        let quant = serde_json::from_value(serde_json::to_value(quant)?)?;
        let text = serde_json::to_string_pretty(&Self { version: VERSION, quant, model })?;
        std::fs::write(folder.join(FILE), text).with_context(|| format!("cannot write {FILE}"))
    }
}

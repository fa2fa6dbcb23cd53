//! The sandbox's guards, and each language's toolchain.

use anyhow::Result;
use futures::TryFutureExt;
use rlcore::{Config, Toolchains};
use serde_json::json;

use super::{Report, Status};
use crate::process::block_on;

/// What is missing is flagged and no failure, since a run may not need it.
pub fn list(config: &Config, report: &mut Report) -> Result<()> {
    let mut add = |check: &str, found: Result<String>| match found {
        Ok(detail) => report.add(Status::Ok, check, &detail, json!({})),
        Err(error) => report.add(Status::Flagged, check, &format!("{error:#}"), json!({})),
    };
    let toolchains = match Toolchains::new(config) {
        Ok(toolchains) => toolchains,
        Err(error) => return add("sandbox", Err(error)),
    };
    for guard in toolchains.sandbox().guards() {
        add(
            &guard.name,
            if guard.active { Ok(guard.detail) } else { Err(anyhow::anyhow!(guard.detail)) },
        )?;
    }
    block_on(async {
        for (name, executor) in toolchains.linked() {
            add(name, toolchains.check(name).and_then(|()| executor.describe()).await)?;
        }
        Ok(())
    })
}

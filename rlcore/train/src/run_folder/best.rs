//! `best/`: the checkpoint with the highest held-out score so far.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use rlcore::run::EvalRow;
use rlcore::text;
use serde_json::json;

use super::{RunFolder, checksums};

const BEST: &str = "best";
/// A complete successor. Two folders cannot swap names at once, so it waits here for a moment.
const NEXT: &str = "best.next";
const RESULT: &str = "eval.json";

/// Has `write` make the best checkpoint, unless the one there has as good a `result`. One that was
/// measured in another way is kept beside it.
pub(crate) fn offer(
    folder: &RunFolder,
    result: &EvalRow,
    write: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    let best = folder.path().join(BEST);
    if best.exists() {
        checksums::check_version(&best)?;
        match checksums::verify(&best).and_then(|()| text::read_json::<EvalRow>(&best.join(RESULT)))
        {
            Err(error) => {
                tracing::warn!("{} is damaged, and is replaced: {error:#}", best.display())
            }
            Ok(held) if held.measure != result.measure => {
                let mut names = (1..).map(|number| best.with_file_name(format!("{BEST}-{number}")));
                let aside = names.find(|path| !path.exists()).unwrap_or_default();
                fs::rename(&best, &aside)
                    .with_context(|| format!("cannot move {}", best.display()))?;
                tracing::warn!(
                    "`eval` has changed, so the best so far moves to {}",
                    aside.display()
                );
            }
            Ok(held) if held.score() >= result.score() => return Ok(()),
            Ok(_) => {}
        }
    }
    folder.publish(&folder.path().join(NEXT), |staged| {
        write(staged)?;
        Ok(fs::write(staged.join(RESULT), format!("{}\n", json!(result)))?)
    })?;
    recover(folder)
}

/// Gives a waiting successor its place.
pub(crate) fn recover(folder: &RunFolder) -> Result<()> {
    let [best, next] = [BEST, NEXT].map(|name| folder.path().join(name));
    if !next.is_dir() {
        return Ok(());
    }
    if best.exists() {
        folder.remove(&best)?;
    }
    fs::rename(next, &best).with_context(|| format!("cannot write {}", best.display()))
}

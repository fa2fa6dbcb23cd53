//! Sharing the evaluation before training, between runs that differ only in how they learn.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::Result;
use rlcore::config::Sources;
use rlcore::run::{CONFIG, EVAL_SAMPLES, EVALS, EvalRow, PROVENANCE};
use rlcore::{Json, text};
use serde::Deserialize;

use super::INITIAL_ADAPTER;
use super::logs::RowKey;

/// The starts of the keys that cannot change that evaluation, or that a hash covers.
const IGNORED: [&str; 5] = ["train.", "algorithm.", "eval.every", "sampling.", "model.adapter"];

/// Whether two runs would give the same result, for an evaluation with the same [`RowKey`].
pub(crate) fn is_shared(a: &Path, b: &Path) -> Result<bool> {
    let start = |run: &Path| {
        let mut hashes = text::read_json::<Json>(&run.join(PROVENANCE))?["hashes"].clone();
        hashes.pointer_mut("/settings").map(Json::take);
        // A new adapter adds nothing, whatever its shape.
        let is_new = hashes[INITIAL_ADAPTER].is_null();
        let mut settings = Sources::file(&run.join(CONFIG))?.resolve()?.values()?;
        settings.retain(|key, _| {
            let mut ignored = IGNORED.into_iter().chain(is_new.then_some("model.lora."));
            !ignored.any(|start| key.starts_with(start))
        });
        anyhow::Ok((hashes, settings))
    };
    Ok(start(a)? == start(b)?)
}

/// The result and the samples of an evaluation before training, if `run` has finished it.
pub(crate) fn read(run: &Path, key: &RowKey) -> Option<(EvalRow, Vec<Json>)> {
    let rows = |log: &str| {
        let lines = BufReader::new(File::open(run.join(log)).ok()?).lines().map_while(Result::ok);
        let rows = lines.map_while(|line| serde_json::from_str::<Json>(&line).ok());
        let rows = rows.take_while(|row| row["step"] == 0);
        let rows = rows.filter(|row| RowKey::deserialize(row).is_ok_and(|own| own == *key));
        Some(Vec::from_iter(rows)).filter(|rows| !rows.is_empty())
    };
    // The samples were written first, so they are whole once the result is there.
    let result = EvalRow::deserialize(&rows(EVALS)?[0]).ok()?;
    Some((result, rows(EVAL_SAMPLES)?))
}

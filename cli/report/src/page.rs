//! The HTML page. Its script draws everything from data, and sets text only as text.

use anyhow::Result;
use rlcore::Json;
use serde_json::json;

use crate::curves::{Series, curves, short};
use crate::groups::{Groups, Summary};
use crate::timings::{PHASES, Timings};
use crate::{Progress, Run, Study};

const PAGE: &str = include_str!("../page/page.html");
const STYLE: &str = include_str!("../page/page.css");
const SCRIPT: &str = concat!(
    "\"use strict\";\n",
    include_str!("../page/dom.js"),
    include_str!("../page/chart.js"),
    include_str!("../page/results.js"),
    include_str!("../page/overview.js"),
    include_str!("../page/time.js"),
    include_str!("../page/filters.js"),
    include_str!("../page/groups.js"),
    include_str!("../page/main.js"),
);

/// What the completions of all runs may take together, compressed.
const COMPLETION_BYTES: usize = 24 << 20;

impl Study {
    /// One page that needs no other file, and no network.
    pub fn page(&self) -> Result<String> {
        let mut runs = Vec::new();
        let mut series = Vec::new();
        let mut chunks = Vec::new();
        for (index, run) in self.runs.iter().enumerate() {
            let (mut shown, own) = describe(run, COMPLETION_BYTES / self.runs.len(), &mut chunks)?;
            shown["arm"] = json!(self.arms.iter().position(|arm| arm.runs.contains(&index)));
            runs.push(shown);
            series.push(own);
        }
        let comparison = self.compare();
        let table = json!({
            "conclusion": comparison.conclusion,
            "caption": comparison.caption,
            "rows": comparison.rows,
        });
        let arms = self.arms.iter().map(|arm| json!({ "name": arm.name, "runs": arm.runs }));
        let data = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "arms": Vec::from_iter(arms),
            "curves": curves(self, &series),
            "comparison": (!comparison.rows.is_empty()).then_some(table),
            "differences": comparison.differences,
            "phases": PHASES,
            "runs": runs,
        });
        // With no `<`, nothing in it can end its element.
        let data = data.to_string().replace('<', "\\u003c");
        let element =
            |(id, text)| format!("<script type=\"text/plain\" id=\"chunk-{id}\">{text}</script>\n");
        let chunks: String = chunks.into_iter().enumerate().map(element).collect();
        // No text in the data can hold its own hash.
        let nonce = blake3::hash(data.as_bytes()).to_string();
        let parts = [
            ("STYLE", STYLE),
            ("SCRIPT", SCRIPT),
            ("NONCE", &nonce),
            ("DATA", &data),
            ("CHUNKS", &chunks),
        ];
        Ok(fill(&parts))
    }
}

/// Only the template is searched, so that data which looks like a placeholder stays as it is.
fn fill(parts: &[(&str, &str)]) -> String {
    let mut pieces = PAGE.split("{{");
    let mut page = pieces.next().unwrap_or_default().to_owned();
    for (name, rest) in pieces.filter_map(|piece| piece.split_once("}}")) {
        page.extend(parts.iter().filter(|part| part.0 == name).map(|part| part.1));
        page += rest;
    }
    page
}

/// A run's entry in the page's data, and its series. Its packed groups are added to `chunks`.
fn describe(run: &Run, most_bytes: usize, chunks: &mut Vec<String>) -> Result<(Json, Series)> {
    let mut series = Series::of(run);
    let (mut steps, mut timings) = (0, Timings::default());
    let (progress, unreadable) = Progress::replay(run, u64::MAX, |row| {
        series.add(row);
        timings.add(row);
        steps = row.step;
    })?;

    let groups = Groups::read(run, most_bytes)?;
    let places = groups.chunks.iter().zip(chunks.len()..).flat_map(|(chunk, id)| {
        chunk.index.iter().enumerate().map(move |(at, summary)| (id, at, summary))
    });
    let places = Vec::from_iter(places);
    let column =
        |pick: fn(&(usize, usize, &Summary)) -> Json| Vec::from_iter(places.iter().map(pick));
    let mut notes = Vec::new();
    if places.len() < groups.count {
        let (shown, all) = (places.len(), groups.count);
        notes.push(format!(
            "To keep the page small, it holds {shown} of {all} groups, from all through the run."
        ));
    }
    if unreadable + groups.unreadable > 0 {
        notes.push(format!(
            "Damaged lines in its logs are left out: {}.",
            unreadable + groups.unreadable
        ));
    }
    let verdicts = groups.verdicts.iter().map(
        |(language, counts)| json!({ "language": language, "counts": Vec::from_iter(counts) }),
    );
    let weights = run.settings().filter_map(|(key, weight)| {
        Some((key.strip_prefix("rewards.")?.strip_suffix(".weight")?, weight))
    });
    let shown = json!({
        "name": run.name(),
        "seed": run.seed(),
        "steps": steps,
        "episodes": groups.episodes,
        "facts": facts(run),
        "config": run.config_text,
        "hints": progress.diagnostics(),
        "seconds": timings.to_json(places.iter().map(|(.., one)| one.step).collect()),
        "weights": Vec::from_iter(weights),
        "failures": groups.failures.kinds(),
        "verdicts": Vec::from_iter(verdicts),
        "notes": notes,
        "groups": {
            "chunk": column(|(id, ..)| json!(id)),
            "at": column(|(_, at, _)| json!(at)),
            "step": column(|(.., one)| json!(one.step)),
            "task": column(|(.., one)| json!(one.task)),
            "reward": column(|(.., one)| json!(short(one.reward))),
            "passed": column(|(.., one)| json!(one.passed)),
            "size": column(|(.., one)| json!(one.size)),
            "zero_variance": column(|(.., one)| json!(one.zero_variance)),
            "failures": column(|(.., one)| json!(one.failures)),
        },
    });
    chunks.extend(groups.chunks.into_iter().map(|chunk| chunk.text));
    Ok((shown, series))
}

fn facts(run: &Run) -> Vec<(String, String)> {
    let text = |value: &Json| value.as_str().unwrap_or("unknown").to_owned();
    let settings = [("Model", "model.name"), ("Algorithm", "algorithm.use")];
    let mut facts = Vec::from(settings.map(|(label, key)| (label.into(), text(run.setting(key)))));
    for code in run.record["code"].as_array().into_iter().flatten() {
        let version = format!("Temper {}, commit {}", text(&code["temper"]), text(&code["commit"]));
        facts.push((format!("Code from step {}", code["from_step"]), version));
    }
    let hashes = run.record["hashes"].as_object().into_iter().flatten();
    let hashes = hashes.filter(|(_, hash)| hash.is_string());
    facts.extend(hashes.map(|(name, hash)| (format!("Hash of {name}"), text(hash))));
    facts
}

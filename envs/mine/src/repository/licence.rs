//! A repository's licence, for each task to name. Its own text is in the task's workspace.

use anyhow::Result;
use rlcore::Json;

use super::{File, Git};

const UNKNOWN: &str = "NOASSERTION";

/// By a phrase that only it has, or that those before it lack.
const KNOWN: [(&str, &str); 8] = [
    ("apache license version 2.0", "Apache-2.0"),
    ("mozilla public license version 2.0", "MPL-2.0"),
    ("permission is hereby granted free of charge", "MIT"),
    ("permission to use copy modify and or distribute this software", "ISC"),
    ("all advertising materials mentioning features", "BSD-4-Clause"),
    ("used to endorse or promote products derived", "BSD-3-Clause"),
    ("redistributions in binary form must reproduce", "BSD-2-Clause"),
    ("free and unencumbered software released into the public domain", "Unlicense"),
];

/// As SPDX: what a manifest says, or else what the only licence file is.
pub(crate) async fn licence(git: &Git, tree: &[File]) -> Result<String> {
    let is_licence = |name: &str| {
        ["LICEN", "COPYING", "UNLICENSE"].iter().any(|start| name.to_uppercase().starts_with(start))
    };
    let is_manifest = |name: &str| ["Cargo.toml", "package.json", "pyproject.toml"].contains(&name);
    let is_wanted = |path: &str| !path.contains('/') && (is_licence(path) || is_manifest(path));
    let mut recognised = Vec::new();
    for (path, text) in git.texts(tree, is_wanted).await? {
        if is_licence(&path) {
            recognised.push(recognise(&text));
        } else if let Some(declared) = declared(&text) {
            return Ok(declared);
        }
    }
    Ok(if let [only] = recognised[..] { only } else { UNKNOWN }.into())
}

fn declared(manifest: &str) -> Option<String> {
    let all: Json =
        serde_json::from_str(manifest).ok().or_else(|| toml::from_str(manifest).ok())?;
    let keys = ["/license", "/package/license", "/project/license", "/workspace/package/license"];
    keys.iter().find_map(|key| all.pointer(key)?.as_str()).map(String::from)
}

fn recognise(text: &str) -> &'static str {
    let words =
        text.split(|c: char| !c.is_alphanumeric() && c != '.').filter(|word| !word.is_empty());
    let text = Vec::from_iter(words).join(" ").to_lowercase();
    KNOWN.iter().find(|(phrase, _)| text.contains(phrase)).map_or(UNKNOWN, |(_, name)| name)
}

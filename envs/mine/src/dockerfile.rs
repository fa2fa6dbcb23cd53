//! A task's Dockerfile: ours from a recipe, or the user's with the repository put in.

use std::path::Path;

use anyhow::Result;
use rlcore::{bad_input, ensure_input, text};

use crate::language::Language;
use crate::recipe::Recipe;

const FOLDERS: &str = "ENV DEPS=/opt/deps CACHE=/opt/cache\n";
const FILES: &str = "WORKDIR /workspace\nCOPY workspace.tar.gz install.sh prepare.sh /opt/setup/\n";
const UNPACK: &str = "tar -xzmof /opt/setup/workspace.tar.gz";
const TOOLS: &str = "RUN command -v git && command -v python3 || \\\n    \
    { apt-get update && apt-get install -y --no-install-recommends git python3; }\n";

/// A Dockerfile of the user's, split after its last `FROM`.
#[derive(serde::Serialize)]
pub(crate) struct Dockerfile {
    head: String,
    rest: String,
}

pub(crate) fn from_recipe(recipe: &Recipe) -> String {
    let image = match recipe.language {
        Some(Language::Python) => "python:3.11",
        Some(Language::Go) => "golang:1",
        Some(Language::Javascript) => "node:20",
        Some(Language::Rust) => "rust:1",
        None => "python:3.11-slim",
    };
    // As on the host, the workspace keeps nothing of the installation.
    format!(
        "FROM docker.io/library/{image}\n{TOOLS}{FOLDERS}{}{FILES}\
         RUN mkdir -p $DEPS $CACHE && {UNPACK} && bash /opt/setup/install.sh && \\\n    \
         find . $CACHE -mindepth 1 -delete && {UNPACK} && bash /opt/setup/prepare.sh\n",
        variables(recipe)
    )
}

impl Dockerfile {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let text = text::read(path)?;
        let name = path.display();
        let lines = Vec::from_iter(text.lines());
        let mut last_from = None;
        let mut is_continued = false;
        for (index, line) in lines.iter().enumerate() {
            let word = line.split_whitespace().next().unwrap_or("#").to_uppercase();
            if word.starts_with('#') {
                continue;
            }
            let starts = !std::mem::replace(&mut is_continued, line.trim_end().ends_with('\\'));
            let is_own = ["--from=", "://", "<<"].iter().any(|mark| line.contains(mark));
            ensure_input!(
                !starts || is_own || word != "COPY" && word != "ADD",
                "{name}, line {}: there is nothing to {word}. Remove the line, since the repository \
                 is in the working folder, /workspace, from the last FROM on",
                index + 1
            );
            // Python in a here-document has such lines too.
            if starts && word == "FROM" && !line.contains(" import ") {
                last_from = Some(index);
            }
        }
        let from = last_from.ok_or_else(|| bad_input!("{name} has no FROM. Name a base image"))?;
        Ok(Self { head: lines[..=from].join("\n"), rest: lines[from + 1..].join("\n") })
    }

    pub(crate) fn with_recipe(&self, recipe: &Recipe) -> String {
        let Self { head, rest } = self;
        let variables = variables(recipe);
        format!(
            "{head}\n{FOLDERS}{variables}{FILES}RUN {UNPACK}\n{rest}\n\
             USER root\nWORKDIR /workspace\n{TOOLS}RUN mkdir -p $CACHE && sh /opt/setup/prepare.sh\n"
        )
    }
}

fn variables(recipe: &Recipe) -> String {
    let escape = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"");
    recipe.env.iter().map(|(name, value)| format!("ENV {name}=\"{}\"\n", escape(value))).collect()
}

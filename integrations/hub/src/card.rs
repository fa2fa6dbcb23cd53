//! The dataset card. We write one marked section of it, and the rest is its owner's.

use std::collections::BTreeMap;

use crate::manifest::Manifest;
use crate::repo::Repo;

pub(crate) const FILE: &str = "README.md";

const BEGIN: &str = "<!-- temper tasks push rewrites from here -->";
const END: &str = "<!-- temper tasks push rewrites to here -->";

/// The card `old` with our section brought up to date, or a new card.
pub(crate) fn text(old: Option<&str>, repo: &Repo, manifest: &Manifest) -> String {
    // No `license` key: the tasks have those of their sources, and the Hub refuses most SPDX ids.
    let new = format!(
        "---\ntags: [harbor, temper, code, reinforcement-learning]\n---\n\n# {}\n",
        repo.api.name()
    );
    let old = old.unwrap_or(&new);
    let section = section(repo, manifest);
    let around = || {
        let (before, rest) = old.rsplit_once(BEGIN)?;
        Some((before, rest.split_once(END)?.1))
    };
    match around() {
        Some((before, after)) => format!("{before}{section}{after}"),
        None => format!("{}\n\n{section}\n", old.trim_end()),
    }
}

/// How many tasks come from each source and licence. Either may be unknown.
pub(crate) fn sources(manifest: &Manifest) -> BTreeMap<(Option<&str>, Option<&str>), usize> {
    let mut counts = BTreeMap::new();
    for row in manifest.rows.values() {
        let field = |key| row[key].as_str().filter(|text| !["", "NOASSERTION"].contains(text));
        *counts.entry((field("repo"), field("license"))).or_default() += 1;
    }
    counts
}

fn section(repo: &Repo, manifest: &Manifest) -> String {
    let row = |((source, licence), count)| {
        format!("| {} | {} | {count} |\n", cell(source), cell(licence))
    };
    let rows = String::from_iter(sources(manifest).into_iter().map(row));
    let id = repo.api.repo_path();
    format!(
        "{BEGIN}

## Tasks

Each folder in `tasks/` is a task in Harbor's format. `registry.json` lists them for Harbor, and \
`manifest.json` gives the origin of each.

```sh
temper tasks pull {id} --out tasks
temper train --tasks tasks
```

## Sources and licences

A task holds code from its source repository, which belongs to that project's authors and stays \
under its licence. Where the licence is not stated, ask the source before you use the task.

| Source | Licence | Tasks |
|---|---|---|
{rows}
{END}"
    )
}

/// A code span, without the characters that could end it, the cell or our section.
fn cell(text: Option<&str>) -> String {
    let is_markup = |c: char| c.is_control() || "`|<>".contains(c);
    text.map_or("not stated".into(), |text| format!("`{}`", text.replace(is_markup, " ")))
}

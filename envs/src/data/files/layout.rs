//! The configs and splits of a dataset, from the names of its files.

use std::collections::BTreeSet;

use anyhow::Result;
use rlcore::{bad_input, ensure_input};

const SPLITS: [&str; 8] = ["train", "test", "validation", "valid", "val", "dev", "eval", "heldout"];
const DEFAULT_CONFIG: &str = "default";
const DEFAULT_SPLIT: &str = "train";

/// A file, and what its path says that it is part of.
struct Part<'a> {
    path: &'a str,
    config: String,
    split: String,
}

/// The splits that `paths` name.
pub(super) fn splits(paths: &[String]) -> BTreeSet<String> {
    paths.iter().filter_map(|path| split_of(path)).collect()
}

/// The files of one split of one config of the dataset `id`. Each of `choices` names a config, a
/// split or a file. The `preferred` configs and splits count only where there is still a choice.
pub(crate) fn choose<'a>(
    id: &str,
    paths: &'a [String],
    choices: &[String],
    preferred: &[&str],
) -> Result<Vec<&'a str>> {
    let mut parts = Vec::from_iter(paths.iter().map(|path| Part::of(path)));
    let listed = |parts: &[Part]| {
        let names = parts.iter().map(|part| format!("{id}:{}:{}", part.config, part.split));
        let names = names.map(|name| name.replace(&format!(":{DEFAULT_CONFIG}:"), ":"));
        Vec::from_iter(BTreeSet::from_iter(names)).join(", ")
    };
    for choice in choices {
        let is_named = |part: &Part| part.is_named(choice);
        ensure_input!(
            parts.iter().any(is_named),
            "{id} has no config, split or file `{choice}`. Choose one of {}",
            listed(&parts)
        );
        parts.retain(is_named);
    }
    preferred.iter().for_each(|name| prefer(&mut parts, |part| part.config == *name));
    prefer(&mut parts, |part| part.config == DEFAULT_CONFIG);
    let is_one = |parts: &[Part]| parts.iter().all(|part| part.config == parts[0].config);
    if is_one(&parts) {
        preferred.iter().for_each(|name| prefer(&mut parts, |part| part.split == *name));
        prefer(&mut parts, |part| part.split == DEFAULT_SPLIT);
    }
    if !is_one(&parts) || parts.iter().any(|part| part.split != parts[0].split) {
        return Err(bad_input!("{id} has several parts. Choose one of {}", listed(&parts)));
    }
    // The same rows may be there in two formats.
    prefer(&mut parts, |part| part.path.ends_with(".parquet"));
    Ok(parts.iter().map(|part| part.path).collect())
}

impl<'a> Part<'a> {
    fn of(path: &'a str) -> Self {
        let split = split_of(path).unwrap_or_else(|| DEFAULT_SPLIT.into());
        let is_config = |name: &&str| *name != "data" && !name.eq_ignore_ascii_case(&split);
        let folders = path.rsplit_once('/').map(|(folders, _)| folders.split('/'));
        let config = Vec::from_iter(folders.into_iter().flatten().filter(is_config)).join("/");
        let config = if config.is_empty() { DEFAULT_CONFIG.into() } else { config };
        Self { path, config, split }
    }

    fn is_named(&self, name: &str) -> bool {
        [&self.config, &self.split, self.path].iter().any(|own| own.eq_ignore_ascii_case(name))
    }
}

/// Keeps the parts that are `wanted`, if there are any.
fn prefer(parts: &mut Vec<Part>, wanted: impl Fn(&Part) -> bool) {
    if parts.iter().any(&wanted) {
        parts.retain(wanted);
    }
}

fn split_of(path: &str) -> Option<String> {
    let (folders, file) = path.rsplit_once('/').unwrap_or(("", path));
    // Shards are named like `prompt-00000-of-00001`, whatever the split is called.
    let shard = file.split_once("-of-").and_then(|(start, _)| start.rsplit_once('-'));
    // Converted datasets have a folder for each split, with files named like `0000.parquet`.
    let is_numbered = file.split('.').next().is_some_and(|stem| stem.parse::<u32>().is_ok());
    let converted = folders.rsplit_once('/').filter(|_| is_numbered).map(|(_, split)| split);
    let in_name = || file.split(|c: char| !c.is_ascii_alphabetic()).find_map(split_word);
    (folders.split('/').find_map(split_word).or(shard.map(|(split, _)| split)))
        .or_else(in_name)
        .or(converted)
        .map(String::from)
}

fn split_word(word: &str) -> Option<&'static str> {
    SPLITS.into_iter().find(|split| split.eq_ignore_ascii_case(word))
}

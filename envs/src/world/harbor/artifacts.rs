//! The files that go from the agent's workspace to a separate verifier's.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use rlcore::Json;
use serde_json::json;

use super::verifier::refuse_sidecar;
use crate::dataset::Fields;
use crate::world::Broken;
use crate::world::harness::Harness;
use crate::world::site::{MAX_EXPORT_MIB, Site};
use crate::world::tree::{self, Entry, Tree};

const KEYS: &[&str] = &["source", "destination", "exclude", "service"];

/// Prints `d` and an archive, `f` or `x` and a file's bytes, or nothing.
const EXPORT: &str = r#"source=$1
shift
if [ -d "$source" ]; then printf d; cd "$source"; tar -cf - "$@" .
elif [ -f "$source" ]; then
    if [ -x "$source" ]; then printf x; else printf f; fi
    cat "$source"
fi"#;

const FIND: &str = r#"[ ! -e "$1" ] && [ ! -L "$1" ] || echo there"#;
const REMOVE: &str = r#"rm -rf "$1""#;
/// Removes all that the folder `$1` has at its top, but for what leads to the other arguments.
const EMPTY_BUT: &str = r#"mkdir -p "$1"; cd "$1"; shift
for name in * .[!.]* ..?*; do
    for kept; do [ "$name" != "${kept%%/*}" ] || continue 2; done
    rm -rf "./$name"
done"#;

#[derive(Clone, Default)]
pub(super) struct Artifact {
    /// Absolute, or from `.`, so that it is never taken for an option.
    pub source: String,
    /// Options for tar.
    exclusions: Vec<String>,
    /// Whether we chose it, and not the task. If the agent has removed it, the verifier finds none.
    is_implied: bool,
    /// Whether it arrives only as a file, and only where there is nothing.
    pub only_if_new: bool,
    /// The folders in it that stay as the verifier has them.
    pub kept: Vec<String>,
}

pub(super) enum Cargo {
    Folder(Tree),
    File(Entry),
}

impl Artifact {
    /// What every task hands over without saying so.
    pub(super) fn conventional() -> Self {
        Self { source: "/logs/artifacts".into(), ..Self::default() }
    }

    pub(super) fn implied(source: String, only_if_new: bool, kept: Vec<String>) -> Self {
        let exclusions = kept.iter().map(|folder| format!("--exclude=./{folder}")).collect();
        Self { source, exclusions, is_implied: true, only_if_new, kept }
    }

    pub(super) fn take_all(parent: &mut Fields) -> Result<Vec<Self>> {
        let items: Vec<Json> = parent.take("artifacts", "a list")?.unwrap_or_default();
        let take = |(index, item): (usize, Json)| {
            let key = format!("artifacts[{index}]");
            let item = if item.is_string() { json!({ "source": item }) } else { item }.to_string();
            let table = serde_json::from_str(&item);
            let table = table.map_err(|_| parent.wrong(&key, &item, "a path or a table"))?;
            Self::take(parent.adopt(&key, table, KEYS)?)
        };
        items.into_iter().enumerate().map(take).collect()
    }

    fn take(mut table: Fields) -> Result<Self> {
        table.refuse_slips(KEYS)?;
        refuse_sidecar(&mut table)?;
        let given = table.text("source", "Add its path in the workspace")?;
        let inner = tree::inner_path(given.trim_start_matches('/'));
        let inner = inner.ok_or_else(|| table.wrong("source", &given, "a path without `..`"))?;
        let source = format!("{}/{inner}", if given.starts_with('/') { "" } else { "." });
        let patterns: Vec<String> =
            table.take("exclude", "a list of patterns")?.unwrap_or_default();
        let exclusions = patterns.iter().map(|pattern| format!("--exclude={pattern}")).collect();
        Ok(Self { source, exclusions, ..Self::default() })
    }

    /// Refuses one that would replace the verifier.
    pub(super) fn check(&self) -> Result<()> {
        let source = &self.source;
        ensure!(
            source != "/" && !format!("{source}/").starts_with("/tests/"),
            "`artifacts` has {source}, so the agent could replace the tests. Name its work only"
        );
        Ok(())
    }

    /// `None` if there is nothing at its path.
    pub(super) async fn export(&self, site: &Site) -> Result<Option<Cargo>> {
        let what = format!("copying {}", self.source);
        let arguments = [&self.source].into_iter().chain(&self.exclusions).map(String::as_str);
        let output = site.chore(&what, EXPORT, &Vec::from_iter(arguments), Vec::new()).await?;
        Ok(match output.split_first() {
            None => None,
            Some((b'd', archive)) => {
                let tree = Tree::unpack(archive, MAX_EXPORT_MIB);
                Some(Cargo::Folder(tree.map_err(|e| e.context(Broken(format!("{what} failed"))))?))
            }
            Some((kind, bytes)) => {
                Some(Cargo::File(Entry::File { bytes: bytes.into(), executable: *kind == b'x' }))
            }
        })
    }

    /// Puts `cargo` at the same path in a fresh workspace. A folder arrives whole only if there is no
    /// `harness` to keep.
    pub(super) async fn import(
        &self,
        site: &Site,
        cargo: Option<Cargo>,
        harness: Option<&Harness<'_>>,
    ) -> Result<()> {
        let chore = async |script: &str, arguments: &[String]| {
            let arguments = [&self.source].into_iter().chain(arguments).map(String::as_str);
            let what = format!("making room for {}", self.source);
            site.chore(&what, script, &Vec::from_iter(arguments), Vec::new()).await
        };
        if self.only_if_new
            && !(matches!(cargo, Some(Cargo::File(_))) && chore(FIND, &[]).await?.is_empty())
        {
            return Ok(());
        }
        match cargo {
            None if self.is_implied && self.kept.is_empty() => chore(REMOVE, &[]).await.map(drop),
            None => Ok(()),
            Some(Cargo::File(file)) => {
                let (above, name) = self.source.rsplit_once('/').unwrap_or((".", &self.source));
                site.upload(&Tree([(name.into(), file)].into()), &format!("{above}/")).await
            }
            Some(Cargo::Folder(mut theirs)) => {
                if let Some(harness) = harness {
                    theirs = match self.export(site).await? {
                        Some(Cargo::Folder(ours)) => disarm(harness, theirs, &ours),
                        _ => disarm(harness, theirs, &Tree::default()),
                    };
                }
                if self.kept.is_empty() {
                    site.empty(&[&self.source]).await?;
                } else {
                    theirs.0.retain(|path, entry| !self.displaces_kept(path, entry));
                    chore(EMPTY_BUT, &self.kept).await?;
                }
                site.upload(&theirs, &self.source).await
            }
        }
    }

    /// The agent's `tar` need not have left them out.
    fn displaces_kept(&self, path: &str, entry: &Entry) -> bool {
        self.kept.iter().any(|kept| {
            Path::new(path).starts_with(kept)
                || *entry != Entry::Folder && Path::new(kept).starts_with(path)
        })
    }
}

/// The agent's folder, with the test harness as the verifier had it and no link that leads out.
fn disarm(harness: &Harness<'_>, mut theirs: Tree, ours: &Tree) -> Tree {
    let paths = BTreeSet::from_iter(theirs.0.keys().chain(ours.0.keys()).cloned());
    for path in paths {
        let (before, after) = (ours.0.get(&path), theirs.0.get(&path));
        let is_link = matches!(after, Some(Entry::Link(_)));
        let existed = |path: &str| ours.0.contains_key(path);
        let is_restored = harness.restores(&path, is_link, existed, before, after)
            || matches!(after, Some(Entry::Link(target)) if !tree::stays_inside(&path, target));
        if is_restored {
            theirs.0.remove(&path);
            theirs.0.extend(before.map(|entry| (path, entry.clone())));
        }
    }
    theirs.prune();
    theirs
}

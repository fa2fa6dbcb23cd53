//! The files that go from the agent's workspace to a separate verifier's.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use crate::data::shell::harbor::Artifact;
use crate::data::shell::{Entry, TaskFailure, Tree, tree};
use crate::shell::workspace::{MAX_EXPORT_MIB, TaskWorkspace, TestHarness};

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

pub(super) enum Exported {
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

    /// `None` if there is nothing at its path.
    pub(super) async fn export(&self, workspace: &TaskWorkspace) -> Result<Option<Exported>> {
        let what = format!("copying {}", self.source);
        let arguments = [&self.source].into_iter().chain(&self.exclusions).map(String::as_str);
        let output =
            workspace.run_script(&what, EXPORT, &Vec::from_iter(arguments), Vec::new()).await?;
        Ok(match output.split_first() {
            None => None,
            Some((b'd', archive)) => {
                let tree = Tree::unpack(archive, MAX_EXPORT_MIB);
                Some(Exported::Folder(
                    tree.map_err(|e| e.context(TaskFailure(format!("{what} failed"))))?,
                ))
            }
            Some((kind, bytes)) => {
                Some(Exported::File(Entry::File { bytes: bytes.into(), executable: *kind == b'x' }))
            }
        })
    }

    /// Puts `exported` at the same path in a fresh workspace. A folder arrives whole only if there
    /// is no `harness` to keep.
    pub(super) async fn import(
        &self,
        workspace: &TaskWorkspace,
        exported: Option<Exported>,
        harness: Option<&TestHarness<'_>>,
    ) -> Result<()> {
        let run_script = async |script: &str, arguments: &[String]| {
            let arguments = [&self.source].into_iter().chain(arguments).map(String::as_str);
            let what = format!("making room for {}", self.source);
            workspace.run_script(&what, script, &Vec::from_iter(arguments), Vec::new()).await
        };
        if self.only_if_new
            && !(matches!(exported, Some(Exported::File(_)))
                && run_script(FIND, &[]).await?.is_empty())
        {
            return Ok(());
        }
        match exported {
            None if self.is_implied && self.kept.is_empty() => {
                run_script(REMOVE, &[]).await.map(drop)
            }
            None => Ok(()),
            Some(Exported::File(file)) => {
                let (above, name) = self.source.rsplit_once('/').unwrap_or((".", &self.source));
                workspace.upload(&Tree([(name.into(), file)].into()), &format!("{above}/")).await
            }
            Some(Exported::Folder(mut theirs)) => {
                if let Some(harness) = harness {
                    theirs = match self.export(workspace).await? {
                        Some(Exported::Folder(ours)) => restore_harness(harness, theirs, &ours),
                        _ => restore_harness(harness, theirs, &Tree::default()),
                    };
                }
                if self.kept.is_empty() {
                    workspace.empty(&[&self.source]).await?;
                } else {
                    theirs.0.retain(|path, entry| !self.displaces_kept(path, entry));
                    run_script(EMPTY_BUT, &self.kept).await?;
                }
                workspace.upload(&theirs, &self.source).await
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
fn restore_harness(harness: &TestHarness<'_>, mut theirs: Tree, ours: &Tree) -> Tree {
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

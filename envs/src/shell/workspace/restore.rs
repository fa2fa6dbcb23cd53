//! Putting the test harness back, in a workspace that the verifier shares with the agent.

use std::collections::BTreeSet;

use anyhow::Result;

use super::harness::TestHarness;
use super::{MAX_EXPORT_MIB, TaskWorkspace};
use crate::data::shell::{TaskFailure, Tree, tree};

/// The working folder, and the home folder unless it is the same.
pub(crate) const FOLDERS: [&str; 2] = [".", "~"];

const ENTER: &str = r#"[ "$1" = . ] || { [ ! "$HOME" -ef . ] && cd "$HOME" 2>/dev/null; } || exit 0
"#;
/// Prints every path, an empty one, and the links again. A locked folder could hide a file that is
/// opened by its name.
const LIST: &str = r#"command -v find >/dev/null || exit 0
chmod u+rx . 2>/dev/null || :
find . -xdev -name .git -prune -o -type d ! -perm -500 -exec chmod u+rx {} \; -print0 -o -print0 ||
    :
printf '\0'
find . -xdev -name .git -prune -o -type l -print0 || :"#;
const PACK: &str = "xargs -0 tar -cf - --";
const REMOVE: &str = r#"xargs -0 sh -c 'for path; do
    chmod u+w "${path%/*}" 2>/dev/null; [ -L "$path" ] || chmod -R u+rwx "$path" 2>/dev/null
    rm -rf "$path" || exit
done' sh"#;
const UNPACK: &str = "tar -xmof -";

/// One of [`FOLDERS`] before the agent's turn.
pub(crate) struct Snapshot<'a> {
    harness: &'a TestHarness<'a>,
    folder: &'static str,
    paths: BTreeSet<String>,
    /// At least those that belong to the harness.
    files: Tree,
}

struct Listing {
    paths: BTreeSet<String>,
    links: BTreeSet<String>,
}

impl<'a> Snapshot<'a> {
    /// Of a working folder that holds just these files.
    pub(crate) fn of(harness: &'a TestHarness<'a>, files: Tree) -> Self {
        let paths = files.0.keys().flat_map(|path| tree::ancestors(path).chain([path.as_str()]));
        Self { harness, folder: FOLDERS[0], paths: paths.map(String::from).collect(), files }
    }

    pub(crate) async fn take(
        workspace: &TaskWorkspace,
        harness: &'a TestHarness<'a>,
        folder: &'static str,
    ) -> Result<Self> {
        let mut snapshot = Self { harness, folder, paths: BTreeSet::new(), files: Tree::default() };
        let paths = snapshot.list(workspace).await?.paths;
        let kept = paths.iter().filter(|path| harness.owns(path) || harness.shares(path));
        snapshot.files = snapshot.pack(workspace, &outermost(kept)).await?;
        Ok(Self { paths, ..snapshot })
    }

    /// Undoes what has been done to the harness since.
    pub(crate) async fn restore(&self, workspace: &TaskWorkspace) -> Result<()> {
        let Listing { paths, links } = self.list(workspace).await?;
        let harness = self.harness;
        let shared = Vec::from_iter(paths.iter().filter(|path| harness.shares(path)));
        let shared = self.pack(workspace, &shared).await?;
        let is_restored = |path: &&String| {
            let before = self.files.0.get(*path);
            let after = shared.0.get(*path);
            let existed = |path: &str| self.paths.contains(path);
            harness.restores(path, links.contains(*path), existed, before, after)
        };
        let restored = outermost(paths.union(&self.paths).filter(is_restored));
        if restored.is_empty() {
            return Ok(());
        }
        self.run_script(workspace, REMOVE, names(&restored)).await?;
        let is_removed = |path: &str| {
            tree::ancestors(path)
                .chain([path])
                .any(|above| restored.iter().any(|one| *one == above))
        };
        let files = self.files.0.iter().filter(|(path, _)| is_removed(path));
        let files = Tree(files.map(|(path, entry)| (path.clone(), entry.clone())).collect());
        if !files.0.is_empty() {
            self.run_script(workspace, UNPACK, files.pack()?).await?;
        }
        Ok(())
    }

    async fn list(&self, workspace: &TaskWorkspace) -> Result<Listing> {
        let printed = self.run_script(workspace, LIST, Vec::new()).await?;
        let printed = String::from_utf8_lossy(&printed);
        let (paths, links) = printed.split_once("\0\0").unwrap_or_default();
        let read = |list: &str| {
            list.split('\0').filter_map(|path| path.strip_prefix("./")).map(String::from).collect()
        };
        Ok(Listing { paths: read(paths), links: read(links) })
    }

    async fn pack(&self, workspace: &TaskWorkspace, paths: &[&String]) -> Result<Tree> {
        if paths.is_empty() {
            return Ok(Tree::default());
        }
        let archive = self.run_script(workspace, PACK, names(paths)).await?;
        let failed = || TaskFailure("reading the test harness failed".into());
        Tree::unpack(&archive[..], MAX_EXPORT_MIB).map_err(|error| error.context(failed()))
    }

    async fn run_script(
        &self,
        workspace: &TaskWorkspace,
        script: &str,
        stdin: Vec<u8>,
    ) -> Result<Vec<u8>> {
        let script = format!("{ENTER}{script}");
        workspace.run_script("restoring the test harness", &script, &[self.folder], stdin).await
    }
}

/// Those of `paths` that lie in none of the others.
fn outermost<'p>(paths: impl Iterator<Item = &'p String>) -> Vec<&'p String> {
    let paths = Vec::from_iter(paths);
    let all = BTreeSet::from_iter(paths.iter().map(|path| path.as_str()));
    paths
        .iter()
        .copied()
        .filter(|path| !tree::ancestors(path).any(|one| all.contains(one)))
        .collect()
}

fn names(paths: &[&String]) -> Vec<u8> {
    paths.iter().flat_map(|path| format!("./{path}\0").into_bytes()).collect()
}

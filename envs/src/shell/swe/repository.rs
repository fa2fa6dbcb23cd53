//! The repository in a workspace: its first state, and the agent's change to it.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result};
use rlcore::text;
use tokio::io::AsyncWriteExt;

use crate::data::shell::swe::SweSpec;
use crate::data::shell::{Entry, TaskFailure, Tree, task_store, tree};
use crate::shell::workspace::{MAX_EXPORT_MIB, TaskWorkspace};

/// No settings but the repository's own, whoever owns it, and commits that repeat.
const GIT: &str = r#"export GIT_DIR="$PWD/.git" GIT_WORK_TREE="$PWD" HOME=/nonexistent
export XDG_CONFIG_HOME=/nonexistent GIT_CONFIG_NOSYSTEM=1 GIT_ATTR_NOSYSTEM=1
export GIT_AUTHOR_NAME=Temper GIT_AUTHOR_EMAIL=temper@localhost GIT_AUTHOR_DATE='946684800 +0000'
export GIT_COMMITTER_NAME=Temper GIT_COMMITTER_EMAIL=temper@localhost
export GIT_COMMITTER_DATE="$GIT_AUTHOR_DATE"
create() { (unset GIT_DIR GIT_WORK_TREE; git init -q --template= "$@"); }
commit() { git update-ref HEAD "$(git commit-tree -m 'Initial commit' "$(git write-tree)")"; }
"#;

/// Takes the pack of the tree `$1`. What an image had in the folder stays, unless git knew it.
const UNPACK: &str = r#"[ ! -d .git ] || git ls-files -z | xargs -0 rm -rf --
rm -rf .git
create
git index-pack --stdin >/dev/null
git read-tree --reset -u "$1"
git add -A
commit"#;

/// SWE-bench's images hold their set-up as one commit after the base, and SWE-Gym's uncommitted.
const SETTLE: &str = r#"case "$(git log -1 --format='%H %P %s')" in
    "$1 "* | *" $1 SWE-bench") ;;
    *) [ "$1" = HEAD ] || git reset -q --hard "$1" ;;
esac
git add -A
commit"#;

/// Removes the paths from `$2` on from the first state.
const HIDE: &str = r#"shift
[ $# = 0 ] || { rm -rf -- "$@"; git add -A; commit; }"#;

/// A new object store takes the one commit, which is far quicker than pruning the old one. It
/// lasts for one episode, so no time goes into making it small.
const FORGET: &str = r#"create .git/new
git rev-list --objects HEAD |
    git pack-objects -q --window=0 --compression=1 .git/new/.git/objects/pack/pack >/dev/null
for kept in index info modules; do [ ! -e ".git/$kept" ] || mv ".git/$kept" .git/new/.git; done
rm -f .git/new/.git/info/refs
mv .git/new/.git .git.new
rm -rf .git
mv .git.new .git
commit"#;

const PACK: [&str; 6] =
    ["pack-objects", "-q", "--window=0", "--compression=1", "--revs", "--stdout"];

const LIST: &str = "git ls-files -z --stage";

/// A new repository learns the first state from our listing, since the agent had the old one. This
/// prints the paths that differ, an empty one, and an archive of those that are there.
const EXPORT: &str = r#"chmod -R u+rwx .git 2>/dev/null || :
rm -rf .git
create
git update-index -z --index-info
git ls-files -z --modified --others --exclude-standard >.git/changed
cat .git/changed
printf '\0'
tar -cf - --no-recursion --ignore-failed-read --null -T .git/changed"#;

/// Takes an archive with `paths` and `files`, and stages them in an index of its own.
const STAGE: &str = r#"rm -rf .git/change
mkdir -p .git/change/files
tar -xmof - -C .git/change
export GIT_INDEX_FILE="$GIT_DIR/change/index"
git read-tree HEAD
git update-index -z --force-remove --stdin <.git/change/paths
(cd .git/change/files && GIT_WORK_TREE=. git update-index -z --add --replace --stdin <../present)
"#;

const DIFF: &str = "git diff-index --cached --binary --no-ext-diff HEAD";

const CHECK_OUT: &str = r#"tree=$(git write-tree)
unset GIT_INDEX_FILE
rm -rf .git/change
git read-tree --reset -u "$tree""#;

/// Published patches are sometimes a little off, which SWE-bench forgives in the same way.
const APPLY: &str = r#"cat >.git/patch
git apply --whitespace=nowarn $1 .git/patch ||
    patch $1 --batch --forward --fuzz=5 --no-backup-if-mismatch -p1 -i .git/patch >&2
rm .git/patch"#;

/// Where the first state comes from.
pub(super) struct Start<'a> {
    base: Base,
    bug_patch: Option<&'a str>,
}

enum Base {
    Image { commit: String },
    Clone { tree: String, pack: Vec<u8> },
}

pub(super) struct Change {
    /// Those that are not in `files` have been deleted.
    pub paths: BTreeSet<String>,
    pub files: Tree,
}

/// The files in a listing from [`Start::lay_out`], and their folders.
pub(super) fn paths(listing: &[u8]) -> BTreeSet<&str> {
    let lines = listing.split(|byte| *byte == 0).filter_map(|line| str::from_utf8(line).ok());
    let files = lines.filter_map(|line| Some(line.split_once('\t')?.1));
    files.flat_map(|path| tree::ancestors(path).chain([path])).collect()
}

/// Applies the row's patch called `key`. With `-R` as its `direction`, it is taken back.
pub(super) async fn apply(
    workspace: &TaskWorkspace,
    key: &str,
    patch: &str,
    direction: &str,
) -> Result<()> {
    git(workspace, &format!("applying `{key}`"), &[APPLY], &[direction], patch.into())
        .await
        .map(drop)
}

/// A file as it is in `HEAD`.
pub(super) async fn show(workspace: &TaskWorkspace, path: &str) -> Result<Vec<u8>> {
    git(workspace, "reading a file", &[r#"git cat-file -p "HEAD:$1""#], &[path], Vec::new()).await
}

impl<'a> Start<'a> {
    pub(super) async fn of(spec: &'a SweSpec) -> Result<Self> {
        let (commit, bug_patch) = (spec.base_commit.clone(), spec.bug_patch.as_deref());
        if spec.repo.is_some() {
            return Ok(Self { base: Base::Image { commit }, bug_patch });
        }
        let clone = task_store::find(&commit)?;
        let name = format!("{commit}^{{tree}}");
        let tree = on_host(&clone, &["rev-parse", "--verify", &name], b"").await;
        let tree = tree.with_context(|| format!("cannot find `base_commit` {commit}"))?;
        let pack = on_host(&clone, &PACK, &tree).await?;
        let tree = String::from_utf8_lossy(&tree).trim().into();
        Ok(Self { base: Base::Clone { tree, pack }, bug_patch })
    }

    /// Makes the first state, less what is `hidden`, the only commit that there is, and lists it.
    pub(super) async fn lay_out(
        &self,
        workspace: &TaskWorkspace,
        hidden: &[String],
    ) -> Result<Vec<u8>> {
        let has_past = matches!(self.base, Base::Image { .. })
            || self.bug_patch.is_some()
            || !hidden.is_empty();
        self.run(workspace, &[HIDE, if has_past { FORGET } else { "" }, LIST], hidden).await
    }

    /// Makes the first state `HEAD`.
    pub(super) async fn check_out(&self, workspace: &TaskWorkspace) -> Result<()> {
        self.run(workspace, &[], &[]).await.map(drop)
    }

    async fn run(
        &self,
        workspace: &TaskWorkspace,
        then: &[&str],
        hidden: &[String],
    ) -> Result<Vec<u8>> {
        let (mut first, argument, mut stdin) = match &self.base {
            Base::Image { commit } => (SETTLE, commit, Vec::new()),
            Base::Clone { tree, pack } => (UNPACK, tree, pack.clone()),
        };
        let what = "checking out `base_commit`";
        let arguments = Vec::from_iter([argument].into_iter().chain(hidden).map(String::as_str));
        if let Some(patch) = self.bug_patch {
            git(workspace, what, &[first], &arguments, std::mem::take(&mut stdin)).await?;
            apply(workspace, "bug_patch", patch, "").await?;
            first = "git add -A\ncommit";
        }
        git(workspace, what, &[&[first], then].concat(), &arguments, stdin).await
    }
}

impl Change {
    /// What differs from `listing`. Every program in `workspace` may be the agent's by now, so this
    /// is only what it hands in.
    pub(super) async fn export(workspace: &TaskWorkspace, listing: &[u8]) -> Result<Self> {
        let output = git(workspace, "taking the diff", &[EXPORT], &[], listing.into()).await?;
        let mut paths = BTreeSet::new();
        let mut archive = &output[..];
        while let Some(end) = memchr::memchr(0, archive) {
            let name = str::from_utf8(&archive[..end]).ok();
            archive = &archive[end + 1..];
            if end == 0 {
                break;
            }
            paths.extend(name.and_then(tree::inner_path));
        }
        let files = Tree::unpack(archive, MAX_EXPORT_MIB);
        let mut files =
            files.map_err(|e| e.context(TaskFailure("taking the diff failed".into())))?;
        let submodules = submodules(listing);
        paths.retain(|path| {
            let is_gits = path.split('/').any(|part| part.eq_ignore_ascii_case(".git"));
            !path.is_empty() && !is_gits && !submodules.contains(path.as_bytes())
        });
        files.0.retain(|path, entry| paths.contains(path) && *entry != Entry::Folder);
        Ok(Self { paths, files })
    }

    /// As a patch against `HEAD` in a clean workspace.
    pub(super) async fn diff(&self, workspace: &TaskWorkspace) -> Result<String> {
        if self.paths.is_empty() {
            return Ok(String::new());
        }
        let patch = git(workspace, "making the diff", &[STAGE, DIFF], &[], self.pack()?).await?;
        let Ok(patch) = String::from_utf8(patch) else {
            // A prediction is JSON, which cannot hold text in another encoding.
            let binary = "mkdir -p .git/info; echo '* -diff' >.git/info/attributes";
            let scripts = [STAGE, binary, DIFF, "rm .git/info/attributes"];
            let patch = git(workspace, "making the diff", &scripts, &[], self.pack()?).await?;
            return Ok(String::from_utf8_lossy(&patch).into());
        };
        Ok(patch)
    }

    pub(super) async fn apply(&self, workspace: &TaskWorkspace) -> Result<()> {
        if !self.paths.is_empty() {
            git(workspace, "applying the diff", &[STAGE, CHECK_OUT], &[], self.pack()?).await?;
        }
        Ok(())
    }

    fn pack(&self) -> Result<Vec<u8>> {
        let list = |paths: Vec<&String>| {
            let bytes = paths.into_iter().flat_map(|path| path.bytes().chain([0])).collect();
            Entry::File { bytes, executable: false }
        };
        let files = self.files.0.iter().map(|(path, file)| (format!("files/{path}"), file.clone()));
        let mut tree = Tree(files.collect());
        tree.0.insert("paths".into(), list(self.paths.iter().collect()));
        tree.0.insert("present".into(), list(self.files.0.keys().collect()));
        tree.pack()
    }
}

fn submodules(listing: &[u8]) -> BTreeSet<&[u8]> {
    let lines = listing.split(|byte| *byte == 0).filter(|line| line.starts_with(b"160000 "));
    lines.filter_map(|line| line.splitn(2, |byte| *byte == b'\t').nth(1)).collect()
}

async fn git(
    workspace: &TaskWorkspace,
    what: &str,
    scripts: &[&str],
    arguments: &[&str],
    stdin: Vec<u8>,
) -> Result<Vec<u8>> {
    workspace.run_script(what, &format!("{GIT}{}", scripts.join("\n")), arguments, stdin).await
}

/// Only ever reads the user's clone.
async fn on_host(clone: &Path, arguments: &[&str], stdin: &[u8]) -> Result<Vec<u8>> {
    let mut command = tokio::process::Command::new("git");
    command.arg("-C").arg(clone).args(arguments).env_remove("GIT_DIR").kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().context("cannot run git. Install it")?;
    if let Some(mut pipe) = child.stdin.take() {
        pipe.write_all(stdin).await?;
    }
    let output = child.wait_with_output().await?;
    let said = text::excerpt(&String::from_utf8_lossy(&output.stderr));
    rlcore::ensure_input!(output.status.success(), "git fails in {}: {said}", clone.display());
    Ok(output.stdout)
}

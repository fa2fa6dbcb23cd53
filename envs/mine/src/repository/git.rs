//! Git, on our own copy of the repository.

use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use rlcore::text;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// A hook that calls us has these set, for a repository of its own.
const INHERITED: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"];

pub(crate) struct Git {
    pub(super) folder: PathBuf,
}

/// An entry of a tree, at any depth.
#[derive(Clone)]
pub(crate) struct File {
    pub path: String,
    pub mode: u32,
    pub id: String,
    pub size: u64,
}

impl File {
    pub(crate) fn is_regular(&self) -> bool {
        self.mode >> 12 == 0o10
    }

    pub(crate) fn is_submodule(&self) -> bool {
        self.mode == 0o160000
    }
}

/// Git with the user's settings, which hold the credentials for a fetch.
pub(super) fn as_user() -> Command {
    let mut git = Command::new("git");
    INHERITED.iter().fold(&mut git, Command::env_remove);
    // A partial clone would otherwise fill itself in, and so change.
    git.envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_NO_LAZY_FETCH", "1"), ("LC_ALL", "C")]);
    git
}

/// What `git` prints. It must succeed.
pub(super) async fn output(git: &mut Command, stdin: &[u8]) -> Result<Vec<u8>> {
    git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = git.spawn().context("cannot run git. Install it")?;
    let mut pipe = child.stdin.take().context("git has no input")?;
    // If it stops reading, its status says why.
    let write = async move { pipe.write_all(stdin).await };
    let output = tokio::join!(write, child.wait_with_output()).1?;
    ensure!(output.status.success(), "git says: {}", text::tail(&output.stderr));
    Ok(output.stdout)
}

impl Git {
    /// With no settings, so that a diff is the same on every machine.
    pub(super) fn command(&self, arguments: &[&str]) -> Command {
        let mut git = as_user();
        git.env("GIT_DIR", &self.folder).env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.env("XDG_CONFIG_HOME", &self.folder).env_remove("GIT_DIFF_OPTS");
        git.envs(
            ["GIT_CONFIG_NOSYSTEM", "GIT_ATTR_NOSYSTEM", "GIT_LITERAL_PATHSPECS"]
                .map(|name| (name, "1")),
        );
        git.args(arguments);
        git
    }

    pub(crate) async fn run(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        output(&mut self.command(arguments), b"").await
    }

    pub(crate) async fn file(&self, tree: &str, path: &str) -> Result<Vec<u8>> {
        self.run(&["cat-file", "blob", &format!("{tree}:{path}")]).await
    }

    /// The patch for `paths`, or with none for all.
    pub(crate) async fn patch(&self, base: &str, fixed: &str, paths: &[&str]) -> Result<Vec<u8>> {
        let form = ["diff-tree", "-p", "-M", "--binary", "--full-index", "-U3", base, fixed, "--"];
        self.run(&[&form, paths].concat()).await
    }

    /// Without names that are not UTF-8, or that git itself would not check out.
    pub(crate) async fn tree(&self, tree: &str) -> Result<Vec<File>> {
        let listed = self.run(&["ls-tree", "-r", "-z", "-l", tree]).await?;
        let file = |line: &[u8]| {
            let (record, path) = str::from_utf8(line).ok()?.split_once('\t')?;
            let [mode, _, id, size] = Vec::from_iter(record.split_whitespace())[..] else {
                return None;
            };
            let is_odd = |part: &str| ["", ".", "..", ".git"].contains(&&*part.to_lowercase());
            let mode = u32::from_str_radix(mode, 8).ok()?;
            let file =
                File { path: path.into(), mode, id: id.into(), size: size.parse().unwrap_or(0) };
            (!path.split('/').any(is_odd)).then_some(file)
        };
        Ok(listed.split(|byte| *byte == 0).filter_map(file).collect())
    }

    /// The path and text of each regular file in `tree` whose path is wanted.
    pub(crate) async fn texts(
        &self,
        tree: &[File],
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<(String, String)>> {
        let files = tree.iter().filter(|file| file.is_regular() && is_wanted(&file.path));
        let files = Vec::from_iter(files.cloned());
        let text = |bytes: Vec<u8>| text::decode(&bytes);
        let texts = self.blobs(&files).await?.into_iter().map(text);
        Ok(files.into_iter().map(|file| file.path).zip(texts).collect())
    }

    /// The contents of `files`, in order. A submodule has none.
    pub(crate) async fn blobs(&self, files: &[File]) -> Result<Vec<Vec<u8>>> {
        let blobs = files.iter().filter(|file| !file.is_submodule());
        let ids = String::from_iter(blobs.map(|file| format!("{}\n", file.id)));
        let printed = output(&mut self.command(&["cat-file", "--batch="]), ids.as_bytes()).await?;
        let mut rest = &printed[..];
        let take = |file: &File| {
            if file.is_submodule() {
                return Ok(Vec::new());
            }
            // Each stands between an empty header line and a line break.
            let size = file.size as usize;
            let framed = rest.split_off(..size + 2).filter(|framed| framed[0] == b'\n');
            Ok(framed.with_context(|| format!("git has lost {}", file.path))?[1..=size].to_vec())
        };
        files.iter().map(take).collect()
    }
}

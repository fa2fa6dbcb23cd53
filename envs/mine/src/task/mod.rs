//! A Harbor task folder in the making.

mod archive;
mod dockerfile;
mod manifest;
mod verifier;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;
use tempfile::TempDir;

pub(crate) use self::dockerfile::Dockerfile;
use self::manifest::Provenance;
use crate::bootstrap::Recipe;
use crate::language::split_rust;
use crate::miner::Mine;
use crate::paths::{SWEPT, is_hidden, is_named, is_source, test_folder};
use crate::repository::{File, licence};
use crate::{Candidate, Change, Grading};

const SOLVE: &str =
    "#!/bin/sh\ncd /workspace && git apply --whitespace=nowarn /solution/patch.diff\n";

/// It is always a whole task, which can be opened. Dropping it removes it.
pub(crate) struct Draft {
    _holder: TempDir,
    folder: PathBuf,
    /// The files that the agent starts with.
    pub tree: Vec<File>,
    /// The hash of the lock files.
    pub locks: String,
    pub patch: Vec<u8>,
    recipe: Recipe,
    provenance: Provenance,
    /// Of the fix, by which tasks are held out.
    committed_at: i64,
    /// The test files that the fix touches.
    touched: Vec<String>,
    /// Patterns for the files of which the verifier keeps only its own.
    sweep: BTreeSet<String>,
    /// The tests inside each Rust source file, after the fix.
    inline: BTreeMap<String, String>,
    /// The files or packages in which a planted test is seen to fail.
    guarded: BTreeSet<String>,
    /// Whether every fail-to-pass test is in one of those.
    is_guarded: bool,
}

impl Draft {
    /// A task with no statement yet, whose recipe installs nothing.
    pub(crate) async fn new(
        mine: &Mine<'_>,
        candidate: &Candidate,
        base: &str,
        tree: Vec<File>,
        change: &Change,
    ) -> Result<Self> {
        let (git, name) = (&mine.repository.git, mine.task_name(candidate));
        let holder = TempDir::new_in(&mine.scratch)?;
        let is_diff = matches!(mine.grading, Grading::Diff { .. });
        let fix = change
            .files
            .iter()
            .filter(|path| is_diff || !is_hidden(path) || path.ends_with("Cargo.toml"));
        let mut draft = Self {
            folder: holder.path().join(name),
            _holder: holder,
            patch: git
                .patch(base, &candidate.fixed, &Vec::from_iter(fix.map(String::as_str)))
                .await?,
            provenance: Provenance::new(mine, candidate, base, change, licence(git, &tree).await?),
            committed_at: mine.repository.committed_at(&candidate.fixed).await?,
            tree,
            locks: String::new(),
            recipe: Recipe::bare(None),
            touched: change.tests.clone(),
            sweep: SWEPT.iter().map(|pattern| pattern.to_string()).collect(),
            inline: BTreeMap::new(),
            guarded: BTreeSet::new(),
            is_guarded: false,
        };
        draft.write("environment/workspace.tar.gz", archive::pack(git, &draft.tree).await?)?;
        draft.write("solution/patch.diff", &draft.patch)?;
        draft.write("solution/solve.sh", SOLVE)?;
        draft.write("instruction.md", "To be written.\n")?;
        let program = if is_diff { verifier::DIFF } else { verifier::RUNTIME };
        program
            .iter()
            .try_for_each(|(name, text)| draft.write(&format!("tests/verifier/{name}"), text))?;
        let run = format!("exec python3 -E -s -S -B /tests/verifier/{} \"$@\"", program[0].0);
        draft.write("tests/test.sh", format!("#!/bin/sh\ncd /workspace && {run}\n"))?;
        match is_diff {
            true => draft.write("tests/patch.diff", &draft.patch)?,
            false => draft.hide_tests(mine, &candidate.fixed, change).await?,
        }
        draft.equip(mine, Recipe::bare(None))?;
        Ok(draft)
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Writes all that follows from the recipe.
    pub(crate) fn equip(&mut self, mine: &Mine<'_>, recipe: Recipe) -> Result<()> {
        let (dockerfile, all) = match &mine.dockerfile {
            // What that has put in the folder is no part of the repository.
            Some(given) => (given.around(&recipe), ""),
            None => (dockerfile::ours(&recipe), "set -- --force\n"),
        };
        let mut prepare = format!("{all}{}", include_str!("commit.sh"));
        if let Grading::Diff { .. } = mine.grading {
            prepare += "cp -R .git \"$CACHE/base.git\"\n";
        } else {
            let only = if mine.options.touched_only { &self.touched[..] } else { &[] };
            let plan = json!({
                "version": 1,
                "runner": recipe.runner,
                "command": recipe.command,
                "arguments": recipe.arguments,
                "only": only,
                "sweep": self.sweep,
                "inline": self.inline,
                "seconds": mine.options.test_seconds,
                "guarded": self.guarded,
            });
            self.write("tests/plan.json", format!("{plan:#}\n"))?;
        }
        self.write("environment/Dockerfile", dockerfile)?;
        self.write("environment/install.sh", script(&recipe.install))?;
        self.write("environment/prepare.sh", script(&format!("{prepare}{}", recipe.prepare)))?;
        self.recipe = recipe;
        self.write("task.toml", manifest::write(mine, self)?)
    }

    pub(crate) fn list_tests(
        &mut self,
        mine: &Mine<'_>,
        fail_to_pass: &[&str],
        pass_to_pass: &[&str],
        flaky: usize,
        guarded: BTreeSet<String>,
    ) -> Result<()> {
        let scope = |id: &&str| id.split_once("::").map_or("", |(scope, _)| scope).to_owned();
        self.is_guarded = fail_to_pass.iter().all(|id| guarded.contains(&scope(id)));
        self.guarded = guarded;
        self.equip(mine, self.recipe.clone())?;
        self.provenance.tests = Some([fail_to_pass.len(), pass_to_pass.len(), flaky]);
        self.write("tests/f2p.json", format!("{:#}\n", json!(fail_to_pass)))?;
        self.write("tests/p2p.json", format!("{:#}\n", json!(pass_to_pass)))
    }

    /// The last step.
    pub(crate) fn state(&mut self, mine: &Mine<'_>, instruction: &str) -> Result<()> {
        if let Grading::Diff { plain, judge } = mine.grading {
            let formula = if plain { "plain" } else { "weighted" };
            let plan = json!({ "version": 1, "formula": formula, "judge": judge, "statement": instruction });
            self.write("tests/plan.json", format!("{plan:#}\n"))?;
        }
        self.provenance.seal(instruction, &self.patch);
        self.write("instruction.md", instruction)?;
        self.write("task.toml", manifest::write(mine, self)?)
    }

    async fn hide_tests(&mut self, mine: &Mine<'_>, fixed: &str, change: &Change) -> Result<()> {
        let git = &mine.repository.git;
        let files = git.tree(fixed).await?.into_iter().filter(|file| !file.is_submodule());
        // A test may read an example or a document that came with the fix.
        let is_given =
            |path: &String| is_hidden(path) || !is_source(path) && change.files.contains(path);
        let (hidden, mut others): (Vec<_>, Vec<_>) = files.partition(|file| is_given(&file.path));
        let folders = hidden.iter().filter_map(|file| test_folder(&file.path));
        let plain = folders.filter(|folder| !folder.contains(['*', '?', '[']));
        self.sweep.extend(plain.map(|folder| format!("{folder}/*")));
        others.retain(|file| file.is_regular() && is_named(&file.path, &["*.rs"]));
        for (file, bytes) in others.iter().zip(git.blobs(&others).await?) {
            let tests = split_rust(&String::from_utf8_lossy(&bytes)).1;
            if !tests.is_empty() || self.touched.contains(&file.path) {
                self.inline.insert(file.path.clone(), tests);
            }
        }
        self.write("tests/files.tar.gz", archive::pack(git, &hidden).await?)
    }

    fn write(&self, path: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        let file = self.folder.join(path);
        let written = fs::create_dir_all(file.parent().unwrap_or(&file))
            .and_then(|()| fs::write(&file, contents));
        #[cfg(unix)]
        let written = written.and_then(|()| match path.ends_with(".sh") {
            true => fs::set_permissions(&file, std::os::unix::fs::PermissionsExt::from_mode(0o755)),
            false => Ok(()),
        });
        written.with_context(|| format!("cannot write {}", file.display()))
    }
}

/// Pieces of scripts as one, which stops at its first failure.
fn script(pieces: &str) -> String {
    format!(
        "#!/bin/bash\nset -e\n{}\n",
        pieces
            .replace("#!/bin/sh\n", "")
            .replace("\nset -e\n", "\n")
            .trim_start_matches("set -e\n")
            .trim_end()
    )
}

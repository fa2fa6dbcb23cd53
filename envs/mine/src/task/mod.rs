//! Writing a Harbor task folder.

mod archive;
mod manifest;
mod verifier;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;
use tempfile::TempDir;

use self::manifest::Provenance;
use crate::context::RunContext;
use crate::language::split_rust;
use crate::paths::{SWEPT, is_hidden, is_source, test_folder};
use crate::recipe::Recipe;
use crate::repository::{File, licence};
use crate::{Candidate, Change, Grading, dockerfile};

const SOLVE: &str =
    "#!/bin/sh\ncd /workspace && git apply --whitespace=nowarn /solution/patch.diff\n";

/// A task in a temporary folder, which dropping removes. At each stage it is valid, and can be opened.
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
    /// The files or packages in which the canary test fails.
    guarded: BTreeSet<String>,
    /// Whether every fail-to-pass test is in one of those.
    is_guarded: bool,
}

impl Draft {
    /// A task with no statement yet, whose recipe installs nothing.
    pub(crate) async fn new(
        cx: &RunContext<'_>,
        candidate: &Candidate,
        base: &str,
        tree: Vec<File>,
        change: &Change,
    ) -> Result<Self> {
        let git = &cx.repository.git;
        let holder = TempDir::new_in(&cx.scratch)?;
        let is_diff = matches!(cx.grading, Grading::Diff { .. });
        let is_fix = |path: &&str| is_diff || !is_hidden(path) || path.ends_with("Cargo.toml");
        let fix = Vec::from_iter(change.files.iter().map(String::as_str).filter(is_fix));
        let mut draft = Self {
            folder: holder.path().join(cx.task_name(candidate)),
            _holder: holder,
            patch: git.patch(base, &candidate.fixed, &fix).await?,
            provenance: Provenance::new(cx, candidate, base, change, licence(git, &tree).await?),
            committed_at: cx.repository.committed_at(&candidate.fixed).await?,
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
        for (name, text) in program {
            draft.write(&format!("tests/verifier/{name}"), text)?;
        }
        let run = format!("exec python3 -E -s -S -B /tests/verifier/{} \"$@\"", program[0].0);
        draft.write("tests/test.sh", format!("#!/bin/sh\ncd /workspace && {run}\n"))?;
        if is_diff {
            draft.write("tests/patch.diff", &draft.patch)?;
        } else {
            draft.hide_tests(cx, &candidate.fixed, change).await?;
        }
        draft.set_recipe(cx, Recipe::bare(None))?;
        Ok(draft)
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Writes all that follows from the recipe.
    pub(crate) fn set_recipe(&mut self, cx: &RunContext<'_>, recipe: Recipe) -> Result<()> {
        let (dockerfile, all) = match &cx.dockerfile {
            // What that has put in the folder is no part of the repository.
            Some(given) => (given.with_recipe(&recipe), ""),
            None => (dockerfile::from_recipe(&recipe), "set -- --force\n"),
        };
        let mut prepare = format!("{all}{}", include_str!("commit.sh"));
        if let Grading::Diff { .. } = cx.grading {
            prepare += "cp -R .git \"$CACHE/base.git\"\n";
        } else {
            let only = if cx.options.touched_only { &self.touched[..] } else { &[] };
            let plan = json!({
                "version": 1,
                "runner": recipe.runner,
                "command": recipe.command,
                "arguments": recipe.arguments,
                "only": only,
                "sweep": self.sweep,
                "inline": self.inline,
                "seconds": cx.options.test_seconds,
                "guarded": self.guarded,
            });
            self.write("tests/plan.json", format!("{plan:#}\n"))?;
        }
        self.write("environment/Dockerfile", dockerfile)?;
        self.write("environment/install.sh", script(&recipe.install))?;
        self.write("environment/prepare.sh", script(&format!("{prepare}{}", recipe.prepare)))?;
        self.recipe = recipe;
        self.write("task.toml", manifest::write(cx, self)?)
    }

    pub(crate) fn list_tests(
        &mut self,
        cx: &RunContext<'_>,
        fail_to_pass: &[&str],
        pass_to_pass: &[&str],
        flaky: usize,
        guarded: BTreeSet<String>,
    ) -> Result<()> {
        let scope = |id: &&str| id.split_once("::").map_or("", |(scope, _)| scope).to_owned();
        self.is_guarded = fail_to_pass.iter().all(|id| guarded.contains(&scope(id)));
        self.guarded = guarded;
        self.set_recipe(cx, self.recipe.clone())?;
        self.provenance.tests = Some([fail_to_pass.len(), pass_to_pass.len(), flaky]);
        self.write("tests/f2p.json", format!("{:#}\n", json!(fail_to_pass)))?;
        self.write("tests/p2p.json", format!("{:#}\n", json!(pass_to_pass)))
    }

    /// The last step.
    pub(crate) fn set_instruction(&mut self, cx: &RunContext<'_>, instruction: &str) -> Result<()> {
        if let Grading::Diff { plain, judge } = cx.grading {
            let formula = if plain { "plain" } else { "weighted" };
            let plan = json!({ "version": 1, "formula": formula, "judge": judge, "statement": instruction });
            self.write("tests/plan.json", format!("{plan:#}\n"))?;
        }
        self.provenance.set_content_hash(instruction, &self.patch);
        self.write("instruction.md", instruction)?;
        self.write("task.toml", manifest::write(cx, self)?)
    }

    async fn hide_tests(
        &mut self,
        cx: &RunContext<'_>,
        fixed: &str,
        change: &Change,
    ) -> Result<()> {
        let git = &cx.repository.git;
        let files = git.tree(fixed).await?.into_iter().filter(|file| !file.is_submodule());
        // A test may read an example or a document that came with the fix.
        let is_given =
            |path: &String| is_hidden(path) || !is_source(path) && change.files.contains(path);
        let (hidden, mut others): (Vec<_>, Vec<_>) = files.partition(|file| is_given(&file.path));
        let folders = hidden.iter().filter_map(|file| test_folder(&file.path));
        let plain = folders.filter(|folder| !folder.contains(['*', '?', '[']));
        self.sweep.extend(plain.map(|folder| format!("{folder}/*")));
        others.retain(|file| file.is_regular() && file.path.ends_with(".rs"));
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
        let write = || {
            fs::create_dir_all(file.parent().unwrap_or(&file))?;
            fs::write(&file, contents)?;
            #[cfg(unix)]
            if path.ends_with(".sh") {
                fs::set_permissions(&file, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
            }
            std::io::Result::Ok(())
        };
        write().with_context(|| format!("cannot write {}", file.display()))
    }
}

/// Pieces of scripts as one, which stops at its first failure.
fn script(pieces: &str) -> String {
    let body = pieces.replace("#!/bin/sh\n", "").replace("\nset -e\n", "\n");
    format!("#!/bin/bash\nset -e\n{}\n", body.trim_start_matches("set -e\n").trim_end())
}

//! The files that go with a job, and the paths that they have on the cluster.
//!
//! A path inside the working folder is uploaded. Any other is one of the cluster's.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rlcore::{Json, bad_input, ensure_input};

use crate::zip::{MOST_ENTRIES, Zip};

/// Ray's dashboard takes a body of 100 MiB.
const MOST_MIB: u64 = 95;
/// The rest is left for the job's own files.
const MOST_FILES: usize = MOST_ENTRIES - 30;
/// Names that are never uploaded, as `.env.*` is not.
const SECRETS: [&str; 9] =
    [".env", ".envrc", ".netrc", ".git", ".git-credentials", ".ssh", ".aws", ".kube", ".ray"];
const ADVICE: &str = "Put it on the cluster's shared storage, and name it by its path there. If the \
                      working folder is on that storage, add --in-place";

pub(crate) struct Uploads {
    /// The working folder, with no link in its path.
    root: PathBuf,
    /// Where the cluster will have it; `None` if it sees the folder itself.
    there: Option<String>,
    /// By name in the archive. That of a folder ends in a slash.
    files: BTreeMap<String, PathBuf>,
    bytes: u64,
}

impl Uploads {
    pub fn new(there: Option<String>) -> Result<Self> {
        let root = Path::new(".").canonicalize().context("cannot find the working folder")?;
        Ok(Self { root, there, files: BTreeMap::new(), bytes: 0 })
    }

    /// Takes the files that a config's `value` names, and puts their new paths in it. Those for
    /// which `is_settled` holds are left alone.
    pub fn relocate(
        &mut self,
        key: &str,
        value: &mut Json,
        is_settled: &dyn Fn(&str, &str) -> Result<bool>,
    ) -> Result<()> {
        match value {
            Json::Object(table) => table.iter_mut().try_for_each(|(name, value)| {
                self.relocate(format!("{key}.{name}").trim_start_matches('.'), value, is_settled)
            }),
            Json::Array(list) => {
                list.iter_mut().try_for_each(|value| self.relocate(key, value, is_settled))
            }
            Json::String(text) if !is_settled(key, text)? => {
                self.relocate_text(key, text).with_context(|| format!("`{key}`"))
            }
            _ => Ok(()),
        }
    }

    /// Takes a file or folder that no setting names.
    pub fn take(&mut self, path: &Path) -> Result<()> {
        let name = path.display();
        let real = path.canonicalize().map_err(|error| bad_input!("--upload {name}: {error}"))?;
        ensure_input!(
            real.starts_with(&self.root),
            "--upload {name} is outside the working folder. Move it there"
        );
        self.take_named(&real)
    }

    /// Adds every file to `zip`, under `files/`.
    pub fn pack(&self, zip: &mut Zip) -> Result<()> {
        for (name, path) in &self.files {
            let mut add = || match name.ends_with('/') {
                true => zip.add(&format!("files/{name}"), &[], true),
                false => zip.add(&format!("files/{name}"), &fs::read(path)?, is_executable(path)),
            };
            add().map_err(|error| bad_input!("cannot read {}: {error}", path.display()))?;
        }
        Ok(())
    }

    fn relocate_text(&mut self, key: &str, text: &mut String) -> Result<()> {
        // The config makes its paths absolute, but for these.
        let is_argument = key.starts_with("rewards.") && key.ends_with(".run");
        let path = match Path::new(text) {
            path if path.is_absolute() => path.to_owned(),
            path if key.starts_with("eval.sets.") && path.exists() => std::path::absolute(path)?,
            path if is_argument && path.is_file() && self.there.is_some() => {
                let real = path.canonicalize()?;
                return if real.starts_with(&self.root) { self.take_named(&real) } else { Ok(()) };
            }
            _ => return Ok(()),
        };
        let working = std::env::current_dir()?;
        let Ok(relative) = path.strip_prefix(&working) else { return Ok(()) };
        let real = path.canonicalize().ok();
        // Other keys may name what the run will write.
        let is_input = key.ends_with(".path") || key == "model.adapter";
        ensure_input!(
            real.is_some() || !is_input,
            "{} does not exist. Name a path of the cluster's in full",
            path.display()
        );
        let place = real.clone().unwrap_or_else(|| self.root.join(relative));
        *text = match self.there.clone().filter(|_| place.starts_with(&self.root)) {
            Some(there) => {
                // A reward's `folder` is the working folder by default, with all that is in it.
                if real.is_some() && (place != self.root || !key.ends_with(".folder")) {
                    self.take_named(&place)?;
                }
                format!("{there}/{}", self.name(&place)?).trim_end_matches('/').into()
            }
            None => place.to_str().context("the path is not UTF-8")?.into(),
        };
        Ok(())
    }

    fn take_named(&mut self, real: &Path) -> Result<()> {
        ensure_input!(
            !self.is_secret(real),
            "{} may hold secrets, and is never uploaded. Give the cluster its own copy",
            real.display()
        );
        let mut open = vec![real.to_owned()];
        while let Some(path) = open.pop() {
            self.take_entry(&path, &mut open).with_context(|| path.display().to_string())?;
            ensure_input!(
                self.bytes <= MOST_MIB << 20 && self.files.len() <= MOST_FILES,
                "with {}, the upload passes its limit of {MOST_MIB} MiB or {MOST_FILES} files. {ADVICE}",
                real.display()
            );
        }
        Ok(())
    }

    fn take_entry(&mut self, path: &Path, open: &mut Vec<PathBuf>) -> Result<()> {
        let real = path.canonicalize().map_err(|error| bad_input!("{error}"))?;
        if self.is_secret(path) || self.is_secret(&real) {
            tracing::warn!("{} is not uploaded, as it may hold secrets", path.display());
        } else if real.is_dir() && real == path {
            if path != self.root {
                self.files.insert(self.name(path)? + "/", real);
            }
            for entry in fs::read_dir(path).map_err(|error| bad_input!("{error}"))? {
                open.push(entry?.path());
            }
        } else {
            ensure_input!(
                real.is_file() && real.starts_with(&self.root),
                "it is not a file, or a link to one in the working folder. {ADVICE}"
            );
            let size = real.metadata()?.len();
            if self.files.insert(self.name(path)?, real).is_none() {
                self.bytes = self.bytes.saturating_add(size);
            }
        }
        Ok(())
    }

    /// The path below the working folder, with slashes.
    fn name(&self, path: &Path) -> Result<String> {
        // Ray would skip a name with a backslash.
        let parts = path.strip_prefix(&self.root)?.iter();
        let parts = parts.map(|part| part.to_str().filter(|part| !part.contains('\\')));
        let parts: Option<Vec<_>> = parts.collect();
        let refusal = || bad_input!("Ray takes only names in UTF-8 with no backslash. Rename it");
        Ok(parts.ok_or_else(refusal)?.join("/"))
    }

    fn is_secret(&self, path: &Path) -> bool {
        let mut parts = path.strip_prefix(&self.root).unwrap_or(path).iter();
        parts.any(|part| {
            let part = part.to_string_lossy().to_lowercase();
            SECRETS.contains(&part.as_str()) || part.starts_with(".env.")
        })
    }
}

#[cfg(unix)]
fn is_executable(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    path.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o100 != 0)
}

/// Windows keeps no such mark, and a script must run on the cluster.
#[cfg(not(unix))]
fn is_executable(_: &Path) -> bool {
    true
}

//! The files that go with a job, and the paths that they have on the cluster.
//!
//! A path inside the working folder is uploaded. Any other is one of the cluster's.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rlcore::{Json, bad_input, ensure_input};
use walkdir::WalkDir;

use crate::archive::{self, Archive};

/// Ray's dashboard takes a body of 100 MiB.
const MAX_MIB: u64 = 95;
/// With the job's own files, the archive then needs no Zip64.
const MAX_FILES: usize = 65_504;
/// Names that are never uploaded, as `.env.*` is not.
const SECRETS: [&str; 9] =
    [".env", ".envrc", ".netrc", ".git", ".git-credentials", ".ssh", ".aws", ".kube", ".ray"];
const ADVICE: &str = "Put it on the cluster's shared storage, and name it by its path there. If the \
                      working folder is on that storage, add --in-place";

pub(crate) struct Uploads {
    /// The working folder, with no link in its path.
    root: PathBuf,
    /// Where the cluster will have it; `None` if it sees the folder itself.
    remote_root: Option<String>,
    /// By name in the archive. That of a folder ends in a slash.
    files: BTreeMap<String, PathBuf>,
    bytes: u64,
}

impl Uploads {
    pub fn new(remote_root: Option<String>) -> Result<Self> {
        let root = Path::new(".").canonicalize().context("cannot find the working folder")?;
        Ok(Self { root, remote_root, files: BTreeMap::new(), bytes: 0 })
    }

    /// Adds the files that a config's `value` names, and puts their new paths in it. Those for
    /// which `is_remote` holds are left alone.
    pub fn relocate(
        &mut self,
        key: &str,
        value: &mut Json,
        is_remote: &dyn Fn(&str, &str) -> Result<bool>,
    ) -> Result<()> {
        match value {
            Json::Object(table) => table.iter_mut().try_for_each(|(name, value)| {
                self.relocate(format!("{key}.{name}").trim_start_matches('.'), value, is_remote)
            }),
            Json::Array(list) => {
                list.iter_mut().try_for_each(|value| self.relocate(key, value, is_remote))
            }
            Json::String(text) if !is_remote(key, text)? => {
                self.relocate_text(key, text).with_context(|| format!("`{key}`"))
            }
            _ => Ok(()),
        }
    }

    /// Adds a file or folder that no setting names.
    pub fn add(&mut self, path: &Path) -> Result<()> {
        let name = path.display();
        let real = path.canonicalize().map_err(|error| bad_input!("--upload {name}: {error}"))?;
        ensure_input!(
            real.starts_with(&self.root),
            "--upload {name} is outside the working folder. Move it there"
        );
        self.add_tree(&real)
    }

    /// Adds every file to `zip`, under `files/`.
    pub fn pack(&self, zip: &mut Archive) -> Result<()> {
        for (name, path) in &self.files {
            let name = format!("files/{name}");
            if name.ends_with('/') {
                archive::add_folder(zip, &name)?;
                continue;
            }
            let bytes = fs::read(path)
                .map_err(|error| bad_input!("cannot read {}: {error}", path.display()))?;
            archive::add_file(zip, &name, &bytes, if is_executable(path) { 0o755 } else { 0o644 })?;
        }
        Ok(())
    }

    fn relocate_text(&mut self, key: &str, text: &mut String) -> Result<()> {
        // The config makes its paths absolute, but for these.
        let is_argument = key.starts_with("rewards.") && key.ends_with(".run");
        let path = match Path::new(text) {
            path if path.is_absolute() => path.to_owned(),
            path if key.starts_with("eval.sets.") && path.exists() => std::path::absolute(path)?,
            path if is_argument && path.is_file() && self.remote_root.is_some() => {
                let real = path.canonicalize()?;
                return if real.starts_with(&self.root) { self.add_tree(&real) } else { Ok(()) };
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
        *text = match self.remote_root.clone().filter(|_| place.starts_with(&self.root)) {
            Some(remote_root) => {
                // A reward's `folder` is the working folder by default, with all that is in it.
                if real.is_some() && (place != self.root || !key.ends_with(".folder")) {
                    self.add_tree(&place)?;
                }
                format!("{remote_root}/{}", self.name(&place)?).trim_end_matches('/').into()
            }
            None => place.to_str().context("the path is not UTF-8")?.into(),
        };
        Ok(())
    }

    fn add_tree(&mut self, real: &Path) -> Result<()> {
        ensure_input!(
            !self.is_secret(real),
            "{} may hold secrets, and is never uploaded. Give the cluster its own copy",
            real.display()
        );
        let mut walk = WalkDir::new(real).into_iter();
        while let Some(entry) = walk.next() {
            let entry = entry.map_err(|error| bad_input!("{error}"))?;
            let path = entry.path();
            let is_added = self.add_entry(path).with_context(|| path.display().to_string())?;
            if !is_added && entry.file_type().is_dir() {
                walk.skip_current_dir();
            }
            ensure_input!(
                self.bytes <= MAX_MIB << 20 && self.files.len() <= MAX_FILES,
                "with {}, the upload passes its limit of {MAX_MIB} MiB or {MAX_FILES} files. {ADVICE}",
                real.display()
            );
        }
        Ok(())
    }

    /// Returns whether it is uploaded.
    fn add_entry(&mut self, path: &Path) -> Result<bool> {
        let real = path.canonicalize().map_err(|error| bad_input!("{error}"))?;
        if self.is_secret(path) || self.is_secret(&real) {
            tracing::warn!("{} is not uploaded, as it may hold secrets", path.display());
            return Ok(false);
        }
        if real.is_dir() && real == path {
            if path != self.root {
                self.files.insert(self.name(path)? + "/", real);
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
        Ok(true)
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

//! A build's folder: its Dockerfile as we give it to the engine, and a hash of all that it holds.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use rlcore::{Build, bad_input};

use crate::spec::check_seconds;

pub(super) struct BuildContext {
    /// Absolute, and so never taken for an option or an address.
    pub(super) folder: PathBuf,
    pub(super) dockerfile: String,
}

impl BuildContext {
    pub(super) fn read(build: &Build, images: &BTreeMap<String, String>) -> Result<Self> {
        check_seconds(build.seconds).context("`build.seconds`")?;
        let path = build.context.join("Dockerfile");
        let refuse = |error| bad_input!("`build` needs {}: {error}", path.display());
        let dockerfile = substitute(&fs::read_to_string(&path).map_err(refuse)?, images);
        Ok(Self { folder: build.context.canonicalize().map_err(refuse)?, dockerfile })
    }

    /// The image's name, which depends on names, modes and contents, and not on where they lie.
    pub(super) fn tag(&self) -> Result<String> {
        let mut all = blake3::Hasher::new();
        all.update(blake3::hash(self.dockerfile.as_bytes()).as_bytes());
        let mut pending = vec![self.folder.clone()];
        while let Some(path) = pending.pop() {
            let hash = entry_hash(&path, &mut pending);
            all.update(hash.with_context(|| format!("cannot read {}", path.display()))?.as_bytes());
            all.update(path.strip_prefix(&self.folder)?.as_os_str().as_bytes()).update(&[0]);
        }
        Ok(format!("localhost/temper-build:{}", &all.finalize().to_hex()[..32]))
    }
}

/// Adds what a folder holds to `pending`.
fn entry_hash(path: &Path, pending: &mut Vec<PathBuf>) -> io::Result<blake3::Hash> {
    let (metadata, mut hasher) = (path.symlink_metadata()?, blake3::Hasher::new());
    hasher.update(&metadata.permissions().mode().to_le_bytes());
    if metadata.is_symlink() {
        hasher.update(fs::read_link(path)?.as_os_str().as_bytes());
    } else if metadata.is_file() {
        hasher.update_reader(File::open(path)?)?;
    } else if metadata.is_dir() {
        let known = pending.len();
        for entry in fs::read_dir(path)? {
            pending.push(entry?.path());
        }
        pending[known..].sort();
    }
    Ok(hasher.finalize())
}

/// Replaces the image of each `FROM` line that `images` has.
fn substitute(dockerfile: &str, images: &BTreeMap<String, String>) -> String {
    let replaced = |line: &str| {
        let mut words: Vec<_> = line.split_whitespace().collect();
        let (keyword, rest) = words.split_first_mut()?;
        let mut rest = rest.iter_mut().skip_while(|word| word.starts_with("--"));
        let image = rest.next().filter(|_| keyword.eq_ignore_ascii_case("FROM"))?;
        *image = images.get(*image)?;
        // A heredoc may hold Python's `from x import y`.
        let instruction = rest.next().is_none_or(|word| word.eq_ignore_ascii_case("AS"));
        instruction.then(|| words.join(" ") + "\n")
    };
    let lines = dockerfile.split_inclusive('\n');
    lines.map(|line| replaced(line).unwrap_or_else(|| line.into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_images_of_from_lines_are_replaced() {
        let images = BTreeMap::from([("a".into(), "b:1".into())]);
        let kept = "RUN a\nfrom a import a\nFROM ab\nFROM\n";
        assert_eq!(
            substitute(&format!("FROM a\r\n{kept}from --platform=x a as a"), &images),
            format!("FROM b:1\n{kept}from --platform=x b:1 as a\n")
        );
    }
}

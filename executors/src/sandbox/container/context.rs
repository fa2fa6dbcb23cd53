//! A build's folder: its Dockerfile as we give it to the engine, and a hash of all that it holds.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use rlcore::{Build, bad_input};
use walkdir::WalkDir;

use crate::sandbox::spec::check_seconds;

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

    /// The images of its `FROM` lines, but for its own stages and those that an `ARG` names.
    pub(super) fn bases(&self) -> Vec<&str> {
        let mut bases = Vec::new();
        let mut stages = vec!["scratch"];
        for line in self.dockerfile.lines() {
            let words = Vec::from_iter(line.split_whitespace());
            let Some(index) = image_in(&words) else { continue };
            let is_stage = stages.iter().any(|stage| stage.eq_ignore_ascii_case(words[index]));
            bases.extend((!is_stage && !words[index].contains('$')).then_some(words[index]));
            stages.extend(words.get(index + 2));
        }
        bases
    }

    /// The image's name, which depends on names, modes and contents, and not on where they lie.
    pub(super) fn tag(&self) -> Result<String> {
        let mut all = blake3::Hasher::new();
        all.update(blake3::hash(self.dockerfile.as_bytes()).as_bytes());
        // The order is part of the hash.
        let entries = WalkDir::new(&self.folder).sort_by(|a, b| b.file_name().cmp(a.file_name()));
        for entry in entries {
            let path = entry.context("cannot read a build's folder")?.into_path();
            let hash =
                entry_hash(&path).with_context(|| format!("cannot read {}", path.display()))?;
            all.update(hash.as_bytes());
            all.update(path.strip_prefix(&self.folder)?.as_os_str().as_bytes()).update(&[0]);
        }
        Ok(format!("localhost/temper-build:{}", &all.finalize().to_hex()[..32]))
    }
}

fn entry_hash(path: &Path) -> io::Result<blake3::Hash> {
    let metadata = path.symlink_metadata()?;
    let mut hasher = blake3::Hasher::new();
    hasher.update(&metadata.permissions().mode().to_le_bytes());
    if metadata.is_symlink() {
        hasher.update(fs::read_link(path)?.as_os_str().as_bytes());
    } else if metadata.is_file() {
        hasher.update_reader(File::open(path)?)?;
    }
    Ok(hasher.finalize())
}

/// Which of a line's words is the image, if it is a `FROM` line.
fn image_in(words: &[&str]) -> Option<usize> {
    words.first().filter(|word| word.eq_ignore_ascii_case("FROM"))?;
    let index = 1 + words[1..].iter().position(|word| !word.starts_with("--"))?;
    // A heredoc may hold Python's `from x import y`.
    words.get(index + 1).is_none_or(|word| word.eq_ignore_ascii_case("AS")).then_some(index)
}

/// Replaces the image of each `FROM` line that `images` has.
fn substitute(dockerfile: &str, images: &BTreeMap<String, String>) -> String {
    let replaced = |line: &str| {
        let mut words: Vec<_> = line.split_whitespace().collect();
        let index = image_in(&words)?;
        words[index] = images.get(words[index])?;
        Some(words.join(" ") + "\n")
    };
    let lines = dockerfile.split_inclusive('\n');
    lines.map(|line| replaced(line).unwrap_or_else(|| line.into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Built images are found again by this name, so it must not change between versions.
    #[test]
    fn the_tag_of_a_folder_is_stable() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        fs::create_dir_all(path("a/b")).unwrap();
        let files = ["a/b/c", "a/z", "a-b", "Z", ".hidden"];
        files.iter().for_each(|name| fs::write(path(name), name).unwrap());
        for name in ["", "a", "a/b"].into_iter().chain(files) {
            fs::set_permissions(path(name), fs::Permissions::from_mode(0o755)).unwrap();
        }
        std::os::unix::fs::symlink("a", path("link")).unwrap();
        let context = BuildContext { folder: folder.path().into(), dockerfile: "FROM a".into() };
        assert_eq!(
            context.tag().unwrap(),
            "localhost/temper-build:e9a274aac062538cd240c5598bf21d53"
        );
    }

    #[test]
    fn a_stage_is_no_base() {
        let dockerfile = "FROM a:1 AS one\nFROM one\nFROM scratch\nFROM $B\nfrom --x=y c/d".into();
        assert_eq!(BuildContext { folder: PathBuf::new(), dockerfile }.bases(), ["a:1", "c/d"]);
    }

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

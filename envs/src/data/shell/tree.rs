//! Files in memory, on their way into or out of a tar archive that nobody vouches for.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::path::{Component, Path};

use anyhow::{Context, Result, bail, ensure};
use rlcore::text::excerpt;
use tar::{EntryType, Header};

use super::failure::TaskFailure;

const MAX_ENTRIES: usize = 200_000;

/// By relative path, with `/` between its parts.
#[derive(Default)]
pub(crate) struct Tree(pub BTreeMap<String, Entry>);

#[derive(Clone, PartialEq)]
pub(crate) enum Entry {
    Folder,
    File { bytes: Vec<u8>, executable: bool },
    Link(String),
}

/// `path` without empty and `.` parts. `None` if it is absolute or has a `..`.
pub(crate) fn inner_path(path: &str) -> Option<String> {
    let parts = Vec::from_iter(path.split('/').filter(|part| !["", "."].contains(part)));
    (!path.starts_with('/') && !path.contains('\0') && !parts.contains(&".."))
        .then(|| parts.join("/"))
}

/// The folders above `path`, outermost first.
pub(crate) fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

/// Whether a link at `path` leads to a place in its tree. A `..` after a name does not count as
/// that, since the name may be another link.
pub(crate) fn stays_inside(path: &str, target: &str) -> bool {
    let ups = target.split('/').take_while(|part| *part == "..").count();
    !target.starts_with('/')
        && ups <= ancestors(path).count()
        && target.split('/').skip(ups).all(|part| part != "..")
}

impl Tree {
    /// Leaves out devices and the like, names that are not UTF-8, and whatever lies behind a link.
    pub(crate) fn unpack(archive: impl Read, max_mib: u64) -> Result<Self> {
        let mut tree = Self::default();
        let mut room = max_mib << 20;
        // Headers are read into memory too, so the stream has a bound of its own.
        let mut archive = tar::Archive::new(archive.take(2 * room));
        for (count, entry) in archive.entries()?.enumerate() {
            let mut entry = entry?;
            ensure!(count < MAX_ENTRIES, "it has more than {MAX_ENTRIES} entries");
            let Ok(name) = String::from_utf8(entry.path_bytes().into()) else { continue };
            let Some(path) = inner_path(&name) else {
                bail!("its path `{}` leads out of its folder", excerpt(&name))
            };
            let target = entry.link_name_bytes().map(|name| String::from_utf8_lossy(&name).into());
            let target: String = target.unwrap_or_default();
            let kept = match entry.header().entry_type() {
                EntryType::Directory => Some(Entry::Folder),
                EntryType::Symlink => Some(Entry::Link(target)),
                EntryType::Link => inner_path(&target).and_then(|same| tree.0.get(&same).cloned()),
                EntryType::Regular => {
                    ensure!(entry.size() <= room, "it unpacks to more than {max_mib} MiB");
                    let mut bytes = Vec::new();
                    let executable = entry.header().mode()? & 0o100 != 0;
                    entry.read_to_end(&mut bytes)?;
                    Some(Entry::File { bytes, executable })
                }
                _ => None,
            };
            let size = kept.as_ref().and_then(Entry::bytes).map_or(0, <[u8]>::len) as u64;
            ensure!(size <= room, "it unpacks to more than {max_mib} MiB");
            room -= size;
            tree.0.extend(kept.filter(|_| !path.is_empty()).map(|kept| (path, kept)));
        }
        tree.prune();
        Ok(tree)
    }

    pub(crate) fn pack(&self) -> Result<Vec<u8>> {
        let mut archive = tar::Builder::new(Vec::new());
        for (path, entry) in &self.0 {
            let (kind, mode) = match entry {
                Entry::Folder => (EntryType::Directory, 0o755),
                Entry::File { executable: true, .. } => (EntryType::Regular, 0o755),
                Entry::File { .. } => (EntryType::Regular, 0o644),
                Entry::Link(_) => (EntryType::Symlink, 0o777),
            };
            let mut header = Header::new_gnu();
            let bytes = entry.bytes().unwrap_or_default();
            header.set_entry_type(kind);
            header.set_mode(mode);
            header.set_uid(0);
            header.set_gid(0);
            header.set_size(bytes.len() as u64);
            let appended = match entry {
                Entry::Link(target) => archive.append_link(&mut header, path, target),
                _ => archive.append_data(&mut header, path, bytes),
            };
            appended
                .with_context(|| TaskFailure(format!("`{}` cannot be packed", excerpt(path))))?;
        }
        Ok(archive.into_inner()?)
    }

    /// Removes whatever lies under a file or a link, since writing it would follow the link.
    pub(crate) fn prune(&mut self) {
        let is_leaf = |path: &str| self.0.get(path).is_some_and(|entry| *entry != Entry::Folder);
        let hidden = self.0.keys().filter(|path| ancestors(path).any(is_leaf));
        for path in Vec::from_iter(hidden.cloned()) {
            self.0.remove(&path);
        }
    }

    /// Fills an empty folder of this machine.
    pub(crate) fn write(&self, folder: &Path) -> Result<()> {
        // Links come last, so that nothing is written through one where names ignore case.
        let mut entries = Vec::from_iter(&self.0);
        entries.sort_by_key(|(_, entry)| matches!(entry, Entry::Link(_)));
        for (name, entry) in entries {
            // Windows reads drives and backslashes in a name.
            let is_plain = Path::new(name).components().all(|c| matches!(c, Component::Normal(_)));
            let leaves = matches!(entry, Entry::Link(target) if !stays_inside(name, target));
            ensure!(is_plain && !leaves, "its path `{}` leads out of its folder", excerpt(name));
            let path = folder.join(name);
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            match entry {
                Entry::Folder => fs::create_dir_all(&path)?,
                Entry::File { bytes, executable } => write_file(&path, bytes, *executable)?,
                Entry::Link(target) => write_link(&path, target)?,
            }
        }
        Ok(())
    }
}

impl Entry {
    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::File { bytes, .. } => Some(bytes),
            _ => None,
        }
    }
}

#[cfg(unix)]
fn write_file(path: &Path, bytes: &[u8], executable: bool) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    fs::write(path, bytes)?;
    fs::set_permissions(path, fs::Permissions::from_mode(if executable { 0o755 } else { 0o644 }))
}

#[cfg(not(unix))]
fn write_file(path: &Path, bytes: &[u8], _: bool) -> io::Result<()> {
    fs::write(path, bytes)
}

#[cfg(unix)]
fn write_link(path: &Path, target: &str) -> io::Result<()> {
    std::os::unix::fs::symlink(target, path)
}

#[cfg(not(unix))]
fn write_link(_: &Path, _: &str) -> io::Result<()> {
    Err(io::Error::other("it holds a link, which this system cannot make"))
}

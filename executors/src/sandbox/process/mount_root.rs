//! The root of a view: mount points, and the few files that shell tools expect.

use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

const LINKS: [(&str, &str); 4] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];

pub(crate) struct MountRoot {
    root: PathBuf,
    /// In the order of making. The host's folders are mounted on these, if only in another
    /// namespace, so each is removed by name and nothing recursively.
    made: Vec<PathBuf>,
}

/// Where the absolute `path` lies if `root` stands for `/`.
pub(crate) fn beneath(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

impl MountRoot {
    pub(crate) fn new(root: PathBuf, home: &Path) -> io::Result<Self> {
        fs::create_dir(&root)?;
        let mut mount_root = Self { made: vec![root.clone()], root };
        let owner = mount_root.root.metadata()?;
        let (uid, gid, home) = (owner.uid(), owner.gid(), home.display());
        let name = if uid == 0 { "root" } else { "user" };
        mount_root
            .file("/etc/passwd".as_ref(), &format!("{name}:x:{uid}:{gid}::{home}:/bin/sh\n"))?;
        mount_root.file("/etc/group".as_ref(), &format!("{name}:x:{gid}:\n"))?;
        for (path, target) in LINKS {
            mount_root.make(path.as_ref(), |path| symlink(target, path))?;
        }
        Ok(mount_root)
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    /// Returns where it lies on the host, as `file` does.
    pub(crate) fn folder(&mut self, path: &Path) -> io::Result<PathBuf> {
        self.make(path, |path| fs::create_dir(path))
    }

    pub(crate) fn file(&mut self, path: &Path, text: &str) -> io::Result<PathBuf> {
        self.make(path, |path| fs::write(path, text))
    }

    fn make(
        &mut self,
        path: &Path,
        make: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<PathBuf> {
        let location = beneath(&self.root, path);
        if !self.made.contains(&location) {
            path.parent().map(|parent| self.folder(parent)).transpose()?;
            make(&location)?;
            self.made.push(location.clone());
        }
        Ok(location)
    }
}

impl Drop for MountRoot {
    fn drop(&mut self) {
        for path in self.made.iter().rev() {
            // What stays is reported when the workspace's folder cannot be removed.
            let _ = fs::remove_dir(path).or_else(|_| fs::remove_file(path));
        }
    }
}

//! The parent cgroup of a sandbox: where it is made, and how it is removed.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};

const PREFIX: &str = "temper-sandbox-";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Version {
    V1,
    V2,
}

/// A cgroup of ours with no limit and no process, which holds those that have them.
pub(crate) struct ParentCgroup {
    pub(crate) path: PathBuf,
    pub(crate) version: Version,
    /// Says that it is in use. Unlike a process id, it holds across PID namespaces.
    _lock: File,
}

impl ParentCgroup {
    /// Makes one beneath `parent`, or else beneath our own memory cgroup.
    pub(crate) fn new(parent: Option<&Path>) -> Result<Self> {
        let parent = match parent {
            Some(parent) => parent.to_owned(),
            None => own(Version::V1).or_else(|_| own(Version::V2))?,
        };
        let version = version(&parent)?;
        let (path, _lock) = claim(&parent)
            .with_context(|| format!("cannot make a cgroup in {}", parent.display()))?;
        let parent_cgroup = Self { path, version, _lock };
        sweep(&parent, parent_cgroup.path.metadata()?.uid());
        if version == Version::V2 {
            write(&parent_cgroup.path, "cgroup.subtree_control", "+memory")?;
        }
        Ok(parent_cgroup)
    }
}

impl Drop for ParentCgroup {
    fn drop(&mut self) {
        if let Err(error) = remove(&self.path) {
            tracing::warn!("cannot remove the cgroup {}: {error}", self.path.display());
        }
    }
}

/// The folder of the cgroup that we are in: for v1, that of the memory controller.
pub(crate) fn own(version: Version) -> Result<PathBuf> {
    let read = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    locate(version, &read("/proc/self/cgroup")?, &read("/proc/self/mountinfo")?)
        .context("no cgroup file system with a memory controller is mounted")
}

pub(crate) fn write(cgroup: &Path, file: &str, value: &str) -> Result<()> {
    let path = cgroup.join(file);
    fs::write(&path, value).with_context(|| format!("cannot write {value} to {}", path.display()))
}

/// Removes a cgroup and those directly in it. The kernel refuses while one has a process.
pub(crate) fn remove(cgroup: &Path) -> io::Result<()> {
    let inner = fs::read_dir(cgroup)?.flatten();
    let inner = inner.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    for path in inner.map(|entry| entry.path()).chain([cgroup.to_owned()]) {
        // A process can count for a moment after it has been reaped.
        let mut tries = 0..100;
        while let Err(error) = fs::remove_dir(&path) {
            if error.kind() != io::ErrorKind::ResourceBusy || tries.next().is_none() {
                return Err(error);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }
    Ok(())
}

fn locate(version: Version, cgroups: &str, mounts: &str) -> Option<PathBuf> {
    let has_memory = |list: &str| list.split(',').any(|name| name == "memory");
    let path = cgroups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let wanted = match version {
            Version::V1 => has_memory(controllers),
            Version::V2 => controllers.is_empty(),
        };
        wanted.then_some(Path::new(path))
    })?;
    mounts.lines().find_map(|line| {
        // Laid out as in proc_pid_mountinfo(5).
        let (mount, system) = line.split_once(" - ")?;
        let wanted = match version {
            Version::V1 => system.starts_with("cgroup ") && has_memory(system.split(' ').nth(2)?),
            Version::V2 => system.starts_with("cgroup2 "),
        };
        let mut fields = mount.split(' ').skip(3);
        let inside = path.strip_prefix(fields.next()?).ok()?;
        let point = fields.next()?;
        (wanted && !inside.starts_with("..")).then(|| Path::new(point).join(inside))
    })
}

fn version(parent: &Path) -> Result<Version> {
    if parent.join("memory.limit_in_bytes").exists() {
        return Ok(Version::V1);
    }
    let Ok(offered) = fs::read_to_string(parent.join("cgroup.subtree_control")) else {
        bail!("{} is not a memory cgroup", parent.display());
    };
    // Enabling it ourselves would change a cgroup that is not ours.
    ensure!(
        offered.split_whitespace().any(|name| name == "memory"),
        "{} does not list `memory` in its cgroup.subtree_control",
        parent.display()
    );
    Ok(Version::V2)
}

fn claim(parent: &Path) -> io::Result<(PathBuf, File)> {
    // Another sandbox may sweep it away before it is locked.
    for _ in 0..100 {
        let path = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?.keep();
        match File::open(&path).and_then(|lock| lock.lock().map(|()| lock)) {
            Ok(lock) if path.exists() => return Ok((path, lock)),
            Err(error) if fs::remove_dir(&path).is_ok() => return Err(error),
            _ => {}
        }
    }
    Err(io::Error::other("something keeps removing it"))
}

/// Removes the parent cgroups that a crash of this user's left behind.
fn sweep(parent: &Path, user: u32) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|folder| folder.uid() == user)
            && let Ok(lock) = File::open(entry.path())
            && lock.try_lock().is_ok()
        {
            // If its processes are still dying, the next sweep gets it.
            let _ = remove(&entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_cgroup_is_found_under_its_mount() {
        let mounts = "\
37 36 0:33 / /cg/cpu rw - cgroup cgroup rw,cpu
40 36 0:36 /docker/a /cg/memory rw shared:9 - cgroup cgroup rw,memory
46 36 0:42 / /cg/unified rw - cgroup2 cgroup2 rw,memory_recursiveprot";
        let cgroups = "4:memory:/docker/a/b\n1:cpu:/\n0::/user.slice/a:b.scope";
        let found = |version, cgroups| locate(version, cgroups, mounts);
        assert_eq!(found(Version::V1, cgroups), Some("/cg/memory/b".into()));
        assert_eq!(found(Version::V2, cgroups), Some("/cg/unified/user.slice/a:b.scope".into()));
        assert_eq!(found(Version::V1, "4:memory:/elsewhere\n0::/"), None);
        assert_eq!(found(Version::V2, "0::/../outside"), None);
    }
}

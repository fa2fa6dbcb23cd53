//! The working folder. No link in it is followed, since one could lead to our own descriptors.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, chown, fchown};
use std::path::{Path, PathBuf};

use crate::sys::{O_NOFOLLOW, O_NONBLOCK};
use crate::users::User;

#[derive(Default)]
pub(crate) struct Workdir {
    /// Canonical.
    pub(crate) path: PathBuf,
    /// Owns what we make.
    pub(crate) owner: User,
}

/// Makes a folder that any user may add to. As in `/tmp`, none can move what another has put there.
pub(crate) fn share(path: &str) -> io::Result<()> {
    fs::create_dir_all(path)?;
    let mode = fs::metadata(path)?.permissions().mode();
    fs::set_permissions(path, Permissions::from_mode(mode | 0o1777))
}

/// Opens a file, unless it is something whose reading could block or take a message of ours.
fn regular(path: &Path, flags: i32) -> Option<File> {
    open(path, flags).ok().filter(|file| file.metadata().is_ok_and(|metadata| metadata.is_file()))
}

impl Workdir {
    pub(crate) fn new(path: &Path, owner: User) -> io::Result<Self> {
        if !path.is_dir() {
            fs::create_dir_all(path)?;
            chown(path, Some(owner.uid), Some(owner.gid))?;
        }
        Ok(Self { path: path.canonicalize()?, owner })
    }

    /// Makes the folder again, if a command has removed or replaced it.
    pub(crate) fn restore(&self) -> io::Result<()> {
        let spoiled = self.path.ancestors().filter(|above| !is_folder(above));
        let Some(highest) = spoiled.last() else { return Ok(()) };
        let _ = fs::remove_file(highest);
        fs::create_dir_all(&self.path)?;
        chown(&self.path, Some(self.owner.uid), Some(self.owner.gid))
    }

    /// Replaces whatever is in the way, so that a command cannot turn this into a fault.
    pub(crate) fn write(&self, path: &str, mode: u32, contents: &mut impl Read) -> io::Result<()> {
        self.restore()?;
        let (parent, name) = self.descend(path, true)?;
        let path = within(&parent, name);
        let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
        let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?;
        self.give(&file)?;
        io::copy(contents, &mut file).map(drop)
    }

    pub(crate) fn read(&self, path: &str) -> Option<File> {
        let (parent, name) = self.descend(path, false).ok()?;
        regular(&within(&parent, name), O_NOFOLLOW)
    }

    /// The folder that holds `path`, and its last part.
    fn descend<'a>(&self, path: &'a str, create: bool) -> io::Result<(File, &'a str)> {
        let mut parts = path.split('/');
        let name = parts.next_back().unwrap_or_default();
        let parent = parts.try_fold(open(&self.path, 0)?, |parent, part| {
            let path = within(&parent, part);
            if create && !is_folder(&path) {
                let _ = fs::remove_file(&path);
                fs::create_dir(&path)?;
                self.give(&open(&path, O_NOFOLLOW)?)?;
            }
            open(&path, O_NOFOLLOW)
        })?;
        Ok((parent, name))
    }

    fn give(&self, file: &File) -> io::Result<()> {
        fchown(file, Some(self.owner.uid), Some(self.owner.gid))
    }
}

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}

fn open(path: &Path, flags: i32) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(flags | O_NONBLOCK).open(path)
}

fn within(folder: &File, name: &str) -> PathBuf {
    format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()).into()
}

//! Keeping a command from filling the disk, and telling a full disk from a command's own failure.
//!
//! While the disk has room this costs one `statvfs` for each measurement. A workspace is walked only
//! once the disk has lost more than the command's budget.

use std::collections::HashMap;
use std::ffi::CString;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, mem};

use libc::pid_t;
use rlcore::Command;

use super::vfork::os_result;

const MIB: u64 = 1 << 20;
/// With less than this free, a compiler may fail for want of room.
const LOW_BYTES: u64 = 16 * MIB;
/// With less than this free, any write may have failed.
const FULL_BYTES: u64 = MIB;
/// What a file or a folder costs beside its blocks, so that empty ones count too.
const INODE_BYTES: u64 = 4096;
/// A completion's files may together take this many times `limits.file_mib`.
const FILES_AT_THE_LIMIT: u64 = 4;

/// How often any command's supervisor has found the disk full.
static TIMES_FULL: AtomicU64 = AtomicU64::new(0);

/// What a file system has free.
#[derive(Clone, Copy)]
pub(crate) struct Space {
    bytes: u64,
    inodes: u64,
}

/// One command's use of the disk.
pub(crate) struct Disk<'a> {
    workspace: &'a Path,
    /// When the workspace was made, and when the command started.
    at_open: Space,
    at_start: Space,
    /// The most that the workspace may hold.
    budget: u64,
    /// [`TIMES_FULL`] at the start, with the times since then that may be this command's doing.
    times_full: u64,
    is_build: bool,
}

impl Space {
    /// A file system that keeps no count of blocks or inodes has no limit on them.
    #[allow(unsafe_code)]
    pub(crate) fn at(path: &Path) -> io::Result<Self> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: it holds only integers.
        let mut found: libc::statvfs64 = unsafe { mem::zeroed() };
        // SAFETY: both pointers are to live values.
        os_result(unsafe { libc::statvfs64(path.as_ptr(), &mut found) })?;
        let bytes = found.f_bavail.saturating_mul(found.f_frsize);
        Ok(Self {
            bytes: if found.f_blocks == 0 { u64::MAX } else { bytes },
            inodes: if found.f_files == 0 { u64::MAX } else { found.f_favail },
        })
    }

    /// Fails if the disk, which holds `folder`, is too full to judge a program on.
    pub(crate) fn check(self, folder: &Path) -> io::Result<()> {
        if self.room() < LOW_BYTES { Err(full(folder, self)) } else { Ok(()) }
    }

    fn room(self) -> u64 {
        self.bytes.min(self.inodes.saturating_mul(INODE_BYTES))
    }

    fn lost_since(self, earlier: Self) -> u64 {
        let inodes = earlier.inodes.saturating_sub(self.inodes).saturating_mul(INODE_BYTES);
        earlier.bytes.saturating_sub(self.bytes).saturating_add(inodes)
    }
}

impl<'a> Disk<'a> {
    /// `slots` is how many commands run at once. On a small disk each gets only its share.
    pub(crate) fn new(
        workspace: &'a Path,
        at_open: Space,
        command: &Command,
        slots: usize,
    ) -> io::Result<Self> {
        let limit = command.limits.file_mib.saturating_mul(FILES_AT_THE_LIMIT * MIB);
        let budget = if command.is_build {
            limit
        } else if command.clock_seconds.is_some() {
            // A shell task may build a whole repository.
            at_open.bytes / 2
        } else {
            limit.min(at_open.room() / (slots as u64 + 1))
        };
        Ok(Self {
            workspace,
            at_open,
            at_start: Space::at(workspace)?,
            budget: budget.max(LOW_BYTES / 2),
            times_full: TIMES_FULL.load(Ordering::Relaxed),
            is_build: command.is_build,
        })
    }

    /// No one file can pass the budget, however quickly it is written.
    pub(crate) fn file_mib(&self) -> u64 {
        self.budget / MIB
    }

    /// Whether the command has passed its budget. `processes` are those that are still running.
    pub(crate) fn is_over_budget(
        &mut self,
        processes: impl FnOnce() -> io::Result<Vec<pid_t>>,
    ) -> io::Result<bool> {
        // An unconfined command may have removed its workspace.
        let Ok(now) = Space::at(self.workspace) else { return Ok(false) };
        if now.room() < FULL_BYTES {
            TIMES_FULL.fetch_add(1, Ordering::Relaxed);
            self.times_full += u64::from(!self.is_build);
        }
        // A command that only tidies up after an earlier one is left to do so.
        if now.lost_since(self.at_open) <= self.budget || now.lost_since(self.at_start) < MIB {
            return Ok(false);
        }
        let unlinked: u64 = processes()?.into_iter().map(|id| self.unlinked_bytes(id)).sum();
        Ok(self.stored_bytes().saturating_add(unlinked) > self.budget)
    }

    /// Fails if a command that has ended may have lacked room through no doing of its own.
    pub(crate) fn check(&self) -> io::Result<()> {
        let at_end = Space::at(self.workspace).unwrap_or(self.at_start);
        let least = if at_end.room() < self.at_start.room() { at_end } else { self.at_start };
        let is_low = least.room() < LOW_BYTES
            && (self.is_build || least.room().saturating_add(self.stored_bytes()) < LOW_BYTES);
        if is_low || TIMES_FULL.load(Ordering::Relaxed) > self.times_full {
            return Err(full(self.workspace.ancestors().nth(2).unwrap_or(self.workspace), least));
        }
        Ok(())
    }

    /// It stops counting past the budget. A folder that cannot be read may hide anything.
    fn stored_bytes(&self) -> u64 {
        let mut total = 0;
        let mut pending = vec![self.workspace.to_owned()];
        while let Some(folder) = pending.pop() {
            let entries = match fs::read_dir(folder) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Err(_) => return u64::MAX,
                Ok(entries) => entries,
            };
            for entry in entries.flatten() {
                let Ok(found) = entry.metadata() else { continue };
                total += found.blocks() * 512 + INODE_BYTES;
                if total > self.budget {
                    return total;
                }
                pending.extend(found.is_dir().then(|| entry.path()));
            }
        }
        total
    }

    /// The size of the files on this disk that a process holds open, and that have no name.
    fn unlinked_bytes(&self, process: pid_t) -> u64 {
        let device = self.workspace.metadata().map(|found| found.dev()).ok();
        let descriptors = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten();
        let files = descriptors.filter_map(|entry| entry.ok()?.path().metadata().ok());
        let unlinked = files.filter(|file| file.nlink() == 0 && Some(file.dev()) == device);
        // Several descriptors may be of one file.
        let sizes =
            HashMap::<_, _>::from_iter(unlinked.map(|file| (file.ino(), file.blocks() * 512)));
        sizes.values().sum()
    }
}

fn full(folder: &Path, space: Space) -> io::Error {
    let message = format!(
        "the disk that holds {} is too full to judge a program, with {} KiB free. Free some room, \
         or set TMPDIR to another disk",
        folder.display(),
        space.room() >> 10
    );
    io::Error::new(ErrorKind::StorageFull, message)
}

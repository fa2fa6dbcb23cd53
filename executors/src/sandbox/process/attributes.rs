//! Changes modes and times on a command's behalf, since Landlock does not guard them.
//!
//! The command's own call never goes ahead, because it could swap a link or a path after we had
//! looked. We open the target, see where that descriptor lies, and act on the descriptor.
#![allow(unsafe_code)]

use std::ffi::{CString, OsStr};
use std::fs::{self, File, Permissions};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{io, ptr};

use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW, c_int, c_long, timespec};

#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
pub(crate) const CALLS: &[c_long] = &[
    libc::SYS_fchmod, libc::SYS_fchmodat, libc::SYS_utimensat, libc::SYS_fchown, libc::SYS_fchownat,
    libc::SYS_chmod, libc::SYS_utime, libc::SYS_utimes, libc::SYS_futimesat,
    libc::SYS_chown, libc::SYS_lchown,
];
#[cfg(not(target_arch = "x86_64"))]
pub(crate) const CALLS: &[c_long] = &[
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    libc::SYS_utimensat,
    libc::SYS_fchown,
    libc::SYS_fchownat,
];

/// Where modes and times may be changed.
#[derive(Default)]
pub(crate) struct WritableRoots {
    /// Canonical, as a command sees them.
    pub(crate) paths: Vec<PathBuf>,
    /// Whether commands have a root of their own, in which a path means another file than for us.
    pub(crate) in_view: bool,
}

/// One of [`CALLS`], copied out of the task that made it.
pub(crate) struct Request {
    /// Opened with `O_PATH`.
    target: File,
    change: Change,
}

enum Change {
    Mode(u64),
    /// A user and a group. Only a change to what they already are succeeds, as `cp -a` makes.
    Owner([u64; 2]),
    /// Of access and of modification. `None` is the present.
    Times(Option<[timespec; 2]>),
}

/// The task that waits for our reply.
struct Caller {
    task: u32,
    in_view: bool,
}

impl Request {
    /// An error is the one that the call should fail with.
    pub(crate) fn read(
        notification: &libc::seccomp_notif,
        roots: &WritableRoots,
    ) -> io::Result<Self> {
        let caller = Caller { task: notification.pid, in_view: roots.in_view };
        let [a, b, c, d, e, _] = notification.data.args;
        let (target, change) = match c_long::from(notification.data.nr) {
            libc::SYS_fchmod => (caller.descriptor(a as c_int)?, Change::Mode(b)),
            libc::SYS_fchmodat => (caller.path(a as c_int, b, 0)?, Change::Mode(c)),
            libc::SYS_utimensat if b == 0 => (caller.descriptor(a as c_int)?, caller.times(c, 1)?),
            libc::SYS_utimensat => (caller.path(a as c_int, b, d as c_int)?, caller.times(c, 1)?),
            libc::SYS_fchown => (caller.descriptor(a as c_int)?, Change::Owner([b, c])),
            libc::SYS_fchownat => (caller.path(a as c_int, b, e as c_int)?, Change::Owner([c, d])),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chown => (caller.path(AT_FDCWD, a, 0)?, Change::Owner([b, c])),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_lchown => {
                (caller.path(AT_FDCWD, a, AT_SYMLINK_NOFOLLOW)?, Change::Owner([b, c]))
            }
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chmod => (caller.path(AT_FDCWD, a, 0)?, Change::Mode(b)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_utime => {
                let seconds = caller.words::<2>(b)?;
                (
                    caller.path(AT_FDCWD, a, 0)?,
                    Change::Times(seconds.map(|s| s.map(|s| time(s, 0)))),
                )
            }
            #[cfg(target_arch = "x86_64")]
            libc::SYS_utimes => (caller.path(AT_FDCWD, a, 0)?, caller.times(b, 1000)?),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_futimesat if b == 0 => {
                (caller.descriptor(a as c_int)?, caller.times(c, 1000)?)
            }
            #[cfg(target_arch = "x86_64")]
            libc::SYS_futimesat => (caller.path(a as c_int, b, 0)?, caller.times(c, 1000)?),
            _ => return Err(errno(libc::ENOSYS)),
        };
        Ok(Self { target, change })
    }

    /// Makes the change if its target is our user's, and beneath one of the canonical `roots`.
    ///
    /// The check cannot go stale: Landlock lets no file be moved or linked across their edge.
    pub(crate) fn apply(&self, roots: &[PathBuf]) -> io::Result<()> {
        let fd = self.target.as_raw_fd();
        let handle = format!("/proc/self/fd/{fd}");
        let location = fs::read_link(&handle)?;
        let metadata = self.target.metadata()?;
        // SAFETY: no pointer is passed.
        let ours = metadata.uid() == unsafe { libc::geteuid() };
        if !ours || !roots.iter().any(|root| location.starts_with(root)) {
            return Err(errno(libc::EPERM));
        }
        match &self.change {
            Change::Mode(_) if metadata.is_symlink() => Err(errno(libc::EOPNOTSUPP)),
            Change::Mode(mode) => {
                // A locked root would make the next command fail to start, as if by our fault.
                let kept = if metadata.is_dir() && roots.contains(&location) { 0o700 } else { 0 };
                fs::set_permissions(handle, Permissions::from_mode(*mode as u32 & 0o1777 | kept))
            }
            Change::Owner([uid, gid]) => {
                let same = |wanted: &u64, id| [id, u32::MAX].contains(&(*wanted as u32));
                let kept = same(uid, metadata.uid()) && same(gid, metadata.gid());
                if kept { Ok(()) } else { Err(errno(libc::EPERM)) }
            }
            Change::Times(times) => {
                let times = times.as_ref().map_or(ptr::null(), |times| times.as_ptr());
                // SAFETY: the path is a C string, and `times` is null or points to two values.
                match unsafe { libc::utimensat(fd, c"".as_ptr(), times, libc::AT_EMPTY_PATH) } {
                    0 => Ok(()),
                    _ => Err(io::Error::last_os_error()),
                }
            }
        }
    }
}

impl Caller {
    fn descriptor(&self, fd: c_int) -> io::Result<File> {
        open(&self.base(fd), 0).map_err(|_| errno(libc::EBADF))
    }

    fn path(&self, folder: c_int, address: u64, flags: c_int) -> io::Result<File> {
        let mut buffer = [0; libc::PATH_MAX as usize];
        let length = self.read(address, &mut buffer)?;
        let end = buffer[..length].iter().position(|&byte| byte == 0);
        let path = Path::new(OsStr::from_bytes(&buffer[..end.ok_or(errno(libc::ENAMETOOLONG))?]));
        if path.as_os_str().is_empty() {
            let allowed = flags & libc::AT_EMPTY_PATH != 0;
            return if allowed { self.descriptor(folder) } else { Err(errno(libc::ENOENT)) };
        }
        let flags = if flags & AT_SYMLINK_NOFOLLOW != 0 { libc::O_NOFOLLOW } else { 0 };
        if self.in_view {
            return self.path_in_view(folder, path, flags);
        }
        // The C library's `lchmod` goes through `/proc/self`, which here would mean us.
        let path = match path.strip_prefix("/proc/self") {
            Ok(rest) => Path::new(&format!("/proc/{}", self.task)).join(rest),
            Err(_) => self.base(folder).join(path),
        };
        open(&path, flags)
    }

    /// No link may lead out of the view: the host's `/tmp` would pass for the workspace's.
    fn path_in_view(&self, folder: c_int, path: &Path, flags: c_int) -> io::Result<File> {
        let number = path.strip_prefix("/proc/self/fd").ok().and_then(Path::to_str);
        if let Some(fd) = number.and_then(|number| number.parse().ok()) {
            return self.descriptor(fd);
        }
        let base = if path.is_absolute() { "/".into() } else { fs::read_link(self.base(folder))? };
        let path = CString::new(base.join(path).as_os_str().as_bytes())?;
        let root = open(format!("/proc/{}/root", self.task).as_ref(), 0)?;
        let resolve = libc::RESOLVE_IN_ROOT | libc::RESOLVE_NO_MAGICLINKS;
        // An `open_how`.
        let how = [(flags | libc::O_PATH | libc::O_CLOEXEC) as u64, 0, resolve];
        // SAFETY: the pointers are to live values, and nothing else owns a new descriptor.
        unsafe {
            let root = root.as_raw_fd();
            let size = size_of_val(&how);
            match libc::syscall(libc::SYS_openat2, root, path.as_ptr(), &how, size) {
                -1 => Err(io::Error::last_os_error()),
                fd => Ok(File::from_raw_fd(fd as c_int)),
            }
        }
    }

    fn base(&self, fd: c_int) -> PathBuf {
        match fd {
            AT_FDCWD => format!("/proc/{}/cwd", self.task).into(),
            _ => format!("/proc/{}/fd/{fd}", self.task).into(),
        }
    }

    /// Two pairs of seconds and a fraction, whose unit is `nanoseconds`.
    fn times(&self, address: u64, nanoseconds: i64) -> io::Result<Change> {
        let time = |seconds, fraction: i64| time(seconds, fraction.saturating_mul(nanoseconds));
        Ok(Change::Times(self.words(address)?.map(|[a, b, c, d]| [time(a, b), time(c, d)])))
    }

    /// `None` at the null address.
    fn words<const N: usize>(&self, address: u64) -> io::Result<Option<[i64; N]>> {
        let mut words = [[0; 8]; N];
        if address != 0 && self.read(address, words.as_flattened_mut())? < 8 * N {
            return Err(errno(libc::EFAULT));
        }
        Ok((address != 0).then(|| words.map(i64::from_ne_bytes)))
    }

    /// Stops short at the end of a mapping.
    fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let memory = File::open(format!("/proc/{}/mem", self.task))?;
        memory.read_at(buffer, address).map_err(|_| errno(libc::EFAULT))
    }
}

/// Names a file without opening it for reading, which might block or be noticed.
fn open(path: &Path, flags: c_int) -> io::Result<File> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path is a C string, and nothing else owns a descriptor that was just opened.
    unsafe {
        match libc::open(path.as_ptr(), flags | libc::O_PATH | libc::O_CLOEXEC) {
            -1 => Err(io::Error::last_os_error()),
            fd => Ok(File::from_raw_fd(fd)),
        }
    }
}

fn time(seconds: i64, nanoseconds: i64) -> timespec {
    timespec { tv_sec: seconds as _, tv_nsec: nanoseconds as _ }
}

fn errno(code: c_int) -> io::Error {
    io::Error::from_raw_os_error(code)
}

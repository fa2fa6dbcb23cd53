//! The user as whom a pod's command runs.
#![allow(unsafe_code)]

use std::io;

use anyhow::Result;
use libc::sock_filter;

use super::vfork::{self, Failure, os_result, step};
use super::{capabilities, procfs};
use crate::sandbox::users::User;

/// Those of root in a container: CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID,
/// NET_BIND_SERVICE, SYS_CHROOT and AUDIT_WRITE.
const ROOT_CAPABILITIES: u32 = 0b1111_1011 | 1 << 10 | 1 << 18 | 1 << 29;

pub(crate) struct WorkspaceUser {
    pub(crate) uid: u32,
    gid: u32,
    groups: Vec<u32>,
    filter: Vec<sock_filter>,
}

/// Keeps from commands the descriptors that we inherited. Those that we open are kept already.
pub(crate) fn keep_descriptors() -> io::Result<()> {
    let open = procfs::numbered("/proc/self/fd")?;
    for fd in open.into_iter().filter(|&fd| fd > 2) {
        // SAFETY: no pointer is passed, and nothing is closed.
        unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    Ok(())
}

impl WorkspaceUser {
    /// A user whose only group has the same number.
    pub(crate) fn new(uid: u32, filter: Vec<sock_filter>) -> Self {
        Self { uid, gid: uid, groups: Vec::new(), filter }
    }

    /// A user of the image.
    pub(crate) fn of(user: &User, filter: Vec<sock_filter>) -> Self {
        Self { uid: user.uid, gid: user.gid, groups: user.groups.clone(), filter }
    }

    /// Enters with a process that runs nothing, to learn whether this machine lets us.
    pub(crate) fn probe(&self) -> Result<()> {
        // SAFETY: `enter` makes only system calls.
        unsafe { vfork::run(0, None, &mut || self.enter(1)) }
    }

    /// Runs `make` as the user, on this thread alone, so that what it makes is the user's.
    pub(crate) fn make<T>(&self, make: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        // SAFETY: no pointer is passed. The real and saved users stay root, so we can change back.
        let act_as = |user: u32| unsafe { libc::syscall(libc::SYS_setresuid, -1, user, -1) as i32 };
        os_result(act_as(self.uid))?;
        let made = make();
        os_result(act_as(0)).and(made)
    }

    /// Becomes the user, for good, who may then have this many processes and threads.
    ///
    /// # Safety
    /// Only for a child of [`vfork`].
    pub(crate) unsafe fn enter(&self, processes: u64) -> Result<(), Failure> {
        let len = self.filter.len() as u16;
        let filter = self.filter.as_ptr().cast_mut();
        let program = libc::sock_fprog { len, filter };
        let Self { uid, gid, ref groups, .. } = *self;
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: each pointer is to a live value. These are bare calls, because the C library's
        // would change the user of every thread of ours.
        unsafe {
            step("setgroups", libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()))?;
            step("setgid", libc::syscall(libc::SYS_setresgid, gid, gid, gid))?;
            step("setuid", libc::syscall(libc::SYS_setresuid, uid, uid, uid))?;
            // Only now, or the user's other commands could make `execve` fail.
            step("getrlimit", libc::getrlimit(libc::RLIMIT_NPROC, &mut limit))?;
            limit.rlim_max = limit.rlim_max.min(processes as _);
            limit.rlim_cur = limit.rlim_max;
            step("setrlimit", libc::setrlimit(libc::RLIMIT_NPROC, &limit))?;
            capabilities::keep_capabilities(if uid == 0 { ROOT_CAPABILITIES } else { 0 })?;
            let mode = libc::SECCOMP_SET_MODE_FILTER;
            step("seccomp", libc::syscall(libc::SYS_seccomp, mode, 0, &program)).map(drop)
        }
    }
}

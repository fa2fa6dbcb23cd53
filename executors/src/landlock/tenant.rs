//! The unprivileged user as whom a pod's command runs.
#![allow(unsafe_code)]

use std::{io, ptr};

use anyhow::Result;
use libc::sock_filter;

use super::vfork::{self, Failure, os_result, step};
use super::{child, procfs};

pub(super) struct Tenant {
    /// The group too.
    pub(super) user: u32,
    filter: Vec<sock_filter>,
}

/// Keeps from commands the descriptors that we inherited. Those that we open are kept already.
pub(super) fn keep_descriptors() -> io::Result<()> {
    let open = procfs::numbered("/proc/self/fd")?;
    for fd in open.into_iter().filter(|&fd| fd > 2) {
        // SAFETY: no pointer is passed, and nothing is closed.
        unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    Ok(())
}

impl Tenant {
    pub(super) fn new(user: u32, filter: Vec<sock_filter>) -> Self {
        Self { user, filter }
    }

    /// Enters with a process that runs nothing, to learn whether this machine lets us.
    pub(super) fn rehearse(&self) -> Result<()> {
        // SAFETY: `enter` makes only system calls.
        unsafe { vfork::run(0, None, &mut || self.enter(1)) }
    }

    /// Runs `make` as the user, on this thread alone, so that what it makes is the user's.
    pub(super) fn make<T>(&self, make: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        // SAFETY: no pointer is passed. The real and saved users stay root, so we can change back.
        let act_as = |user: u32| unsafe { libc::syscall(libc::SYS_setresuid, -1, user, -1) as i32 };
        os_result(act_as(self.user))?;
        let made = make();
        os_result(act_as(0)).and(made)
    }

    /// Becomes the user, for good, who may then have this many processes and threads.
    ///
    /// # Safety
    /// Only for a child of [`vfork`].
    pub(super) unsafe fn enter(&self, processes: u64) -> Result<(), Failure> {
        let (len, filter) = (self.filter.len() as u16, self.filter.as_ptr().cast_mut());
        let (program, user) = (libc::sock_fprog { len, filter }, self.user);
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: each pointer is to a live value. These are bare calls, because the C library's
        // would change the user of every thread of ours.
        unsafe {
            step("setgroups", libc::syscall(libc::SYS_setgroups, 0, ptr::null::<u32>()))?;
            step("setgid", libc::syscall(libc::SYS_setresgid, user, user, user))?;
            step("setuid", libc::syscall(libc::SYS_setresuid, user, user, user))?;
            // Only now, or the user's other commands could make `execve` fail.
            step("getrlimit", libc::getrlimit(libc::RLIMIT_NPROC, &mut limit))?;
            limit.rlim_max = limit.rlim_max.min(processes as _);
            limit.rlim_cur = limit.rlim_max;
            step("setrlimit", libc::setrlimit(libc::RLIMIT_NPROC, &limit))?;
            child::drop_privileges()?;
            let mode = libc::SECCOMP_SET_MODE_FILTER;
            step("seccomp", libc::syscall(libc::SYS_seccomp, mode, 0, &program)).map(drop)
        }
    }
}
